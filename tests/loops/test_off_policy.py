"""The off-policy loop: options that reach the update, exploration, and what is stored."""

import functools

import numpy as np
import pytest
from stable_baselines3.common.noise import NormalActionNoise

from tests.support.algorithms import (
    ACTOR_CRITICS,
    CATEGORICAL,
    DISCRETE_SAC,
    DOUBLE_DQN,
    HUBER_DDPG,
    HUBER_TD3,
    OFF_POLICY,
    PRESETS,
    RAINBOW,
    Calling,
    distance,
    logs,
    weights,
    without,
)
from tests.support.envs import Counter, several


def assert_changes_the_update(subject, change, backend):
    base = {"critic_reduction": "mean", "ent_coef": "auto"} if subject is DISCRETE_SAC else {}
    base |= {} if subject in (CATEGORICAL, RAINBOW) else {"huber_delta": 2.0}
    base |= {"target_update_interval": 999} if "double_q" in change else {}
    plain, changed = (subject.make(backend=backend, learning_rate=3e-3, **base | extra) for extra in ({}, change))
    for model in (plain, changed):
        if "double_q" in change:  # The two networks must prefer different actions.
            for weight in model.q_net_target.parameters():
                weight.detach().neg_()
        model.learn(36)
    assert distance(weights(plain), weights(changed)) > 1e-4


@pytest.mark.parametrize(
    ("subject", "change"),
    [
        *((subject, {"critic_learning_rate": 0.01}) for subject in ACTOR_CRITICS),
        (CATEGORICAL, {"double_q": True}),
        (RAINBOW, {"double_q": False}),
        (RAINBOW, {"prioritized_replay_alpha": 0.1}),
        (RAINBOW, {"prioritized_replay_beta0": 0}),
        (RAINBOW, {"prioritized_replay_eps": 5}),
        (RAINBOW, {"v_max": 20}),
        (RAINBOW, {"max_grad_norm": 1e-7}),
        (DISCRETE_SAC, {"ent_coef": 0.01}),
        (DISCRETE_SAC, {"ent_coef": "auto_5"}),
        (DISCRETE_SAC, {"target_entropy_ratio": 0.9999}),
        (DISCRETE_SAC, {"target_entropy": 1.0986}),
    ],
    ids=str,
)
def test_each_option_changes_the_update(subject, change, backend):
    assert_changes_the_update(subject, change, backend)


@pytest.mark.parametrize(
    ("subject", "change"),
    [
        *((subject, {"huber_delta": 0.1}) for subject in [*ACTOR_CRITICS, DOUBLE_DQN]),
        *((subject, {"n_steps": 2}) for subject in OFF_POLICY),
        *((subject, {"prioritized_replay": subject is not RAINBOW}) for subject in OFF_POLICY),
    ],
    ids=str,
)
def test_each_shared_option_changes_the_update(subject, change):
    # For these options, tests/fused/guards/test_watch.py checks that the fused backend does as torch does.
    assert_changes_the_update(subject, change, "torch")


@pytest.mark.parametrize("subject", without(ACTOR_CRITICS, *PRESETS), ids=str)
def test_the_critics_keep_their_own_rate(subject, backend):
    model = subject.make(backend=backend, learning_rate=1e-3, critic_learning_rate=lambda left: 0.01 + left).learn(20)
    assert model.actor.optimizer.param_groups[0]["lr"] == 1e-3
    assert model.critic.optimizer.param_groups[0]["lr"] == logs(model)["train/critic_learning_rate"] == 0.01


@pytest.mark.parametrize("subject", without(OFF_POLICY, HUBER_DDPG), ids=str)
def test_a_stopping_callback_loses_no_transition(subject):
    model = subject.make(Counter(subject.action_spaces[0])).learn(9, Calling(lambda self: self.num_timesteps < 3))
    buffer = model.learn(2, reset_num_timesteps=False).replay_buffer
    assert buffer.observations[: buffer.pos].ravel().tolist() == [0, 1, 2, 3, 4]
    assert buffer.next_observations[: buffer.pos].ravel().tolist() == [1, 2, 3, 4, 5]


@pytest.mark.parametrize("subject", without(OFF_POLICY, HUBER_DDPG), ids=str)
def test_windows_do_not_cross_the_reset_between_two_learns(subject):
    model = subject.make(Counter(subject.action_spaces[0]), n_steps=3, gamma=1).learn(4).learn(4)
    samples = model.replay_buffer.sample(200)
    returns = dict(zip(samples.observations.flatten().tolist(), samples.rewards.flatten().tolist(), strict=True))
    assert returns == {0: 6, 1: 9, 2: 7, 3: 4, 4: 18, 5: 21, 6: 15, 7: 8}
    assert not samples.dones.any()


def test_saved_action_noise_fits_another_number_of_envs():
    noise = NormalActionNoise(np.zeros(2), np.ones(2))
    HUBER_TD3.make(several(HUBER_TD3.env, 2), action_noise=noise).learn(16).save("agent")
    assert HUBER_TD3.cls.load("agent", several(HUBER_TD3.env, 3)).learn(18).action_noise.n_envs == 3


@pytest.mark.parametrize("subject", without(OFF_POLICY, *PRESETS), ids=str)
def test_exploration_goes_through_an_overridden_predict(subject):
    calls = []
    mine = type(
        "Mine", (subject.cls,), {"predict": lambda *given, **named: calls.append(1) or subject.cls.predict(*given)}
    )
    subject.make(cls=mine, backend="fused").learn(20)
    assert len(calls) >= 10


@pytest.mark.parametrize("way", ["a subclass of the same name", "functools.wraps", "a patched class"])
def test_an_overridden_predict_is_called_however_it_was_overridden(way, monkeypatch):
    def predict(*given, **named):
        calls.append(1)
        return stock(*given, **named)

    calls, cls, stock = [], HUBER_TD3.cls, HUBER_TD3.cls.predict
    if way == "a patched class":
        monkeypatch.setattr(cls, "predict", predict)
    elif way == "functools.wraps":
        cls = type("Mine", (cls,), {"predict": functools.wraps(stock)(predict)})
    else:
        cls = type(cls.__name__, (cls,), {"predict": predict, "__module__": __name__})
    HUBER_TD3.make(cls=cls, backend="fused").learn(20)
    assert len(calls) == 10
