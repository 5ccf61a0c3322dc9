"""What all fused engines share."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from functools import partial
from typing import Any, ClassVar

import numba
import numpy as np
import torch
from torch import nn

from sb3_ext._jit import compile_kernels
from sb3_ext.fused import normalization
from sb3_ext.fused.errors import NoGain, Unsupported
from sb3_ext.fused.graph.cache import GraphCache
from sb3_ext.fused.graph.capture import Graph
from sb3_ext.fused.guards import allowlist, digests
from sb3_ext.fused.guards.watch import Watch
from sb3_ext.fused.nn.encoder import Encoder
from sb3_ext.fused.nn.gsde import StateDependentNoise
from sb3_ext.fused.nn.layers import Trainable
from sb3_ext.fused.nn.normalizer import Normalizer
from sb3_ext.fused.nn.optimizer import Optimizer
from sb3_ext.fused.nn.rnd import FusedRND

_LARGEST_SMALL_WEIGHT = 512 * 512
_MAX_ACTING_BYTES = 32 << 20


class FusedEngine(ABC):
    """Holds no state of its own between updates, so it can be dropped and built again at any time."""

    gsde: StateDependentNoise | None = None
    _policies: ClassVar[Collection[type]]
    _mirrored_methods: ClassVar[tuple[str, ...]]
    """The model's methods whose work the engine does. Whatever they call in this package counts too."""
    _mirrored_code: ClassVar[tuple[str, ...]] = (
        "features.action_masks:ActionMasks.applied",
        "features.observation_norm:ObservationNorm.requiring_use",
        "features.observation_norm:add_rows",
        "features.rnd:RND._prediction_errors",
        "policies.curiosity:RNDNetworks",
        "policies.extractors:ExtCombinedExtractor.forward",
        "policies.extractors:ExtFlattenExtractor.forward",
        "policies.normalization:NormalizesObservations.extract_features",
        "policies.normalization:ObservationNormalizer.forward",
        "policies.offsets:Offsets._obs_to_tensor",
    )
    """The other classes and functions whose work the engine does."""

    def __init__(self, model: Any, algorithm: type) -> None:
        """:param algorithm: the model's class or the base of it that this engine was written for"""
        self._model, self._n_threads = model, torch.get_num_threads()
        self._acting, self._training = Watch(), Watch()
        self.normalizer = Normalizer(model.policy, self._acting)
        self._encode = Encoder(model.observation_space, self.normalizer)
        self._graphs, self._update_graphs = GraphCache(_MAX_ACTING_BYTES), GraphCache()
        if any(isinstance(module, nn.Conv2d) for module in model.policy.modules()):
            raise NoGain("the policy has convolutions")
        _require_cpu(model)
        if numba.config.DISABLE_JIT:
            raise Unsupported("NUMBA_DISABLE_JIT is set", "unset it")
        self._action_width = math.prod(model.action_space.shape)
        digests.require_unchanged(model, algorithm, self.source_digests(algorithm))
        self._training.length(vars(model))
        allowlist.require_no_global_hooks(self._acting)
        allowlist.require_module(model.policy, self._policies, "the policy", self._acting)
        self.normalizer.require_shared(model.policy, "policy")
        self._acting.entries(vars(model), "policy")
        self._training.entries(vars(model), "_rnd", "_masks", "_offsets")
        self.rnd = FusedRND(model, self._training) if model._rnd.is_built else None
        self._bind()
        compile_kernels()
        _try_a_graph()

    @classmethod
    def source_digests(cls, algorithm: type) -> dict[str, str]:
        return digests.compute(algorithm, cls._mirrored_methods, cls._mirrored_code, cls._policies)

    @abstractmethod
    def _bind(self) -> None:
        """Wrap the model's networks and optimisers, or raise ``Unsupported``."""

    @abstractmethod
    def _choose(self, inputs: np.ndarray, deterministic: bool, bias: np.ndarray | None = None) -> np.ndarray | None:
        """Return one action per row, within the env's bounds, or ``None`` if the network's output is not finite."""

    def _optimizer(self, owner: nn.Module, parameters: list[Trainable]) -> Optimizer:
        self._training.entries(vars(owner), "optimizer")
        return Optimizer(vars(owner)["optimizer"], parameters, self._training)

    def is_current(self, acting: bool) -> bool:
        """Return whether the model is still as it was. With ``acting``, only changes that affect actions count."""
        return self._acting.is_unchanged() and (acting or self._training.is_unchanged())

    def can_replace(self, newer: "FusedEngine") -> bool:
        """Return whether this engine, whose graphs are already captured, may serve in place of one just built."""
        ours, theirs = ((type(each), each._n_threads, each._encode.applied_modules) for each in (self, newer))
        return ours == theirs and self.is_current(acting=False)

    @staticmethod
    def step_normalizer(env: Any) -> Callable[..., Any] | None:
        """Return a function that does the work of this env's ``step_wait``, if it is a stock ``VecNormalize``."""
        return partial(normalization.normalize_step, env) if normalization.is_stock(env) else None

    def predict(self, observation: Any, deterministic: bool, bias: np.ndarray | None) -> np.ndarray | None:
        """Return actions, with discrete ones counted from 0. An unusual input gives ``None``, and is left to torch."""
        if (encoded := self._encode.from_user(observation)) is None:
            return None
        inputs, batch_shape = encoded
        actions = self._choose(inputs, deterministic, bias)
        return None if actions is None else actions.reshape(batch_shape + self._model.action_space.shape)


def _require_cpu(model: Any) -> None:
    if model.device.type != "cpu":
        is_small = max(weight.numel() for weight in model.policy.parameters()) <= _LARGEST_SMALL_WEIGHT
        obstacle = Unsupported if is_small and model._chose_device else NoGain
        raise obstacle(f"the model is on {model.device}, not the CPU", "pass device='cpu'")


def _try_a_graph() -> None:
    """Graphs are captured when they are first needed. If this Numba cannot build one, that must show now."""
    graph = Graph()
    graph.require_finite(np.zeros(1), "zero")
    graph.run()


def all_finite(values: np.ndarray) -> bool:
    """Return whether all values are finite. For a few numbers, a Python sum is faster than a call to NumPy."""
    return math.isfinite(sum(values.ravel().tolist())) if values.size <= 64 else bool(np.isfinite(values).all())
