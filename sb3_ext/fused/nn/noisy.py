"""The fused ``NoisyLinear`` layer. The ordinary kernels run on copies of the weights with the noise added."""

from typing import Any

import numpy as np

from sb3_ext.fused.graph.capture import Graph
from sb3_ext.fused.graph.entry import graph_kernel
from sb3_ext.fused.guards.watch import Watch
from sb3_ext.fused.nn.layers import Linear, bind
from sb3_ext.fused.nn.operations import NO_MATRIX

_ONE = np.ones(1, np.float32)  # This is the noise factor of a bias's input.


@graph_kernel("void(f4[:, ::1], f4[:, ::1], f4[::1], f4[::1], f4[:, ::1])")
def _scale_by_noise(
    mean: np.ndarray, source: np.ndarray, row_factors: np.ndarray, column_factors: np.ndarray, out: np.ndarray
) -> None:
    """Multiply ``source`` by the outer product of the factors, and add ``mean`` unless that is empty."""
    for row in range(len(out)):
        row_factor = row_factors[row]
        for column in range(out.shape[1]):
            out[row, column] = source[row, column] * (row_factor * column_factors[column])
        for column in range(mean.shape[1]):
            out[row, column] += mean[row, column]


@graph_kernel("void(f4[::1], f4[::1])", checked=True)
def _signed_roots(normal: np.ndarray, factors: np.ndarray) -> None:
    for index in range(len(factors)):
        factors[index] = np.copysign(np.sqrt(abs(normal[index])), normal[index])


class Noisy(Linear):
    """A graph must call ``perturb`` before it uses the layer."""

    def __init__(self, layer: Any, n_in: int, watch: Watch) -> None:
        super().__init__(layer, n_in, watch)
        self.noise_size = n_in + self.n_out
        self._factors = np.zeros(self.noise_size, np.float32)
        self._inputs, self._outputs = self._factors[:n_in], self._factors[n_in:]
        self._means = self.weight, self.bias[None]
        self._weight_std, self._weight_std_gradient = bind(
            layer.weight_spread, self.weight.shape, self.parameters, watch
        )
        self._bias_std, self._bias_std_gradient = bind(layer.bias_spread, self.bias.shape, self.parameters, watch)
        self.weight, self.bias = np.zeros_like(self.weight), np.zeros_like(self.bias)

    def perturb(self, graph: Graph, normal: np.ndarray) -> None:
        """Set the noisy weights from the first ``noise_size`` standard normal numbers. Zeros give the mean weights."""
        graph.add(_signed_roots, normal, self._factors)
        self._scale(graph, self._means, (self._weight_std, self._bias_std), (self.weight, self.bias))

    def _set_gradients(self, graph: Graph, inputs: np.ndarray, gradient: np.ndarray) -> None:
        super()._set_gradients(graph, inputs, gradient)
        gradients = self.weight_gradient, self.bias_gradient
        self._scale(graph, (NO_MATRIX, NO_MATRIX), gradients, (self._weight_std_gradient, self._bias_std_gradient))

    def _scale(self, graph: Graph, means: Any, sources: Any, results: Any) -> None:
        """Each argument is a pair, for the weight and for the bias."""
        graph.add(_scale_by_noise, means[0], sources[0], self._outputs, self._inputs, results[0])
        graph.add(_scale_by_noise, means[1], sources[1][None], _ONE, self._outputs, results[1][None])
