"""The fused critic loss against torch's, and against worked values."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from sb3_ext.functional import critics as torch_critics
from sb3_ext.fused.kernels import critics
from tests.support.kernels import array, assert_close, call, clips, randn, rows, seeds


@pytest.mark.quick
@given(seeds, rows, st.integers(1, 4), st.none() | clips)
def test_critic_loss(seed, count, width, delta):
    torch.manual_seed(seed)
    outputs, targets, columns = randn(count, width), randn(count), torch.randint(width, (count,))
    weights, errors = torch.rand(count) if seed % 2 else None, outputs[range(count), columns] - targets
    loss = torch_critics.critic_loss(errors[None], weights, delta, squared_scale=0.5)
    loss.backward()
    gradient, sizes = np.empty((count, width), np.float32), np.zeros(count)
    arrays = map(array, (outputs, columns[:, None].float(), targets, torch.empty(0) if weights is None else weights))
    assert_close(call(critics.regression_loss, *arrays, delta or math.inf, 1, False, 0, 1, 0, sizes, gradient), loss)
    assert_close(gradient, outputs.grad)
    assert_close(sizes, errors.abs())


def regression(errors, weights, delta):
    outputs, sizes = np.float32(errors)[:, None].copy(), np.zeros(len(errors))
    given = outputs, np.zeros_like(outputs), np.zeros(len(errors), np.float32), np.float32(weights)
    return call(
        critics.regression_loss, *given, delta, 1, False, 0, 1, 0, sizes, np.empty_like(outputs)
    ), sizes.tolist()


@pytest.mark.quick
@pytest.mark.parametrize(
    ("delta", "error", "loss"), [(1, 1, 0.5), (1, 10, 9.5), (1, -1, 0.5), (1, -2, 1.5), (0.1, 0.2, 0.015)]
)
def test_huber_on_worked_values(delta, error, loss):
    assert regression([error], [], delta)[0] == pytest.approx(loss)


@pytest.mark.quick
def test_importance_weights():
    assert regression([1.5, 3.5], [1, 0.25], 1) == (0.875, [1.5, 3.5])
