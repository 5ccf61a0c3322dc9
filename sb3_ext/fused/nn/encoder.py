"""Encoding observations as a network's input, as SB3's preprocessing and flattening extractors do."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.torch_layers import CombinedExtractor, FlattenExtractor
from torch import nn

from sb3_ext._jit import kernel
from sb3_ext.functional.observations import Observations
from sb3_ext.fused.errors import NoGain, Unsupported
from sb3_ext.fused.guards import allowlist, extractors
from sb3_ext.fused.guards.watch import Watch
from sb3_ext.fused.nn.network import Network, leaf_layers
from sb3_ext.fused.nn.normalizer import Normalizer
from sb3_ext.policies.extractors import ExtCombinedExtractor, ExtFlattenExtractor
from sb3_ext.policies.offsets import named_spaces


@kernel("b1(i8[:, ::1], i8[::1], i8[::1], f4[:, ::1])", checked=True)
def _one_hot(values: np.ndarray, starts: np.ndarray, sizes: np.ndarray, encoded: np.ndarray) -> bool:
    for row in range(len(values)):
        column = 0
        for part in range(len(sizes)):
            position = values[row, part] - starts[part]
            if not 0 <= position < sizes[part]:
                return False
            encoded[row, column + position] = 1
            column += sizes[part]
    return True


class _SpaceEncoder:
    """Encodes one space that is not a Dict."""

    def __init__(self, space: spaces.Space[Any], normalize: Callable[[np.ndarray], np.ndarray] | None) -> None:
        if is_image_space(space):
            raise NoGain("the observations are images")
        assert space.shape is not None
        self.space, self.shape, self._count = space, space.shape, math.prod(space.shape)
        self.width, self.normalize = self._count, normalize
        self._sizes = None
        if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
            self._sizes = np.array(space.n if isinstance(space, spaces.Discrete) else space.nvec, np.int64, ndmin=1)
            self._starts = np.array(space.start, np.int64, ndmin=1)
            self.width = int(self._sizes.sum())

    def __call__(self, values: np.ndarray) -> np.ndarray:
        if self._sizes is None:
            return values.reshape(len(values), self._count) if self.normalize is None else self.normalize(values)
        encoded = np.zeros((len(values), self.width), np.float32)
        numbers = values.astype(np.int64, "C").reshape(len(values), self._count)
        if not _one_hot(numbers, self._starts, self._sizes, encoded):
            raise ValueError(f"An observation lies outside its space, {self.space}.")
        return encoded

    def batch_shape(self, values: Any) -> tuple[int, ...] | None:
        if not isinstance(values, np.ndarray | np.generic | int):
            return None
        array = np.asarray(values)
        if array.dtype.kind not in "fiub" or array.size == 0:
            return None
        if array.shape == self.shape:
            return ()
        return array.shape[:1] if array.ndim > 0 and array.shape[1:] == self.shape else None


class Encoder:
    def __init__(self, space: spaces.Space[Any], normalizer: Normalizer) -> None:
        self._parts: dict[Any, _SpaceEncoder] = {
            key: _SpaceEncoder(part, partial(normalizer.scores, key) if key in normalizer.parts else None)
            for key, part in named_spaces(space)
        }
        self._only = self._parts.get(None)
        self.width = sum(part.width for part in self._parts.values())
        self.applied_modules: list[nn.Module] = []
        """The modules that the user's extractors apply. A class's new ``forward`` would change this list."""
        self.is_vector = isinstance(space, spaces.Box) and len(space.shape) == 1
        self._normalize_vector = self._only.normalize if self._only and self.is_vector else None

    def extractor(self, extractor: nn.Module, watch: Watch) -> Network:
        """Return the network that turns this encoder's output into the extractor's features."""
        if self._only is None or type(extractor) in (FlattenExtractor, ExtFlattenExtractor):
            self._require_flattening(extractor, watch)
            return Network([], self.width, None, watch)
        modules = extractors.applied_modules(extractor, watch)
        self.applied_modules += modules
        if isinstance(self._only.space, spaces.Box) and not self._only.shape:
            raise Unsupported("the extractor is given single numbers", "give the observation space the shape (1,)")
        # This includes a Discrete observation, which a buffer hands to torch as a matrix with one row.
        if len(self._only.shape) != 1 and not isinstance(next(leaf_layers(modules, Watch()), None), nn.Flatten):
            raise Unsupported("the extractor does not flatten the observations first", "start it with nn.Flatten()")
        return Network(modules, self.width, None, watch)

    def _require_flattening(self, extractor: nn.Module, watch: Watch) -> None:
        """Refuse an extractor that does more than flatten the parts and join them in this order."""
        expected = (FlattenExtractor, ExtFlattenExtractor) if self._only else (CombinedExtractor, ExtCombinedExtractor)
        cure = "leave features_extractor_class out, or flatten the Dict with gymnasium.wrappers.FlattenObservation"
        allowlist.require_module(extractor, expected, "the extractor", watch, cure)
        for member in list(extractor.modules())[1:]:
            allowlist.require_module(member, (nn.Flatten, nn.ModuleDict), "a part of the extractor", watch)
        if isinstance(extractor, CombinedExtractor):
            keys = {name: key for key, name in vars(extractor).get("names", {}).items()}
            order = (keys.get(name, name) for name in extractor.extractors)
            self._parts = {key: self._parts[key] for key in order}

    def __call__(self, observations: Observations) -> np.ndarray:
        """Return a matrix of numbers with one row per observation. It may be a view of them."""
        batch: Any = observations
        if self._normalize_vector is not None:
            return self._normalize_vector(batch)
        if self.is_vector and batch.ndim == 2:
            return batch  # type: ignore[no-any-return]
        if self._only:
            return self._only(batch)
        return np.concatenate([part(batch[key]) for key, part in self._parts.items()], axis=1)

    def from_user(self, observation: Any) -> tuple[np.ndarray, tuple[int, ...]] | None:
        """Encode one observation or a batch, and also return the batch's shape. Any other input gives ``None``."""
        if self._only:
            is_float = self.is_vector and type(observation) is np.ndarray and observation.dtype.kind == "f"
            if is_float and observation.shape[1:] == self._only.shape and len(observation):  # Evaluations pass this.
                return self(observation), observation.shape[:1]
            shape = self._only.batch_shape(observation)
            if shape is None:
                return None
            return self._only(np.asarray(observation) if shape else np.asarray(observation)[None]), shape
        if not isinstance(observation, dict) or observation.keys() != self._parts.keys():
            return None
        shape, *others = {part.batch_shape(observation[key]) for key, part in self._parts.items()}
        if shape is None or others:
            return None
        return self(observation if shape else {key: np.asarray(part)[None] for key, part in observation.items()}), shape
