"""The activations and their derivatives, against torch's in float64."""

import numpy as np
import pytest
import torch
from torch import nn

from sb3_ext.fused.graph.capture import Graph
from sb3_ext.fused.kernels import activations
from sb3_ext.fused.nn import operations
from tests.support.kernels import ACTIVATIONS, fuse

EPS = np.finfo(np.float32).eps
SIZES = np.geomspace(1e-30, 1e30, 999)
VALUES = np.float32([*np.linspace(-30, 30, 200_001), *SIZES, *-SIZES])


def with_derivative(activation, values):
    graph, inputs = Graph(), np.float32(values)[:, None]
    forward = fuse(nn.Sequential(activation), n_in=1).forward(graph, inputs)
    derivative = forward.backward(np.ones_like(inputs), to_inputs=slice(None))
    graph.run()
    return forward.outputs.ravel(), derivative.ravel()


@pytest.mark.quick
def test_tanh_holds_float32_accuracy():
    values = np.float32([*np.linspace(-12, 12, 400_001), *SIZES, np.inf, -np.inf])
    found, exact = with_derivative(nn.Tanh(), values)[0], np.tanh(values.astype(np.float64))
    assert np.all(abs(found - exact) <= 4 * EPS * abs(exact))
    assert abs(found).max() <= 1


@pytest.mark.quick
def test_exp_holds_float32_accuracy_down_to_its_floor():
    graph, values = Graph(), np.linspace(-70, 87, 400_001, dtype=np.float32)[None]
    found = operations.apply(graph, operations.Epilogue(activations.EXP), values)
    graph.run()
    np.testing.assert_allclose(found, np.exp(values.astype(np.float64)) * (values >= -60), rtol=2 * EPS)


@pytest.mark.quick
@pytest.mark.parametrize("make", ACTIVATIONS, ids=lambda make: repr(make()))
def test_values_and_derivatives(make):
    inputs = torch.tensor(VALUES, dtype=torch.float64, requires_grad=True)
    (expected := make()(inputs)).sum().backward()
    found, derivative = with_derivative(make(), VALUES)
    # A far tail, which is under a millionth, may have a larger relative error.
    np.testing.assert_allclose(found, expected.detach(), rtol=32 * EPS, atol=0.1 * EPS)
    np.testing.assert_allclose(found[-2 * len(SIZES) :][:400], expected.detach()[-2 * len(SIZES) :][:400], rtol=8 * EPS)
    np.testing.assert_allclose(derivative, inputs.grad, rtol=0, atol=16 * EPS)
    assert not ((derivative != 0) & (abs(derivative) < np.finfo(np.float32).tiny)).any()


@pytest.mark.quick
@pytest.mark.parametrize("make", ACTIVATIONS, ids=lambda make: repr(make()))
def test_nan_passes_through(make):
    assert np.isnan(with_derivative(make(), [0, np.nan] * 50)[0]).tolist() == [False, True] * 50
