"""Observation normalisation inside a policy. Every network takes raw observations, and all share one set of statistics.

A pickled policy names this module, so it may not move.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.policies import BaseModel
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.type_aliases import PyTorchObs
from torch import Tensor, nn
from typing_extensions import Self

from sb3_ext.functional.moments import standard_scores
from sb3_ext.policies.offsets import named_spaces


def normalizable_parts(space: spaces.Space[Any], normalize_images: bool = True) -> dict[Any, tuple[int, ...]]:
    """Return the shape of each ``Box`` that is no image, by its key. That is ``None`` unless the space is a Dict."""
    return {
        key: part.shape
        for key, part in named_spaces(space)
        if isinstance(part, spaces.Box) and not is_image_space(part, normalized_image=not normalize_images)
    }


class ObservationNormalizer(nn.Module):
    """The running statistics of each entry, with the parts of a Dict side by side, and a count for each part."""

    count: Tensor
    mean: Tensor
    variance: Tensor

    def __init__(self, shapes: dict[Any, tuple[int, ...]]) -> None:
        super().__init__()
        self.shapes, self._places, width = shapes, {}, 0
        for index, (key, shape) in enumerate(shapes.items()):
            self._places[key] = slice(index, index + 1), slice(width, width := width + math.prod(shape))
        self.register_buffer("count", torch.zeros(len(shapes), dtype=torch.int64))
        self.register_buffer("mean", torch.zeros(width, dtype=torch.float64))
        self.register_buffer("variance", torch.zeros(width, dtype=torch.float64))

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """The statistics stay in float64 and on the CPU, whatever ``to`` or ``float`` does to the policy."""
        return self

    def statistics(self, key: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return views of one part's count, means and variances."""
        index, entries = self._places[key]
        return self.count.numpy()[index], self.mean.numpy()[entries], self.variance.numpy()[entries]

    def forward(self, observations: PyTorchObs) -> PyTorchObs:
        if not isinstance(observations, dict):
            return self._normalized(None, observations)
        return {key: self._normalized(key, part) if key in self.shapes else part for key, part in observations.items()}

    def _normalized(self, key: Any, values: Tensor) -> Tensor:
        precision = torch.float32 if values.device.type == "mps" else torch.float64  # Apple's GPUs have no float64.
        mean, variance = (each[self._places[key][1]].view(self.shapes[key]) for each in (self.mean, self.variance))
        return standard_scores(*(each.to(values.device, precision) for each in (values, mean, variance))).float()


class NormalizesObservations(BaseModel):
    """It stands just before ``BaseModel`` among a network's bases.

    There it gets every observation before SB3 casts that to float32. An attribute of the instance would miss SB3's own
    calls of ``super().extract_features``.
    """

    observation_normalizer: ObservationNormalizer

    def extract_features(self, obs: PyTorchObs, features_extractor: BaseFeaturesExtractor) -> Tensor:
        return super().extract_features(self.observation_normalizer(obs), features_extractor)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return _new_network, (plain_class(self),), self.__getstate__()  # type: ignore[no-untyped-call]


@cache
def _normalizing(cls: type) -> type:
    bases = (cls, NormalizesObservations) if cls is not BaseModel else (NormalizesObservations,)
    return type(cls.__name__, bases, {"__module__": cls.__module__, "_plain_class": cls})


def _new_network(cls: type) -> Any:
    return object.__new__(_normalizing(cls))


def plain_class(obj: Any) -> type:
    """Return the class that the object had before ``install_normalizer``."""
    cls: type = vars(type(obj)).get("_plain_class", type(obj))
    return cls


def install_normalizer(policy: BaseModel, space: spaces.Space[Any]) -> None:
    """Make the policy and all its networks normalise observations, if the space has any that can be."""
    if shapes := normalizable_parts(space, policy.normalize_images):
        normalizer = ObservationNormalizer(shapes)
        for network in [module for module in policy.modules() if isinstance(module, BaseModel)]:
            network.__class__ = _normalizing(plain_class(network))
            network.observation_normalizer = normalizer


def normalizer_of(network: nn.Module) -> ObservationNormalizer | None:
    normalizer: Any = network._modules.get("observation_normalizer")
    return normalizer  # type: ignore[no-any-return]
