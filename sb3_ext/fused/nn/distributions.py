"""SB3's action distributions, as functions of a network's outputs and, for gSDE, of its last hidden layer."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from torch import Tensor

from sb3_ext._errors import NonFiniteError
from sb3_ext.fused.graph.capture import Graph, Scalar
from sb3_ext.fused.graph.entry import GraphKernel
from sb3_ext.fused.guards.watch import Watch
from sb3_ext.fused.kernels import distributions as kernels
from sb3_ext.fused.nn import operations
from sb3_ext.fused.nn.layers import Trainable, bind


class Evaluation(NamedTuple):
    log_probs: np.ndarray
    entropies: np.ndarray
    backward: Callable[..., tuple[np.ndarray, np.ndarray | None]]
    """From the gradients of ``log_probs`` and of every entropy, it gives those of the outputs and ``latent``."""


def _refuse() -> None:
    raise NonFiniteError("the policy's output is not a valid distribution")


def require_valid(graph: Graph, *vectors: np.ndarray) -> None:
    """End a run with ``NonFiniteError`` if a log-probability or an entropy is NaN."""
    for vector in vectors:
        graph.add(kernels.has_no_nan, vector, on_stop=_refuse)


class Distribution(ABC):
    """Actions are float32 matrices of ``action_width`` columns, whatever the space."""

    output_width: int
    action_width: int
    parameters: list[Trainable]
    log_std: np.ndarray | None = None

    @abstractmethod
    def sample(self, graph: Graph, outputs: np.ndarray, latent: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def mode(self, outputs: np.ndarray) -> np.ndarray:
        """Return the likeliest actions, from outputs that have been computed."""

    @abstractmethod
    def evaluate(self, graph: Graph, outputs: np.ndarray, latent: np.ndarray, actions: np.ndarray) -> Evaluation: ...

    def _check(self, outputs: np.ndarray, actions: np.ndarray) -> None:
        if outputs.shape[1] != self.output_width or actions.shape != (len(outputs), self.action_width):
            raise ValueError(f"actions of the shape {actions.shape} do not go with outputs of {outputs.shape}")


class _OfOutputs(Distribution):
    """A distribution with a kernel for each of sampling, evaluating and the backward pass."""

    _kernels: tuple[GraphKernel, GraphKernel, GraphKernel]
    _context: tuple[np.ndarray, ...] = ()
    """The arguments that the kernels take right after the outputs."""
    _gradients: tuple[np.ndarray, ...] = ()

    @abstractmethod
    def _noise(self, graph: Graph, rows: int) -> np.ndarray:
        """Return the random numbers for a sample, one per output."""

    def sample(self, graph: Graph, outputs: np.ndarray, latent: np.ndarray | None = None) -> np.ndarray:
        actions = graph.empty(len(outputs), self.action_width)
        graph.add(self._kernels[0], outputs, *self._context, self._noise(graph, len(outputs)), actions)
        return actions

    def evaluate(self, graph: Graph, outputs: np.ndarray, latent: np.ndarray, actions: np.ndarray) -> Evaluation:
        self._check(outputs, actions)
        given = outputs, *self._context, actions
        log_probs, entropies = graph.empty(len(outputs)), graph.empty(len(outputs))
        graph.add(self._kernels[1], *given, log_probs, entropies)

        def backward(log_prob_grads: np.ndarray, entropy_grad: Scalar) -> tuple[np.ndarray, None]:
            gradient = graph.empty(*outputs.shape)
            graph.add(self._kernels[2], *given, log_prob_grads, entropy_grad, gradient, *self._gradients)
            return gradient, None

        return Evaluation(log_probs, entropies, backward)


class Gaussian(_OfOutputs):
    """A diagonal Gaussian, with a learned standard deviation that does not depend on the state."""

    _kernels = kernels.gaussian_sample, kernels.gaussian_evaluate, kernels.gaussian_backward

    def __init__(self, log_std: Tensor, width: int, watch: Watch) -> None:
        self.output_width, self.action_width, self.parameters = width, width, []
        self.log_std, gradient = bind(log_std, (width,), self.parameters, watch)
        self._context, self._gradients = (self.log_std,), (gradient,)

    def _noise(self, graph: Graph, rows: int) -> np.ndarray:
        return graph.random(Tensor.normal_, rows, self.output_width)

    def mode(self, outputs: np.ndarray) -> np.ndarray:
        return outputs


class Categorical(_OfOutputs):
    """An independent categorical distribution for each part of the action."""

    _kernels = kernels.categorical_sample, kernels.categorical_evaluate, kernels.categorical_backward

    def __init__(self, sizes: Sequence[int]) -> None:
        self._sizes = [int(size) for size in sizes]
        self._edges = np.cumsum([0, *self._sizes], dtype=np.int64)
        self.output_width, self.action_width, self.parameters = sum(self._sizes), len(self._sizes), []
        self._context = (self._edges,)

    def _noise(self, graph: Graph, rows: int) -> np.ndarray:
        return operations.concatenate(graph, *(graph.random(Tensor.exponential_, rows, size) for size in self._sizes))

    def mode(self, outputs: np.ndarray) -> np.ndarray:
        if self.action_width == 1:
            return outputs.argmax(axis=1, keepdims=True)  # type: ignore[no-any-return]
        parts = np.split(outputs, self._edges[1:-1], axis=1)
        return np.stack([part.argmax(axis=1) for part in parts], axis=1)


class Bernoulli(_OfOutputs):
    _kernels = kernels.bernoulli_sample, kernels.bernoulli_evaluate, kernels.bernoulli_backward

    def __init__(self, width: int) -> None:
        self.output_width, self.action_width, self.parameters = width, width, []

    def _noise(self, graph: Graph, rows: int) -> np.ndarray:
        return graph.random(Tensor.uniform_, rows, self.output_width)

    def mode(self, outputs: np.ndarray) -> np.ndarray:
        return (outputs > 0).astype(np.float32)
