"""``vec_env: subprocess`` against ``dummy``, as whole commands: ``python -m benchmarks.slow_envs``."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.plants import Battery
from benchmarks.tables import Rows, print_table, ratio

_ROUNDS, _STEP_SECONDS = 2, 0.005
_CASES = {
    "`dual-clip-ppo`, 8 envs": "dual-clip-ppo --timesteps 12288",
    "`huber-sac`, 4 envs": "huber-sac --timesteps 12000",
    "`huber-sac`, 2 envs, no evaluations": "huber-sac --timesteps 12000 --set n_envs=2 --set eval_freq=0",
}


class SlowBattery(Battery):
    """Each step keeps a core busy for 5 ms."""

    def step(self, action: Any) -> Any:
        end = time.thread_time() + _STEP_SECONDS
        while time.thread_time() < end:
            pass
        return super().step(action)


def _seconds(arguments: str, kind: str) -> float:
    algo, *options = arguments.split()
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "sb3_ext", "train", algo, "benchmarks.slow_envs:SlowBattery", "--recommended"]
        command += [*options, "--seed", "0", "--set", f"vec_env={kind}", "--out", str(Path(folder, "run"))]
        start = time.perf_counter()
        subprocess.run(command, check=True, capture_output=True, cwd=Path(__file__).parents[1])
        return time.perf_counter() - start


def _rows() -> Rows:
    yield ["`train --recommended`", "`dummy`, s", "`subprocess`, s", "Ratio"]
    for name, arguments in _CASES.items():
        rounds = [[_seconds(arguments, kind) for kind in ("dummy", "subprocess")] for _ in range(_ROUNDS)]
        dummy, in_processes = map(list, zip(*rounds, strict=True))
        yield [name, f"{median(dummy):.0f}", f"{median(in_processes):.0f}", ratio(dummy, in_processes)]


if __name__ == "__main__":
    print_table("An env that takes 5 ms a step", _rows())
