"""``vec_env: subprocess`` against ``dummy``, as whole commands: ``python -m benchmarks.slow_envs``."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from benchmarks.plants import Battery
from benchmarks.tables import Rows, print_table

_CASES = {
    "`train dual-clip-ppo`, 8 envs": "train dual-clip-ppo",
    "`train huber-sac`, 4 envs": "train huber-sac",
    "`train huber-sac`, 2 envs, no evaluations": "train huber-sac --set n_envs=2 --set eval_freq=0",
    "`tune huber-sac`, 4 envs, one trial": "tune huber-sac --trials 1",
    "`train huber-sac`, 4 envs, 1 ms a step": "train huber-sac --set env_kwargs.milliseconds=1",
    "`train huber-sac`, 4 envs, 0.1 ms a step": "train huber-sac --set env_kwargs.milliseconds=0.1",
}


class SlowBattery(Battery):
    """Each step keeps a core busy."""

    def __init__(self, milliseconds: float = 5.0) -> None:
        super().__init__()
        self._busy_seconds = milliseconds / 1000

    def step(self, action: Any) -> Any:
        end = time.thread_time() + self._busy_seconds
        while time.thread_time() < end:
            pass
        return super().step(action)


def _seconds(arguments: str, kind: str) -> float:
    verb, algo, *options = arguments.split()
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])}
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "sb3_ext", verb, algo, "benchmarks.slow_envs:SlowBattery", "--recommended"]
        command += [*options, "--timesteps", "20000", "--seed", "0", "--set", f"vec_env={kind}"]
        start = time.perf_counter()
        subprocess.run(command, check=True, capture_output=True, cwd=folder, env=environment)
        return time.perf_counter() - start


def _rows() -> Rows:
    yield ["Command", "`dummy`, s", "`subprocess`, s", "Ratio"]
    for name, arguments in _CASES.items():
        dummy, in_processes = (_seconds(arguments, kind) for kind in ("dummy", "subprocess"))
        yield [name, f"{dummy:.0f}", f"{in_processes:.0f}", f"{dummy / in_processes:.2f}"]


if __name__ == "__main__":
    print_table("An env that takes 5 ms a step, or as stated", _rows())
