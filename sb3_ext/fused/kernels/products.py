"""Matrix products of any shape and strides, register-blocked as in Goto and van de Geijn (2008).

Each element is summed in an order that only the product's depth decides. So dividing the rows or the columns among
threads does not change it.
"""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from sb3_ext._jit import helper
from sb3_ext.fused.graph.entry import graph_kernel
from sb3_ext.fused.kernels import simd
from sb3_ext.fused.kernels.activations import IDENTITY, activate_strip
from sb3_ext.fused.kernels.pointers import element_at, matrix_at, strip_at, vector_at
from sb3_ext.fused.kernels.simd import FLOAT, INT32, LANES, WORD, Lanes, Vector

_TILE_HEIGHTS = (6, 4, 2, 1)  # Six rows of sums take 12 of AVX2's 16 registers, and 24 of NEON's 32.
_TILE_ROWS = _TILE_HEIGHTS[0]
_BLOCK_DEPTH, _BLOCK_ROWS = 256, 264  # A strip of `b` then stays in the first cache, and a block of `a` in the second.
_STRIP_STRIDE = 4 * LANES
_PANEL_ROWS = LANES // _TILE_ROWS * _TILE_ROWS
PACKED_SIZE = -(-_BLOCK_ROWS // _PANEL_ROWS) * _BLOCK_DEPTH * LANES
_ZERO = np.float32(0)
_PAIR = numba.types.UniTuple(numba.int64, 2)


@intrinsic  # type: ignore[untyped-decorator]
def _scratch(_: Any) -> Any:
    """Return the address of room on the stack for a packed strip and a tile."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        memory = cgutils.alloca_once(builder, simd.VECTOR, size=_BLOCK_DEPTH + _TILE_ROWS)
        return builder.ptrtoint(memory, WORD)

    return numba.int64(), generate


def _emit_tile(builder: Any, height: int, depth: Any, a: Any, depth_stride: Any, b: Any, tile: Any) -> None:
    sums = [cgutils.alloca_once_value(builder, simd.VECTOR(None)) for _ in range(height)]
    starts = [simd.offset(builder, a[0], row, a[1]) for row in range(height)]
    with cgutils.for_range(builder, depth) as loop:
        right = Vector(builder, simd.load(builder, simd.offset(builder, b[0], loop.index, b[1])))
        for start, total in zip(starts, sums, strict=True):
            left = simd.splat(builder, simd.load(builder, simd.offset(builder, start, loop.index, depth_stride), FLOAT))
            builder.store((Vector(builder, left) * right + Vector(builder, builder.load(total))).value, total)
    for row, total in enumerate(sums):
        simd.store(builder, builder.load(total), builder.add(tile, WORD(row * _STRIP_STRIDE)))


@intrinsic  # type: ignore[untyped-decorator]
def _multiply_tile(_: Any, rows: Any, depth: Any, a: Any, depth_stride: Any, b: Any, tile: Any) -> Any:
    """Multiply as many of the rows of ``a`` as fit in registers by a strip of ``b``, and return how many those are."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        rows, depth, a, depth_stride, b, tile = arguments
        a, b = (cgutils.unpack_tuple(builder, each) for each in (a, b))
        chosen = WORD(1)
        for height in reversed(_TILE_HEIGHTS):
            chosen = builder.select(builder.icmp_signed(">=", rows, WORD(height)), WORD(height), chosen)
        for height in _TILE_HEIGHTS:
            with builder.if_then(builder.icmp_signed("==", chosen, WORD(height))):
                _emit_tile(builder, height, depth, a, depth_stride, b, tile)
        return chosen

    word = numba.int64
    return word(word, word, _PAIR, word, _PAIR, word), generate


@intrinsic  # type: ignore[untyped-decorator]
def _prefetch_tile(_: Any, rows: Any) -> Any:
    """Start to fetch a tile's rows, which lie too far apart for the processor to foresee. An address may be invalid."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address, stride = cgutils.unpack_tuple(builder, arguments[0])
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, INT32, INT32, INT32])
        prefetch = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        for row in range(_TILE_ROWS):
            pointer = builder.inttoptr(simd.offset(builder, address, row, stride), cgutils.voidptr_t)
            builder.call(prefetch, [pointer, INT32(0), INT32(3), INT32(1)])

    return numba.void(_PAIR), generate


@intrinsic(prefer_literal=True)  # type: ignore[untyped-decorator]
def _move_rows(_: Any, shape: Any, source: Any, strip: Any, adds: Any) -> Any:
    """Copy or add rows to a packed strip, padded with zeros."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        (rows, columns), (address, stride) = (cgutils.unpack_tuple(builder, each) for each in arguments[:2])
        lanes = Lanes(builder, columns)
        with cgutils.for_range(builder, rows) as loop:
            row = lanes.load(simd.offset(builder, address, loop.index, stride))
            target = simd.offset(builder, arguments[2], loop.index, WORD(_STRIP_STRIDE))
            if signature.args[3].literal_value:
                row += Vector(builder, simd.load(builder, target))
            simd.store(builder, row.value, target)

    return numba.void(_PAIR, _PAIR, numba.int64, adds), generate


@intrinsic  # type: ignore[untyped-decorator]
def _transpose_block(_: Any, source: Any, stride: Any, strip: Any) -> Any:
    """Write four elements of each of eight rows as eight columns of a packed strip."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        source, stride, strip = arguments
        fours = [
            simd.load(builder, simd.offset(builder, source, row, stride), ir.VectorType(FLOAT, 4)) for row in range(8)
        ]
        rows = [simd.shuffle(builder, fours[row], fours[row + 4], list(range(8))) for row in range(4)]
        # No shuffle crosses the halves of a vector, which is slower on most processors.
        for pattern, step in (([0, 8, 1, 9], 1), ([0, 1, 8, 9], 2)):
            pairs = [(rows[0], rows[step]), (rows[3 - step], rows[3])]
            orders = [[lane + half + shift for half in (0, 4) for lane in pattern] for shift in (0, 2)]
            rows = [simd.shuffle(builder, *pair, order) for pair in pairs for order in orders]
        for index, row in enumerate(rows):
            simd.store(builder, row, builder.add(strip, WORD(index * _STRIP_STRIDE)))

    return numba.void(numba.int64, numba.int64, numba.int64), generate


@helper(inline=False)
def _pack(depth: int, lanes: int, source: int, depth_stride: int, lane_stride: int, strip: int) -> None:
    """Copy a matrix of up to ``LANES`` columns to contiguous memory, padded with zeros. One stride must be 4."""
    if lane_stride == 4:
        _move_rows((depth, lanes), (source, depth_stride), strip, False)
        return
    packed, whole_depth, whole_lanes = matrix_at(strip, depth, LANES), depth & ~3, lanes & ~3
    if lanes < LANES:
        for index in range(depth):
            for lane in range(LANES):
                packed[index, lane] = _ZERO
    for lane in range(0, whole_lanes, 8):
        first = min(lane, whole_lanes - 8)  # The last block may overlap the one before it.
        for index in range(0, whole_depth if first >= 0 else 0, 4):
            block = source + first * lane_stride + 4 * index
            _transpose_block(block, lane_stride, strip + index * _STRIP_STRIDE + 4 * first)
    for lane in range(lanes):
        values = vector_at(source + lane * lane_stride, depth)
        for index in range(whole_depth if lane < whole_lanes >= 8 else 0, depth):
            packed[index, lane] = values[index]


@graph_kernel("void(f4[:, :], f4[:, :], f4[::1], b1, f4[::1], i8, f4, f4, f4[:, :], f4[:, :])")
def blocked_product(
    a: np.ndarray,
    b: np.ndarray,
    packed_a: np.ndarray,
    adds: bool,
    bias: np.ndarray,
    function: int,
    first: float,
    second: float,
    saved: np.ndarray,
    out: np.ndarray,
) -> None:
    """Set ``out = function(a @ b + bias)``, as ``activate`` does, or with ``adds`` include what ``out`` held.

    The rows or the columns of ``a`` and ``b`` must be contiguous, and the rows of ``out``.

    :param packed_a: ``PACKED_SIZE`` floats of scratch memory, or none to read ``a`` where it is
    """
    n_rows, n_columns = out.shape
    n_blocks, packed_b, panels = (len(b) + _BLOCK_DEPTH - 1) // _BLOCK_DEPTH, _scratch(), element_at(packed_a, 0)
    tile = packed_b + _BLOCK_DEPTH * _STRIP_STRIDE
    for top in range(0, n_rows, _BLOCK_ROWS):
        height = min(_BLOCK_ROWS, n_rows - top)
        for block in range(n_blocks):
            start, is_last = len(b) * block // n_blocks, block == n_blocks - 1
            depth = len(b) * (block + 1) // n_blocks - start
            for row in range(0, height if panels else 0, _PANEL_ROWS):
                source, panel = strip_at(a, top + row, start)[0], panels + row // _PANEL_ROWS * depth * _STRIP_STRIDE
                _pack(depth, min(LANES, height - row), source, a.strides[1], a.strides[0], panel)
            for column in range(0, n_columns, LANES):
                columns, right = min(LANES, n_columns - column), strip_at(b, start, column)
                if b.strides[1] != 4 or columns < LANES or (height > _TILE_ROWS and depth * right[1] > 16384):
                    _pack(depth, columns, right[0], right[1], b.strides[1], packed_b)
                    right = packed_b, _STRIP_STRIDE
                row, added = 0, element_at(bias, column) if is_last else 0
                while row < height:
                    left, step, target = strip_at(a, top + row, start), a.strides[1], strip_at(out, top + row, column)
                    if panels:
                        panel, step = panels + row // _PANEL_ROWS * depth * _STRIP_STRIDE, _STRIP_STRIDE
                        left = panel + 4 * (row % _PANEL_ROWS), 4
                    operand = strip_at(saved, top + row, column)
                    _prefetch_tile(target)
                    _prefetch_tile(operand if operand[0] else target)
                    rows = _multiply_tile(height - row, depth, left, step, right, tile)
                    if adds or block > 0:
                        _move_rows((rows, columns), target, tile, True)
                    given = (rows, columns), (tile, _STRIP_STRIDE), added, operand, target
                    activate_strip(function if is_last else IDENTITY, (first, second), *given)
                    row += rows


@graph_kernel("void(f4[:, :], f4[:, :], f4[:, :], f4[:, :])", reorder=True)
def dot_products(many: np.ndarray, few: np.ndarray, bias: np.ndarray, out: np.ndarray) -> None:
    """Set ``out = many @ few.T + bias``, where both have contiguous rows. For a few rows, packing would not pay."""
    depth, last = few.shape[1], len(many) - 1
    for row in range(0, len(many), 4):
        # Rows past the end repeat the last one, so that all are summed by the same code.
        second, third, fourth = min(row + 1, last), min(row + 2, last), min(row + 3, last)
        w, x = matrix_at(strip_at(many, row, 0)[0], 1, depth), matrix_at(strip_at(many, second, 0)[0], 1, depth)
        y, z = matrix_at(strip_at(many, third, 0)[0], 1, depth), matrix_at(strip_at(many, fourth, 0)[0], 1, depth)
        for column in range(len(few)):
            other = matrix_at(strip_at(few, column, 0)[0], 1, depth)
            w_sum = x_sum = y_sum = z_sum = _ZERO
            for index in range(depth):
                w_sum += w[0, index] * other[0, index]
                x_sum += x[0, index] * other[0, index]
                y_sum += y[0, index] * other[0, index]
                z_sum += z[0, index] * other[0, index]
            out[fourth, column], out[third, column] = z_sum + bias[fourth, column], y_sum + bias[third, column]
            out[second, column], out[row, column] = x_sum + bias[second, column], w_sum + bias[row, column]
