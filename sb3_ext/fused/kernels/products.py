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
_FINISHED_ROWS = 24  # The bias and the activation are applied to so many rows at once.
_CACHED_FLOATS = 4096  # So many are likely to be in the first cache.
_STRIP_STRIDE = 4 * LANES
_PANEL_ROWS = LANES // _TILE_ROWS * _TILE_ROWS
PACKED_SIZE = -(-_BLOCK_ROWS // _PANEL_ROWS) * _BLOCK_DEPTH * LANES
_ZERO = np.float32(0)
_PAIR = numba.types.UniTuple(numba.int64, 2)


@intrinsic  # type: ignore[untyped-decorator]
def _scratch(_: Any) -> Any:
    """Return the address of room on the stack for a packed strip and a few tiles."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        memory = cgutils.alloca_once(builder, simd.VECTOR, size=_BLOCK_DEPTH + _FINISHED_ROWS)
        return builder.ptrtoint(memory, WORD)

    return numba.int64(), generate


def _tile_function(module: Any, height: int, is_by_rows: bool) -> Any:
    """Generate the innermost loop. As a function of its own, it has all the registers for itself.

    :param is_by_rows: whether the rows of ``a`` are contiguous, or else its columns. The other stride is an argument.
    """
    kind = ir.FunctionType(ir.VoidType(), [WORD] * 6)
    function = ir.Function(module, kind, module.get_unique_name("multiply_tile"))
    function.linkage = "internal"
    function.attributes.add("noinline")
    builder = ir.IRBuilder(function.append_basic_block())
    depth, a, a_stride, b, b_stride, tile = function.args
    row_stride, depth_stride = (a_stride, WORD(4)) if is_by_rows else (WORD(4), a_stride)
    sums = [cgutils.alloca_once_value(builder, simd.VECTOR(None)) for _ in range(height)]
    starts = [builder.inttoptr(simd.offset(builder, a, row, row_stride), cgutils.voidptr_t) for row in range(height)]
    with cgutils.for_range(builder, depth) as loop:
        right = Vector(builder, simd.load(builder, simd.offset(builder, b, loop.index, b_stride)))
        for start, total in zip(starts, sums, strict=True):
            element = builder.bitcast(builder.gep(start, [builder.mul(loop.index, depth_stride)]), FLOAT.as_pointer())
            left = Vector(builder, simd.splat(builder, builder.load(element)))
            builder.store((left * right + Vector(builder, builder.load(total))).value, total)
    for row, total in enumerate(sums):
        simd.store(builder, builder.load(total), builder.add(tile, WORD(row * _STRIP_STRIDE)))
    builder.ret_void()
    return function


@intrinsic  # type: ignore[untyped-decorator]
def _multiply_tile(_: Any, rows: Any, depth: Any, a: Any, depth_stride: Any, b: Any, tile: Any) -> Any:
    """Multiply as many of the rows of ``a`` as fit in registers by a strip of ``b``, and return how many those are."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        rows, depth, a, depth_stride, b, tile = arguments
        (address, row_stride), b = (cgutils.unpack_tuple(builder, each) for each in (a, b))
        is_by_rows, chosen, function = builder.icmp_signed("==", depth_stride, WORD(4)), WORD(0), None
        for height in reversed(_TILE_HEIGHTS):
            fits = builder.icmp_signed(">=", rows, WORD(height))
            variant = builder.select(
                is_by_rows, *(_tile_function(builder.module, height, each) for each in (True, False))
            )
            chosen, function = (
                builder.select(fits, WORD(height), chosen),
                builder.select(fits, variant, function or variant),
            )
        builder.call(function, [depth, address, builder.select(is_by_rows, row_stride, depth_stride), *b, tile])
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


@helper()
def _prefetch_strip(b: np.ndarray, start: int, column: int, line: int) -> None:
    """Start to fetch a few cache lines of the strip that comes next. A strip's tiles between them fetch all of it."""
    if b.strides[1] == 4:
        _prefetch_tile(strip_at(b, start + line, column))
    else:
        _prefetch_tile((strip_at(b, start, column + line // 16)[0] + line % 16 * 64, 64))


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
    tiles, prefetches = packed_b + _BLOCK_DEPTH * _STRIP_STRIDE, n_rows * n_columns > _CACHED_FLOATS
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
                if (
                    b.strides[1] != 4
                    or columns < LANES
                    or (height > _TILE_ROWS and depth * right[1] > 4 * _CACHED_FLOATS)
                ):
                    _pack(depth, columns, right[0], right[1], b.strides[1], packed_b)
                    right = packed_b, _STRIP_STRIDE
                row, added = 0, element_at(bias, column) if is_last else 0
                while row < height:
                    first_row, n_done = top + row, 0
                    while row < height and n_done + _TILE_ROWS <= _FINISHED_ROWS:
                        left, step = strip_at(a, top + row, start), a.strides[1]
                        if panels:
                            panel, step = panels + row // _PANEL_ROWS * depth * _STRIP_STRIDE, _STRIP_STRIDE
                            left = panel + 4 * (row % _PANEL_ROWS), 4
                        if prefetches:
                            _prefetch_tile(strip_at(out, top + row, column))
                            if column + LANES < n_columns:
                                _prefetch_strip(b, start, column + LANES, row)
                            if len(saved):
                                _prefetch_tile(strip_at(saved, top + row, column))
                        rows = _multiply_tile(height - row, depth, left, step, right, tiles + n_done * _STRIP_STRIDE)
                        row, n_done = row + rows, n_done + rows
                    target, operand = strip_at(out, first_row, column), strip_at(saved, first_row, column)
                    if adds or block > 0:
                        _move_rows((n_done, columns), target, tiles, True)
                    given = (n_done, columns), (tiles, _STRIP_STRIDE), added, operand, target
                    activate_strip(function if is_last else IDENTITY, (first, second), *given)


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
