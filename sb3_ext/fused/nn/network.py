"""A stack of torch layers, whose forward and backward passes are added to a graph."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from torch import nn

from sb3_ext.fused.errors import Unsupported
from sb3_ext.fused.graph.capture import Graph
from sb3_ext.fused.guards import allowlist
from sb3_ext.fused.guards.watch import Watch
from sb3_ext.fused.kernels import activations
from sb3_ext.fused.nn import operations
from sb3_ext.fused.nn.layers import ACTIVATIONS, Identity, Layer, LayerBackward, LayerNorm, Linear, Request, Trainable
from sb3_ext.fused.nn.operations import NO_EPILOGUE, Epilogue

ALL = slice(None)

_SETTINGS = ("negative_slope", "min_val", "max_val", "alpha", "approximate", "eps", "start_dim", "end_dim", "inplace")
_BACKWARD_FROM_OUTPUTS = {activations.RELU: activations.RELU_BACKWARD, activations.TANH: activations.TANH_BACKWARD}


def leaf_layers(modules: Iterable[nn.Module], watch: Watch, *linear: type) -> Iterator[nn.Module]:
    """Yield the layers of nested ``Sequential`` modules, once each has passed the allowlist."""
    for module in modules:
        known = nn.Sequential, nn.Identity, nn.Flatten, nn.LayerNorm, nn.Linear, *linear, *ACTIVATIONS
        cure = "use only Linear, LayerNorm, ReLU, Tanh, LeakyReLU, ELU, GELU, SiLU and Mish layers"
        allowlist.require_module(module, known, "a layer", watch, cure)
        watch.entries(vars(module), *_SETTINGS)
        if isinstance(module, nn.Flatten) and (module.start_dim, module.end_dim) != (1, -1):
            raise Unsupported("a Flatten layer does not flatten each whole observation", "use nn.Flatten()")
        if isinstance(module, nn.Sequential):
            yield from leaf_layers(module, watch, *linear)
        elif not isinstance(module, nn.Identity):
            yield module


class Pass(NamedTuple):
    """A forward pass. While it is held, the graph does not reuse the memory that its backward pass needs."""

    outputs: np.ndarray
    graph: Graph
    has_weights: bool
    steps: list[tuple[LayerBackward, Epilogue]]
    """For each layer, its backward pass and the one through the activation that follows it."""

    def backward(
        self,
        gradient: np.ndarray,
        *,
        to_weights: bool = True,
        to_inputs: slice | None = None,
        add_to: np.ndarray | None = None,
    ) -> Any:
        """From the gradient of the outputs, set the weights' gradients, and return that of some columns of the inputs.

        :param add_to: a gradient of the same inputs that came by another branch. It may be overwritten.
        """
        if gradient.shape != self.outputs.shape:
            raise ValueError(f"expected a gradient of the shape {self.outputs.shape}, got {gradient.shape}")
        flowing: Any = operations.contiguous(self.graph, gradient)
        if (last := self.steps[-1][1]) is not NO_EPILOGUE:
            flowing = operations.apply(self.graph, last, flowing)
        for index in range(len(self.steps) - 1, 0, -1):
            flowing = self.steps[index][0](flowing, Request(to_weights, ALL, self.steps[index - 1][1], None))
        return self.steps[0][0](flowing, Request(to_weights, to_inputs, NO_EPILOGUE, add_to))

    def backward_through(self, later: "Pass", gradient: np.ndarray) -> None:
        """Set the gradients of a later pass, which took these outputs as its inputs, and then those of this one."""
        if (gradient := later.backward(gradient, to_inputs=ALL if self.has_weights else None)) is not None:
            self.backward(gradient)


class Network:
    """Its inputs are matrices, so it skips ``Flatten`` layers. With no layers, it returns its inputs."""

    def __init__(
        self,
        modules: Iterable[nn.Module],
        n_in: int,
        n_out: int | None,
        watch: Watch,
        other_layers: dict[type, Any] | None = None,
    ) -> None:
        kinds = {nn.Linear: Linear, nn.LayerNorm: LayerNorm, **(other_layers or {})}
        self.n_in = self.n_out = n_in
        self.layers: list[Layer] = []
        self._activations: list[Epilogue] = []
        for module in leaf_layers(modules, watch, *kinds):
            if type(module) in kinds:
                self._append(kinds[type(module)](module, self.n_out, watch))
            elif type(module) in ACTIVATIONS:
                if not self.layers or self._activations[-1] is not NO_EPILOGUE:
                    if getattr(module, "inplace", False):
                        raise Unsupported(
                            "an in-place activation overwrites values that are in use", "drop inplace=True"
                        )
                    self._append(Identity(self.n_out))
                self._activations[-1] = ACTIVATIONS[type(module)](module)
        if not self.layers:
            self._append(Identity(n_in))
        if n_out not in (None, self.n_out):
            raise Unsupported(f"a network's number of outputs is {self.n_out}, and not {n_out}")
        self.parameters = [parameter for layer in self.layers for parameter in layer.parameters]

    def _append(self, layer: Layer) -> None:
        self.layers.append(layer)
        self._activations.append(NO_EPILOGUE)
        self.n_out = layer.n_out

    def _checked(self, inputs: np.ndarray) -> np.ndarray:
        if inputs.shape[1:] != (self.n_in,) or len(inputs) == 0 or not inputs.flags.c_contiguous:
            raise ValueError(f"expected contiguous rows of {self.n_in} inputs, got the shape {inputs.shape}")
        return inputs

    def __call__(self, graph: Graph, inputs: np.ndarray) -> np.ndarray:
        """Return the outputs, and keep nothing for a backward pass."""
        values = self._checked(inputs)
        for layer, activation in zip(self.layers, self._activations, strict=True):
            values = layer.forward(graph, values, activation)[0]
        return values

    def forward(self, graph: Graph, inputs: np.ndarray) -> Pass:
        """Neither the inputs nor the outputs may be changed before the backward pass."""
        values, steps = self._checked(inputs), []
        for layer, activation in zip(self.layers, self._activations, strict=True):
            if activation is NO_EPILOGUE or activation.function in _BACKWARD_FROM_OUTPUTS:
                values, backward = layer.forward(graph, values, activation)
                function = _BACKWARD_FROM_OUTPUTS.get(activation.function)
                steps.append((backward, NO_EPILOGUE if function is None else Epilogue(function, saved=values)))
            else:
                derivatives = graph.empty(len(values), layer.n_out)
                values, backward = layer.forward(graph, values, activation._replace(saved=derivatives))
                steps.append((backward, Epilogue(activations.MULTIPLY, saved=derivatives)))
        return Pass(values, graph, bool(self.parameters), steps)


def parameters_of(networks: Iterable[Network]) -> list[Trainable]:
    return [parameter for network in networks for parameter in network.parameters]
