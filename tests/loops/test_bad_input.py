import math

import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from sb3_ext import NonFiniteError
from tests.support.algorithms import (
    CATEGORICAL,
    DISCRETE_SAC,
    DOUBLE_DQN,
    DUAL_CLIP,
    HUBER_SAC,
    HUBER_TD3,
    NORM_A2C,
    RAINBOW,
    SUBJECTS,
    VALUE_SAC,
    Calling,
    assert_identical,
    learned_state,
    linear_layers,
    weights,
)
from tests.support.envs import TORQUE, VECTOR, Spoilt, Steady

IMPOSSIBLE = [
    (DUAL_CLIP, {"dual_clip": 0.5}, "dual_clip must be a number above 1, or None; got 0.5"),
    (DUAL_CLIP, {"dual_clip": 1}, "dual_clip must be"),
    (DUAL_CLIP, {"dual_clip": math.nan}, "dual_clip must be"),
    (DUAL_CLIP, {"dual_clip": "3"}, "dual_clip must be"),
    (DUAL_CLIP, {"value_clip": 0}, "value_clip must be a number above 0, or a schedule, or None"),
    (DUAL_CLIP, {"value_clip": lambda left: left - 0.5}, "its schedule gave -0.1"),
    (DUAL_CLIP, {"value_clip": 0.2, "clip_range_vf": 0.2}, "value_clip and clip_range_vf"),
    (DUAL_CLIP, {"recompute_advantage": "no"}, "recompute_advantage must be True or False"),
    (DUAL_CLIP, {"n_epochs": 0}, "n_epochs must be a whole number of at least 1"),
    (NORM_A2C, {"normalize_returns": 0.5}, "normalize_returns must be True or False"),
    (HUBER_TD3, {"huber_delta": 0}, "huber_delta must be a number above 0, or None"),
    (HUBER_TD3, {"critic_learning_rate": -1}, "critic_learning_rate must be"),
    (HUBER_TD3, {"train_freq": 0}, "train_freq must be at least 1"),
    (DISCRETE_SAC, {"target_entropy_ratio": 1.2}, "target_entropy_ratio must be a number above 0 and below 1"),
    (DISCRETE_SAC, {"target_entropy": 5.0}, "target_entropy must be 'auto' or, with 3 actions"),
    (DISCRETE_SAC, {"critic_reduction": "max"}, "critic_reduction must be 'min' or 'mean'"),
    (DISCRETE_SAC, {"ent_coef": "automatic"}, "ent_coef must be"),
    (DISCRETE_SAC, {"ent_coef": -1}, "ent_coef must be"),
    (HUBER_SAC, {"target_entropy": "low"}, "target_entropy must be 'auto' or a number"),
    (VALUE_SAC, {"reward_scale": 0}, "reward_scale must be a number above 0"),
    (DOUBLE_DQN, {"double_q": "yes"}, "double_q must be True or False"),
    (
        RAINBOW,
        {"prioritized_replay_alpha": 1.5},
        "prioritized_replay_alpha must be a number of at least 0 and at most 1",
    ),
    (RAINBOW, {"prioritized_replay_beta0": -0.1}, "prioritized_replay_beta0 must be"),
    (RAINBOW, {"prioritized_replay_eps": 0}, "prioritized_replay_eps must be a number above 0"),
    *((subject, {"gamma": 1.5}, "gamma must be") for subject in SUBJECTS),
    *((subject, {"backend": "jax"}, "backend must be 'auto' or 'torch' or 'fused'") for subject in SUBJECTS),
]


@pytest.mark.parametrize(("subject", "options", "message"), IMPOSSIBLE, ids=lambda value: str(value)[:24].split("<")[0])
def test_an_impossible_value_is_refused_by_the_constructor_and_by_load(subject, options, message):
    with pytest.raises(ValueError, match=message):
        subject.make(**options)
    subject.make().save("agent")
    with pytest.raises(ValueError, match=message):
        subject.cls.load("agent", **options)


def test_an_impossible_value_assigned_later_is_refused_by_learn():
    model = DUAL_CLIP.make()
    model.dual_clip = 0.5
    with pytest.raises(ValueError, match="dual_clip"):
        model.learn(1)


@pytest.mark.parametrize("options", [{"clip_range_vf": -1}, {"batch_size": 1}])
def test_sb3s_exception_type_is_kept(options):
    for cls in (DUAL_CLIP.parent, DUAL_CLIP.cls):
        with pytest.raises(AssertionError, match=next(iter(options))):
            DUAL_CLIP.make(cls=cls, **options)


