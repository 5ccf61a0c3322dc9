"""The fused optimisers against torch's."""

import copy
import math

import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st
from stable_baselines3.common.sb2_compat.rmsprop_tf_like import RMSpropTFLike
from torch import nn

from sb3_ext import NonFiniteError
from sb3_ext.fused.graph.capture import Graph
from sb3_ext.fused.guards.watch import Watch
from sb3_ext.fused.nn.layers import Trainable
from sb3_ext.fused.nn.optimizer import Optimizer
from tests.support.kernels import mlps

common_settings = {"lr": st.floats(1e-4, 0.1), "eps": st.floats(1e-6, 1e-2), "weight_decay": st.sampled_from([0, 0.1])}
adam_settings = st.fixed_dictionaries(
    {**common_settings, "betas": st.tuples(st.floats(0, 0.99), st.floats(0.5, 0.999))}
)
rms_settings = st.fixed_dictionaries(
    {
        **common_settings,
        "alpha": st.floats(0.6, 0.999),
        "momentum": st.sampled_from([0, 0.9]),
        "centered": st.booleans(),
    }
)


def stepping(optimizer, trained, max_norm=math.inf):
    Optimizer(optimizer, trained, Watch()).step(graph := Graph(), "the loss", max_norm)
    return graph


@pytest.mark.parametrize("kind", [torch.optim.Adam, torch.optim.AdamW, torch.optim.RMSprop, RMSpropTFLike])
@given(data=st.data(), mlp=mlps(), max_norm=st.sampled_from([0.5, 1e3, math.inf]))
def test_optimizers_and_clipping(kind, data, mlp, max_norm):
    settings = [data.draw(adam_settings if issubclass(kind, torch.optim.Adam) else rms_settings) for _ in range(2)]
    ours, theirs = list(mlp.parameters()), list(copy.deepcopy(mlp).parameters())
    assume(len(ours) > 1)
    optimizers = [kind([{"params": each[half::2], **settings[half]} for half in (0, 1)]) for each in (ours, theirs)]
    trained = [Trainable.of(weight) for weight in ours]
    graph = stepping(optimizers[0], trained, max_norm)
    for _ in range(4):
        for (_, gradient), weight in zip(trained, theirs, strict=True):
            weight.grad = gradient.normal_().clone()
        graph.run()
        nn.utils.clip_grad_norm_(theirs, max_norm)
        optimizers[1].step()
    torch.testing.assert_close(ours, theirs, rtol=1e-3, atol=1e-3 * max(each["lr"] for each in settings) + 1e-6)
    torch.testing.assert_close([each.grad for each in ours], [each.grad for each in theirs])
    torch.testing.assert_close(*(each.state_dict()["state"] for each in optimizers), rtol=2e-3, atol=2e-3)


@pytest.mark.quick
@pytest.mark.parametrize("kind", [torch.optim.Adam, torch.optim.RMSprop])
def test_moments_of_dead_units_never_become_denormal(kind):
    trained = Trainable.of(nn.Parameter(torch.ones(20)))
    optimizer = kind([trained.weight], **({"betas": (0.5, 0.5)} if kind is torch.optim.Adam else {"alpha": 0.5}))
    graph = stepping(optimizer, [trained])
    trained.gradient.fill_(1)
    for _ in range(200):
        graph.run()
        trained.gradient.zero_()
        for moment in optimizer.state[trained.weight].values():
            assert ((moment == 0) | (moment.abs() >= torch.finfo(torch.float32).tiny)).all()


@pytest.mark.quick
@pytest.mark.parametrize("bad", [math.nan, math.inf])
def test_a_bad_gradient_does_not_reach_the_weights(bad):
    trained = Trainable.of(nn.Parameter(torch.ones(100)))
    trained.gradient[57] = bad
    with pytest.raises(NonFiniteError, match="the gradient of the loss"):
        stepping(torch.optim.Adam([trained.weight]), [trained], 0.5).run()
    assert (trained.weight == 1).all()
