"""Networks of ``NoisyLinear`` layers: the ordinary kernels run on weights that have the noise worked in."""

from collections.abc import Iterable

import numpy as np
from torch import nn

from sb3_ext._jit import kernel
from sb3_ext.fused.guards import allowlist
from sb3_ext.fused.guards.watch import Watch
from sb3_ext.fused.kernels.mlp import BIAS, N_IN, N_OUT, WEIGHT
from sb3_ext.fused.kernels.pointers import matrix_at
from sb3_ext.fused.nn.network import Network, Trained
from sb3_ext.policies.noisy import NoisyLinear

# A table with a row per weight matrix or bias column. The last two say where its factors start in the noise.
_ROWS, _COLUMNS, _MEAN, _SPREAD, _NOISY, _GRADIENT, _SPREAD_GRADIENT, _ROW_FACTORS, _COLUMN_FACTORS = range(9)


@kernel("void(i8[:, ::1], f4[::1], b1)")
def _apply(table: np.ndarray, factors: np.ndarray, backward: bool) -> None:
    """Set the noisy weights; or, going ``backward``, the spreads' gradients from the weights'."""
    for entry in table:
        rows, columns = entry[_ROWS], entry[_COLUMNS]
        mean, of_columns = matrix_at(entry[_MEAN], rows, columns), factors[entry[_COLUMN_FACTORS] :]
        source = matrix_at(entry[_GRADIENT if backward else _SPREAD], rows, columns)
        target = matrix_at(entry[_SPREAD_GRADIENT if backward else _NOISY], rows, columns)
        for row in range(rows):
            of_row = factors[entry[_ROW_FACTORS] + row]
            for column in range(columns):
                target[row, column] = source[row, column] * (of_row * of_columns[column])
            if not backward:
                for column in range(columns):
                    target[row, column] += mean[row, column]


@kernel("void(f4[::1], f4[::1])", checked=True)
def _signed_roots(normal: np.ndarray, factors: np.ndarray) -> None:
    for index in range(len(normal)):
        factors[index + 1] = np.copysign(np.sqrt(abs(normal[index])), normal[index])


class NoisyNetwork(Network):
    """Call ``perturb`` before use, and again whenever the parameters may have changed."""

    _linear = NoisyLinear

    def __init__(self, modules: Iterable[nn.Module], n_in: int, n_out: int | None, watch: Watch) -> None:
        self.noise_size = 0
        self._rows: list[list[int]] = []
        self._noisy_weights: list[np.ndarray] = []
        super().__init__(modules, n_in, n_out, watch)
        self._table = np.array(self._rows, np.int64)
        self._factors = np.ones(1 + self.noise_size, np.float32)  # The first stays 1: a bias has no input.

    def _add_layer(self, layer: nn.Module, watch: Watch) -> list[int]:
        assert isinstance(layer, NoisyLinear)
        row = super()._add_layer(layer, watch)
        n_in, n_out, first = row[N_IN], row[N_OUT], 1 + self.noise_size
        parts = (WEIGHT, layer.weight_spread, n_in, first), (BIAS, layer.bias_spread, 1, 0)
        for mean, (column, spread, width, column_factors) in zip(self.parameters[-2:], parts, strict=True):
            self.parameters.append(trained := Trained.of(spread))
            self._noisy_weights.append(noisy := np.zeros(spread.shape, np.float32))
            addresses = row[column], allowlist.address(spread, mean.weight.shape, watch), noisy.ctypes.data
            gradients = mean.gradient.data_ptr(), trained.gradient.data_ptr()
            self._rows.append([n_out, width, *addresses, *gradients, first + n_in, column_factors])
            row[column] = noisy.ctypes.data
        self.noise_size += n_in + n_out
        return row

    def perturb(self, normal: np.ndarray) -> None:
        """Work in ``noise_size`` standard normal numbers, or zeros for the mean weights."""
        _signed_roots(normal, self._factors)
        _apply(self._table, self._factors, False)

    def backward(self, gradient: np.ndarray, *, to_weights: bool = True, to_inputs: bool = False) -> np.ndarray:
        input_gradient = super().backward(gradient, to_weights=to_weights, to_inputs=to_inputs)
        if to_weights:
            _apply(self._table, self._factors, True)
        return input_gradient
