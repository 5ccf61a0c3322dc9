"""Forward and backward passes through an MLP of any depth, described by a table with one row per layer."""

import numpy as np
from numpy.polynomial import Polynomial

from sb3_ext._jit import helper, kernel
from sb3_ext.fused.kernels.pointers import matrix_at, vector_at

# These are the table's columns. The first four hold addresses.
WEIGHT, BIAS, WEIGHT_GRADIENT, BIAS_GRADIENT, N_IN, N_OUT, ACTIVATION = range(7)
IDENTITY, RELU, TANH = range(3)

_ZERO, _ONE = np.float32(0), np.float32(1)
_SATURATED = np.float32(9)  # From here on, tanh is 1 to within a float32's rounding.
# Up to these sizes, a plain loop is faster than BLAS, which first packs the matrices.
_FEW_ROWS, _FEW_UNITS = 16, 4


def _lambert_fraction(depth: int) -> tuple[tuple[np.float32, ...], tuple[np.float32, ...]]:
    """Return ``tanh(x) / x = 1 / (1 + x² / (3 + x² / (5 + ...)))`` as two polynomials in x², highest power first."""
    numerator, denominator = Polynomial([0.0]), Polynomial([1.0])
    for level in reversed(range(depth)):
        numerator, denominator = denominator, (2 * level + 1) * denominator + Polynomial([0, 1]) * numerator
    upper, lower = ((part.coef[::-1] / denominator.coef[0]).astype(np.float32) for part in (numerator, denominator))
    return tuple(upper), tuple(lower)


_NUMERATOR, _DENOMINATOR = _lambert_fraction(13)


@helper()
def _clamp(x: np.float32, limit: np.float32) -> np.float32:
    # Comparisons with NaN are false, so NaN passes through.
    x = limit if x > limit else x
    return -limit if x < -limit else x


@helper()
def _tanh(x: np.float32) -> np.float32:
    """Approximate tanh, because libm's does not vectorise and would cost more than the matrix products."""
    x = _clamp(x, _SATURATED)
    square, numerator, denominator = x * x, _NUMERATOR[0], _DENOMINATOR[0]
    for power in range(1, len(_NUMERATOR)):
        numerator = numerator * square + _NUMERATOR[power]
        denominator = denominator * square + _DENOMINATOR[power]
    return _clamp(x * numerator / denominator, _ONE)


@helper(reorder=True)
def _multiply_by_rows(x: np.ndarray, weight: np.ndarray, y: np.ndarray) -> None:
    in_fours = len(y) - len(y) % 4
    for row in range(0, in_fours, 4):  # Four sums share each load of a weight.
        for unit in range(y.shape[1]):
            first = second = third = fourth = _ZERO
            for source in range(x.shape[1]):
                first += x[row, source] * weight[unit, source]
                second += x[row + 1, source] * weight[unit, source]
                third += x[row + 2, source] * weight[unit, source]
                fourth += x[row + 3, source] * weight[unit, source]
            y[row, unit], y[row + 1, unit], y[row + 2, unit], y[row + 3, unit] = first, second, third, fourth
    for row in range(in_fours, len(y)):
        for unit in range(y.shape[1]):
            total = _ZERO
            for source in range(x.shape[1]):
                total += x[row, source] * weight[unit, source]
            y[row, unit] = total


@helper()
def _activate(y: np.ndarray, bias: np.ndarray, activation: int) -> None:
    for row in range(y.shape[0]):
        if activation == RELU:
            for unit in range(y.shape[1]):
                total = y[row, unit] + bias[unit]
                y[row, unit] = _ZERO if total < _ZERO else total
        elif activation == TANH:
            for unit in range(y.shape[1]):
                y[row, unit] = _tanh(y[row, unit] + bias[unit])
        else:
            for unit in range(y.shape[1]):
                y[row, unit] += bias[unit]


