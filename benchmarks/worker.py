"""A process that holds one job and times it on request, so that each library keeps its own threads and caches."""

import json
import os
import subprocess
import sys
import time
import warnings
from typing import Any

_ROUND_SECONDS = 0.7


class Worker:
    """The parent's end."""

    def __init__(self, python: str = sys.executable, *, pinned: bool = True) -> None:
        command = [python, "-m", "benchmarks.worker", *["pinned"] * pinned]
        # Left in, the shell's limits would pass for the libraries' defaults.
        environment = {name: value for name, value in os.environ.items() if not name.endswith("_NUM_THREADS")}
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


def _build(kind: str, *arguments: Any) -> Any:
    from benchmarks import replay, workloads

    try:
        if kind == "replay":
            return replay.make_job(*arguments)
        workload = (workloads.WORKLOADS | workloads.IMAGE_WORKLOADS)[arguments[0]]
        return workloads.make_trainer(workload, *arguments[1:])
    except ModuleNotFoundError:  # A peer that is not installed.
        return None


def _serve() -> None:
    """``prepare`` builds a job, warms it up and sizes a round; ``time`` answers with microseconds per step."""
    answers, sys.stdout = sys.stdout, sys.stderr
    warnings.simplefilter("ignore")
    if "pinned" in sys.argv:
        os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
        if hasattr(os, "sched_setaffinity"):  # JAX has no other switch for its threads.
            os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})

    def timed(steps: int) -> float:
        start = time.perf_counter()
        taken = job(steps)
        return float((time.perf_counter() - start) / taken * 1e6)

    job: Any = None
    steps = 1
    for command, *arguments in map(json.loads, sys.stdin):
        if command == "prepare" and (job := _build(*arguments)):
            # An on-policy job takes whole rollouts, so its first call may already be a round long.
            steps = (
                int(_ROUND_SECONDS * 1e6 / timed(200))
                if job(160) < 1000 or arguments[2] in ("fused", "callback")
                else 1
            )
        print(json.dumps(timed(steps) if command == "time" else job is not None), file=answers, flush=True)


if __name__ == "__main__":
    _serve()
