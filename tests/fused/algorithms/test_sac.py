"""The SAC family's fused actor and soft values against torch's."""

import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import assume, given
from hypothesis import strategies as st
from stable_baselines3.sac.policies import SACPolicy
from torch import nn

from sb3_ext.functional import soft_values
from sb3_ext.fused.algorithms import discrete_sac
from sb3_ext.fused.graph.capture import Graph
from sb3_ext.fused.guards.watch import Watch
from sb3_ext.fused.nn.network import Network
from sb3_ext.fused.nn.squashed_actor import SquashedActor
from tests.support.kernels import array, assert_close, randn, rows, seeds


@pytest.mark.quick
@given(seeds, rows, st.integers(1, 4), st.lists(st.integers(1, 9), max_size=2), st.sampled_from([-1.0, 2.0]))
def test_squashed_actor(seed, count, width, hidden, log_std):
    torch.manual_seed(seed)
    space = spaces.Box(-1, 1, (width,))
    actor = SACPolicy(space, space, lambda _: 0.0, net_arch=hidden).actor
    nn.init.constant_(actor.log_std.bias, log_std)
    inputs, grads = randn(count, width), torch.randn(count, width)
    ours = SquashedActor(actor, Network([], width, None, Watch()), width, Watch())
    torch.manual_seed(seed)
    actions, log_probs = actor.action_log_prob(inputs)
    ((grads * actions).sum() + 0.3 * log_probs.sum()).backward()
    torch.manual_seed(seed)
    found = ours.sample(graph := Graph(), array(inputs))
    found.backward(array(grads), np.full(count, 0.3, np.float32))
    graph.run()
    assert_close(found[0], actions, atol=1e-5)
    # Where tanh saturates, float32 keeps no digit of 1 - tanh², on either backend.
    unsaturated = (actions.abs() < 0.999).all(dim=1).numpy()
    assert_close(found[1][unsaturated], array(log_probs)[unsaturated], atol=1e-3)
    if unsaturated.all():
        for weight, gradient in ours.parameters:
            assert_close(gradient, weight.grad, atol=2e-3)


@pytest.mark.quick
@given(seeds, rows, st.integers(1, 6), st.floats(0, 3))
def test_soft_values(seed, count, width, temperature):
    assume(width > 1)
    torch.manual_seed(seed)
    logits, q_values = randn(count, width, scale=3), randn(count, width)
    expected = soft_values.soft_value(logits, q_values, temperature)
    (-expected.mean()).backward()
    values, loss, gradient, entropy = discrete_sac.soft_values(
        graph := Graph(), array(logits), array(q_values), temperature
    )
    graph.run()
    assert_close(loss, -expected.mean())
    assert_close(values, expected)
    assert_close(gradient, logits.grad)
    assert_close(entropy, soft_values.entropy(logits).mean())


@pytest.mark.quick
def test_impossible_actions():
    logits, q_values = np.float32([[[0, -np.inf, -np.inf]], [[1, 2, 3]]])
    *_, gradient, entropy = discrete_sac.soft_values(graph := Graph(), logits, q_values, 0.5)
    graph.run()
    assert entropy == 0
    assert np.isfinite(gradient).all()
