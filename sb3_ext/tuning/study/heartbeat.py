"""Heartbeats and process checks, which tell a live worker from a dead one."""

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
def _machine_id() -> str:
    """Identify where process ids are valid. A host name is not enough: machines and containers can share one."""
    namespace = Path("/proc/self/ns/pid")
    return f"{socket.gethostname()} {psutil.boot_time():.0f} {namespace.stat().st_ino if namespace.exists() else ''}"


def new_worker_id() -> dict[str, Any]:
    return {"machine": _machine_id(), "pid": os.getpid(), "token": secrets.token_hex(8)}


def is_known_dead(worker: dict[str, Any]) -> bool:
    """On the worker's own machine, its death can be seen without waiting for its heartbeat to time out."""
    if worker["machine"] != _machine_id():
        return False
    try:
        return bool(psutil.Process(worker["pid"]).status() == psutil.STATUS_ZOMBIE)
    except psutil.Error:
        return not psutil.pid_exists(worker["pid"])


@contextmanager
def sending_heartbeats(database: Database, trial_id: int) -> Iterator[None]:
    """Send heartbeats from a thread. Optuna's own runs only inside ``optimize``, and ends at the first outage."""
    stopped = threading.Event()

    def beat() -> None:
        while not stopped.wait(database.storage.heartbeat_interval):
            with database.ignoring_outage():
                database.storage.record_heartbeat(trial_id)

    (thread := threading.Thread(target=beat, daemon=True)).start()
    try:
        yield
    finally:
        stopped.set()
        thread.join()
