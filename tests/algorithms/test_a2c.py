"""``ReturnNormA2C``. Return normalisation itself is tested in ``tests/features``."""

import pytest

from tests.support.algorithms import NORM_A2C, distance, weights

pytestmark = pytest.mark.quick


def test_normalize_returns_changes_the_update(backend):
    on, off = (NORM_A2C.make(backend=backend, **options).learn(48) for options in ({}, {"normalize_returns": False}))
    assert distance(weights(on), weights(off)) > 1e-3


def test_a_single_advantage_is_not_normalised_to_nan(backend):
    model = NORM_A2C.make(backend=backend, n_steps=1, normalize_advantage=True).learn(5)
    assert all(tensor.isfinite().all() for tensor in weights(model).values())
