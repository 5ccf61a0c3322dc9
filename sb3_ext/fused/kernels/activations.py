"""Activations and their derivatives, as vector code. libm's functions would cost more than the matrix products."""

import math
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.polynomial import Polynomial

from sb3_ext.fused.graph.entry import graph_kernel
from sb3_ext.fused.kernels import simd
from sb3_ext.fused.kernels.pointers import strip_at
from sb3_ext.fused.kernels.simd import LANES, WORD, Lanes, Vector

IDENTITY, RELU, TANH, EXP, LEAKY_RELU, HARDTANH, ELU, GELU, GELU_TANH, SILU, MISH = range(11)
# These multiply a gradient by a derivative. The first two find it from the activation's output.
RELU_BACKWARD, TANH_BACKWARD, MULTIPLY = range(11, 14)

LOWEST_EXPONENT = -60.0
"""Below this the exponential is taken as 0, which keeps gradients from becoming slow denormals."""


def _exp_parts(x: Vector) -> tuple[Vector, Vector]:
    """Return ``2ⁿ`` and ``exp(r) - 1``, where ``x = n log 2 + r``."""
    x, high_log2 = x.clamp(LOWEST_EXPONENT, 88), 355 / 512  # Its product with any such n is exact.
    rounder = 1.5 * 2**23 + 127  # Adding this rounds to an integer, and leaves a biased exponent in the low bits.
    rounded = x * (1 / math.log(2)) + rounder
    n = rounded - rounder
    r = x - n * high_log2 - n * (math.log(2) - high_log2)
    return rounded.low_bits_as_exponent(), r * r.polynomial([1 / math.factorial(power) for power in range(1, 8)])


def _exp(x: Vector) -> Vector:
    power, rest = _exp_parts(x)
    return (x < LOWEST_EXPONENT).select(0, power * rest + power)


def _sigmoid(x: Vector) -> tuple[Vector, Vector]:
    """Return the value and the derivative."""
    small = _exp((x < 0).select(x, 0 - x))
    upper = 1 / (1 + small)
    return (x < 0).select(small * upper, upper), small * upper * upper


def _tanh(x: Vector) -> Vector:
    """Evaluate Lambert's continued fraction ``x / (1 + x² / (3 + x² / (5 + ...)))`` as a ratio of polynomials."""
    numerator, denominator = Polynomial([0.0]), Polynomial([1.0])
    for level in reversed(range(13)):
        numerator, denominator = denominator, (2 * level + 1) * denominator + Polynomial([0, 1]) * numerator
    x = x.clamp(-9, 9)  # From here on, tanh is 1 to within a float32's rounding.
    square = x * x
    upper, lower = (square.polynomial(part.coef / denominator.coef[0]) for part in (numerator, denominator))
    return (x * upper / lower).clamp(-1, 1)


def _leaky_relu(x: Vector, slope: Vector, _: Vector) -> tuple[Vector, Vector]:
    derivative = (x > 0).select(1, slope)
    return x * derivative, derivative


def _hardtanh(x: Vector, low: Vector, high: Vector) -> tuple[Vector, Vector]:
    return x.clamp(low, high), (x > low).select((x < high).select(1, 0), 0)


def _elu(x: Vector, alpha: Vector, _: Vector) -> tuple[Vector, Vector]:
    power, rest = _exp_parts(x)
    return (x > 0).select(x, alpha * (power * rest + (power - 1))), (x > 0).select(1, alpha * (power * rest + power))


def _gelu(x: Vector, *_: Vector) -> tuple[Vector, Vector]:
    """The normal distribution's tail is ``exp(-x² / 2)`` times a smooth function of ``1 / (1 + |x| / 4)``."""
    nodes = 0.63 + 0.37 * np.cos(np.pi * (np.arange(10) + 0.5) / 10)  # Chebyshev's, for |x| up to 11.
    ratios = [math.erfc(size / math.sqrt(2)) / 2 * math.exp(size**2 / 2) for size in 4 * (1 / nodes - 1)]
    coefficients = np.linalg.solve(np.vander(nodes - 0.63, increasing=True), ratios)
    bell = _exp(-0.5 * x * x)
    tail = bell * (1 / (1 + 0.25 * (x < 0).select(0 - x, x)) - 0.63).polynomial(coefficients)
    below = (x < 0).select(tail, 1 - tail)
    return x * below, below + x * bell * (1 / math.sqrt(2 * math.pi))


def _gelu_tanh(x: Vector, *_: Vector) -> tuple[Vector, Vector]:
    near, scale = x.clamp(-20, 20), 2 * math.sqrt(2 / math.pi)
    gate, slope = _sigmoid(near * (near * near).polynomial([scale, 0.044715 * scale]))
    return x * gate, gate + near * slope * (near * near).polynomial([scale, 3 * 0.044715 * scale])


