"""From one seed both backends draw the same numbers, so whole runs must agree but for rounding."""

import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from stable_baselines3 import DQN
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.sb2_compat.rmsprop_tf_like import RMSpropTFLike
from stable_baselines3.common.vec_env import VecNormalize

from tests.support.algorithms import SUBJECTS, assert_agree, distance, learned_state, logs, weights
from tests.support.envs import MIXED, VECTOR, several


def any_of(**choices):
    return st.fixed_dictionaries({name: st.sampled_from(values) for name, values in choices.items()})


FLAG = [False, True]
ON_POLICY = {"ent_coef": [0, 0.1], "normalize_advantage": FLAG, "normalize_returns": FLAG, "max_grad_norm": [0.5, 99]}
PPO = any_of(
    **ON_POLICY,
    dual_clip=[None, 1.01],
    value_clip=[None, 0.01],
    clip_range=[0.2, 0.005],
    recompute_advantage=FLAG,
    schedule_per_minibatch=FLAG,
    target_kl=[None, 1e-5],
)
OFF_POLICY = {
    "n_steps": [1, 3],
    "prioritized_replay": FLAG,
    "gradient_steps": [1, 2],
    "tau": [0.1, 1],
    "buffer_size": [12, 300],
}
CRITICS = {**OFF_POLICY, "huber_delta": [None, 0.5], "critic_learning_rate": [None, 2e-3]}
SOFT = {**CRITICS, "ent_coef": ["auto", 0.3], "target_update_interval": [1, 3]}
Q_LEARNING = {**OFF_POLICY, "double_q": FLAG, "dueling": FLAG, "noisy": FLAG, "max_grad_norm": [0.1, 10]}
NOISE = [None, NormalActionNoise(np.zeros(2), np.ones(2))]
OPTIONS = {
    "DualClipPPO": PPO,
    "ValueClipPPO": PPO,
    "ReturnNormA2C": any_of(**ON_POLICY, gae_lambda=[1, 0.9]),
    "HuberTD3": any_of(**CRITICS, policy_delay=[1, 3], target_noise_clip=[0.1, 9], action_noise=NOISE),
    "HuberDDPG": any_of(**CRITICS, action_noise=NOISE),
    "DiscreteSAC": any_of(**SOFT, critic_reduction=["min", "mean"]),
    "HuberSAC": any_of(**SOFT, action_noise=NOISE),
    "ValueSAC": any_of(**SOFT, reward_scale=[1, 5]),
    "DoubleDQN": any_of(**Q_LEARNING, huber_delta=[None, 0.5]),
    "CategoricalDQN": any_of(**Q_LEARNING, n_atoms=[2, 11], min_probability=[0, 0.08]),
    "Rainbow": any_of(),
}
widths = st.lists(st.integers(1, 20), max_size=3)


@pytest.mark.parametrize("subject", SUBJECTS, ids=str)
@settings(max_examples=20, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(data=st.data(), n_envs=st.integers(1, 3), normalised=st.booleans())
def test_weights_optimiser_state_and_logs(subject, data, n_envs, normalised):
    space = data.draw(st.sampled_from([VECTOR, MIXED, spaces.Discrete(4, start=2)]))
    action_space = data.draw(st.sampled_from(subject.action_spaces))
    options = data.draw(OPTIONS[str(subject)])
    networks = {
        "net_arch": {"pi": data.draw(widths), "vf" if subject.on_policy else "qf": data.draw(widths)},
        "activation_fn": data.draw(st.sampled_from([torch.nn.Tanh, torch.nn.ReLU])),
        "optimizer_class": data.draw(
            st.sampled_from([torch.optim.Adam, torch.optim.AdamW, torch.optim.RMSprop, RMSpropTFLike])
        ),
        # With the usual 1e-8, a gradient that is zero but for rounding makes a step of full size.
        "optimizer_kwargs": {"eps": 1e-3},
    }
    if issubclass(subject.cls, DQN):
        networks["net_arch"] = networks["net_arch"]["pi"]

    def trained(backend):
        env = several(lambda: subject.env(space, action_space), n_envs)
        if normalised and space is VECTOR:
            env = VecNormalize(env, norm_reward=not options.get("normalize_returns"))
        model = subject.make(
            env, backend=backend, policy_kwargs=networks, learning_rate=lambda left: 1e-3 * (1 + left), **options
        )
        return model.learn(24 * n_envs, log_interval=None)

    ours, theirs = trained("fused"), trained("torch")
    assert_agree(learned_state(ours), learned_state(theirs))
    assert distance(weights(ours), weights(theirs)) < 2e-5  # A fiftieth of the learning rate.
    assert logs(ours) == pytest.approx(logs(theirs), rel=1e-3, abs=1e-5)


@pytest.mark.parametrize("subject", SUBJECTS, ids=str)
def test_predict_refuses_what_torch_refuses(subject):
    for observation in [np.zeros(4), np.zeros((2, 2, 3)), (np.zeros(3), {}), {"position": np.zeros(3)}]:
        errors = []
        for backend in ("torch", "fused"):
            with pytest.raises((ValueError, AssertionError)) as refusal:
                subject.make(backend=backend).predict(observation)
            errors.append(repr(refusal.value))
        assert errors[0] == errors[1]


@pytest.mark.parametrize("subject", SUBJECTS, ids=str)
def test_predict_takes_any_layout(subject):
    model, batch = subject.make(backend="fused"), np.random.uniform(-1, 1, (3, 12)).T[::2]
    batch.flags.writeable = False
    expected = model.policy.predict(batch.copy(), deterministic=True)[0]
    for observation in (batch, batch.tolist()):
        np.testing.assert_allclose(model.predict(observation, deterministic=True)[0], expected, atol=1e-5)
