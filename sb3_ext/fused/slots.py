"""A kernel that makes the same draws as ``buffers.ring.uniform_slots``.

Calling ``np.random.randint`` takes a tenth of a small update, so the kernel calls NumPy's bit generator directly. That
depends on NumPy's internals, which ``require_numpys_draws`` tests before an engine is used.
"""

import ctypes
from functools import lru_cache
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from sb3_ext._jit import helper, kernel
from sb3_ext.fused.errors import Unsupported


@intrinsic  # type: ignore[untyped-decorator]
def _next_uint32(_: Any, function: Any, state: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = ir.IntType(8).as_pointer()
        target = builder.inttoptr(arguments[0], ir.FunctionType(ir.IntType(32), [pointer]).as_pointer())
        return builder.call(target, [builder.inttoptr(arguments[1], pointer)])

    return numba.uint32(function, state), generate


@helper()
def _append_digits(function: int, state: int, base: int, numbers: np.ndarray) -> None:
    """Draw as NumPy's legacy generator does, by masking to a power of two and rejecting what is too large."""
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


def require_numpys_draws() -> None:
    """Compare the kernel with ``randint`` on private generators, so that the global one does not move."""
    _addresses(np.random.get_bit_generator())  # type: ignore[attr-defined]
    ours, theirs, slots = np.random.MT19937(0), np.random.RandomState(np.random.MT19937(0)), np.empty(16, np.int64)
    _draw(*_addresses(ours), 1000, 3, slots)
    if not np.array_equal(slots, theirs.randint(0, 1000, 16) * 3 + theirs.randint(0, 3, 16)):
        raise Unsupported("this NumPy draws random integers in another way than the kernels do", "upgrade sb3-ext")
