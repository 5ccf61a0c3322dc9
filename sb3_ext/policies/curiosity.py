"""The networks of random network distillation."""

import math
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.torch_layers import NatureCNN, create_mlp
from torch import Tensor, nn

from sb3_ext.functional import novelty
from sb3_ext.functional.observations import Observations
from sb3_ext.policies.extractors import widened
from sb3_ext.policies.offsets import named_spaces

_WIDTH, _FEATURES = 64, 32
SMALLEST_FOR_CONVOLUTIONS = 36


class RNDNetworks(nn.Module):
    """A frozen random network, a predictor of it, and the statistics that whiten their inputs.

    :param latent_width: for PPO, the width of the critic's last hidden layer, which gets a second head
    """

    count: Tensor
    mean: Tensor
    variance: Tensor

    def __init__(self, space: spaces.Space[Any], latent_width: int | None) -> None:
        super().__init__()
        self._parts = [(key, *_one_hot_layout(part)) for key, part in named_spaces(space)]
        self.width = sum(spaces.flatdim(widened(part)) for _, part in named_spaces(space))
        self.target, self.predictor = (_build_network(space, self.width) for _ in range(2))
        self.target.requires_grad_(False)
        self.value_head = None if latent_width is None else nn.Linear(latent_width, 1)
        self.register_buffer("count", torch.zeros((), dtype=torch.int64))
        self.register_buffer("mean", torch.zeros(self.width, dtype=torch.float64))
        self.register_buffer("variance", torch.ones(self.width, dtype=torch.float64))

    def place_on(self, device: torch.device) -> "RNDNetworks":
        """Move the networks. The statistics stay on the CPU, where they are used: Apple's GPUs have no float64."""
        for network in self.children():
            network.to(device)
        return self

    def flatten(self, observations: Observations) -> np.ndarray:
        """Return a float32 row for each observation, given in the env's numbering. Discrete parts become one-hot."""
        batch: Any = observations
        parts = [_flatten_part(batch if key is None else batch[key], *layout) for key, *layout in self._parts]
        return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)

    def update_statistics(self, inputs: np.ndarray) -> None:
        """Add rows to the statistics."""
        count, mean, variance = novelty.update_moments(int(self.count), *self._moments(), inputs)
        self.count.fill_(count)
        self.mean.copy_(torch.from_numpy(mean))
        self.variance.copy_(torch.from_numpy(variance))

    def whiten(self, inputs: np.ndarray) -> np.ndarray:
        return novelty.whiten(inputs, *self._moments())

    def _moments(self) -> tuple[np.ndarray, np.ndarray]:
        return self.mean.cpu().numpy(), self.variance.cpu().numpy()

    def forward(self, whitened: Tensor) -> Tensor:
        """Return each row's squared distance between the outputs of the two networks."""
        distances: Tensor = (self.predictor(whitened) - self.target(whitened)).square().sum(dim=1)
        return distances


def _build_network(space: spaces.Space[Any], width: int) -> nn.Sequential:
    if is_image_space(space) and min(space.shape[1:]) >= SMALLEST_FOR_CONVOLUTIONS:  # type: ignore[index]
        layers = [nn.Unflatten(1, space.shape), NatureCNN(space, 4 * _WIDTH), nn.Linear(4 * _WIDTH, _FEATURES)]  # type: ignore[arg-type]
    else:
        layers = create_mlp(width, _FEATURES, [_WIDTH, _WIDTH])
    network = nn.Sequential(*layers)
    # With torch's default scale the outputs hardly depend on the input, and there would be nothing to predict.
    for layer in network.modules():
        if isinstance(layer, nn.Linear | nn.Conv2d):
            nn.init.orthogonal_(layer.weight, math.sqrt(2))
    return network


def _one_hot_layout(space: spaces.Space[Any]) -> tuple[Any, Any]:
    """Return the one-hot width, and the offset from each value to its column. Both are ``None`` unless discrete."""
    if not isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        return None, None
    sizes = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec).astype(np.int64)
    return int(sizes.sum()), sizes.cumsum() - sizes - np.ravel(space.start).astype(np.int64)


def _flatten_part(values: np.ndarray, width: int | None, shifts: np.ndarray) -> np.ndarray:
    values = values.reshape(len(values), -1)
    if width is None:
        return values.astype(np.float32)
    ones = np.zeros((len(values), width), np.float32)
    ones[np.arange(len(values))[:, None], values.astype(np.int64) + shifts] = 1
    return ones
