"""Training's progress on stderr: a bar on a terminal, and plain lines elsewhere."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from statistics import fmean
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

_SECONDS_PER_LINE, _SECONDS_PER_REDRAW = 10.0, 0.5


@contextmanager
def showing_progress(model: Any, start: int, total: int) -> Iterator[None]:
    """A thread reads the model, so that training needs no callback on each step."""
    began = time.monotonic()

    def status() -> tuple[int, str]:
        steps = max(model.num_timesteps, start)
        speed = (steps - start) / max(time.monotonic() - began, 1e-9)
        parts = [f"{steps:,} of {total:,} steps", f"{speed:,.0f} steps/s"]
        if speed and steps < total:
            parts.append(f"{timedelta(seconds=round((total - steps) / speed))} left")
        if episodes := list(model.ep_info_buffer or ()):
            parts.append(f"recent return {fmean(episode['r'] for episode in episodes):,.1f}")
        return steps, ", ".join(parts)

    with reporting(status, total):
        yield


@contextmanager
def reporting(status: Callable[[], tuple[int, str]], total: int) -> Iterator[None]:
    """Show how much is done, and a text, now and then and at the end."""
    console = Console(stderr=True)
    is_live = console.is_terminal and not console.is_dumb_terminal
    columns = BarColumn(20), TaskProgressColumn(), TextColumn("{task.description}", markup=False)
    bar = Progress(*columns, console=console, auto_refresh=False, redirect_stdout=sys.stdout.isatty())
    task, over = bar.add_task("", total=total), threading.Event()

    def report() -> None:
        done, text = status()
        if is_live:
            bar.update(task, completed=done, description=text, refresh=True)
        else:
            print(text, file=sys.stderr, flush=True)

    def keep_reporting() -> None:
        while not over.wait(_SECONDS_PER_REDRAW if is_live else _SECONDS_PER_LINE):
            report()

    if is_live:
        bar.start()
    (thread := threading.Thread(target=keep_reporting, daemon=True)).start()
    try:
        yield
        report()
    finally:
        over.set()
        thread.join()
        if is_live:
            bar.stop()
