"""Training's progress on stderr: a bar on a terminal, and plain lines elsewhere."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from statistics import fmean

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn
from stable_baselines3.common.callbacks import BaseCallback


class _Reporter(BaseCallback):
    def __init__(self, total: int, bar: Progress | None) -> None:
        super().__init__()
        self._total, self._bar = total, bar
        self._interval = 10.0 if bar is None else 0.2

    def _on_training_start(self) -> None:
        self._started = self._reported = time.monotonic()
        if self._bar is not None:
            self._task = self._bar.add_task("", total=self._total)
            self._bar.start()

    def _on_step(self) -> bool:
        if time.monotonic() - self._reported > self._interval:
            self._report()
        return True

    def _on_training_end(self) -> None:
        self._report()

    def _report(self) -> None:
        self._reported, steps = time.monotonic(), self.model.num_timesteps
        status = f"{steps / max(self._reported - self._started, 1e-9):,.0f} steps/s"
        if self.model.ep_info_buffer:
            status += f", recent return {fmean(episode['r'] for episode in self.model.ep_info_buffer):,.1f}"
        if self._bar is None:
            print(f"{steps:,} of {self._total:,} steps, {status}", file=sys.stderr)
        else:
            self._bar.update(self._task, completed=steps, description=status, refresh=True)


@contextmanager
def showing_progress(total: int) -> Iterator[BaseCallback]:
    console = Console(stderr=True)
    if not console.is_terminal:
        yield _Reporter(total, None)
        return
    columns = BarColumn(), TaskProgressColumn(), TimeRemainingColumn(), TextColumn("{task.description}")
    bar = Progress(*columns, console=console, auto_refresh=False, redirect_stdout=False)
    try:
        yield _Reporter(total, bar)
    finally:
        bar.stop()
