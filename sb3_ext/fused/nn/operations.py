"""Adding matrix operations to a graph. Shapes alone choose the kernels, so that a seed repeats a run."""

from typing import NamedTuple

import numpy as np

from sb3_ext.fused.graph.capture import Graph
from sb3_ext.fused.kernels import activations, arrays, products
from sb3_ext.fused.kernels.simd import LANES

NO_VECTOR, NO_MATRIX = np.empty(0, np.float32), np.empty((0, 0), np.float32)
ELEMENT_WORK = 16
"""A pass over an element takes about as long as this many of a product's multiply-adds."""

_FEW = 4
_NARROW = 8
_LONGEST_UNPACKED_STRIDE = 1024  # Rows that lie further apart, in bytes, compete for the same few places in the caches.


class Epilogue(NamedTuple):
    """An elementwise function from ``kernels.activations``, which a product applies to each tile of its result."""

    function: int = activations.IDENTITY
    first: float = 0
    second: float = 0
    saved: np.ndarray = NO_MATRIX


NO_EPILOGUE = Epilogue()


def multiply(
    graph: Graph,
    a: np.ndarray,
    b: np.ndarray,
    out: np.ndarray | None = None,
    *,
    bias: np.ndarray = NO_VECTOR,
    epilogue: Epilogue = NO_EPILOGUE,
    adds: bool = False,
) -> np.ndarray:
    """Return ``epilogue(a @ b + bias)``. With ``adds``, what ``out`` holds is added like the bias."""
    (rows, depth), columns = a.shape, b.shape[1]
    out = graph.empty(rows, columns) if out is None else out
    _require_shape(b, (depth, columns))
    _require_shape(out, (rows, columns))
    work = rows * depth * max(columns, LANES)
    if min(rows, columns) <= _FEW and a.strides[1] == b.strides[0] == 4 and depth > _NARROW and not adds:
        biases = np.broadcast_to(bias if len(bias) else np.float32(0), out.shape)
        many, few, biases, result = (a, b.T, biases, out) if rows > columns else (b.T, a, biases.T, out.T)
        parts = graph.split(len(many), many.size * ELEMENT_WORK // 2)
        graph.add_parallel(products.dot_products, ((many[part], few, biases[part], result[part]) for part in parts))
        return apply(graph, epilogue, out, out) if epilogue.function else out
    if columns <= _NARROW and columns < rows and not (adds or len(bias) or epilogue.function):
        return copy(graph, multiply(graph, b.T, a.T).T, out)  # This way round, few vector lanes stay empty.

    by_rows = rows >= columns
    parts = graph.split(rows, work, 12) if by_rows else graph.split(columns, work, LANES)
    packs = max(a.strides) > _LONGEST_UNPACKED_STRIDE and columns >= 256 * (1 if by_rows else len(parts))
    calls = []
    for part in parts:
        down, across = (part, slice(None)) if by_rows else (slice(None), part)
        operands = a[down], b[:, across], graph.empty(products.PACKED_SIZE) if packs else NO_VECTOR
        calls.append((*operands, adds, bias[across], *epilogue[:3], epilogue.saved[down, across], out[down, across]))
    graph.add_parallel(products.blocked_product, calls)
    return out


def apply(graph: Graph, epilogue: Epilogue, source: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    out = graph.empty(*source.shape) if out is None else out
    matrices = source, epilogue.saved, out
    if all(each.flags.c_contiguous for each in matrices):  # As one long row, narrow matrices fill the vector lanes.
        flat = [each.reshape(1, -1) if each.size else each for each in matrices]
        parts = [[each[:, part] for each in flat] for part in graph.split(out.size, out.size * ELEMENT_WORK, 64)]
    else:
        parts = [[each[part] for each in matrices] for part in graph.split(len(out), out.size * ELEMENT_WORK)]
    graph.add_parallel(activations.activate, ((*epilogue[:3], *part) for part in parts))
    return out


def copy(graph: Graph, source: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    out = graph.empty(*source.shape) if out is None else out
    _require_shape(source, out.shape)
    if source.strides[1] == out.strides[1] == 4 and out.shape[1] > _NARROW:
        return apply(graph, NO_EPILOGUE, source, out)
    graph.add(arrays.copy, *((source.T, out.T) if out.shape[1] < out.shape[0] else (source, out)))
    return out


def contiguous(graph: Graph, matrix: np.ndarray) -> np.ndarray:
    return matrix if matrix.flags.c_contiguous else copy(graph, matrix)


def concatenate(graph: Graph, *parts: np.ndarray) -> np.ndarray:
    """Return the matrices side by side."""
    if len(parts) == 1:
        return parts[0]
    out, start = graph.empty(len(parts[0]), sum(part.shape[1] for part in parts)), 0
    for part in parts:
        copy(graph, part, out[:, start : (start := start + part.shape[1])])
    return out


def add(graph: Graph, first: np.ndarray, second: np.ndarray | None) -> np.ndarray:
    """Return the sum of two matrices. ``None``, such as the bias of absent action masks, stands for zeros."""
    if second is None:
        return first
    _require_shape(second, first.shape)
    out = graph.empty(*first.shape)
    graph.add(arrays.add, *(contiguous(graph, each).reshape(-1) for each in (first, second, out)))
    return out


def sum_rows(graph: Graph, matrix: np.ndarray, total: np.ndarray) -> None:
    _require_shape(total, matrix.shape[1:])
    parts = graph.split(len(total), matrix.size * ELEMENT_WORK // 2)
    graph.add_parallel(arrays.sum_rows, ((matrix[:, part], total[part]) for part in parts))


def _require_shape(array: np.ndarray, shape: tuple[int, ...]) -> None:
    if array.shape != shape:
        raise ValueError(f"expected an array of the shape {shape}, got {array.shape}")
