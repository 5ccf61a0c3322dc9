"""Telling a live worker from a dead one."""

import os
import secrets
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import psutil

from sb3_ext.tuning.study.database import Database


@cache
def _machine() -> str:
    """Alike only where a process id means the same. Machines and containers can share a host name."""
    namespace = Path("/proc/self/ns/pid")
    return f"{socket.gethostname()} {psutil.boot_time():.0f} {namespace.stat().st_ino if namespace.exists() else ''}"


def new_identity() -> dict[str, Any]:
    return {"machine": _machine(), "pid": os.getpid(), "token": secrets.token_hex(8)}


def is_known_dead(worker: dict[str, Any]) -> bool:
    """On the worker's own machine there is no need to wait for its heartbeat to lapse."""
    if worker["machine"] != _machine():
        return False
    try:
        return bool(psutil.Process(worker["pid"]).status() == psutil.STATUS_ZOMBIE)
    except psutil.Error:
        return not psutil.pid_exists(worker["pid"])


@contextmanager
def beating(database: Database, trial_id: int) -> Iterator[None]:
    """Optuna's own thread runs only inside ``optimize``, and ends at the first outage."""
    over = threading.Event()

    def beat() -> None:
        while not over.wait(database.storage.heartbeat_interval):
            with database.skipping_outage():
                database.storage.record_heartbeat(trial_id)

    (thread := threading.Thread(target=beat, daemon=True)).start()
    try:
        yield
    finally:
        over.set()
        thread.join()
