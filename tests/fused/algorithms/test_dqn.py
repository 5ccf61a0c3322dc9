"""The DQN family's fused networks and categorical projection against torch's."""

import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import assume, given
from hypothesis import strategies as st

from sb3_ext.functional import categorical
from sb3_ext.fused.algorithms import categorical_dqn
from sb3_ext.fused.graph.capture import Graph
from sb3_ext.fused.guards.watch import Watch
from sb3_ext.fused.nn.network import Network
from sb3_ext.fused.nn.q_network import QStreams
from sb3_ext.policies import ExtDQNPolicy
from sb3_ext.policies.noisy import set_noise
from tests.support.kernels import array, assert_close, call, randn, rows, seeds


@pytest.mark.quick
@given(seeds, rows, st.booleans(), st.booleans(), st.sampled_from([None, (-1.0, 1.0, 5)]))
def test_dueling_and_noisy_streams(seed, count, dueling, noisy, support):
    assume(dueling or noisy or support)
    torch.manual_seed(seed)
    heads = {"dueling": dueling, "noisy": noisy, "support": support}
    network = ExtDQNPolicy(spaces.Box(-1, 1, (3,)), spaces.Discrete(4), lambda _: 0.0, net_arch=[7], **heads).q_net
    inputs, ours = randn(count, 3), QStreams(network, Network([], 3, None, Watch()), 4, Watch())
    for on in (False, True):
        torch.manual_seed(seed)
        set_noise(network, on)
        network.zero_grad()
        outputs = network.atoms(inputs).flatten(1)
        outputs.backward(grads := torch.randn_like(outputs))
        ours.set_noise(graph := Graph(), on)
        found, backward = ours.forward(graph, array(inputs))
        backward(array(grads))
        torch.manual_seed(seed)
        graph.run()
        assert_close(found, outputs)
    assert len(ours.parameters) == len(list(network.parameters()))
    for weight, gradient in ours.parameters:
        assert_close(gradient, weight.grad, atol=2e-5)


@given(seeds, rows, st.integers(2, 60))
def test_projection(seed, count, atoms):
    torch.manual_seed(seed)
    support, logits = torch.linspace(-3, 4, atoms), randn(count, atoms, scale=3)
    given = randn(count, scale=2), torch.rand(count).round(decimals=1), logits.softmax(1), support
    expected, clipped = categorical.project(*given)
    targets = np.ones((count, atoms), np.float32)
    assert_close(call(categorical_dqn.project, *map(array, given), targets), clipped.mean(), atol=1e-4)
    assert_close(targets, expected, atol=2e-5)
    assert_close(
        targets @ array(support),
        (given[2] * (given[0][:, None] + given[1][:, None] * support).clamp(-3, 4)).sum(1),
        atol=1e-5,
    )
    probs = categorical_dqn.softmax(graph := Graph(), array(logits))
    graph.run()
    assert_close(probs, given[2])


@pytest.mark.quick
@pytest.mark.parametrize(("reward", "expected"), [(0, [0, 1, 0]), (5, [0, 0, 1])])
def test_projection_on_worked_values(reward, expected):
    targets = np.zeros((1, 3), np.float32)
    call(
        categorical_dqn.project,
        *np.float32([[reward], [0]]),
        np.float32([[0.2, 0.3, 0.5]]),
        np.float32([-1, 0, 1]),
        targets,
    )
    assert targets[0] == pytest.approx(expected)
