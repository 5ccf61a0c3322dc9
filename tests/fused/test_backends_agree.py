"""From one seed both backends draw the same numbers, so whole runs must agree but for rounding.

``make digests`` runs this file before it records the torch code that the fused engines mirror.
"""

from functools import partial

import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from stable_baselines3 import DQN, TD3
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.sb2_compat.rmsprop_tf_like import RMSpropTFLike
from stable_baselines3.common.vec_env import VecNormalize

from sb3_ext._options import rules_of
from tests.support.algorithms import (
    DQFD,
    DUAL_CLIP,
    NORM_A2C,
    SUBJECTS,
    assert_agree,
    distance,
    learned_state,
    logs,
    weights,
)
from tests.support.envs import MIXED, VECTOR, Noise, Restricted, several
from tests.support.kernels import ACTIVATIONS, Layered

FLAG = [False, True]
RND = {"rnd_coef": [0, 0.5]}
MASKS = {"use_action_masks": FLAG}
NETWORKS = {"normalize_observations": FLAG, "normalize_returns": FLAG, "layer_norm": FLAG}
ON_POLICY = {
    **NETWORKS,
    "normalize_actions": FLAG,
    "gamma": [0.99, 0.5],
    "gae_lambda": [1, 0.9],
    "ent_coef": [0, 0.1],
    "vf_coef": [0.5, 2],
    "normalize_advantage": FLAG,
    "max_grad_norm": [0.5, 99],
}
PPO = {
    **ON_POLICY,
    **RND,
    **MASKS,
    "dual_clip": [None, 1.01],
    "value_clip": [None, 0.01],
    "clip_range_vf": [None, 0.01],
    "clip_range": [0.2, 0.005],
    "recompute_advantage": FLAG,
    "schedule_per_minibatch": FLAG,
    "target_kl": [None, 1e-5],
}
OFF_POLICY = {
    **NETWORKS,
    **RND,
    "gamma": [0.99, 0.5],
    "n_steps": [1, 3],
    "prioritized_replay": FLAG,
    "prioritized_replay_alpha": [0.6, 1],
    "prioritized_replay_beta0": [0.4, 1],
    "prioritized_replay_eps": [1e-6, 1],
    "gradient_steps": [1, 2],
    "tau": [0.1, 1],
    "buffer_size": [12, 300],
}
HUBER = {"huber_delta": [None, 0.5], "prioritized_replay": [*FLAG, "loss-adjusted"]}
CRITICS = {**OFF_POLICY, **HUBER, "critic_learning_rate": [None, 2e-3]}
SOFT = {**CRITICS, "ent_coef": ["auto", 0.3], "target_update_interval": [1, 3], "target_entropy": ["auto", 0.5]}
Q_LEARNING = {**OFF_POLICY, **MASKS, "double_q": FLAG, "dueling": FLAG, "noisy": FLAG}
Q_LEARNING |= {"max_grad_norm": [0.1, 10], "target_update_interval": [3, 6]}
DOUBLE_DQN = {**Q_LEARNING, **HUBER}
CATEGORICAL = {**Q_LEARNING, "n_atoms": [2, 11], "min_probability": [0, 0.08], "v_min": [-10, -20], "v_max": [10, 30]}
NOISE = {"action_noise": [None, NormalActionNoise(np.zeros(2), np.ones(2))]}
TARGET_NOISE = {"target_policy_noise": [0.2, 1], "target_noise_clip": [0.1, 9]}
GSDE_ON_POLICY = {"log_std_init": [-2, 0.1], "use_expln": FLAG, "full_std": FLAG, "squash_output": FLAG}
GSDE_OFF_POLICY = {"log_std_init": [-3, -1], "use_expln": FLAG, "clip_mean": [0, 0.1, 2]}
# These options set sizes, shares or schedules, or build optimisers, in code that both backends run.
SHARED_OPTIONS = {"backend", "learning_rate", "batch_size", "n_epochs", "n_steps", "learning_starts", "rms_prop_eps"}
SHARED_OPTIONS |= {"use_rms_prop", "exploration_fraction", "exploration_initial_eps", "exploration_final_eps"}
SHARED_OPTIONS |= {"demo_ratio"}
# For each class with a fused engine, the values that each option is tried at.
OPTIONS = {
    "DualClipPPO": PPO,
    "ValueClipPPO": PPO,
    "ReturnNormA2C": {**ON_POLICY, **MASKS},
    "HuberTD3": {**CRITICS, **NOISE, "policy_delay": [1, 3], **TARGET_NOISE},
    "HuberDDPG": {**CRITICS, **NOISE},
    "DiscreteSAC": {**SOFT, **MASKS, "critic_reduction": ["min", "mean"], "target_entropy_ratio": [0.2, 0.9]},
    "HuberSAC": {**SOFT, **NOISE, "policy_delay": [1, 3]},
    "ValueSAC": {**SOFT, **NOISE, "reward_scale": [1, 5]},
    "DoubleDQN": DOUBLE_DQN,
    "CategoricalDQN": CATEGORICAL,
    "Rainbow": CATEGORICAL,
    "DQfD": {
        **DOUBLE_DQN,
        **{name: [0, 1] for name in ("margin", "n_step_coef", "margin_coef")},
        "l2_coef": [0, 0.01],
        "pretrain_steps": [0, 3],
        "demo_ratio": [None, 0.5],
        "demo_priority_bonus": [1, 0.1],
    },
}
FUSED = [subject for subject in [*SUBJECTS, DQFD] if str(subject) in OPTIONS]


