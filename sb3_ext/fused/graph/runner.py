"""The loop that replays a graph's calls, alone or with helper threads.

A graph is a table with a row per call: the entry point, the record of arguments, and the row after the last of its
group. The calls of a group are independent and cannot fail. Each is run by the first thread to claim it, so the main
thread never waits for a helper that has not started.
"""

from typing import Any

import numba
import numpy as np
from numba.core import cgutils
from numba.extending import intrinsic

from sb3_ext._jit import helper, kernel
from sb3_ext.fused.graph.entry import ENTRY_SIGNATURE

COMPLETED = -1
ENTRY, RECORD, GROUP_END = range(3)
# The threads share these counters. A ticket numbers a call across all the iterations of a run.
NEXT_TICKET, TICKET_LIMIT, N_UNFINISHED = range(3)
STOP = -1
"""As the ticket limit, it tells the helpers to return."""


@intrinsic  # type: ignore[untyped-decorator]
def _call(_: Any, entry: Any, record: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        convention, kinds = context.call_conv, (ENTRY_SIGNATURE.return_type, ENTRY_SIGNATURE.args)
        function = builder.inttoptr(arguments[0], convention.get_function_type(*kinds).as_pointer())
        status, result = convention.call_function(builder, function, *kinds, arguments[1:])
        with cgutils.if_unlikely(builder, status.is_error):
            convention.return_status_propagate(builder, status)
        return result

    return numba.int64(numba.int64, numba.int64), generate


def _atomic(n_operands: int, operation: Any) -> Any:
    """Return the signature and the code of an atomic operation on an element of an int64 vector."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        counters = context.make_array(signature.args[0])(context, builder, arguments[0])
        return operation(builder, builder.gep(counters.data, [arguments[1]]), *arguments[2:])

    return numba.int64(numba.int64[::1], numba.int64, *[numba.int64] * n_operands), generate


@intrinsic  # type: ignore[untyped-decorator]
def _load(_: Any, counters: Any, index: Any) -> Any:
    return _atomic(0, lambda builder, pointer: builder.load_atomic(pointer, "seq_cst", 8))


@intrinsic  # type: ignore[untyped-decorator]
def _exchange(_: Any, counters: Any, index: Any, value: Any) -> Any:
    return _atomic(1, lambda builder, pointer, value: builder.atomic_rmw("xchg", pointer, value, "seq_cst"))


@intrinsic  # type: ignore[untyped-decorator]
def _add(_: Any, counters: Any, index: Any, value: Any) -> Any:
    return _atomic(1, lambda builder, pointer, value: builder.atomic_rmw("add", pointer, value, "seq_cst"))


@intrinsic  # type: ignore[untyped-decorator]
def _compare_and_swap(_: Any, counters: Any, index: Any, old: Any, new: Any) -> Any:
    return _atomic(2, lambda builder, *given: builder.extract_value(builder.cmpxchg(*given, "seq_cst", "seq_cst"), 0))


@helper()
def _claim_and_call(table: np.ndarray, counters: np.ndarray) -> bool:
    """Try to take one call of the present group. Return whether any was waiting."""
    ticket = _load(counters, NEXT_TICKET)
    if ticket >= _load(counters, TICKET_LIMIT):
        return False
    if _compare_and_swap(counters, NEXT_TICKET, ticket, ticket + 1) == ticket:
        _call(table[ticket % len(table), ENTRY], table[ticket % len(table), RECORD])
        _add(counters, N_UNFINISHED, -1)
    return True


@kernel("i8(i8[:, ::1], f8[::1], i8, i8[::1])", nogil=True)
def run(table: np.ndarray, iteration: np.ndarray, repeats: int, counters: np.ndarray) -> int:
    """Return ``COMPLETED``, or the row of a kernel that returned ``False``. With no helpers, ``counters`` is empty."""
    for repeat in range(repeats):
        iteration[0], row = repeat, 0
        while row < len(table):
            end = table[row, GROUP_END] if len(counters) else row + 1
            if end > row + 1:
                _exchange(counters, N_UNFINISHED, end - row)
                _exchange(counters, NEXT_TICKET, repeat * len(table) + row)
                _exchange(counters, TICKET_LIMIT, repeat * len(table) + end)
                while _claim_and_call(table, counters) or _load(counters, N_UNFINISHED):
                    pass
            elif not _call(table[row, ENTRY], table[row, RECORD]):
                return row
            row = end
    return COMPLETED


@kernel("void(i8[:, ::1], i8[::1])", nogil=True)
def assist(table: np.ndarray, counters: np.ndarray) -> None:
    """Take calls until the run ends. This spins between groups, which last too briefly to wake a sleeping thread."""
    while _load(counters, TICKET_LIMIT) != STOP:
        _claim_and_call(table, counters)
