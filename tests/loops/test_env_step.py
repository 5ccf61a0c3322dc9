"""A NaN or an infinity from an env stops training, and the model can train again afterwards."""

import math

import numpy as np
import pytest
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from sb3_ext import NonFiniteError
from tests.support.algorithms import (
    DUAL_CLIP,
    HUBER_TD3,
    PRESETS,
    RAINBOW,
    SUBJECTS,
    VALUE_CLIP,
    learned_state,
    without,
)
from tests.support.envs import BadValueOnce

BAD_VALUES = [("reward", math.nan), ("observation", math.inf), ("final observation", math.nan)]
# All classes step their envs with the same code. These cover both loops, normalised returns and n-step replay.
IN_FULL = [DUAL_CLIP, VALUE_CLIP, HUBER_TD3, RAINBOW]


@pytest.mark.parametrize(
    ("subject", "part", "value", "normalised"),
    [
        *((subject, *bad, normalised) for subject in IN_FULL for bad in BAD_VALUES for normalised in (False, True)),
        *((subject, "reward", math.nan, False) for subject in without(SUBJECTS, *IN_FULL)),
    ],
    ids=str,
)
@pytest.mark.filterwarnings("ignore:invalid value", "ignore:normalize_returns")
def test_a_non_finite_step_stops_training(subject, backend, part, value, normalised):
    env = DummyVecEnv([subject.env, lambda: BadValueOnce(subject.env(), part, value, at=20)])
    env = VecNormalize(env) if normalised else env
    model = subject.make(env, backend=backend)
    with pytest.raises(NonFiniteError, match=f"after 38 steps: in env 1, the {part} is (nan|inf)"):
        model.learn(200)
    if normalised:
        assert np.isfinite([*env.obs_rms.mean, *env.obs_rms.var, env.ret_rms.var, *env.returns]).all()
    model.learn(64, reset_num_timesteps=False)
    assert all(tensor.isfinite().all() for tensor in learned_state(model).values())


@pytest.mark.parametrize("subject", without(SUBJECTS, *PRESETS), ids=str)
def test_a_non_finite_first_observation_stops_training(subject):
    with pytest.raises(NonFiniteError, match=r"the first observation is nan at index \[1\]"):
        subject.make(BadValueOnce(subject.env(), "observation", math.nan, at=0)).learn(9)
