"""Networks of ``NoisyLinear`` layers. The ordinary kernels run on copies of the weights with the noise added."""

from collections.abc import Iterable

import numpy as np
from torch import nn

from sb3_ext._jit import kernel
from sb3_ext.fused.guards import allowlist
from sb3_ext.fused.guards.watch import Watch
from sb3_ext.fused.kernels.mlp import BIAS, N_IN, N_OUT, WEIGHT
from sb3_ext.fused.kernels.pointers import matrix_at
from sb3_ext.fused.nn.network import Network, Trainable
from sb3_ext.policies.noisy import NoisyLinear

# The table has a row per weight matrix or bias vector. The last two columns say where its noise factors start.
_ROWS, _COLUMNS, _MEAN, _STD, _NOISY, _GRADIENT, _STD_GRADIENT, _ROW_FACTORS, _COLUMN_FACTORS = range(9)


@kernel("void(i8[:, ::1], f4[::1], b1)")
def _apply_noise(table: np.ndarray, factors: np.ndarray, backward: bool) -> None:
    """Compute the noisy weights, or with ``backward`` the standard deviations' gradients from the weights'."""
    for entry in table:
        rows, columns = entry[_ROWS], entry[_COLUMNS]
        mean, column_noise = matrix_at(entry[_MEAN], rows, columns), factors[entry[_COLUMN_FACTORS] :]
        source = matrix_at(entry[_GRADIENT if backward else _STD], rows, columns)
        target = matrix_at(entry[_STD_GRADIENT if backward else _NOISY], rows, columns)
        for row in range(rows):
            row_noise = factors[entry[_ROW_FACTORS] + row]
            for column in range(columns):
                target[row, column] = source[row, column] * (row_noise * column_noise[column])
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
        for mean, (column, std, width, column_factors) in zip(self.parameters[-2:], parts, strict=True):
            self.parameters.append(trained := Trainable.of(std))
            self._noisy_weights.append(noisy := np.zeros(std.shape, np.float32))
            addresses = row[column], allowlist.address(std, mean.weight.shape, watch), noisy.ctypes.data
            gradients = mean.gradient.data_ptr(), trained.gradient.data_ptr()
            self._rows.append([n_out, width, *addresses, *gradients, first + n_in, column_factors])
            row[column] = noisy.ctypes.data
        self.noise_size += n_in + n_out
        return row

    def perturb(self, normal: np.ndarray) -> None:
        """Set the noisy weights from ``noise_size`` standard normal numbers. Zeros give the mean weights."""
        _signed_roots(normal, self._factors)
        _apply_noise(self._table, self._factors, False)

    def backward(self, gradient: np.ndarray, *, to_weights: bool = True, to_inputs: bool = False) -> np.ndarray:
        input_gradient = super().backward(gradient, to_weights=to_weights, to_inputs=to_inputs)
        if to_weights:
            _apply_noise(self._table, self._factors, True)
        return input_gradient
