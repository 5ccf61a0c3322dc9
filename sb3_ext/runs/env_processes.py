"""Processes for envs, none of which outlives the process that started them.

A supervisor imports the libraries once, starts the others, and kills what is left when its parent is done or dead. This
module imports nothing slow, so that the supervisor is out of the reach of Ctrl-C at once.
"""

import faulthandler
import gc
import multiprocessing
import os
import pickle
import signal
import sys
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from multiprocessing import connection
from pkgutil import resolve_name
from types import ModuleType
from typing import Any

import cloudpickle
import psutil

from sb3_ext._errors import RemoteTracebackError, raised_in_libraries

_SECONDS_TO_END = 5.0


class EnvProcess:
    """Calls the methods of an object in another process."""

    def __init__(self, pipe: Any, supervisor: Any) -> None:
        self._pipe, self._supervisor = pipe, supervisor
        self.is_idle = True

    def send(self, method: str, *args: Any) -> None:
        request = pickle.dumps((method, args))
        self.is_idle = False
        with suppress(OSError):  # `receive` reports that the process has ended.
            self._pipe.send_bytes(request)

    def receive(self) -> tuple[Any, Exception | None]:
        """Return the method's result, or the error that it raised, whose cause is that process's traceback."""
        try:
            result, failure = pickle.loads(self._pipe.recv_bytes())
        except (EOFError, OSError):
            return None, ChildProcessError(f"An env's process {self._ending()}. What it printed is above.")
        self.is_idle = True
        if failure is None:
            return result, None
        error, *remote = failure
        error.__cause__ = RemoteTracebackError(*remote)
        return None, error

    def _ending(self) -> str:
        with suppress(EOFError, OSError):
            if self._supervisor.poll(_SECONDS_TO_END):
                code = self._supervisor.recv()
                return f"was ended by {signal.Signals(-code).name}" if code < 0 else f"exited with status {code}"
        return "has ended"


@contextmanager
def env_processes(count: int, n_busy: int, host: str) -> Iterator[list[EnvProcess]]:
    """Start the processes, and end them after the block.

    :param n_busy: how many of them, from the first, step together for most of the time
    :param host: the class, as ``module:Class``, of which each process makes an object. Its ``preload`` runs once.
    """
    if not count:
        yield []
        return
    context = multiprocessing.get_context("spawn")  # A forked process would inherit threads and CUDA state.
    ours, theirs = zip(*(context.Pipe() for _ in range(count + 1)), strict=True)
    arguments = host, theirs[0], theirs[1:], n_busy, sys.stdout is sys.stderr
    supervisor = context.Process(target=_supervise, args=arguments)
    with hiding_script():
        supervisor.start()
    try:
        for pipe in theirs:
            pipe.close()
        yield [EnvProcess(pipe, ours[0]) for pipe in ours[1:]]
    finally:
        for pipe in ours:
            pipe.close()
        supervisor.join()


@contextmanager
def hiding_script() -> Iterator[None]:
    """A process that is spawned within the block does not run the user's script again."""
    script, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = script


def usable_cores() -> int:
    process = psutil.Process()
    return len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else os.cpu_count() or 1


def _ignore_stop_signals() -> None:
    """The parent needs the envs for its last checkpoint. Unlike ``SIG_IGN``, a simulator does not inherit this."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: None)


def _supervise(host: str, parent: Any, pipes: list[Any], n_busy: int, keep_stdout_clean: bool) -> None:
    _ignore_stop_signals()
    if sys.platform != "win32":
        os.setsid()
    if keep_stdout_clean:
        os.dup2(2, 1)
    os.environ.setdefault("OMP_NUM_THREADS", str(max(usable_cores() // n_busy, 1)))
    # This process has no threads of its own, so it can be forked where the system's libraries allow that.
    context: Any = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
    (cls := resolve_name(host)).preload()
    gc.freeze()  # Otherwise a collection in each process would copy all of torch's objects.
    processes = [context.Process(target=_serve, args=(cls, pipes, index, n_busy)) for index in range(len(pipes))]
    try:
        for process in processes:
            process.start()
        for pipe in pipes:
            pipe.close()
        ready = connection.wait([parent, *(process.sentinel for process in processes)])
        for process in (each for each in processes if each.sentinel in ready):
            process.join()
            with suppress(OSError):
                parent.send(process.exitcode)
        deadline = time.monotonic() + _SECONDS_TO_END
        for process in processes:
            process.join(max(deadline - time.monotonic(), 0))
    except Exception:
        traceback.print_exc()
    for process in multiprocessing.active_children():
        process.kill()
        process.join()
    if sys.platform != "win32":
        os.killpg(0, signal.SIGKILL)  # This also ends the programs that an env has left running.


def _serve(cls: Any, pipes: list[Any], index: int, n_busy: int) -> None:
    _ignore_stop_signals()
    faulthandler.enable()
    if sys.platform == "linux":
        with suppress(OSError):
            _schedule_evenly(index, n_busy)
    host, pipe = cls(), pipes[index]
    for other in (*pipes[:index], *pipes[index + 1 :]):
        other.close()
    with suppress(EOFError, OSError):
        while True:
            pipe.send_bytes(_reply(host, pipe.recv_bytes()))
    host.close()


def _schedule_evenly(index: int, n_busy: int) -> None:
    """A step is too short for the system to balance the cores by itself."""
    os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))  # A woken env lets the parent go on to wake the others.
    cores = sorted(os.sched_getaffinity(0))
    if index < n_busy and not n_busy % len(cores):
        os.sched_setaffinity(0, [cores[index % len(cores)]])


def _reply(host: Any, request: bytes) -> Any:
    try:
        method, args = pickle.loads(request)
        reply = getattr(host, method)(*args), None
        with suppress(pickle.PicklingError, AttributeError):  # cloudpickle is slower, but takes a script's classes.
            return pickle.dumps(reply)
        return cloudpickle.dumps(reply)
    except Exception as error:
        remote = traceback.format_exc(), raised_in_libraries(error)
        with suppress(Exception):  # An exception with a constructor of its own may not survive pickling.
            pickle.loads(pickled := cloudpickle.dumps((None, (error, *remote))))
            return pickled
        return pickle.dumps((None, (RuntimeError(f"{type(error).__name__}: {error}"), *remote)))
