"""Deferring Ctrl-C and SIGTERM until training reaches a point from which it can be resumed."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import FrameType
from typing import NoReturn


class StopRequest:
    def __init__(self) -> None:
        self.signal: int | None = None

    def raise_exit(self) -> NoReturn:
        assert self.signal is not None
        raise KeyboardInterrupt if self.signal == signal.SIGINT else SystemExit(128 + self.signal)

    def _handle(self, number: int, _: FrameType | None) -> None:
        repeated, self.signal = self.signal == number == signal.SIGINT, number
        if repeated:
            self.raise_exit()
        with suppress(OSError):  # `print` is not reentrant, and this handler may have interrupted it.
            os.write(2, b"\nStopping after this rollout, to save a checkpoint. A further Ctrl-C stops at once.\n")


@contextmanager
def deferring_signals() -> Iterator[StopRequest]:
    request = StopRequest()
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    earlier = {number: signal.signal(number, request._handle) for number in numbers}
    try:
        yield request
    finally:
        for number, handler in earlier.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
    if request.signal is not None:
        request.raise_exit()
