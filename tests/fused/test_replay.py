"""The kernel that reads a replay buffer gives the batches that the buffer itself does."""

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from stable_baselines3.common.vec_env import VecNormalize

from sb3_ext._jit import compile_kernels
from sb3_ext.buffers import adapter
from sb3_ext.buffers.replay import ExtReplayBuffer
from sb3_ext.fused import replay
from tests.support.algorithms import HUBER_TD3, logs
from tests.support.envs import Noise, several

NUMBER = spaces.Box(-1e6, 1e6, (1,))
normalization = st.fixed_dictionaries({"norm_obs": st.booleans(), "norm_reward": st.booleans()})


@pytest.mark.quick
@given(
    seed=st.integers(0, 999),
    steps=st.integers(1, 30),
    n_envs=st.integers(1, 3),
    n_steps=st.integers(1, 6),
    dtype=st.sampled_from([np.float32, np.float64, np.int64]),
    normalization=st.none() | normalization,
)
def test_the_fused_backend_reads_the_same_transitions(seed, steps, n_envs, n_steps, dtype, normalization):
    space, generator = spaces.Box(-1e6, 1e6, (2,), dtype), np.random.default_rng(seed)
    buffer, normalizer = ExtReplayBuffer(20, space, NUMBER, n_envs=n_envs, n_steps=n_steps), None
    if normalization:
        normalizer = VecNormalize(several(lambda: Noise(space), 1), clip_obs=1.5, clip_reward=1, **normalization)
        normalizer.ret_rms.update(generator.normal(size=9))
        if normalizer.norm_obs:
            normalizer.obs_rms.mean[:], normalizer.obs_rms.var[:] = 5000, [1, 4]
    for _ in range(steps):
        done, limit = generator.random((2, n_envs)) < 0.3
        infos = [{"TimeLimit.truncated": each} for each in done & limit]
        actions, rewards = generator.normal(size=(n_envs, 1)), generator.normal(size=n_envs)
        buffer.add(*generator.normal(5000, 2, (2, n_envs, 2)), actions, rewards, done, infos)
    compile_kernels()
    assert replay.Reader.can_read(buffer, normalizer, 2, 1)
    np.random.seed(seed)
    ours, next_random = replay.Reader(buffer, 50, normalizer).draw(buffer.gamma)[0], np.random.random()
    np.random.seed(seed)
    for found, expected in zip(ours[:5], adapter.draw_batch(buffer, 50, buffer.gamma, normalizer)[0][:5], strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-6)
    assert np.random.random() == next_random


@pytest.mark.quick
@pytest.mark.parametrize("name", ["normalize_obs", "_normalize_obs", "normalize_reward"])
def test_a_users_normalisation_is_called(name):
    def halved(*given):
        return getattr(VecNormalize, name)(*given) / 2

    mine = type("Mine", (VecNormalize,), {name: halved})
    ours, theirs = (HUBER_TD3.make(mine(several(Noise, 1)), backend=each).learn(20) for each in ("fused", "torch"))
    assert logs(ours) == pytest.approx(logs(theirs), rel=1e-3)
