"""Targets, delays and replay, through the public classes."""

import copy
from functools import partial

import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.envs import BitFlippingEnv
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.vec_env import VecNormalize, VecTransposeImage

from tests.support.algorithms import (
    ACTOR_CRITICS,
    CATEGORICAL,
    DISCRETE_SAC,
    DOUBLE_DQN,
    HUBER_SAC,
    HUBER_TD3,
    OFF_POLICY,
    RAINBOW,
    VALUE_SAC,
    Calling,
    assert_agree,
    assert_identical,
    distance,
    linear_layers,
    logs,
    set_output,
    weights,
)
from tests.support.envs import IMAGE, MIXED, Counter, Steady, several


@pytest.mark.parametrize(
    ("subject", "change"),
    [
        *((subject, {"huber_delta": 0.1}) for subject in [*ACTOR_CRITICS, DOUBLE_DQN]),
        *((subject, {"critic_learning_rate": 0.01}) for subject in ACTOR_CRITICS),
        *((subject, {"n_steps": 2}) for subject in OFF_POLICY),
        *((subject, {"prioritized_replay": subject is not RAINBOW}) for subject in OFF_POLICY),
        *((subject, {"double_q": subject is CATEGORICAL}) for subject in (DOUBLE_DQN, CATEGORICAL, RAINBOW)),
        *((subject, {"target_update_interval": 9}) for subject in (HUBER_SAC, VALUE_SAC)),
        (VALUE_SAC, {"reward_scale": 0.1}),
        (RAINBOW, {"prioritized_replay_alpha": 0.1}),
        (RAINBOW, {"prioritized_replay_beta0": 0}),
        (RAINBOW, {"prioritized_replay_eps": 5}),
        (RAINBOW, {"v_max": 20}),
        (RAINBOW, {"max_grad_norm": 1e-7}),
        (HUBER_TD3, {"huber_delta": None}),
        (DISCRETE_SAC, {"critic_reduction": "min"}),
        (DISCRETE_SAC, {"ent_coef": 0.01}),
        (DISCRETE_SAC, {"ent_coef": "auto_5"}),
        (DISCRETE_SAC, {"target_entropy_ratio": 0.9999}),
        (DISCRETE_SAC, {"target_entropy": 1.0986}),
        (DISCRETE_SAC, {"target_update_interval": 9}),
        (DISCRETE_SAC, {"tau": 1}),
    ],
    ids=str,
)
def test_each_option_changes_the_update(subject, change, backend):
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
    ("length", "terminates", "n_steps", "target"),
    [(1, False, 1, 2 + 0.5 * 6), (1, True, 1, 2), (1, False, 3, 2 + 0.5 * 6), (1, True, 3, 2)],
)
@pytest.mark.parametrize("huber_delta", [None, 1.0])
def test_td3_bootstraps_through_time_limits_from_the_smaller_target(
    backend, length, terminates, n_steps, target, huber_delta
):
    env = Steady(spaces.Box(-1, 1), 2.0, length, terminates)
    model = HUBER_TD3.make(env, backend=backend, gamma=0.5, n_steps=n_steps, huber_delta=huber_delta)
    for networks, values in ((model.critic_target, (9.0, 6.0)), (model.critic, (0.0, 0.0))):
        for network, value in zip(networks.q_networks, values, strict=True):
            set_output(linear_layers(network)[-1], [value])
    model.learn(11, log_interval=None)
    assert logs(model)["train/critic_loss"] == pytest.approx(2 * (target**2 if huber_delta is None else target - 0.5))


def test_td3_delay_counts_gradient_steps_and_is_saved(backend):
    def moved(model):
        before = weights(model)
        model.train(1, 8)
        return {name.split(".")[0] for name, tensor in weights(model).items() if not torch.equal(tensor, before[name])}

    model = HUBER_TD3.make(backend=backend, policy_delay=3).learn(10)
    assert [moved(model), moved(model)] == [{"critic"}, {"critic"}]
    model.save("agent")
    loaded = HUBER_TD3.cls.load("agent", HUBER_TD3.env(), backend=backend).learn(10)
    assert moved(loaded) == {"actor", "actor_target", "critic", "critic_target"}


