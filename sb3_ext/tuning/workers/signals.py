"""Stopping a worker by an exception, so that it can hand its trial back."""

import _thread
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from sb3_ext.tuning.study.trial_queue import Ledger

_SIGNALS = (signal.SIGINT, signal.SIGTERM)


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
    """From another thread, have the effect of SIGTERM."""
    _thread.interrupt_main(signal.SIGTERM)


@contextmanager
def handing_back(ledger: Ledger) -> Iterator[None]:
    """However the block ends, short of a kill, it leaves no trial RUNNING."""
    with _handling((signal.SIGTERM,), lambda number, _: sys.exit(128 + number)):
        try:
            yield
        finally:
            with _handling(_SIGNALS, lambda *_: None):
                ledger.hand_back()


@contextmanager
def limited_to(seconds: float | None) -> Iterator[threading.Event]:
    """End the block when the time is up, as SIGTERM would but with no error. Yields whether it is up."""
    is_up, is_main = threading.Event(), threading.current_thread() is threading.main_thread()

    def expire() -> None:
        is_up.set()
        if is_main:  # Any other thread looks at the event between trials.
            stop_main_thread()

    timer = threading.Timer(min(seconds or threading.TIMEOUT_MAX, threading.TIMEOUT_MAX), expire)
    timer.daemon = True
    try:
        timer.start()
        try:
            yield is_up
        finally:
            timer.cancel()
            timer.join()
    except SystemExit:
        if not is_up.is_set():
            raise