@pytest.mark.parametrize("subject", SUBJECTS, ids=str)
def test_a_misspelt_keyword_is_refused(subject):
    message = r"unexpected keyword argument 'gama'\. Did you mean 'gamma'\? It takes: .*learning_rate"
    with pytest.raises(TypeError, match=message):
        subject.make(gama=0.9)
    subject.make().save("agent")
    with pytest.raises(TypeError, match=message):
        subject.cls.load("agent", gama=0.9)


@pytest.mark.parametrize(("subject", "space"), [(DISCRETE_SAC, TORQUE), (HUBER_TD3, spaces.Discrete(2))], ids=str)
def test_an_unsupported_action_space_is_refused(subject, space):
    with pytest.raises(AssertionError, match="only supports"):
        subject.make(subject.env(action_space=space))


@pytest.mark.parametrize("subject", SUBJECTS, ids=str)
@pytest.mark.parametrize("space", [spaces.Tuple([VECTOR, VECTOR]), spaces.MultiDiscrete([[2, 2], [2, 2]])], ids=str)
def test_an_unsupported_observation_space_is_refused(subject, space):
    with pytest.raises(NotImplementedError, match="supported"):
        subject.make(subject.env(space))


@pytest.mark.parametrize("subject", SUBJECTS, ids=str)
class TestNonFinite:
    @pytest.mark.parametrize("normalised", [False, True])
    @pytest.mark.parametrize(
        ("part", "value"), [("reward", math.nan), ("observation", math.inf), ("final observation", math.nan)]
    )
    @pytest.mark.filterwarnings("ignore:invalid value", "ignore:normalize_returns")
    def test_from_the_env(self, subject, backend, part, value, normalised):
        env = DummyVecEnv([subject.env, lambda: Spoilt(subject.env(), part, value, at=20)])
        env = VecNormalize(env) if normalised else env
        model = subject.make(env, backend=backend)
        with pytest.raises(NonFiniteError, match=f"after 38 steps: in env 1, the {part} is (nan|inf)"):
            model.learn(200)
        if normalised:
            assert np.isfinite([*env.obs_rms.mean, *env.obs_rms.var, env.ret_rms.var, *env.returns]).all()
        model.learn(64, reset_num_timesteps=False)
        assert all(tensor.isfinite().all() for tensor in learned_state(model).values())

    def test_from_the_first_reset(self, subject):
        with pytest.raises(NonFiniteError, match=r"the first observation is nan at index \[1\]"):
            subject.make(Spoilt(subject.env(), "observation", math.nan, at=0)).learn(9)

    @pytest.mark.filterwarnings("ignore:overflow", "ignore:invalid value")
    def test_in_the_loss(self, subject, backend):
        if subject in (CATEGORICAL, RAINBOW):
            pytest.skip("a categorical target is clipped to its support, so no finite reward overflows it")
        squared = {} if subject.on_policy else {"huber_delta": None}
        model = subject.make(Steady(subject.action_spaces[0], reward=3e38), backend=backend, gamma=1.0, **squared)
        before = weights(model)
        with pytest.raises(NonFiniteError, match=r"(loss|returns|train/\w+) is (nan|-?inf)"):
            model.learn(64)
        assert_identical(weights(model), before)
        assert math.isfinite(sum(getattr(model, "_return_moments", ())))

    def test_in_the_learning_rate(self, subject, backend):
        model = subject.make(backend=backend, learning_rate=lambda left: 1e-3 if left > 0.5 else math.nan)
        with pytest.raises(NonFiniteError, match="learning_rate's schedule is nan"):
            model.learn(64)
        assert all(tensor.isfinite().all() for tensor in learned_state(model).values())

    def test_in_the_networks(self, subject, backend):
        def spoil(callback):
            if callback.num_timesteps == 20:
                with torch.no_grad():
                    linear_layers(callback.model.policy)[0].weight[0, 0] = math.nan

        with pytest.raises(NonFiniteError, match=r"Training stopped after 2[01] steps"):
            subject.make(backend=backend).learn(64, Calling(spoil))


def test_predict_refuses_to_sample_with_a_nan_spread(backend):
    model = DUAL_CLIP.make(DUAL_CLIP.env(action_space=TORQUE), backend=backend)
    model.policy.log_std.detach().fill_(math.nan)
    with pytest.raises(ValueError, match="invalid values"):
        model.predict(VECTOR.sample())
