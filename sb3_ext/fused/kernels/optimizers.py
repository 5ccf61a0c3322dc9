"""Optimiser steps, gradient clipping and Polyak updates, over a table with one row per tensor."""

import math

import numpy as np

from sb3_ext._jit import helper
from sb3_ext.fused.graph.entry import graph_kernel
from sb3_ext.fused.kernels.pointers import vector_at

# These are the table's columns. All but the first hold addresses, which are 0 for state that is not kept.
SIZE, WEIGHT, GRADIENT, STEP, MEAN, SQUARE, MOMENTUM = range(7)

_ZERO = np.float32(0)
_TINY = np.float32(1e-34)


@helper()
def _flush_denormal(x: np.float32) -> np.float32:
    """The moments of a dead unit decay into denormals, on which many processors are a hundred times slower."""
    return _ZERO if abs(x) < _TINY else x


@graph_kernel("f8(i8[:, ::1], f8)", reorder=True)
def clip_gradients(table: np.ndarray, max_norm: float) -> float:
    """Scale the gradients to a joint norm of at most ``max_norm``, and return their norm before that."""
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


@graph_kernel("void(i8[:, ::1])")
def count_step(table: np.ndarray) -> None:
    for row in range(len(table)):
        vector_at(table[row, STEP], 1)[0] += 1


@graph_kernel("void(i8[:, ::1], f8, f8, f8, f8, f8, b1)")
def adam(table: np.ndarray, beta1: float, beta2: float, rate: float, eps: float, decay: float, decoupled: bool) -> None:
    """Take a step of Adam (Kingma and Ba, 2015), or with ``decoupled`` of AdamW (Loshchilov and Hutter, 2019)."""
    count = step_size = correction = np.float32(0)
    shrink, penalty = np.float32(1 - rate * decay if decoupled else 1.0), np.float32(0.0 if decoupled else decay)
    gain1, gain2, keep2, floor = np.float32(1 - beta1), np.float32(1 - beta2), np.float32(beta2), np.float32(eps)
    for row in range(len(table)):
        size, step = table[row, SIZE], vector_at(table[row, STEP], 1)
        weight, gradient = vector_at(table[row, WEIGHT], size), vector_at(table[row, GRADIENT], size)
        means, squares = vector_at(table[row, MEAN], size), vector_at(table[row, SQUARE], size)
        if step[0] != count:  # All tensors usually have the same count, and powers are slow.
            count = step[0]
            step_size = np.float32(rate / (1 - beta1 ** np.float64(count)))
            correction = np.float32(1 / math.sqrt(1 - beta2 ** np.float64(count)))
        for index in range(size):
            grad = gradient[index] + penalty * weight[index]
            means[index] = mean = _flush_denormal(means[index] + gain1 * (grad - means[index]))
            squares[index] = square = _flush_denormal(keep2 * squares[index] + gain2 * grad * grad)
            weight[index] = shrink * weight[index] - step_size * mean / (np.sqrt(square) * correction + floor)


@graph_kernel("void(i8[:, ::1], f8, f8, f8, f8, f8, b1)")
def rmsprop(
    table: np.ndarray, rate: float, alpha: float, momentum: float, eps: float, decay: float, like_tensorflow: bool
) -> None:
    """Take a step, centred if the table has a mean. TensorFlow adds epsilon inside the root, and torch outside it."""
    step_size, gain, keep, penalty = np.float32(rate), np.float32(1 - alpha), np.float32(alpha), np.float32(decay)
    inside, outside = np.float32(eps if like_tensorflow else 0), np.float32(0 if like_tensorflow else eps)
    momentum32 = np.float32(momentum)
    for row in range(len(table)):
        size, centred, has_momentum = table[row, SIZE], table[row, MEAN] != 0, table[row, MOMENTUM] != 0
        weight, gradient = vector_at(table[row, WEIGHT], size), vector_at(table[row, GRADIENT], size)
        means, squares = vector_at(table[row, MEAN], size), vector_at(table[row, SQUARE], size)
        velocity = vector_at(table[row, MOMENTUM], size)
        if not (centred or has_momentum):  # This case is separate, because only a loop without branches vectorises.
            for index in range(size):
                grad = gradient[index] + penalty * weight[index]
                squares[index] = square = _flush_denormal(keep * squares[index] + gain * grad * grad)
                weight[index] -= step_size * grad / (np.sqrt(square + inside) + outside)
            continue
        for index in range(size):
            grad = gradient[index] + penalty * weight[index]
            squares[index] = square = _flush_denormal(keep * squares[index] + gain * grad * grad)
            if centred:
                means[index] = mean = _flush_denormal(means[index] + gain * (grad - means[index]))
                square = max(square - mean * mean, _ZERO)
            update = grad / (np.sqrt(square + inside) + outside)
            if has_momentum:
                velocity[index] = update = _flush_denormal(momentum32 * velocity[index] + update)
            weight[index] -= step_size * update


@graph_kernel("void(i8[:, ::1], f8)")
def polyak(table: np.ndarray, tau: float) -> None:
    """Each row holds a size, the address of a source, and that of the target that moves towards it."""
    gain, keep = np.float32(tau), np.float32(1 - tau)
    for row in range(len(table)):
        source, target = vector_at(table[row, 1], table[row, 0]), vector_at(table[row, 2], table[row, 0])
        for index in range(len(target)):
            target[index] = keep * target[index] + gain * source[index]


@graph_kernel("f8(i8[:, ::1], f8)", reorder=True)
def l2_penalty(table: np.ndarray, coef: float) -> float:
    """Return the sum of the squared weights, and add the gradient of ``coef`` times that sum."""
    total, factor = 0.0, np.float32(2 * coef)
    for row in range(len(table)):
        size, squares = table[row, SIZE], _ZERO
        weight, gradient = vector_at(table[row, WEIGHT], size), vector_at(table[row, GRADIENT], size)
        for index in range(size):
            squares += weight[index] * weight[index]
        for index in range(size):
            gradient[index] += factor * weight[index]
        total += float(squares)
    return total
