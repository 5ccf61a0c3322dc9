"""The activations in the MLP kernels."""

import numpy as np
import pytest
from torch import nn

from tests.support.kernels import fuse


def apply_activation(activation, values):
    layer = nn.Linear(1, 1)
    nn.init.ones_(layer.weight), nn.init.zeros_(layer.bias)
    return fuse(nn.Sequential(layer, activation))(np.float32(values)[:, None]).ravel()


@pytest.mark.quick
def test_tanh_holds_float32_accuracy():
    values = np.float32([*np.linspace(-12, 12, 400_001), *np.geomspace(1e-30, 1e30, 999), np.inf, -np.inf])
    found, exact = apply_activation(nn.Tanh(), values), np.tanh(values.astype(np.float64))
    assert np.all(abs(found - exact) <= 4 * np.finfo(np.float32).eps * abs(exact))
    assert abs(found).max() <= 1


@pytest.mark.quick
@pytest.mark.parametrize("activation", [nn.Tanh, nn.ReLU])
def test_nan_passes_through(activation):
    assert np.isnan(apply_activation(activation(), [0, np.nan] * 50)).tolist() == [False, True] * 50
