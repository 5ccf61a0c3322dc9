"""SB3's action distributions, as functions of a network's outputs."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import Tensor

from sb3_ext.fused.guards import allowlist
from sb3_ext.fused.guards.watch import Watch
from sb3_ext.fused.kernels import distributions as kernels
from sb3_ext.fused.kernels import rollout_step
from sb3_ext.fused.nn import noise
from sb3_ext.fused.nn.network import Trainable

_NO_LOG_STD, _NO_EDGES = np.empty(0, np.float32), np.empty(0, np.int64)


class Distribution(ABC):
    """Actions are float32 matrices of ``action_width`` columns, whatever the space."""

    output_width: int
    action_width: int
    parameters: Sequence[Trainable] = ()
    family: tuple[int, np.ndarray, np.ndarray]
    """The arguments that describe it to ``rollout_step.act``: a constant, ``log_std`` and the edges of the parts."""
    _context: tuple[np.ndarray, ...] = ()
    """The arguments that the kernels take right after the outputs."""
    _sample: Any
    _evaluate: Any
    _backward: Any

    @abstractmethod
    def noise(self, rows: int) -> np.ndarray:
        """Draw the random numbers for a sample, one per output."""

    def sample(self, outputs: np.ndarray) -> np.ndarray:
        actions = np.empty((len(outputs), self.action_width), np.float32)
        self._sample(outputs, *self._context, self.noise(len(outputs)), actions)
        return actions

    @abstractmethod
    def mode(self, outputs: np.ndarray) -> np.ndarray: ...

    def evaluate(self, outputs: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's log-probability and entropy."""
        if outputs.shape[1] != self.output_width or actions.shape != (len(outputs), self.action_width):
            raise ValueError(f"actions of the shape {actions.shape} do not go with outputs of {outputs.shape}")
        log_probs, entropies = np.zeros(len(outputs), np.float32), np.zeros(len(outputs), np.float32)
        self._evaluate(outputs, *self._context, actions, log_probs, entropies)
        return log_probs, entropies

    def backward(
        self, outputs: np.ndarray, actions: np.ndarray, log_prob_grads: np.ndarray, entropy_grad: float
    ) -> np.ndarray:
        """Return the gradient of the outputs, given the gradients of the results of ``evaluate``."""
        gradient = np.empty(outputs.shape, np.float32)
        self._backward(outputs, *self._context, actions, log_prob_grads, entropy_grad, gradient)
        return gradient


class Gaussian(Distribution):
    """A diagonal Gaussian, with a learned standard deviation that does not depend on the state."""

    def __init__(self, log_std: Tensor, width: int, watch: Watch) -> None:
        allowlist.address(log_std, (width,), watch)
        self.output_width = self.action_width = width
        self.parameters = [Trainable.of(log_std)]
        self._context = (log_std.detach().numpy(),)
        log_std_gradient = self.parameters[0].gradient.numpy()
        self.family = (rollout_step.GAUSSIAN, self._context[0], _NO_EDGES)
        self._sample, self._evaluate = kernels.gaussian_sample, kernels.gaussian_evaluate
        backward: Any = kernels.gaussian_backward
        self._backward = lambda *arguments: backward(*arguments, log_std_gradient)

    def noise(self, rows: int) -> np.ndarray:
        return noise.normal((rows, self.output_width))

    def mode(self, outputs: np.ndarray) -> np.ndarray:
        return outputs


class Categorical(Distribution):
    """An independent categorical distribution for each part of the action."""

    def __init__(self, sizes: Sequence[int]) -> None:
        self._sizes = [int(size) for size in sizes]
        self._edges = np.cumsum([0, *self._sizes], dtype=np.int64)
        self.output_width, self.action_width = sum(self._sizes), len(self._sizes)
        self._context = (self._edges,)
        self.family, self._sample = (rollout_step.CATEGORICAL, _NO_LOG_STD, self._edges), kernels.categorical_sample
        self._evaluate, self._backward = kernels.categorical_evaluate, kernels.categorical_backward

    def noise(self, rows: int) -> np.ndarray:
        if self.action_width == 1:
            return noise.exponential((rows, self.output_width))
        return np.concatenate([noise.exponential((rows, size)).copy() for size in self._sizes], axis=1)

    def mode(self, outputs: np.ndarray) -> np.ndarray:
        if self.action_width == 1:
            return np.asarray(outputs.argmax(axis=1)[:, None], np.float32)
        parts = np.split(outputs, self._edges[1:-1], axis=1)
        return np.stack([part.argmax(axis=1) for part in parts], axis=1).astype(np.float32)


class Bernoulli(Distribution):
    def __init__(self, width: int) -> None:
        self.output_width = self.action_width = width
        self.family, self._sample = (rollout_step.BERNOULLI, _NO_LOG_STD, _NO_EDGES), kernels.bernoulli_sample
        self._evaluate, self._backward = kernels.bernoulli_evaluate, kernels.bernoulli_backward

    def noise(self, rows: int) -> np.ndarray:
        return noise.uniform((rows, self.output_width))

    def mode(self, outputs: np.ndarray) -> np.ndarray:
        return (outputs > 0).astype(np.float32)
