"""What all fused engines share."""

import math
from abc import ABC, abstractmethod
from collections.abc import Collection
from contextlib import AbstractContextManager
from typing import Any, ClassVar

import numba
import numpy as np
from torch import nn

from sb3_ext._jit import compile_kernels
from sb3_ext.fused.errors import Unsupported
from sb3_ext.fused.guards import allowlist, digests
from sb3_ext.fused.guards.watch import Watch
from sb3_ext.fused.kernels import threads
from sb3_ext.fused.nn.encoder import Encoder
from sb3_ext.fused.nn.network import Trainable
from sb3_ext.fused.nn.optimizer import Optimizer
from sb3_ext.fused.nn.rnd import FusedRND


class FusedEngine(ABC):
    """Holds no state of its own between updates, so it can be dropped and built again at any time."""

    _policies: ClassVar[Collection[type]]
    _mirrored_methods: ClassVar[tuple[str, ...]]
    """The model's methods whose work the engine does. Whatever they call in this package counts too."""
    _mirrored_code: ClassVar[tuple[str, ...]] = (
        "features.action_masks:ActionMasks.applied",
        "features.rnd:RND._prediction_errors",
        "policies.curiosity:RNDNetworks",
        "policies.extractors:ExtCombinedExtractor.forward",
        "policies.extractors:ExtFlattenExtractor.forward",
        "policies.offsets:Offsets._obs_to_tensor",
    )
    """The other classes and functions whose work the engine does."""

    def __init__(self, model: Any, algorithm: type) -> None:
        """:param algorithm: the model's class or the base of it that this engine was written for"""
        self._model = model
        self._acting, self._training = Watch(), Watch()
        if model.device.type != "cpu":
            raise Unsupported(f"the model is on {model.device}, not the CPU")
        if numba.config.DISABLE_JIT:
            raise Unsupported("NUMBA_DISABLE_JIT is set")
        if model.use_sde:
            raise Unsupported("use_sde=True has no fused form")
        self._encode = Encoder(model.observation_space)
        self._action_width = math.prod(model.action_space.shape)
        digests.require_unchanged(model, algorithm, self.source_digests(algorithm))
        self._training.length(vars(model))
        allowlist.require_no_global_hooks(self._acting)
        allowlist.require_module(model.policy, self._policies, "the policy", self._acting)
        self._acting.entries(vars(model), "policy")
        self._training.entries(vars(model), "_rnd", "_masks", "_offsets")
        self.rnd = FusedRND(model, self._training) if model._rnd.is_built else None
        self._bind()
        compile_kernels()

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

    def predict(self, observation: Any, deterministic: bool, bias: np.ndarray | None) -> np.ndarray | None:
        """Return actions, with discrete ones counted from 0. An unusual input gives ``None``, and is left to torch."""
        if (encoded := self._encode.from_user(observation)) is None:
            return None
        inputs, batch_shape = encoded
        actions = self._choose(inputs, deterministic, bias)
        return None if actions is None else actions.reshape(batch_shape + self._model.action_space.shape)

    def threads(self) -> AbstractContextManager[Any]:
        """Within the block, matrix products use only as many threads as help at this model's size."""
        model = self._model
        rows = getattr(model, "batch_size", model.n_steps * model.n_envs)
        return threads.limit_blas_threads(rows * max(weight.numel() for weight in model.policy.parameters()))


def all_finite(values: np.ndarray) -> bool:
    """Return whether all values are finite. For a few numbers, a Python sum is faster than a call to NumPy."""
    return math.isfinite(sum(values.ravel().tolist())) if values.size <= 64 else bool(np.isfinite(values).all())
