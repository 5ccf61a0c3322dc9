"""The torch layers that have a fused form. Each adds its passes to a graph."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from sb3_ext.fused.errors import Unsupported
from sb3_ext.fused.graph.capture import Graph
from sb3_ext.fused.guards import allowlist
from sb3_ext.fused.guards.watch import Watch
from sb3_ext.fused.kernels import activations, layer_norm
from sb3_ext.fused.nn import operations
from sb3_ext.fused.nn.operations import ELEMENT_WORK, NO_EPILOGUE, NO_VECTOR, Epilogue

ACTIVATIONS: dict[type, Callable[[Any], Epilogue]] = {
    nn.ReLU: lambda _: Epilogue(activations.RELU),
    nn.Tanh: lambda _: Epilogue(activations.TANH),
    nn.LeakyReLU: lambda layer: Epilogue(activations.LEAKY_RELU, float(layer.negative_slope)),
    nn.Hardtanh: lambda layer: Epilogue(activations.HARDTANH, float(layer.min_val), float(layer.max_val)),
    nn.ELU: lambda layer: Epilogue(activations.ELU, float(layer.alpha)),
    nn.GELU: lambda layer: Epilogue({"none": activations.GELU, "tanh": activations.GELU_TANH}[layer.approximate]),
    nn.SiLU: lambda _: Epilogue(activations.SILU),
    nn.Mish: lambda _: Epilogue(activations.MISH),
}


class Trainable(NamedTuple):
    """A parameter, and the tensor into which kernels write its gradient."""

    weight: Tensor
    gradient: Tensor

    @classmethod
    def of(cls, weight: Tensor) -> "Trainable":
        with torch.inference_mode(False):  # The engine may be built by a `predict` in that mode, and train later.
            return cls(weight, torch.zeros(weight.shape, dtype=torch.float32, device="cpu"))


class Request(NamedTuple):
    """What a layer's backward pass is to compute."""

    to_weights: bool
    to_inputs: slice | None
    """The columns of the inputs whose gradient is returned."""
    epilogue: Epilogue
    """It takes that gradient on through the activation before this layer."""
    add_to: np.ndarray | None


LayerBackward = Callable[[np.ndarray, Request], np.ndarray | None]


class Layer(Protocol):
    n_out: int
    parameters: list[Trainable]

    def forward(self, graph: Graph, inputs: np.ndarray, epilogue: Epilogue) -> tuple[np.ndarray, LayerBackward]: ...


def bind(
    weight: Tensor | None, shape: tuple[int, ...], parameters: list[Trainable], watch: Watch
) -> tuple[np.ndarray, np.ndarray]:
    """Add a weight to ``parameters``, and return it and its gradient as arrays. They are empty for ``None``."""
    if weight is None:
        return NO_VECTOR, NO_VECTOR
    allowlist.address(weight, shape, watch)
    parameters.append(Trainable.of(weight))
    return weight.detach().numpy(), parameters[-1].gradient.numpy()


def _finish(graph: Graph, gradient: np.ndarray, request: Request) -> np.ndarray | None:
    """Answer a request, given the gradient of all the inputs."""
    if request.epilogue.function:
        gradient = operations.apply(graph, request.epilogue, gradient)
    return operations.add(graph, operations.contiguous(graph, gradient[:, request.to_inputs]), request.add_to)


class Linear:
    def __init__(self, layer: Any, n_in: int, watch: Watch) -> None:
        self.n_out = len(layer.weight)
        if 0 in (n_in, self.n_out):
            raise Unsupported("a linear layer has no units")
        self.parameters: list[Trainable] = []
        self.weight, self.weight_gradient = bind(layer.weight, (self.n_out, n_in), self.parameters, watch)
        self.bias, self.bias_gradient = bind(layer.bias, (self.n_out,), self.parameters, watch)

    def forward(self, graph: Graph, inputs: np.ndarray, epilogue: Epilogue) -> tuple[np.ndarray, LayerBackward]:
        def backward(gradient: np.ndarray, request: Request) -> np.ndarray | None:
            if request.to_weights:
                self._set_gradients(graph, inputs, gradient)
            if request.to_inputs is None:
                return None
            weight, adds = self.weight[:, request.to_inputs], request.add_to is not None
            return operations.multiply(graph, gradient, weight, request.add_to, epilogue=request.epilogue, adds=adds)

        return operations.multiply(graph, inputs, self.weight.T, bias=self.bias, epilogue=epilogue), backward

    def _set_gradients(self, graph: Graph, inputs: np.ndarray, gradient: np.ndarray) -> None:
        operations.multiply(graph, gradient.T, inputs, self.weight_gradient)
        if len(self.bias):
            operations.sum_rows(graph, gradient, self.bias_gradient)


class LayerNorm:
    def __init__(self, layer: Any, n_in: int, watch: Watch) -> None:
        if tuple(layer.normalized_shape) != (n_in,):
            raise Unsupported(f"a LayerNorm has the shape {tuple(layer.normalized_shape)}, and {n_in} inputs")
        self.n_out, self._eps = n_in, float(layer.eps)
        self.parameters: list[Trainable] = []
        self._weight, self._weight_gradient = bind(layer.weight, (n_in,), self.parameters, watch)
        self._bias, self._bias_gradient = bind(layer.bias, (n_in,), self.parameters, watch)

    def forward(self, graph: Graph, inputs: np.ndarray, epilogue: Epilogue) -> tuple[np.ndarray, LayerBackward]:
        scores, inverse_stds, outputs = graph.empty(*inputs.shape), graph.empty(len(inputs)), graph.empty(*inputs.shape)
        parts, affine = graph.split(len(inputs), 2 * inputs.size * ELEMENT_WORK), (self._weight, self._bias, self._eps)
        calls = ((inputs[rows], *affine, scores[rows], inverse_stds[rows], outputs[rows]) for rows in parts)
        graph.add_parallel(layer_norm.forward, calls)

        def backward(gradient: np.ndarray, request: Request) -> np.ndarray | None:
            if request.to_weights and len(self._weight):
                graph.add(layer_norm.weight_gradient, gradient, scores, self._weight_gradient)
            if request.to_weights and len(self._bias):
                operations.sum_rows(graph, gradient, self._bias_gradient)
            if request.to_inputs is None:
                return None
            result = graph.empty(*gradient.shape)
            calls = ((gradient[rows], self._weight, scores[rows], inverse_stds[rows], result[rows]) for rows in parts)
            graph.add_parallel(layer_norm.backward, calls)
            return _finish(graph, result, request)

        return outputs if epilogue is NO_EPILOGUE else operations.apply(graph, epilogue, outputs, outputs), backward


class Identity:
    """Carries an activation that follows no other layer."""

    def __init__(self, n_in: int) -> None:
        self.n_out = n_in
        self.parameters: list[Trainable] = []

    def forward(self, graph: Graph, inputs: np.ndarray, epilogue: Epilogue) -> tuple[np.ndarray, LayerBackward]:
        def backward(gradient: np.ndarray, request: Request) -> np.ndarray | None:
            return None if request.to_inputs is None else _finish(graph, gradient, request)

        return inputs if epilogue is NO_EPILOGUE else operations.apply(graph, epilogue, inputs), backward
