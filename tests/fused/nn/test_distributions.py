"""The fused action distributions against torch's."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import distributions

from sb3_ext.fused.graph.capture import Graph
from sb3_ext.fused.guards.watch import Watch
from sb3_ext.fused.nn.distributions import Bernoulli, Categorical, Gaussian
from tests.support.kernels import array, assert_close, randn, rows, seeds


@pytest.mark.quick
@pytest.mark.parametrize("family", ["gaussian", "categorical", "bernoulli"])
@given(seeds, rows, st.lists(st.integers(1, 5), min_size=1, max_size=3), st.floats(-1, 1))
def test_distributions(family, seed, count, sizes, entropy_grad):
    torch.manual_seed(seed)
    outputs, log_std = randn(count, sum(sizes), scale=2), randn(sum(sizes), scale=0.5)
    if family == "gaussian":
        ours, parts = Gaussian(log_std, sum(sizes), Watch()), [distributions.Normal(outputs, log_std.exp())]
    elif family == "bernoulli":
        ours, parts = Bernoulli(sum(sizes)), [distributions.Bernoulli(logits=outputs)]
    else:
        ours, parts = Categorical(sizes), [distributions.Categorical(logits=part) for part in outputs.split(sizes, 1)]

    def joined(columns):
        return torch.cat([column.reshape(count, -1).float() for column in columns], dim=1)

    torch.manual_seed(seed)
    samples = [part.sample() for part in parts]
    torch.manual_seed(seed)
    actions = ours.sample(graph := Graph(), array(outputs))
    graph.run()
    assert_close(actions, joined(samples))
    assert_close(ours.mode(array(outputs)), joined(part.mode for part in parts))

    log_probs = joined(part.log_prob(sample) for part, sample in zip(parts, samples, strict=True)).sum(1)
    entropies, grads = joined(part.entropy() for part in parts).sum(1), torch.randn(count)
    (grads @ log_probs + entropy_grad * entropies.sum()).backward()
    evaluation = ours.evaluate(graph := Graph(), array(outputs), None, actions)
    gradient, _ = evaluation.backward(array(grads), entropy_grad)
    graph.run()
    assert_close(evaluation[:2], torch.stack([log_probs, entropies]), atol=2e-5)
    assert_close(gradient, outputs.grad, atol=2e-5)
    for weight, gradient in ours.parameters:
        assert_close(gradient, weight.grad, atol=1e-4)
