"""PPO's fused losses against torch's, and against worked values."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from sb3_ext.functional import policy_gradient
from sb3_ext.fused.kernels import policy_gradient as kernels
from tests.support.kernels import array, assert_close, call, clips, randn, rows, seeds


@pytest.mark.quick
@given(seeds, rows, clips, st.none() | st.floats(1.01, 5))
def test_surrogate(seed, count, clip, dual_clip):
    torch.manual_seed(seed)
    log_probs, old, advantage = randn(count), randn(count), randn(count)
    loss = -policy_gradient.dual_clip_objective((log_probs - old).exp(), advantage, clip, dual_clip).mean()
    loss.backward()
    grads = np.empty(count, np.float32)
    found = call(kernels.surrogate_loss, *map(array, (log_probs, old, advantage)), clip, dual_clip or math.inf, grads)
    assert_close(found[0], loss)
    assert_close(grads, log_probs.grad)


@pytest.mark.quick
@given(seeds, rows, st.none() | clips, st.booleans())
def test_value_loss(seed, count, clip, pessimistic):
    torch.manual_seed(seed)
    values, old, targets = randn(count), randn(count), randn(count)
    loss = policy_gradient.value_error(values, old, targets, policy_gradient.Clips(0, None, clip, pessimistic)).mean()
    loss.backward()
    grads = np.empty(count, np.float32)
    assert_close(
        call(kernels.value_loss, *map(array, (values, old, targets)), clip or math.inf, pessimistic, 1, grads), loss
    )
    assert_close(grads, values.grad)


@pytest.mark.quick
def test_dual_clip_on_worked_values():
    grads = np.empty(1, np.float32)
    for ratio, advantage, objective, grad in [(1, 1, 1, 1), (10, 1, 1.2, 0), (2, -1, -2, -2), (10, -1, -3, 0)]:
        loss, *_ = call(kernels.surrogate_loss, *np.float32([[math.log(ratio)], [0], [advantage]]), 0.2, 3, grads)
        assert (-loss, -grads[0]) == pytest.approx((objective, grad))


@pytest.mark.quick
@pytest.mark.parametrize(("pessimistic", "loss", "gradient"), [(True, 2.25, 3), (False, 1.44, 0)])
def test_value_clip_on_worked_values(pessimistic, loss, gradient):
    grads = np.empty(1, np.float32)
    found = call(kernels.value_loss, *np.float32([[0.5], [0], [-1]]), 0.2, pessimistic, 1, grads)
    assert (found, grads[0]) == pytest.approx((loss, gradient))
