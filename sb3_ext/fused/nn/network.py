"""A stack of torch layers, run by the kernels. Shapes are checked here, since the kernels check none."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from sb3_ext.fused.errors import Unsupported
from sb3_ext.fused.guards import allowlist
from sb3_ext.fused.guards.watch import Watch
from sb3_ext.fused.kernels import mlp, optimizers

_ACTIVATIONS: dict[type, int] = {nn.ReLU: mlp.RELU, nn.Tanh: mlp.TANH}
_NO_ROWS = np.empty((0, 0), np.float32)
_MAX_KEPT_SIZE = 1 << 22


class Trainable(NamedTuple):
    """A parameter, and the tensor into which kernels write its gradient."""

    weight: Tensor
    gradient: Tensor

    @classmethod
    def of(cls, weight: Tensor) -> "Trainable":
        with torch.inference_mode(False):  # The engine may be built by a `predict` in that mode, and train later.
            return cls(weight, torch.zeros(weight.shape, dtype=torch.float32, device="cpu"))


class _Workspace:
    """Memory that is reused, because fresh blocks of this size cost a page fault for every 4 kB."""

    def __init__(self) -> None:
        self._memory = np.empty(0, np.float32)

    def take(self, size: int) -> np.ndarray:
        memory = self._memory
        if len(memory) < size:
            memory = torch.empty(size, dtype=torch.float32, device="cpu").numpy()  # torch aligns it to cache lines.
            if size <= _MAX_KEPT_SIZE:
                self._memory = memory
        return memory


# A kernel holds the GIL and leaves nothing here, so all networks share it, and it stays in the processor's cache.
_SCRATCH = _Workspace()


def _leaf_layers(modules: Iterable[nn.Module], linear: type, watch: Watch) -> Iterator[nn.Module]:
    for module in modules:
        allowlist.require_module(module, (nn.Sequential, linear, *_ACTIVATIONS), "a layer", watch)
        yield from _leaf_layers(module, linear, watch) if isinstance(module, nn.Sequential) else [module]


class Network:
    """Linear layers, each followed by ReLU, tanh or nothing."""

    _linear: type = nn.Linear

    def __init__(self, modules: Iterable[nn.Module], n_in: int, n_out: int | None, watch: Watch) -> None:
        self.n_in = self.n_out = n_in
        self.parameters: list[Trainable] = []
        rows: list[list[int]] = []
        for module in _leaf_layers(modules, self._linear, watch):
            if type(module) not in _ACTIVATIONS:
                rows.append(self._add_layer(module, watch))
            elif rows and rows[-1][mlp.ACTIVATION] == mlp.IDENTITY:
                rows[-1][mlp.ACTIVATION] = _ACTIVATIONS[type(module)]
            else:
                raise Unsupported("an activation does not follow a linear layer")
        if not rows or n_out not in (None, self.n_out):
            raise Unsupported(f"a network does not end in a linear layer with {n_out} outputs")

        self.layers = np.array(rows, np.int64)
        hidden_widths = [row[mlp.N_OUT] for row in rows[:-1]]
        self._hidden_width, self._widest = sum(hidden_widths), max(hidden_widths, default=0)
        self._activations = _Workspace()

    def _add_layer(self, layer: nn.Module, watch: Watch) -> list[int]:
        assert isinstance(layer, nn.Linear)
        n_in, self.n_out = self.n_out, len(layer.weight)
        if layer.bias is None or 0 in (n_in, self.n_out):
            raise Unsupported("a linear layer has no bias, or no units")
        weight, bias = Trainable.of(layer.weight), Trainable.of(layer.bias)
        self.parameters += [weight, bias]
        return [
            allowlist.address(layer.weight, (self.n_out, n_in), watch),
            allowlist.address(layer.bias, (self.n_out,), watch),
            weight.gradient.data_ptr(),
            bias.gradient.data_ptr(),
            n_in,
            self.n_out,
            mlp.IDENTITY,
        ]

    def check(self, inputs: np.ndarray) -> int:
        """Check the shape of the inputs, and return their number of rows."""
        rows, width = inputs.shape
        if width != self.n_in or rows == 0:
            raise ValueError(f"expected rows of {self.n_in} inputs, got the shape {inputs.shape}")
        return int(rows)

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        """Return the outputs, and keep nothing for a backward pass."""
        rows = self.check(inputs)
        outputs = np.empty((rows, self.n_out), np.float32)
        mlp.forward(self.layers, inputs, _SCRATCH.take(rows * self._hidden_width), outputs)
        return outputs

    def forward(self, inputs: np.ndarray) -> np.ndarray:
        """Return the outputs. Neither they nor the inputs may be changed before ``backward``."""
        rows = self.check(inputs)
        hidden, outputs = self._activations.take(rows * self._hidden_width), np.empty((rows, self.n_out), np.float32)
        mlp.forward(self.layers, inputs, hidden, outputs)
        self._last_forward = inputs, hidden, outputs
        return outputs

    def backward(self, gradient: np.ndarray, *, to_weights: bool = True, to_inputs: bool = False) -> np.ndarray:
        """From the gradient of the last ``forward``'s outputs, set the weights' gradients or return the inputs'."""
        inputs, hidden, outputs = self._last_forward
        if gradient.shape != outputs.shape:
            raise ValueError(f"expected a gradient of the shape {outputs.shape}, got {gradient.shape}")
        scratch = _SCRATCH.take(2 * len(inputs) * self._widest)
        input_gradient = np.empty(inputs.shape, np.float32) if to_inputs else _NO_ROWS
        mlp.backward(self.layers, inputs, hidden, outputs, gradient, scratch, to_weights, input_gradient)
        return input_gradient


def parameters_of(networks: Iterable[Network]) -> list[Trainable]:
    return [parameter for network in networks for parameter in network.parameters]


class PolyakUpdate:
    """Moves target networks towards their sources. The ``Watch`` that they were built with keeps their memory alive."""

    def __init__(self, sources: Iterable[Network], targets: Iterable[Network]) -> None:
        ours, theirs = ([each.weight for each in parameters_of(networks)] for networks in (sources, targets))
        if [weight.shape for weight in ours] != [weight.shape for weight in theirs]:
            raise Unsupported("a target network differs in shape from its source")
        pairs = zip(ours, theirs, strict=True)
        self._table = np.array([(one.numel(), one.data_ptr(), other.data_ptr()) for one, other in pairs], np.int64)

    def __call__(self, tau: float) -> None:
        optimizers.polyak(self._table, float(tau))