@pytest.mark.parametrize("subject", OFF_POLICY, ids=str)
class TestEveryClass:
    def test_load_gives_the_buffer_the_new_options(self, subject):
        subject.make(n_steps=2).learn(12).save("agent")
        buffer = subject.cls.load("agent", subject.env(), gamma=0.5, n_steps=5).replay_buffer
        assert (buffer.gamma, buffer.n_steps) == (0.5, 5)

    def test_load_without_an_env_allocates_no_buffer(self, subject):
        subject.make().save("agent")
        model = subject.cls.load("agent", buffer_size=10**13)
        assert "replay_buffer" not in vars(model)

    def test_n_steps_with_dict_observations(self, subject, backend):
        model = subject.make(subject.env(MIXED), backend=backend, n_steps=3, gamma=0.5).learn(40)
        assert set(model.replay_buffer.sample(200).discounts.flatten().tolist()) == {0.5, 0.25, 0.125}

    def test_windows_do_not_cross_the_reset_between_two_learns(self, subject):
        model = subject.make(Counter(subject.action_spaces[0]), n_steps=3, gamma=1).learn(4).learn(4)
        samples = model.replay_buffer.sample(200)
        returns = dict(zip(samples.observations.flatten().tolist(), samples.rewards.flatten().tolist(), strict=True))
        assert returns == {0: 6, 1: 9, 2: 7, 3: 4, 4: 18, 5: 21, 6: 15, 7: 8}
        assert not samples.dones.any()

    def test_a_stopping_callback_loses_no_transition(self, subject):
        model = subject.make(Counter(subject.action_spaces[0])).learn(9, Calling(lambda self: self.num_timesteps < 3))
        buffer = model.learn(2, reset_num_timesteps=False).replay_buffer
        assert buffer.observations[: buffer.pos].ravel().tolist() == [0, 1, 2, 3, 4]
        assert buffer.next_observations[: buffer.pos].ravel().tolist() == [1, 2, 3, 4, 5]

    @pytest.mark.parametrize("options", [{}, {"prioritized_replay": True, "n_steps": 3}], ids=["sb3s", "ours"])
    def test_hindsight_replay(self, subject, options):
        def trained(backend):
            env = BitFlippingEnv(4, continuous=isinstance(subject.action_spaces[0], spaces.Box), max_steps=4)
            return subject.make(env, backend=backend, replay_buffer_class=HerReplayBuffer, **options).learn(30)

        model = trained("fused")
        assert_agree(weights(model), weights(trained("torch")))
        model.save("agent")
        model.save_replay_buffer("replay")
        loaded = subject.cls.load("agent", model.env)
        loaded.load_replay_buffer("replay")
        assert loaded.learn(8, reset_num_timesteps=False).replay_buffer.size() == 38

        old, new = loaded.env, copy.deepcopy(loaded.env.envs[0])
        loaded.set_env(new)
        old.env_method = None
        assert loaded.replay_buffer.sample(8).rewards.shape == (8, 1)

    def test_n_steps_warns_if_a_custom_buffer_cannot_follow(self, subject):
        class Custom(ReplayBuffer):
            pass

        with pytest.warns(UserWarning, match="n_steps=3 is ignored"):
            subject.make(replay_buffer_class=Custom, n_steps=3, prioritized_replay=False)

    def test_a_saved_buffer_comes_back_whole(self, subject):
        model = subject.make(n_steps=3).learn(30)
        model.save_replay_buffer("replay")
        other = subject.make(n_steps=3)
        other.load_replay_buffer("replay", truncate_last_traj=False)
        other.replay_buffer.beta = model.replay_buffer.beta  # It follows the model's progress.
        np.random.seed(0)
        expected = model.replay_buffer.sample(50)
        np.random.seed(0)
        assert_identical(other.replay_buffer.sample(50), expected)

    def test_a_buffer_from_other_spaces_is_refused(self, subject):
        subject.make(subject.env(MIXED)).save_replay_buffer("replay")
        with pytest.raises(ValueError, match="observation_space"):
            subject.make().load_replay_buffer("replay")


@pytest.mark.parametrize("n_steps", [1, 2])
@pytest.mark.parametrize(("saved", "words"), [(None, "no"), (HerReplayBuffer, "'future'")])
def test_a_saved_buffer_with_other_goals_is_reported(n_steps, saved, words):
    make = partial(DOUBLE_DQN.make, BitFlippingEnv(4), n_steps=n_steps)
    make(replay_buffer_class=saved).save_replay_buffer("replay")
    model = make(replay_buffer_class=HerReplayBuffer, replay_buffer_kwargs={"goal_selection_strategy": "final"})
    with pytest.warns(UserWarning, match=f"has {words} hindsight goals.* had 'final' hindsight goals in 80.0%"):
        model.load_replay_buffer("replay")


def test_a_saved_buffer_that_cannot_follow_the_model_is_reported():
    lean = {"optimize_memory_usage": True, "replay_buffer_kwargs": {"handle_timeout_termination": False}}
    DOUBLE_DQN.make(**lean).save_replay_buffer("replay")
    with pytest.warns(UserWarning, match="n_steps=3 is ignored"):
        DOUBLE_DQN.make(n_steps=3).load_replay_buffer("replay")
    model = DOUBLE_DQN.make(prioritized_replay=True).learn(5)
    with pytest.raises(ValueError, match="prioritized_replay=True cannot work"):
        model.load_replay_buffer("replay")
    assert model.replay_buffer.size() == 5


def test_a_saved_stock_n_step_buffer_follows_a_one_step_model():
    DOUBLE_DQN.make(cls=DOUBLE_DQN.parent, n_steps=3).learn(20).save_replay_buffer("replay")
    model = DOUBLE_DQN.make(gamma=0.5)
    model.load_replay_buffer("replay")
    assert set(model.replay_buffer.sample(50).discounts.flatten().tolist()) == {0.5}


def test_images_must_be_transposed_before_vec_normalize():
    make, env = partial(RAINBOW.make, policy="CnnPolicy"), several(lambda: RAINBOW.env(IMAGE))
    with pytest.raises(ValueError, match="Transpose them first"):
        make(VecNormalize(env, norm_obs=False)).learn(12)
    buffer = make(VecNormalize(VecTransposeImage(env), norm_obs=False)).learn(12).replay_buffer
    assert buffer.observations.dtype == np.uint8


def test_saved_action_noise_fits_another_number_of_envs():
    noise = NormalActionNoise(np.zeros(2), np.ones(2))
    HUBER_TD3.make(several(HUBER_TD3.env, 2), action_noise=noise).learn(16).save("agent")
    assert HUBER_TD3.cls.load("agent", several(HUBER_TD3.env, 3)).learn(18).action_noise.n_envs == 3


@pytest.mark.parametrize("subject", ACTOR_CRITICS, ids=str)
def test_the_critics_keep_their_own_rate(subject, backend):
    model = subject.make(backend=backend, learning_rate=1e-3, critic_learning_rate=lambda left: 0.01 + left).learn(20)
    assert model.actor.optimizer.param_groups[0]["lr"] == 1e-3
    assert model.critic.optimizer.param_groups[0]["lr"] == logs(model)["train/critic_learning_rate"] == 0.01
