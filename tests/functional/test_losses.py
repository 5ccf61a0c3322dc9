"""The torch backend's formulae, against worked values."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from sb3_ext.functional import categorical, critics, policy_gradient, soft_values
from sb3_ext.functional.imitation import margin_loss
from sb3_ext.functional.moments import Moments
from sb3_ext.functional.policy_gradient import Clips

pytestmark = pytest.mark.quick


def leaf(values):
    return torch.tensor(values, dtype=torch.float32, requires_grad=True)


def test_dual_clip_bounds_only_negative_advantages():
    ratio = leaf([1, 10, 2, 10])
    objective = policy_gradient.dual_clip_objective(ratio, leaf([1, 1, -1, -1]), 0.2, 3)
    objective.sum().backward()
    assert objective.tolist() == pytest.approx([1, 1.2, -2, -3])
    assert ratio.grad.tolist() == [1, 0, -1, 0]


@pytest.mark.parametrize(("pessimistic", "loss", "gradient"), [(True, 2.25, 3), (False, 1.44, 0)])
def test_value_clip(pessimistic, loss, gradient):
    value = leaf([0.5])
    error = policy_gradient.value_error(value, leaf([0]), leaf([-1]), Clips(0.2, None, 0.2, pessimistic))
    error.backward()
    assert (error.item(), value.grad.item()) == pytest.approx((loss, gradient))


def test_huber():
    assert critics.huber(leaf([1, 10, -1, -2]), 1).tolist() == [0.5, 9.5, 0.5, 1.5]
    assert critics.huber(leaf([0.2]), 0.1).item() == pytest.approx(0.015)


def test_critics_are_averaged_over_the_batch_and_summed():
    errors = leaf([[1, 10], [-1, -2]])
    assert critics.critic_loss(errors, None, 1, squared_scale=1).item() == 5 + 1
    assert critics.critic_loss(errors, None, None, squared_scale=0.5).item() == (101 + 5) / 4


def test_soft_value():
    logits, q_values = leaf([[0, 0]]), leaf([[1, 3]])
    assert soft_values.soft_value(logits, q_values, 0).item() == 2
    assert soft_values.soft_value(logits, q_values, 0.5).item() == pytest.approx(2 + 0.5 * math.log(2))


def test_impossible_actions_give_no_entropy_and_finite_gradients():
    logits = leaf([[0, -math.inf, -math.inf]])
    soft_values.soft_value(logits, leaf([[1, 2, 3]]), 0.5).backward()
    assert soft_values.entropy(logits).item() == 0
    assert logits.grad.isfinite().all()


def test_a_column_is_not_broadcast_against_a_vector():
    with pytest.raises(ValueError, match=r"one shape.*\(2,\), \(2, 1\)"):
        critics.bootstrapped_target(leaf([1, 2]), leaf([1, 1]), leaf([[1], [2]]))


@given(st.lists(st.lists(st.floats(-1e6, 1e6), min_size=1, max_size=9), min_size=1, max_size=9))
def test_running_moments_are_those_of_all_values(batches):
    moments = Moments()
    for batch in batches:
        moments = moments.updated_with(np.array(batch))
    values = np.concatenate(batches)
    assert moments == pytest.approx((len(values), values.mean(), values.var()), rel=1e-6, abs=1e-6)


def test_importance_weights_go_with_their_samples():
    assert critics.weighted_mean(leaf([1, 3]), leaf([1, 0.25])).item() == 0.875
    with pytest.raises(ValueError, match="one weight per sample"):
        critics.weighted_mean(leaf([1, 3]), leaf([[1], [0.25]]))


@pytest.mark.parametrize(
    ("reward", "discount", "expected", "clipped"),
    [(0, 0, [0, 1, 0], 0), (5, 0, [0, 0, 1], 1), (-0.25, 0, [0.25, 0.75, 0], 0), (0.5, 1, [0.1, 0.25, 0.65], 0.5)],
)
def test_categorical_projection(reward, discount, expected, clipped):
    found = categorical.project(leaf([reward]), leaf([discount]), leaf([[0.2, 0.3, 0.5]]), leaf([-1, 0, 1]))
    assert (found[0][0].tolist(), found[1].item()) == (pytest.approx(expected), pytest.approx(clipped))


def test_a_probability_below_the_floor_counts_as_the_floor_and_gets_no_gradient():
    logits = torch.tensor([[0.01, 0.99]]).log().requires_grad_()
    losses, _ = categorical.cross_entropy(logits, torch.tensor([[0.5, 0.5]]), floor=0.1)
    assert losses.item() == pytest.approx(-0.5 * math.log(0.1 * 0.99))
    assert torch.autograd.grad(losses, logits)[0][0].tolist() == pytest.approx([0.005, -0.005], abs=1e-7)


def test_the_margin_loss():
    q_values = torch.tensor([[1, 1.5], [1, 0.5], [0, 2]])
    assert margin_loss(q_values, torch.tensor([1, 1, 1]), 0.8).tolist() == pytest.approx([0.3, 1.3, 0])
