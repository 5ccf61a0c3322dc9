"""Training's progress on stderr: a bar on a terminal, and plain lines elsewhere."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from datetime import timedelta
from statistics import fmean
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

_SECONDS_PER_LINE, _SECONDS_PER_REDRAW = 10.0, 0.5
_LONGEST_ESTIMATE = 1e10  # This is in seconds. A huge n_timesteps would otherwise overflow a timedelta.


def showing_progress(model: Any, start: int, total: int) -> AbstractContextManager[None]:
    """Show a model's progress. A thread polls the model, so that training needs no callback on each step."""
    began = time.monotonic()

    def status() -> tuple[int, str]:
        steps = max(model.num_timesteps, start)
        speed = (steps - start) / max(time.monotonic() - began, 1e-9)
        parts = [f"{steps:,} of {total:,} steps", f"{speed:,.0f} steps/s"]
        if 0 < total - steps < speed * _LONGEST_ESTIMATE:
            parts.append(f"{timedelta(seconds=round((total - steps) / speed))} left")
        if episodes := list(model.ep_info_buffer or ()):
            parts.append(f"recent return {fmean(episode['r'] for episode in episodes):,.1f}")
        return steps, ", ".join(parts)

    return reporting_progress(status, total)


@contextmanager
def reporting_progress(status: Callable[[], tuple[int, str]], total: int) -> Iterator[None]:
    """Show the count and the text that ``status`` returns, at intervals and when the block ends."""
    console = Console(stderr=True)
    is_live = console.is_terminal and not console.is_dumb_terminal
    columns = BarColumn(20), TaskProgressColumn(), TextColumn("{task.description}", markup=False)
    bar = Progress(*columns, console=console, auto_refresh=False, redirect_stdout=sys.stdout.isatty())
    task, stopped = bar.add_task("", total=total), threading.Event()

    def report() -> None:
        done, text = status()
        if is_live:
            bar.update(task, completed=done, description=text, refresh=True)
        else:
            print(text, file=sys.stderr, flush=True)

    def keep_reporting() -> None:
        while not stopped.wait(_SECONDS_PER_REDRAW if is_live else _SECONDS_PER_LINE):
            report()

    with bar if is_live else nullcontext():
        (thread := threading.Thread(target=keep_reporting, daemon=True)).start()
        try:
            yield
            report()
        finally:
            stopped.set()
            thread.join()
