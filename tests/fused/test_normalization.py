"""The fused step of ``VecNormalize`` against SB3's own."""

import copy

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from stable_baselines3.common.running_mean_std import RunningMeanStd
from stable_baselines3.common.vec_env import VecNormalize

from sb3_ext.fused import normalization
from tests.support.algorithms import DUAL_CLIP, HUBER_TD3, assert_agree, weights
from tests.support.envs import MIXED, Noise, several

pytestmark = pytest.mark.quick
boxes = [spaces.Box(-1, 1, (3,)), spaces.Box(5000, 5010, (2, 3), np.float64), spaces.Box(0, 9, (1,), np.int32)]
boxes.append(spaces.Box(-1, 1, ()))
flags = st.fixed_dictionaries(dict.fromkeys(["norm_obs", "norm_reward", "training"], st.booleans()))


@given(st.sampled_from(boxes), st.integers(1, 4), flags, st.sampled_from([0.5, 10]))
def test_steps_and_statistics(space, n_envs, flags, limit):
    settings = {"clip_obs": limit, "clip_reward": limit, "gamma": 0.9, **flags}
    ours, theirs = (VecNormalize(several(lambda: Noise(space), n_envs), **settings) for _ in range(2))
    for env in (ours, theirs):
        env.seed(0)
        env.reset()
    assert normalization.is_stock(ours)
    for _ in range(12):
        held = [ours.returns, *(vars(ours.obs_rms).values() if ours.norm_obs else ())]
        before, actions = copy.deepcopy(held), np.ones((n_envs, 2))
        found, expected = normalization.normalize_step(ours, *ours.venv.step(actions)), theirs.step(actions)
        np.testing.assert_equal(held, before)
        finals = ([info.get("terminal_observation", 0) for info in step[3]] for step in (found, expected))
        pairs = [*zip(found[:3], expected[:3], strict=True), *zip(*finals, strict=True)]
        pairs += [(getattr(ours, name), getattr(theirs, name)) for name in ("returns", "old_obs", "old_reward")]
        for name in ["ret_rms", *["obs_rms"] * ours.norm_obs]:
            pairs += zip(*(vars(getattr(env, name)).values() for env in (ours, theirs)), strict=True)
        for one, other in pairs:
            np.testing.assert_allclose(one, other, rtol=1e-5, atol=1e-5, strict=True)


@pytest.mark.parametrize("subject", [DUAL_CLIP, HUBER_TD3], ids=str)
@pytest.mark.parametrize(
    ("cls", "name"), [(VecNormalize, "step_wait"), (VecNormalize, "_update_reward"), (RunningMeanStd, "update")]
)
def test_a_users_method_is_called(subject, cls, name, monkeypatch):
    calls, method = [], getattr(cls, name)
    monkeypatch.setattr(cls, name, lambda *given: calls.append(1) or method(*given))
    subject.make(VecNormalize(several(subject.env, 1)), backend="fused").learn(16)
    assert len(calls) >= 16


def test_dicts_are_left_to_sb3():
    assert not normalization.is_stock(VecNormalize(several(lambda: Noise(MIXED), 1), norm_obs_keys=["position"]))


@pytest.mark.parametrize("subject", [DUAL_CLIP, HUBER_TD3], ids=str)
def test_a_limit_for_each_entry_is_left_to_sb3(subject):
    envs = (VecNormalize(several(subject.env, 2), clip_obs=np.array([5, 0.5, 2])) for _ in range(2))
    models = (subject.make(env, backend=each).learn(32) for env, each in zip(envs, ("fused", "torch"), strict=True))
    assert_agree(*map(weights, models))