@kernel("void(i8[:, ::1], f4[:, ::1], f4[::1], f4[:, ::1])")
def forward(layers: np.ndarray, inputs: np.ndarray, hidden: np.ndarray, outputs: np.ndarray) -> None:
    """Fill ``outputs``, and ``hidden`` with the activations of the other layers, one matrix after another."""
    rows, source, free = len(inputs), np.int64(inputs.ctypes.data), np.int64(hidden.ctypes.data)
    for index in range(len(layers)):
        n_in, n_out = layers[index, N_IN], layers[index, N_OUT]
        target = np.int64(outputs.ctypes.data) if index == len(layers) - 1 else free
        x, y = matrix_at(source, rows, n_in), matrix_at(target, rows, n_out)
        weight = matrix_at(layers[index, WEIGHT], n_out, n_in)
        if rows <= _FEW_ROWS or n_out <= _FEW_UNITS:
            _multiply_by_rows(x, weight, y)
        else:
            np.dot(x, weight.T, y)
        _activate(y, vector_at(layers[index, BIAS], n_out), layers[index, ACTIVATION])
        source, free = target, free + 4 * rows * n_out


@helper()
def _activation_backward(gradient: np.ndarray, y: np.ndarray, activation: int) -> None:
    """Backpropagate through the activation, whose derivative can be computed from its output ``y``."""
    if activation == RELU:
        for index in range(len(y)):
            gradient[index] = _ZERO if y[index] <= _ZERO else gradient[index]
    elif activation == TANH:
        for index in range(len(y)):
            gradient[index] *= _ONE - y[index] * y[index]


@helper()
def _sum_rows(matrix: np.ndarray, total: np.ndarray) -> None:
    for column in range(len(total)):
        total[column] = _ZERO
    for row in range(len(matrix)):
        for column in range(len(total)):
            total[column] += matrix[row, column]


@kernel("void(i8[:, ::1], f4[:, ::1], f4[::1], f4[:, ::1], f4[:, ::1], f4[::1], b1, f4[:, ::1])")
def backward(
    layers: np.ndarray,
    inputs: np.ndarray,
    hidden: np.ndarray,
    outputs: np.ndarray,
    output_gradient: np.ndarray,
    scratch: np.ndarray,
    to_weights: bool,
    input_gradient: np.ndarray,
) -> None:
    """Backpropagate ``output_gradient``, which is overwritten, through the pass that ``forward`` recorded.

    :param scratch: memory for two of the widest hidden layers
    :param to_weights: set the gradients of the weights and biases
    :param input_gradient: it is filled too, unless it has no rows
    """
    rows, activations, gradient = len(inputs), np.int64(outputs.ctypes.data), np.int64(output_gradient.ctypes.data)
    hidden_end = np.int64(hidden.ctypes.data)
    for index in range(1, len(layers)):
        hidden_end += 4 * rows * layers[index, N_IN]

    for index in range(len(layers) - 1, -1, -1):
        n_in, n_out = layers[index, N_IN], layers[index, N_OUT]
        size = rows * n_out
        _activation_backward(vector_at(gradient, size), vector_at(activations, size), layers[index, ACTIVATION])
        delta = matrix_at(gradient, rows, n_out)
        if index > 0:
            activations = hidden_end = hidden_end - 4 * rows * n_in
            gradient = np.int64(scratch.ctypes.data) + 4 * (index % 2) * (len(scratch) // 2)
        else:
            activations, gradient = np.int64(inputs.ctypes.data), np.int64(input_gradient.ctypes.data)
        if to_weights:
            np.dot(delta.T, matrix_at(activations, rows, n_in), matrix_at(layers[index, WEIGHT_GRADIENT], n_out, n_in))
            _sum_rows(delta, vector_at(layers[index, BIAS_GRADIENT], n_out))
        if index > 0 or len(input_gradient) > 0:
            np.dot(delta, matrix_at(layers[index, WEIGHT], n_out, n_in), matrix_at(gradient, rows, n_in))
