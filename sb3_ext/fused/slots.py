"""``buffers.ring.uniform_slots``, draw for draw. ``np.random.randint`` takes a tenth of a small update to start."""

import ctypes
from functools import lru_cache
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from sb3_ext._jit import helper, kernel


@intrinsic  # type: ignore[untyped-decorator]
def _next_uint32(_: Any, function: Any, state: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = ir.IntType(8).as_pointer()
        target = builder.inttoptr(arguments[0], ir.FunctionType(ir.IntType(32), [pointer]).as_pointer())
        return builder.call(target, [builder.inttoptr(arguments[1], pointer)])

    return numba.uint32(function, state), generate


@helper()
def _append_digits(function: int, state: int, base: int, numbers: np.ndarray) -> None:
    """As NumPy's legacy generator does: mask to the next power of two, and reject what is too large."""
    mask = 0
    while mask < base - 1:
        mask = 2 * mask + 1
    for index in range(len(numbers) if base > 1 else 0):
        digit = base
        while digit >= base:
            digit = _next_uint32(function, state) & mask
        numbers[index] = numbers[index] * base + digit


@kernel("void(i8, i8, i8, i8, i8[::1])")
def _draw(function: int, state: int, rows: int, n_envs: int, slots: np.ndarray) -> None:
    for index in range(len(slots)):
        slots[index] = 0
    _append_digits(function, state, rows, slots)
    _append_digits(function, state, n_envs, slots)


@lru_cache(maxsize=1)
def _addresses(generator: np.random.BitGenerator) -> tuple[Any, int]:
    interface = generator.ctypes
    return ctypes.cast(interface.next_uint32, ctypes.c_void_p).value, interface.state_address


def uniform_slots(rows: int, n_envs: int, slots: np.ndarray) -> None:
    """Fill ``slots`` from NumPy's global generator."""
    _draw(*_addresses(np.random.get_bit_generator()), rows, n_envs, slots)  # type: ignore[attr-defined]
