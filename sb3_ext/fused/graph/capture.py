"""Recording kernel calls, and replaying them."""

import math
import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, partial
from itertools import repeat, starmap
from operator import attrgetter
from typing import Any, NoReturn, TypeAlias

import numpy as np
import torch

from sb3_ext._errors import NonFiniteError
from sb3_ext.fused.graph import runner
from sb3_ext.fused.graph.entry import GraphKernel, graph_kernel
from sb3_ext.fused.graph.memory import MemoryPool, owner
from sb3_ext.fused.graph.threads import ALONE, HELPERS

Scalar: TypeAlias = np.ndarray
"""A float64 array of one element, which a kernel reads each time that it runs. A plain number would be a constant."""

# Work is counted in the multiply-adds of a matrix product, of which a core does about 40,000 in a microsecond.
_LEAST_WORK_PER_THREAD = 200_000
_LEAST_WORK_FOR_HELPERS = 16_000_000  # Waking a helper takes some tens of microseconds.


@graph_kernel("b1(f8)")
def _is_finite(value: float) -> bool:
    return math.isfinite(value)


class Graph:
    """Adding a call computes nothing. Arrays get their values during ``run``, and only kernels may work on them."""

    def __init__(self, pool: MemoryPool | None = None) -> None:
        self.iteration: Scalar = np.zeros(1)
        """It counts the repeats of a run from 0."""
        self.n_threads = torch.get_num_threads()
        self._pool = pool or MemoryPool()
        self._rows: list[tuple[int, int, int]] = []
        self._memory: list[Any] = []
        # Advancing endless iterators does the work before a run, since that needs no Python loop.
        self._before: list[Iterator[object]] = []
        self._readers: list[Iterator[object]] = []
        self._after: list[Callable[[], object]] = []
        self._on_stop: dict[int, Callable[[], object]] = {}
        self._parallel_work = 0

    def empty(self, *shape: int) -> np.ndarray:
        """Return a float32 array for kernels to fill. Earlier calls may use its memory, so it cannot be an input."""
        block, vector = self._pool.take(math.prod(shape))
        self._memory.append(block)
        return vector.reshape(shape)

    def add(self, kernel: GraphKernel, *arguments: Any, on_stop: Callable[[], object] | None = None) -> Any:
        """Record a call, and return the kernel's result as a ``Scalar``, or several as the rows of an array.

        :param on_stop: it is called if the kernel returns ``False``, which ends the run
        """
        if on_stop is not None:
            self._on_stop[len(self._rows)] = on_stop
        results = self._record(kernel, arguments, len(self._rows) + 1)
        return results[0] if len(results) == 1 else results

    def _record(self, kernel: GraphKernel, arguments: Sequence[Any], group_end: int) -> np.ndarray:
        results = np.zeros((kernel.n_results, 1))
        record = kernel.record(arguments, results)
        self._memory += record, results, *map(owner, arguments)
        self._rows.append((kernel.address, record.ctypes.data, group_end))
        return results

    def split(self, length: int, work: int, multiple: int = 16) -> list[slice]:
        """Divide ``range(length)`` among as many threads as the work is worth."""
        count = max(1, min(self.n_threads, work // _LEAST_WORK_PER_THREAD))
        step = -(-length // (count * multiple)) * multiple
        self._parallel_work += work if step < length else 0
        return [slice(start, start + step) for start in range(0, length, step)]

    def add_parallel(self, kernel: GraphKernel, calls: Iterable[Sequence[Any]]) -> None:
        """Record independent calls of a kernel that returns nothing and raises nothing."""
        end = len(self._rows) + len(calls := list(calls))
        for arguments in calls:
            self._record(kernel, arguments, end)

    def require_finite(self, value: Scalar, what: str) -> Scalar:
        """End a run with ``NonFiniteError`` at this point if the value is NaN or infinite."""

        def refuse() -> NoReturn:
            raise NonFiniteError(f"{what} is {value.item()}")

        self.add(_is_finite, value, on_stop=refuse)
        return value

    def read(self, count: int, function: Callable[[], Any]) -> Any:
        """Return ``count`` scalars that the function sets before each run, such as options that a user may assign."""
        values = np.zeros((count, 1))
        write = partial(struct.Struct(f"{count}d").pack_into, values.data, 0)  # This is far quicker than NumPy.
        results = starmap(function, repeat(()))
        self._readers.append(map(write, results) if count == 1 else starmap(write, results))
        return values[0] if count == 1 else values

    def attributes(self, owner: object, *names: str) -> Any:
        """Return scalars that are read from these attributes before each run."""
        return self.read(len(names), partial(attrgetter(*names), owner))

    def before(self, function: Callable[[], object]) -> None:
        """Call the function before each run, in the order of these calls, and before any scalar is read."""
        self._before.append(starmap(function, repeat(())))

    def after(self, function: Callable[[], object]) -> None:
        self._after.append(function)

    def random(self, fill: Callable[[torch.Tensor], object], *shape: int) -> np.ndarray:
        """Return an array that torch's generator fills before each run, so a seed means the same on both backends."""
        array = np.empty(shape, np.float32)
        with torch.inference_mode(False):  # The graph may be captured by a `predict` in that mode.
            self.before(fill.__get__(torch.from_numpy(array)))
        return array

    @cached_property
    def _plan(self) -> tuple[Iterator[object], np.ndarray]:
        return zip(repeat(0), *self._before, *self._readers), np.array(self._rows, np.int64).reshape(-1, 3)

    def run(self, repeats: int = 1) -> bool:
        """Make the recorded calls ``repeats`` times over, and return whether none of them ended the run."""
        preparations, table = self._plan
        next(preparations)
        try:
            if self._parallel_work * repeats < _LEAST_WORK_FOR_HELPERS:
                row = runner.run(table, self.iteration, repeats, ALONE)
            else:
                row = HELPERS.run(table, self.iteration, repeats, min(self.n_threads, torch.get_num_threads()))
        finally:
            for function in self._after:
                function()
        if row in self._on_stop:
            self._on_stop[row]()
        return row == runner.COMPLETED