def _silu(x: Vector, *_: Vector) -> tuple[Vector, Vector]:
    gate, slope = _sigmoid(x)
    return x * gate, gate + x * slope


def _mish(x: Vector, *_: Vector) -> tuple[Vector, Vector]:
    """With ``e = exp(x)`` and ``n = e (e + 2)``, ``tanh(softplus(x))`` is ``n / (n + 2)``."""
    near = x.clamp(None, 20)
    e = _exp(near)
    inverse = 1 / (e * (e + 2) + 2)
    gate = e * (e + 2) * inverse
    return x * gate, gate + near * (4 * e * inverse) * ((e + 1) * inverse)


_PLAIN: dict[int, Callable[[Vector], Vector]] = {
    IDENTITY: lambda x: x,
    RELU: lambda x: x.clamp(0, None),
    TANH: _tanh,
    EXP: _exp,
}
_WITH_DERIVATIVE: dict[int, Callable[[Vector, Vector, Vector], tuple[Vector, Vector]]] = {
    LEAKY_RELU: _leaky_relu,
    HARDTANH: _hardtanh,
    ELU: _elu,
    GELU: _gelu,
    GELU_TANH: _gelu_tanh,
    SILU: _silu,
    MISH: _mish,
}
_BACKWARD: dict[int, Callable[[Vector, Vector], Vector]] = {
    RELU_BACKWARD: lambda gradient, y: (y <= 0).select(0, gradient),
    TANH_BACKWARD: lambda gradient, y: gradient * (1 - y * y),
    MULTIPLY: lambda gradient, derivative: gradient * derivative,
}


@intrinsic  # type: ignore[untyped-decorator]
def activate_strip(
    _: Any, function: Any, parameters: Any, shape: Any, source: Any, bias: Any, saved: Any, target: Any
) -> Any:
    """Set ``target = function(source + bias)`` on a strip of up to ``LANES`` columns.

    ``source``, ``saved`` and ``target`` are each an address and the stride of the rows. A backward function reads
    ``saved``, and any other that has no backward function of its own writes its derivative there. The address of
    ``bias``, or of a derivative that is not needed, may be 0.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        function, parameters, shape, source, bias_address, saved, target = arguments
        parameters, (rows, columns), source, saved, target = (
            cgutils.unpack_tuple(builder, each) for each in (parameters, shape, source, saved, target)
        )
        first, second = (Vector(builder, simd.splat(builder, each)) for each in parameters)
        lanes = Lanes(builder, columns)
        added = cgutils.alloca_once_value(builder, simd.VECTOR(None))
        with builder.if_then(builder.icmp_signed("!=", bias_address, WORD(0))):
            builder.store(lanes.load(bias_address).value, added)
        bias = Vector(builder, builder.load(added))
        done = builder.append_basic_block()
        switch = builder.switch(function, done)
        for code in (*_PLAIN, *_WITH_DERIVATIVE, *_BACKWARD):
            switch.add_case(WORD(code), block := builder.append_basic_block())
            builder.position_at_end(block)
            with cgutils.for_range(builder, rows) as loop:
                from_row, saved_row, to_row = (
                    simd.offset(builder, address, loop.index, stride) for address, stride in (source, saved, target)
                )
                x = lanes.load(from_row) + bias
                if code in _WITH_DERIVATIVE:
                    y, derivative = _WITH_DERIVATIVE[code](x, first, second)
                    with builder.if_then(builder.icmp_signed("!=", saved[0], WORD(0))):
                        lanes.store(derivative, saved_row)
                else:
                    y = _PLAIN[code](x) if code in _PLAIN else _BACKWARD[code](x, lanes.load(saved_row))
                lanes.store(y, to_row)
            builder.branch(done)
        builder.position_at_end(done)

    pair, word = numba.types.UniTuple(numba.int64, 2), numba.int64
    return numba.void(word, numba.types.UniTuple(numba.float32, 2), pair, pair, word, pair, pair), generate


@graph_kernel("void(i8, f4, f4, f4[:, :], f4[:, :], f4[:, :])")
def activate(
    function: int, first: float, second: float, source: np.ndarray, saved: np.ndarray, out: np.ndarray
) -> None:
    """Do what ``activate_strip`` does, with no bias, on matrices whose rows are contiguous. ``saved`` may be empty."""
    count, left_over = divmod(out.shape[1], LANES)
    for row in range(len(out)):
        # A row's whole vectors are taken as one strip, and what is left as another.
        for column, shape in ((0, (count, LANES)), (count * LANES, (min(left_over, 1), left_over))):
            start, operand = strip_at(source, row, column)[0], strip_at(saved, row, column)[0]
            target = strip_at(out, row, column)[0], 4 * LANES
            activate_strip(function, (first, second), shape, (start, 4 * LANES), 0, (operand, 4 * LANES), target)
