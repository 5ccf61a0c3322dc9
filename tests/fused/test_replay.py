"""The kernel that reads a replay buffer gives the batches that the buffer itself does."""

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

from sb3_ext._jit import compile_kernels
from sb3_ext.buffers import adapter
from sb3_ext.buffers.replay import ExtReplayBuffer
from sb3_ext.fused import replay

NUMBER = spaces.Box(-1e6, 1e6, (1,))


@pytest.mark.quick
@given(seed=st.integers(0, 999), steps=st.integers(1, 30), n_envs=st.integers(1, 3), n_steps=st.integers(1, 6))
def test_the_fused_backend_reads_the_same_transitions(seed, steps, n_envs, n_steps):
    generator, buffer = np.random.default_rng(seed), ExtReplayBuffer(20, NUMBER, NUMBER, n_envs=n_envs, n_steps=n_steps)
    for _ in range(steps):
        done, limit = generator.random((2, n_envs)) < 0.3
        infos = [{"TimeLimit.truncated": each} for each in done & limit]
        buffer.add(*generator.normal(size=(3, n_envs, 1)), generator.normal(size=n_envs), done, infos)
    compile_kernels()
    np.random.seed(seed)
    ours, next_random = replay.Reader(buffer, 50, 1).draw(buffer.gamma)[0], np.random.random()
    np.random.seed(seed)
    for found, expected in zip(ours[:5], adapter.draw_batch(buffer, 50, buffer.gamma, None)[0][:5], strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-6)
    assert np.random.random() == next_random
