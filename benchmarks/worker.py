"""A process that holds one job and times it on request, so that each library keeps its own threads and caches."""

import json
import os
import subprocess
import sys
import time
import warnings
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

_ROUND_SECONDS = 0.7
_ROOT = Path(__file__).parent.parent
_JOB_MODULES = {"replay": "replay", "everyday": "everyday", "collection": "collection", "rltools": "rltools_peer"}


class Worker:
    """The parent's end."""

    def __init__(self, python: str = sys.executable, *, threads: int = 1, package: Path | None = None) -> None:
        """Start a process that is pinned to as many cores as it has threads.

        :param package: the folder whose ``sb3_ext`` it must use; by default the working tree
        """
        command = [python, "-m", "benchmarks.worker", str(threads), str(package or _ROOT)]
        environment = {name: value for name, value in os.environ.items() if not name.endswith("_NUM_THREADS")}
        environment |= dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), str(threads))
        pipe = subprocess.PIPE
        self._process = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env=environment)

    def send(self, *message: Any) -> None:
        print(json.dumps(message), file=self._process.stdin, flush=True)

    def receive(self) -> Any:
        assert self._process.stdout is not None
        if not (line := self._process.stdout.readline()):
            raise RuntimeError("a benchmark worker failed; its traceback is above")
        return json.loads(line)

    def ask(self, *message: Any) -> Any:
        self.send(*message)
        return self.receive()

    def close(self) -> None:
        self._process.communicate()


def interleaved(
    workers: dict[str, Worker], job: Callable[[str], tuple[Any, ...]], rounds: int
) -> dict[str, list[float]]:
    """Each round times every contestant once, so that a slow spell of the machine falls on all alike."""
    steps = {name: count for name, worker in workers.items() if (count := worker.ask("prepare", *job(name)))}
    table = [[workers[name].ask("time", count) for name, count in steps.items()] for _ in range(rounds)]
    return dict(zip(steps, map(list, zip(*table, strict=True)), strict=True))


def _build(kind: str, *arguments: Any) -> Any:
    from benchmarks import workloads

    try:
        if kind != "train":
            return import_module(f"benchmarks.{_JOB_MODULES[kind]}").make_job(*arguments)
        workload = (workloads.WORKLOADS | workloads.VARIANTS | workloads.IMAGE_WORKLOADS)[arguments[0]]
        return workloads.make_trainer(workload, *arguments[1:])
    except ModuleNotFoundError:  # A peer that is not installed.
        return None


def _microseconds_per_step(job: Callable[[int], int], steps: int) -> float:
    start = time.perf_counter()
    taken = job(steps)
    return (time.perf_counter() - start) / taken * 1e6


def _steps_per_round(job: Callable[[int], int], contestant_is_stock: bool) -> int:
    """Warm the job up, and size its rounds."""
    # An on-policy job takes whole rollouts, and one of SB3's is already a round long.
    if job(160) >= 1000 and contestant_is_stock:
        return 1
    return max(int(_ROUND_SECONDS * 1e6 / _microseconds_per_step(job, 200)), 1)


def require_imported_from(package: Path) -> None:
    """An installed copy could otherwise be timed in place of the one that was asked for."""
    for name, module in list(sys.modules.items()):
        file = getattr(module, "__file__", None) if name.partition(".")[0] == "sb3_ext" else None
        if file and not Path(file).resolve().is_relative_to((package / "sb3_ext").resolve()):
            raise RuntimeError(f"{name} was imported from {file}, and not from {package}.")


def _serve(threads: int, package: Path) -> None:
    """``prepare`` answers with a round's steps, or 0 if there is no such job, and ``time`` with microseconds a step."""
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # C++ libraries print too, and they do not go through `sys.stdout`.
    warnings.simplefilter("ignore")
    sys.path.insert(0, str(package))
    if hasattr(os, "sched_setaffinity"):  # JAX has no other switch for its threads.
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-threads:])
    if threads > 1:  # Left alone, torch takes no more threads than there are physical cores.
        import_module("torch").set_num_threads(threads)

    job: Any = None
    for command, *arguments in map(json.loads, sys.stdin):
        if command == "prepare":
            job = _build(*arguments)
            answer: float = _steps_per_round(job, bool({"sb3", "sbx", "torch"} & set(arguments))) if job else 0
            require_imported_from(package)
        else:
            answer = _microseconds_per_step(job, *arguments)
        print(json.dumps(answer), file=answers, flush=True)


if __name__ == "__main__":
    _serve(int(sys.argv[1]), Path(sys.argv[2]))
