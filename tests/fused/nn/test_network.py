"""Fused MLPs against torch and autograd, over drawn shapes and values."""

import copy

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from sb3_ext.fused.nn.distributions import Bernoulli, Categorical
from sb3_ext.fused.nn.network import PolyakUpdate
from tests.support.kernels import array, assert_close, fuse, mlps, randn, rows


@pytest.mark.quick
@given(mlps(), rows)
def test_forward_and_backward(mlp, count):
    inputs, network = randn(count, mlp[0].in_features), fuse(mlp)
    outputs = mlp(inputs)
    grads = torch.randn_like(outputs)
    outputs.backward(grads)

    assert_close(network.forward(array(inputs)), outputs)
    assert_close(network(2 * array(inputs)), mlp(2 * inputs))  # This must leave the recorded pass alone.
    assert_close(network.backward(array(grads), to_weights=False, to_inputs=True), inputs.grad)
    assert not any(gradient.any() for _, gradient in network.parameters)
    network.backward(array(grads))
    for weight, gradient in network.parameters:
        assert_close(gradient, weight.grad, atol=2e-5)


@pytest.mark.quick
def test_wrong_shapes_and_types_never_reach_a_kernel():
    network = fuse(nn.Sequential(nn.Linear(3, 2)))
    for shape in [(5, 4), (5, 2), (0, 3), (3,)]:
        with pytest.raises(ValueError, match=r"expected|not enough"):
            network(np.zeros(shape, np.float32))
    for inputs in [np.zeros((5, 3)), np.zeros((5, 6), np.float32)[:, ::2]]:
        with pytest.raises(TypeError, match="No matching definition"):
            network(inputs)
    network.forward(np.zeros((5, 3), np.float32))
    with pytest.raises(ValueError, match=r"gradient of the shape \(5, 2\)"):
        network.backward(np.zeros((4, 2), np.float32))
    for distribution in (Categorical([2]), Bernoulli(2)):
        with pytest.raises(ValueError, match="do not go with"):
            distribution.evaluate(np.zeros((5, 2), np.float32), np.zeros((5, 3), np.float32))
    for action in (-1, 2, np.nan):
        with pytest.raises(ValueError, match="outside the action space"):
            Categorical([2]).evaluate(np.zeros((1, 2), np.float32), np.float32([[action]]))


@given(mlps(), st.floats(0, 1))
def test_polyak(source, tau):
    target = copy.deepcopy(source)
    for weight in target.parameters():
        nn.init.normal_(weight)
    expected = [torch.lerp(old, new, tau) for old, new in zip(target.parameters(), source.parameters(), strict=True)]
    PolyakUpdate([fuse(source)], [fuse(target)])(tau)
    torch.testing.assert_close(list(target.parameters()), expected)
