"""Turning SIGTERM and the time limit into exceptions, so that a worker can put its trial back in the queue."""

import _thread
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from sb3_ext.tuning.study.trial_queue import TrialQueue


@contextmanager
def _handling(numbers: tuple[signal.Signals, ...], handler: "signal._HANDLER") -> Iterator[None]:
    is_main = threading.current_thread() is threading.main_thread()
    earlier = {number: signal.signal(number, handler) for number in numbers if is_main}
    try:
        yield
    finally:
        for number, previous in earlier.items():
            signal.signal(number, signal.SIG_DFL if previous is None else previous)


def stop_main_thread() -> None:
    """Act like SIGTERM, from any other thread."""
    _thread.interrupt_main(signal.SIGTERM)


@contextmanager
def _repeating_lost_exits() -> Iterator[None]:
    """Python prints and drops an exception that a signal raises within a finaliser, as during garbage collection."""
    earlier = sys.unraisablehook

    def hook(unraisable: "sys.UnraisableHookArgs") -> None:
        if isinstance(unraisable.exc_value, SystemExit):
            threading.Timer(0.05, stop_main_thread).start()
        else:
            earlier(unraisable)

    sys.unraisablehook = hook
    try:
        yield
    finally:
        sys.unraisablehook = earlier


@contextmanager
def requeue_on_exit(queue: TrialQueue) -> Iterator[None]:
    """Leave none of this worker's trials RUNNING, however the block ends, unless the process is killed."""
    with _handling((signal.SIGTERM,), lambda number, _: sys.exit(128 + number)), _repeating_lost_exits():
        try:
            yield
        finally:
            with _handling((signal.SIGINT, signal.SIGTERM), lambda *_: None):
                queue.requeue()


@contextmanager
def time_limited(seconds: float | None) -> Iterator[threading.Event]:
    """End the block at the time limit, as SIGTERM would but without an error. Yield an event that is then set."""
    expired, is_main = threading.Event(), threading.current_thread() is threading.main_thread()

    def expire() -> None:
        expired.set()
        if is_main:  # A worker in another thread gets no signals, and checks the event between trials.
            stop_main_thread()

    timer = threading.Timer(min(seconds or threading.TIMEOUT_MAX, threading.TIMEOUT_MAX), expire)
    timer.daemon = True
    try:
        timer.start()
        try:
            yield expired
        finally:
            timer.cancel()
            timer.join()
    except SystemExit:
        if not expired.is_set():
            raise
