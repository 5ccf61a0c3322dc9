"""Seconds of training until a policy first reaches a score: ``python -m benchmarks.time_to_score``.

Runs that ``results/time-to-score.jsonl`` lacks are made, one on each core, and the table is printed.
"""

import argparse
import json
import math
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from queue import SimpleQueue
from statistics import median
from typing import Any, NamedTuple, TypeAlias

from benchmarks.tables import Rows, print_table, with_minus_signs

RESULTS = Path(__file__).parent / "results/time-to-score.jsonl"
SEEDS = (50, 51, 52)  # They had no say in any recipe.
CAP_FACTOR, CAP_SECONDS = 20, 1800
_LEAST_CPU_SHARE = 0.9
Result: TypeAlias = dict[str, Any]


class Task(NamedTuple):
    algorithm: str
    env: str
    threshold: float
    timesteps: int
    """The budget of ``recommended``, over which its learning rate falls: RL Zoo's, or else the manual's advice."""
    baselines: tuple[str, ...] = ("defaults", "zoo")
    first_evaluation: int = 250


# The thresholds are Gymnasium's, where it has one that can be reached. Pendulum's means that the pole is swung up and
# held, Hopper's is twice what standing still pays, and the battery's is nine tenths of its rule's 332.
TASKS = {
    "cartpole": Task("PPO", "CartPole-v1", 475, 100_000),
    "lander": Task("PPO", "LunarLander-v3", 200, 1_000_000),
    "battery-ppo": Task("PPO", "Battery-v0", 300, 100_000, ("defaults", "wrappers")),
    "pendulum": Task("SAC", "Pendulum-v1", -200, 20_000),
    "hopper": Task("SAC", "Hopper-v5", 2000, 1_000_000),
    "battery-sac": Task("SAC", "Battery-v0", 300, 30_000, ("defaults", "wrappers")),
    # An untrained network that happens to push the way the car moves passes this one, so early scores do not count.
    "mountain-car": Task("SAC", "MountainCarContinuous-v0", 90, 50_000, ("zoo",), first_evaluation=5000),
}


def read_results() -> list[Result]:
    return [json.loads(line) for line in RESULTS.read_text().splitlines()] if RESULTS.exists() else []


def runs_of(task: str, settings: str) -> list[Result]:
    runs = (run for run in read_results() if (run["task"], run["settings"]) == (task, settings))
    return sorted(runs, key=lambda run: run["seed"])


def seconds_to_score(run: Result) -> float:
    """Return infinity for a run that did not reach the threshold."""
    threshold = TASKS[run["task"]].threshold
    return next((seconds for seconds, _, score in run["curve"] if score >= threshold), math.inf)


def median_seconds(task: str, settings: str) -> float:
    return median(map(seconds_to_score, runs_of(task, settings)))


def cap(task: str) -> float:
    return min(CAP_FACTOR * median_seconds(task, "recommended"), CAP_SECONDS)


def timed_run(task: str, settings: str, seed: int, limit: float, core: int) -> Result:
    """Make a run in a fresh process, so that its start-up is timed too."""
    command = ["taskset", "-c", core, sys.executable, "-m", "benchmarks.timed_run", task, settings, seed, limit]
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    output = subprocess.check_output([*map(str, command), str(time.time())], text=True, env=environment)
    result: Result = json.loads(output.splitlines()[-1])
    return result


def measure(wanted: list[tuple[str, str, int]]) -> None:
    free_cores: SimpleQueue[int] = SimpleQueue()
    for core in os.sched_getaffinity(0):
        free_cores.put(core)

    def run(task: str, settings: str, seed: int) -> None:
        core, limit = free_cores.get(), CAP_SECONDS if settings == "recommended" else cap(task)
        try:
            result = timed_run(task, settings, seed, limit, core)
        finally:
            free_cores.put(core)
        if result["cpu_share"] < _LEAST_CPU_SHARE:
            raise RuntimeError(f"Another process took time from {task}, {settings}, seed {seed}. Run this again.")
        with RESULTS.open("a") as file:
            file.write(json.dumps(result) + "\n")

    done = {(run["task"], run["settings"], run["seed"]) for run in read_results()}
    with ThreadPoolExecutor(free_cores.qsize()) as pool:
        for future in [pool.submit(run, *each) for each in wanted if each not in done]:
            future.result()


def _rounded(number: float) -> str:
    return f"{number:.{1 if number < 10 else 0}f}"


def _times(task: str, settings: str) -> str:
    cells = []
    for run in runs_of(task, settings):
        seconds = seconds_to_score(run)
        cells.append(_rounded(seconds) if seconds < math.inf else f">{math.floor(run['curve'][-1][0])}")
    return ", ".join(cells)


def _speed_up(task: str, settings: str) -> str:
    ours, theirs = median_seconds(task, "recommended"), median_seconds(task, settings)
    if ours == math.inf:
        return "**we lose**" if theirs < math.inf else "neither"
    if theirs == math.inf:  # A run that was stopped would have taken at least as long as it ran.
        return f">{math.floor(median(run['curve'][-1][0] for run in runs_of(task, settings)) / ours)}"
    return _rounded(theirs / ours) + ": **we lose**" * (theirs < ours)


def rows() -> Rows:
    yield ["Task", "Score", "`recommended`", "SB3's defaults", "RL Zoo's config", "Speed-up", "Start-up, ours / SB3's"]
    for name, task in TASKS.items():
        tuned = task.baselines[-1]
        times = [_times(name, each) or "not run" for each in ("recommended", "defaults", tuned)]
        times[-1] += " (wrappers)" * (tuned == "wrappers")
        start_ups = (median(run["start_up"] for run in runs_of(name, each)) for each in ("recommended", tuned))
        score = with_minus_signs(f"{task.threshold:.0f}")
        label = f"{task.algorithm}, {task.env.rpartition('-')[0]}"
        yield [label, score, *times, _speed_up(name, tuned), " / ".join(f"{each:.1f}" for each in start_ups)]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", help=f"any of {', '.join(TASKS)}; all by default")
    names = parser.parse_args().tasks or list(TASKS)
    for name in (name for name in names if len(runs_of(name, "recommended")) < len(SEEDS)):
        timed_run(name, "recommended", 100, 1, min(os.sched_getaffinity(0)))  # This fills the cache of kernels.
    measure([(name, "recommended", seed) for name in names for seed in SEEDS])  # These set the baselines' caps.
    measure([(name, settings, seed) for name in names for settings in TASKS[name].baselines for seed in SEEDS])
    if set(names) == set(TASKS):
        print_table("time to a score", rows())
