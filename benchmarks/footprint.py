"""Start-up time and peak memory, each in a fresh process."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.tables import Rows
from benchmarks.workloads import VARIANTS, WORKLOADS, make_model

_SHORT_ROLLOUT, _NO_WARM_UP = {"n_steps": 8, "batch_size": 4, "n_epochs": 1}, {"learning_starts": 2}
_FIRST_UPDATE = {
    "PPO, CartPole": _SHORT_ROLLOUT,
    "PPO, Pendulum with gSDE": _SHORT_ROLLOUT,
    "SAC, Pendulum": _NO_WARM_UP,
    "DQN 64, CartPole": _NO_WARM_UP,
}
"""With these options, the first update comes at once."""


def _fresh(name: str, contestant: str, steps: list[int], **environment: str) -> Any:
    command = [sys.executable, "-m", "benchmarks.footprint", json.dumps([name, contestant, steps])]
    environment = {**os.environ, "OMP_NUM_THREADS": "1", **environment}
    return json.loads(subprocess.run(command, env=environment, capture_output=True, check=True).stdout)


def cold_start() -> Rows:
    """Seconds to construct a model and make its first update, beyond what the torch backend takes."""
    yield ["Workload", "First use (s)", "Later processes (s)"]
    for name in _FIRST_UPDATE:
        with tempfile.TemporaryDirectory() as cache:
            first = _fresh(name, "fused", [], NUMBA_CACHE_DIR=cache)[0]
            pairs = [
                [_fresh(name, each, [], NUMBA_CACHE_DIR=cache)[0] for each in ("fused", "torch")] for _ in range(3)
            ]
        base, later = median(base for _, base in pairs), median(ours - base for ours, base in pairs)
        yield [name, f"{first - base:.1f}", f"{later:.1f}"]


def memory() -> Rows:
    yield ["Workload", "Steps", "SB3 (MB)", "Torch (MB)", "10 times longer", "Fused (MB)", "10 times longer"]
    for name, steps in (("PPO, CartPole", 2048), ("TD3 64, Pendulum", 500)):
        peaks = _fresh(name, "sb3", [steps])[1:]
        for contestant in ("torch", "fused"):
            peaks += _fresh(name, contestant, [steps, 9 * steps])[1:]
        yield [name, str(steps), *(f"{peak:.0f}" for peak in peaks)]


def peak_megabytes() -> float:
    """This process's own peak. On Linux, ``ru_maxrss`` starts from that of the parent, which may be larger."""
    if sys.platform == "linux":
        return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024 / 1e6
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def _measure(name: str, contestant: str, steps: list[int]) -> list[float]:
    """The seconds to construct, and the peak memory after each stretch of training."""
    import stable_baselines3  # noqa: F401  (Every contestant pays for this import.)

    start = time.perf_counter()
    workload = (WORKLOADS | VARIANTS)[name]
    if not steps:
        workload = workload._replace(options=workload.options | _FIRST_UPDATE[name])
    model = make_model(workload, contestant, 1)
    if not steps:
        model.learn(4)  # A kernel is compiled or loaded when it is first needed.
    results = [time.perf_counter() - start]
    for count in steps:
        model.learn(count, reset_num_timesteps=False)
        results.append(peak_megabytes())
    return results


if __name__ == "__main__":
    print(json.dumps(_measure(*json.loads(sys.argv[1]))))
