"""Copies and sums of arrays, which NumPy cannot do within a graph. The caller checks the shapes."""

import math

import numpy as np

from sb3_ext._jit import helper
from sb3_ext.fused.graph.entry import graph_kernel
from sb3_ext.fused.kernels.pointers import strip_at, vector_at


@helper()
def clip(value: float, limit: float) -> float:
    """NaN passes through."""
    return math.copysign(limit, value) if abs(value) > limit else value


@helper()
def inverse_std(mean: float, variance: float, constant_share: float) -> float:
    """It is 0 for an entry whose standard deviation is at most that share of its mean."""
    std = math.sqrt(variance)
    return 1 / std if std > constant_share * abs(mean) else 0.0


@graph_kernel("void(f4[:, :], f4[:, :])")
def copy(source: np.ndarray, out: np.ndarray) -> None:
    for row in range(out.shape[0]):
        for column in range(out.shape[1]):
            out[row, column] = source[row, column]


@graph_kernel("void(f4[::1], f4[::1], f4[::1])")
def add(first: np.ndarray, second: np.ndarray, out: np.ndarray) -> None:
    for index in range(len(out)):
        out[index] = first[index] + second[index]


@graph_kernel("void(f4[:, ::1], i8, f4[::1])")
def select_row(source: np.ndarray, row: int, out: np.ndarray) -> None:
    for index in range(len(out)):
        out[index] = source[row, index]


@graph_kernel("void(f4[:, :], f4[::1])")
def sum_rows(matrix: np.ndarray, total: np.ndarray) -> None:
    """The rows must be contiguous."""
    for column in range(len(total)):
        total[column] = 0
    for row in range(len(matrix)):
        values = vector_at(strip_at(matrix, row, 0)[0], len(total))
        for column in range(len(total)):
            total[column] += values[column]


@graph_kernel("f8(f4[::1])")
def negative_mean(values: np.ndarray) -> float:
    total = 0.0
    for index in range(len(values)):
        total -= values[index]
    return total / len(values)


@graph_kernel("f8(f8, f8, f8)")
def add_scaled(total: float, factor: float, term: float) -> float:
    return total + factor * term
