"""Strategies and helpers for comparing the fused kernels with torch and autograd."""

import itertools

import numpy as np
import torch
from hypothesis import strategies as st
from torch import nn

from sb3_ext.fused.guards.watch import Watch
from sb3_ext.fused.nn.network import Network

seeds = st.integers(0, 2**31 - 1)
rows = st.integers(1, 40)
clips = st.floats(0.01, 2)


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
        layers += [nn.Linear(n_in, n_out), *(kind() for kind in draw(st.sampled_from([[], [nn.ReLU], [nn.Tanh]])))]
    return nn.Sequential(*layers)


def fuse(mlp):
    return Network([mlp], mlp[0].in_features, None, Watch())
