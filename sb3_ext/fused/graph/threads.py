"""The helper threads of a graph's run, which are used only while they find idle cores."""

import os
import time
from queue import SimpleQueue
from threading import Thread

import numpy as np

from sb3_ext.fused.graph import runner

ALONE = np.empty(0, np.int64)
_WINDOW = 0.12  # The cores' use is judged over this many seconds of runs.
_LEAST_USE = 0.7  # Three threads on two cores get 0.67 each. Alone, a helper that wakes late may get under 0.8.
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.1, 2.0


class Helpers:
    """A result does not depend on which thread computes it, so timing may decide whether the helpers take part."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._jobs: SimpleQueue[tuple[np.ndarray, np.ndarray]] = SimpleQueue()
        self._count = 0
        self._seconds = self._used_seconds = self._paused_until = 0.0
        self._pause = _SHORTEST_PAUSE

    def run(self, table: np.ndarray, iteration: np.ndarray, repeats: int, n_threads: int) -> int:
        if (start := time.perf_counter()) < self._paused_until:
            return runner.run(table, iteration, repeats, ALONE)
        while self._count < n_threads - 1:
            Thread(target=self._serve, name="sb3-ext helper", daemon=True).start()
            self._count += 1
        counters, cpu_start = np.zeros(3, np.int64), time.process_time()
        try:
            for _ in range(n_threads - 1):
                self._jobs.put((table, counters))
            return runner.run(table, iteration, repeats, counters)
        finally:
            counters[runner.TICKET_LIMIT] = runner.STOP
            self._observe(time.perf_counter() - start, (time.process_time() - cpu_start) / n_threads)

    def _serve(self) -> None:
        while True:
            runner.assist(*self._jobs.get())

    def _observe(self, seconds: float, used_seconds: float) -> None:
        """Pause the helpers if the threads had to share cores, since one that spins then delays the others."""
        self._seconds += seconds
        self._used_seconds += used_seconds
        if self._seconds < _WINDOW:
            return
        if self._used_seconds < _LEAST_USE * self._seconds:
            self._paused_until = time.perf_counter() + self._pause
            self._pause = min(2 * self._pause, _LONGEST_PAUSE)
        else:
            self._pause = max(self._pause / 2, _SHORTEST_PAUSE)
        self._seconds = self._used_seconds = 0.0


HELPERS = Helpers()
if hasattr(os, "register_at_fork"):  # A forked process has none of its parent's threads.
    os.register_at_fork(after_in_child=HELPERS.reset)
