"""Generating vector code in LLVM's own types, which it compiles for x86 and Arm alike."""

from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils, codegen

_FEATURES = codegen.get_host_cpu_features() if numba.config.CPU_FEATURES is None else numba.config.CPU_FEATURES
LANES = 32 if "+avx512f" in _FEATURES else 16
"""The float32 lanes of a ``Vector``: two registers of AVX-512 or of AVX2, and four of NEON."""

FLOAT, INT32, WORD = ir.FloatType(), ir.IntType(32), ir.IntType(64)
VECTOR = ir.VectorType(FLOAT, LANES)


def splat(builder: Any, scalar: Any) -> Any:
    """Return a vector with the scalar in every lane."""
    empty = ir.VectorType(scalar.type, LANES)(ir.Undefined)
    return shuffle(builder, builder.insert_element(empty, scalar, INT32(0)), empty, [0] * LANES)


def shuffle(builder: Any, first: Any, second: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(INT32, len(lanes))(lanes))


def load(builder: Any, address: Any, kind: Any = VECTOR) -> Any:
    return builder.load(builder.inttoptr(address, kind.as_pointer()), align=4)


def store(builder: Any, value: Any, address: Any) -> None:
    builder.store(value, builder.inttoptr(address, value.type.as_pointer()), align=4)


def offset(builder: Any, address: Any, index: Any, stride: Any) -> Any:
    return builder.add(address, builder.mul(WORD(index) if isinstance(index, int) else index, stride))


def _operator(name: str, *, reflected: bool = False) -> Callable[["Vector", "Vector | float"], "Vector"]:
    def apply(self: "Vector", other: "Vector | float") -> "Vector":
        operands = (self.value, self.like(other).value)[:: -1 if reflected else 1]
        if name.isalpha():
            return Vector(self.builder, getattr(self.builder, name)(*operands, flags=["contract"]))
        return Vector(self.builder, self.builder.fcmp_ordered(name, *operands))

    return apply


class Vector:
    """Arithmetic on these generates the instructions for it. Any comparison with NaN is false."""

    def __init__(self, builder: Any, value: Any) -> None:
        self.builder, self.value = builder, value

    __add__ = __radd__ = _operator("fadd")
    __mul__ = __rmul__ = _operator("fmul")
    __sub__, __rsub__ = _operator("fsub"), _operator("fsub", reflected=True)
    __truediv__, __rtruediv__ = _operator("fdiv"), _operator("fdiv", reflected=True)
    __lt__, __le__, __gt__ = _operator("<"), _operator("<="), _operator(">")

    def like(self, other: "Vector | float") -> "Vector":
        return other if isinstance(other, Vector) else Vector(self.builder, VECTOR([float(other)] * LANES))

    def select(self, if_true: "Vector | float", if_false: "Vector | float") -> "Vector":
        """Choose lane by lane. This vector is the result of a comparison."""
        choices = (self.like(each).value for each in (if_true, if_false))
        return Vector(self.builder, self.builder.select(self.value, *choices))

    def clamp(self, low: "Vector | float | None", high: "Vector | float | None") -> "Vector":
        """NaN passes through."""
        raised = self if low is None else (self < low).select(low, self)
        return raised if high is None else (raised > high).select(high, raised)

    def polynomial(self, coefficients: Any) -> "Vector":
        """:param coefficients: those of the powers from 0 up"""
        total = self.like(coefficients[-1])
        for coefficient in coefficients[-2::-1]:
            total = total * self + coefficient
        return total

    def low_bits_as_exponent(self) -> "Vector":
        bits = ir.VectorType(INT32, LANES)
        shifted = self.builder.shl(self.builder.bitcast(self.value, bits), bits([23] * LANES))
        return Vector(self.builder, self.builder.bitcast(shifted, VECTOR))


class Lanes:
    """Loads and stores the first ``count`` lanes of vectors, and touches no memory beyond them."""

    def __init__(self, builder: Any, count: Any) -> None:
        self._builder, self._is_whole = builder, builder.icmp_signed(">=", count, WORD(LANES))
        numbers = ir.VectorType(INT32, LANES)(list(range(LANES)))
        self._mask = builder.icmp_signed("<", numbers, splat(builder, builder.trunc(count, INT32)))

    def load(self, address: Any) -> Vector:
        """The other lanes are 0."""
        builder, result = self._builder, cgutils.alloca_once(self._builder, VECTOR)
        with builder.if_else(self._is_whole, likely=True) as (whole, partial):
            with whole:
                builder.store(load(builder, address), result)
            with partial:
                builder.store(self._masked("load", VECTOR, address, [], [VECTOR(None)]), result)
        return Vector(builder, builder.load(result))

    def store(self, vector: Vector, address: Any) -> None:
        with self._builder.if_else(self._is_whole, likely=True) as (whole, partial):
            with whole:
                store(self._builder, vector.value, address)
            with partial:
                self._masked("store", ir.VoidType(), address, [vector.value], [])

    def _masked(self, name: str, returned: Any, address: Any, leading: list[Any], trailing: list[Any]) -> Any:
        builder = self._builder
        arguments = [*leading, builder.inttoptr(address, VECTOR.as_pointer()), INT32(4), self._mask, *trailing]
        kind = ir.FunctionType(returned, [each.type for each in arguments])
        function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.masked.{name}.v{LANES}f32.p0")
        return builder.call(function, arguments)
