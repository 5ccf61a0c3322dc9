"""Strategies and helpers for comparing the fused kernels with torch and autograd."""

import itertools
from functools import partial

import numpy as np
import torch
from hypothesis import strategies as st
from stable_baselines3.common.preprocessing import get_flattened_obs_dim
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import nn

from sb3_ext.fused.graph.capture import Graph
from sb3_ext.fused.guards.watch import Watch
from sb3_ext.fused.nn.network import Network

seeds = st.integers(0, 2**31 - 1)
rows = st.integers(1, 40)
clips = st.floats(0.01, 2)
ACTIVATIONS = [nn.ReLU, nn.Tanh, nn.LeakyReLU, nn.ELU, nn.GELU, nn.SiLU, nn.Mish, partial(nn.Hardtanh, -0.5, 2)]
ACTIVATIONS += [partial(nn.LeakyReLU, 0.3), partial(nn.ELU, 0.5), partial(nn.GELU, "tanh")]


class Layered(BaseFeaturesExtractor):
    def __init__(self, space):
        super().__init__(space, 12)
        self.net = nn.Sequential(nn.Flatten(), nn.Linear(get_flattened_obs_dim(space), 12), nn.LayerNorm(12), nn.ELU())

    def forward(self, observations):
        return self.net(observations)


def call(kernel, *arguments):
    """Run one kernel, and return its results as numbers."""
    results = (graph := Graph()).add(kernel, *arguments)
    graph.run()
    return results.squeeze().tolist()


def randn(*shape, scale=1.0):
    return (scale * torch.randn(shape)).requires_grad_()


def array(tensor):
    return tensor.detach().numpy().copy()


def assert_close(ours, theirs, atol=2e-6):
    theirs = array(theirs) if isinstance(theirs, torch.Tensor) else theirs
    np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=atol)


@st.composite
def mlps(draw):
    torch.manual_seed(draw(seeds))
    widths = draw(st.lists(st.integers(1, 70), min_size=2, max_size=6))
    layers = []
    for n_in, n_out in itertools.pairwise(widths):
        layers.append(nn.Linear(n_in, n_out, bias=draw(st.sampled_from([True, True, False]))))
        if n_out > 4 and draw(st.integers(0, 2)) == 2:  # With fewer units, it amplifies rounding.
            layers.append(nn.LayerNorm(n_out, 1e-3, *draw(st.tuples(st.booleans(), st.booleans()))))
            for weight in layers[-1].parameters():
                nn.init.normal_(weight, std=0.5)
        layers += [make() for make in draw(st.lists(st.sampled_from(ACTIVATIONS), max_size=2))]
    return nn.Sequential(*layers)


def fuse(mlp, n_in=None):
    return Network([mlp], n_in or mlp[0].in_features, None, Watch())
