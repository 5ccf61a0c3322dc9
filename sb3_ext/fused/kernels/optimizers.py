"""Moving weights: optimisers, gradient clipping and Polyak averaging, over a table with one row per tensor."""

import math

import numpy as np

from sb3_ext._jit import helper, kernel
from sb3_ext.fused.kernels.pointers import vector_at

# The table's columns. All but the first hold addresses, which are 0 for state that an optimiser does not keep.
SIZE, WEIGHT, GRADIENT, STEP, MEAN, SQUARE, MOMENTUM = range(7)

_ZERO = np.float32(0)
_TINY = np.float32(1e-34)


@helper()
def _flushed(x: np.float32) -> np.float32:
    """The moments of a dead unit decay into denormals, on which many processors are a hundred times slower."""
    return _ZERO if abs(x) < _TINY else x


@kernel("f8(i8[:, ::1], f8)", reorder=True)
def clip_gradients(table: np.ndarray, max_norm: float) -> float:
    """Shrink the gradients to a joint norm of at most ``max_norm``. Returns their norm before that."""
    total = 0.0
    for row in range(len(table)):
        gradient, squares = vector_at(table[row, GRADIENT], table[row, SIZE]), _ZERO
        for index in range(len(gradient)):
            squares += gradient[index] * gradient[index]
        total += float(squares)
    norm = math.sqrt(total)
    factor = np.float32(max_norm / (norm + 1e-6))
    if factor < 1:
        for row in range(len(table)):
            gradient = vector_at(table[row, GRADIENT], table[row, SIZE])
            for index in range(len(gradient)):
                gradient[index] *= factor
    return norm


@kernel("void(i8[:, ::1], f8, f8, f8, f8, f8, b1)")
def adam(table: np.ndarray, rate: float, beta1: float, beta2: float, eps: float, decay: float, decoupled: bool) -> None:
    """Kingma and Ba (2015); with ``decoupled`` weight decay, AdamW (Loshchilov and Hutter, 2019)."""
    shrink, penalty = np.float32(1 - rate * decay if decoupled else 1.0), np.float32(0.0 if decoupled else decay)
    gain1, gain2, keep2, floor = np.float32(1 - beta1), np.float32(1 - beta2), np.float32(beta2), np.float32(eps)
    for row in range(len(table)):
        size, step = table[row, SIZE], vector_at(table[row, STEP], 1)
        weight, gradient = vector_at(table[row, WEIGHT], size), vector_at(table[row, GRADIENT], size)
        means, squares = vector_at(table[row, MEAN], size), vector_at(table[row, SQUARE], size)
        step[0] += 1
        stride = np.float32(rate / (1 - beta1 ** np.float64(step[0])))
        unbias = np.float32(1 / math.sqrt(1 - beta2 ** np.float64(step[0])))
        for index in range(size):
            slope = gradient[index] + penalty * weight[index]
            means[index] = mean = _flushed(means[index] + gain1 * (slope - means[index]))
            squares[index] = square = _flushed(keep2 * squares[index] + gain2 * slope * slope)
            weight[index] = shrink * weight[index] - stride * mean / (np.sqrt(square) * unbias + floor)


@kernel("void(i8[:, ::1], f8, f8, f8, f8, f8, f8)")
def rmsprop(
    table: np.ndarray, rate: float, alpha: float, eps_inside: float, eps_outside: float, decay: float, momentum: float
) -> None:
    """Centred where the table has a mean. TensorFlow adds epsilon inside the square root, and torch outside it."""
    stride, gain, keep, penalty = np.float32(rate), np.float32(1 - alpha), np.float32(alpha), np.float32(decay)
    inside, outside, inertia = np.float32(eps_inside), np.float32(eps_outside), np.float32(momentum)
    for row in range(len(table)):
        size, centred, has_momentum = table[row, SIZE], table[row, MEAN] != 0, table[row, MOMENTUM] != 0
        weight, gradient = vector_at(table[row, WEIGHT], size), vector_at(table[row, GRADIENT], size)
        means, squares = vector_at(table[row, MEAN], size), vector_at(table[row, SQUARE], size)
        velocity = vector_at(table[row, MOMENTUM], size)
        if table[row, STEP] != 0:
            vector_at(table[row, STEP], 1)[0] += 1
        if not (centred or has_momentum):  # Apart, because only a loop without branches vectorises.
            for index in range(size):
                slope = gradient[index] + penalty * weight[index]
                squares[index] = square = _flushed(keep * squares[index] + gain * slope * slope)
                weight[index] -= stride * slope / (np.sqrt(square + inside) + outside)
            continue
        for index in range(size):
            slope = gradient[index] + penalty * weight[index]
            squares[index] = square = _flushed(keep * squares[index] + gain * slope * slope)
            if centred:
                means[index] = mean = _flushed(means[index] + gain * (slope - means[index]))
                square = max(square - mean * mean, _ZERO)
            move = slope / (np.sqrt(square + inside) + outside)
            if has_momentum:
                velocity[index] = move = _flushed(inertia * velocity[index] + move)
            weight[index] -= stride * move


@kernel("void(i8[:, ::1], f8)")
def polyak(table: np.ndarray, tau: float) -> None:
    """Each row holds a size, the address of a source, and that of the target that moves towards it."""
    gain, keep = np.float32(tau), np.float32(1 - tau)
    for row in range(len(table)):
        source, target = vector_at(table[row, 1], table[row, 0]), vector_at(table[row, 2], table[row, 0])
        for index in range(len(target)):
            target[index] = keep * target[index] + gain * source[index]
