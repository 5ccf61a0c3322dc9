"""The kernels that estimate and standardise advantages."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from sb3_ext.functional import policy_gradient
from sb3_ext.fused.kernels import advantages
from tests.support.kernels import array, assert_close, call, randn, rows, seeds


@pytest.mark.quick
@given(seeds, rows)
def test_standardize(seed, count):
    torch.manual_seed(seed)
    ours = array(theirs := randn(count, scale=50))
    call(advantages.standardize, ours)
    assert_close(ours, policy_gradient.standardize(theirs), atol=1e-4)


@pytest.mark.quick
@given(seeds, rows, st.integers(1, 4), st.floats(0, 1), st.floats(0, 1))
def test_generalized_advantages(seed, steps, n_envs, gamma, gae_lambda):
    generator = np.random.default_rng(seed)
    rewards, values = generator.normal(size=(2, steps + 1, n_envs)).astype(np.float32)
    starts = generator.random((steps + 1, n_envs)) < 0.2
    found = np.empty((steps, n_envs), np.float32)
    stored = rewards[:-1], values[:-1], np.float32(starts[:-1])
    advantages.generalized_advantages(*stored, values[-1], starts[-1], gamma, gae_lambda, found)
    errors = rewards[:-1] + gamma * values[1:] * ~starts[1:] - values[:-1]
    for step in range(steps):
        discounts = np.cumprod([np.ones(n_envs), *(gamma * gae_lambda * ~starts[step + 1 : -1])], axis=0)
        assert_close(found[step], (discounts * errors[step:]).sum(axis=0), atol=1e-5)