@pytest.mark.quick
@pytest.mark.parametrize("subject", [*SUBJECTS, DQFD], ids=str)
def test_every_option_is_compared(subject):
    """Otherwise ``make digests`` would accept an engine that ignores a new option, which is off by default."""
    if str(subject) not in OPTIONS:
        assert subject.make().active_backend == "torch"
        return
    assert rules_of(subject.cls._options()).keys() - SHARED_OPTIONS <= OPTIONS[str(subject)].keys()


@pytest.mark.filterwarnings("ignore:layer_norm=True has no effect", "ignore:normalize_observations=True normalises")
@pytest.mark.parametrize("subject", FUSED, ids=str)
@settings(max_examples=30, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(data=st.data(), n_envs=st.integers(1, 3), normalised=st.booleans())
def test_weights_optimiser_state_and_logs(subject, data, n_envs, normalised):
    space = data.draw(st.sampled_from([VECTOR, MIXED, spaces.Discrete(4, start=2)]))
    action_space = data.draw(st.sampled_from(subject.action_spaces))
    options = {name: data.draw(st.sampled_from(values), name) for name, values in OPTIONS[str(subject)].items()}
    if isinstance(action_space, spaces.Box):
        options.pop("use_action_masks", None)
    if options.get("prioritized_replay") == "loss-adjusted":
        options["huber_delta"] = 0.5
    if options.get("clip_range_vf"):
        options["value_clip"] = None
    make_env = partial(Restricted if options.get("use_action_masks") else Noise, space, action_space)
    # A layer norm of one or two units has a constant output, so its gradient is only magnified rounding.
    widths = st.lists(st.integers(3 if options["layer_norm"] else 1, 20), max_size=3)
    networks = {
        "net_arch": {"pi": data.draw(widths), "vf" if subject.on_policy else "qf": data.draw(widths)},
        "activation_fn": data.draw(st.sampled_from(ACTIVATIONS)),
        "optimizer_class": data.draw(
            st.sampled_from([torch.optim.Adam, torch.optim.AdamW, torch.optim.RMSprop, RMSpropTFLike])
        ),
        # With the usual 1e-8, a gradient that is zero but for rounding makes a step of full size.
        "optimizer_kwargs": {"eps": 1e-3},
    }
    if issubclass(subject.cls, DQN):
        networks["net_arch"] = networks["net_arch"]["pi"]
    else:
        networks["share_features_extractor"] = data.draw(st.booleans(), "shared")
    if space is not MIXED and data.draw(st.booleans(), "extractor"):
        networks["features_extractor_class"] = Layered
    if isinstance(action_space, spaces.Box) and not issubclass(subject.cls, TD3) and data.draw(st.booleans(), "gSDE"):
        options |= {"use_sde": True, "sde_sample_freq": data.draw(st.sampled_from([-1, 3]))}
        choices = GSDE_ON_POLICY if subject.on_policy else GSDE_OFF_POLICY
        networks |= {name: data.draw(st.sampled_from(values), name) for name, values in choices.items()}
        options |= {} if subject.on_policy else {"use_sde_at_warmup": data.draw(st.booleans())}

    def trained(backend):
        env = several(make_env, n_envs)
        if normalised and space is VECTOR:
            env = VecNormalize(env, norm_reward=not options.get("normalize_returns"))
        model = subject.make(
            env, backend=backend, policy_kwargs=networks, learning_rate=lambda left: 1e-3 * (1 + left), **options
        )
        if options.get("rnd_coef"):
            model._predictor_optimizer.param_groups[0]["eps"] = networks["optimizer_kwargs"]["eps"]
        return model.learn(24 * n_envs, log_interval=None)

    ours, theirs = trained("fused"), trained("torch")
    assert_agree(learned_state(ours), learned_state(theirs))
    assert distance(weights(ours), weights(theirs)) < 2e-5  # A fiftieth of the learning rate.
    assert logs(ours) == pytest.approx(logs(theirs), rel=1e-3, abs=1e-5)


@pytest.mark.parametrize("subject", [DUAL_CLIP, NORM_A2C], ids=str)
@pytest.mark.parametrize("squash_output", FLAG)
@pytest.mark.parametrize("n_envs", [1, 3])
def test_on_policy_gsde(subject, squash_output, n_envs):
    """Few of the drawn cases above have continuous actions."""

    def trained(backend):
        networks = {"squash_output": squash_output, "log_std_init": -1, "optimizer_kwargs": {"eps": 1e-3}}
        options = {"use_sde": True, "sde_sample_freq": 3, "ent_coef": 0.1, "policy_kwargs": networks}
        return subject.make(several(Noise, n_envs), backend=backend, **options).learn(32 * n_envs, log_interval=None)

    ours, theirs = trained("fused"), trained("torch")
    assert_agree(learned_state(ours), learned_state(theirs))
    assert logs(ours) == pytest.approx(logs(theirs), rel=1e-3, abs=1e-5)
    observation = ours.observation_space.sample()
    np.testing.assert_allclose(
        *(each.predict(observation, deterministic=True)[0] for each in (ours, theirs)), atol=1e-5
    )


@pytest.mark.filterwarnings("ignore:You have specified a mini-batch size")
@pytest.mark.parametrize("target_kl", [None, 3e-4])
@pytest.mark.parametrize("rows_per_call", [1, 12, 99])
def test_an_epoch_of_several_calls_and_a_short_last_minibatch(rows_per_call, target_kl, monkeypatch):
    monkeypatch.setattr("sb3_ext.fused.algorithms.on_policy._MAX_INPUTS_PER_CALL", 3 * rows_per_call)
    options = {"n_steps": 28, "batch_size": 5, "n_epochs": 4, "target_kl": target_kl, "learning_rate": 2e-3}
    ours, theirs = (DUAL_CLIP.make(backend=each, **options).learn(56, log_interval=None) for each in ("fused", "torch"))
    assert_agree(learned_state(ours), learned_state(theirs))
    assert logs(ours) == pytest.approx(logs(theirs), rel=1e-3, abs=1e-5)
    assert (learned_state(ours)["policy.optimizer.0.step"] < 48) == bool(target_kl)


@pytest.mark.parametrize("subject", FUSED, ids=str)
def test_predict_refuses_what_torch_refuses(subject):
    for observation in [np.zeros(4), np.zeros((2, 2, 3)), (np.zeros(3), {}), {"position": np.zeros(3)}]:
        errors = []
        for backend in ("torch", "fused"):
            with pytest.raises((ValueError, AssertionError)) as refusal:
                subject.make(backend=backend).predict(observation)
            errors.append(repr(refusal.value))
        assert errors[0] == errors[1]


@pytest.mark.parametrize("subject", FUSED, ids=str)
def test_predict_takes_any_layout(subject):
    model, batch = subject.make(backend="fused"), np.random.uniform(-1, 1, (3, 12)).T[::2]
    batch.flags.writeable = False
    expected = model.policy.predict(batch.copy(), deterministic=True)[0]
    for observation in (batch, batch.tolist()):
        np.testing.assert_allclose(model.predict(observation, deterministic=True)[0], expected, atol=1e-5)
