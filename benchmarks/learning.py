"""Scores over seeds: ``python -m benchmarks.learning SUITE...``.

Each finished run is appended to ``results/SUITE.jsonl``, and runs found there are not repeated. Delete that file to
measure a suite anew.
"""

import argparse
import json
import tempfile
from collections import defaultdict
from multiprocessing import get_context
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from benchmarks.tables import Rows, print_table
from benchmarks.tasks import write_mountain_car_expert

RESULTS = Path(__file__).parent / "results"


class Run(NamedTuple):
    algorithm: str
    env: str
    seed: int
    changes: dict[str, Any]
    shipped: bool = True
    """Whether ``changes`` are to the shipped config, or to the class's defaults."""


def runs(algorithm: str, env: str, seeds: int, shipped: bool = True, **changes: Any) -> list[Run]:
    return [Run(algorithm, env, seed, changes, shipped) for seed in range(seeds)]


_DISCRETE_SAC_STEPS = {"CartPole-v1": 50_000, "Acrobot-v1": 50_000, "LunarLander-v3": 150_000}
_DISCRETE_SAC_CHANGES: list[dict[str, Any]] = [
    {},
    {"huber_delta": None},
    {"critic_reduction": "min"},
    {"target_entropy_ratio": 0.98},
]
_SET_SCORE = -130
"""For the runs on MountainCar that are evaluated as they train."""
_LADDER = {
    "dual-clip-ppo": (
        0.3,
        {"n_timesteps": 150_000, "n_envs": 8, "n_steps": 64, "batch_size": 128, "n_epochs": 4}
        | {"learning_rate": 0.002, "ent_coef": 0.01},
    ),
    "double-dqn": (1.0, {"n_timesteps": 30_000, "learning_rate": 0.001, "target_update_interval": 100, "gamma": 0.95}),
}
# DQfD's config without what demonstrations bring, and with the exploration that an untaught agent needs.
_UNTAUGHT = {"learning_rate": "lin_0.002", "batch_size": 128, "target_update_interval": 600, "n_steps": 10}
_UNTAUGHT |= {"prioritized_replay": True, "normalize": {"norm_reward": False}, "exploration_fraction": 0.2}
_HIDDEN = {"env_wrapper": "benchmarks.tasks.HiddenVelocities"}
SUITES = {
    "backends": [
        run
        for backend in ("fused", "torch")
        for run in runs("dual-clip-ppo", "CartPole-v1", 5, n_timesteps=30_000, backend=backend)
        + runs("huber-td3", "Pendulum-v1", 5, n_timesteps=12_000, backend=backend)
    ],
    "discrete-sac": [
        run
        for changes in _DISCRETE_SAC_CHANGES
        for env, steps in _DISCRETE_SAC_STEPS.items()
        for run in runs("discrete-sac", env, 3, shipped=False, n_timesteps=steps, **changes)
    ],
    "memory": [
        *runs("recurrent-dqn", "CartPole-v1", 3, **_HIDDEN),
        *runs("double-dqn", "CartPole-v1", 3, **_HIDDEN),
        *runs("recurrent-dual-clip-ppo", "CartPole-v1", 3, **_HIDDEN),
        *runs("recurrent-sac", "Pendulum-v1", 3, env_wrapper="benchmarks.tasks.HiddenAngularVelocity"),
        *runs("recurrent-td3", "Pendulum-v1", 3, env_wrapper="benchmarks.tasks.HiddenAngularVelocity"),
        *runs("recurrent-dqn", "benchmarks.tasks:Recall-v0", 3, shipped=False, n_timesteps=10_000),
    ],
    "demonstrations": [
        *runs("dqfd", "MountainCar-v0", 5, eval_freq=1000),
        *runs("double-dqn", "MountainCar-v0", 5, shipped=False, n_timesteps=60_000, eval_freq=1000, **_UNTAUGHT),
    ],
    "curiosity": [
        run
        for name, (coef, changes) in _LADDER.items()
        for rnd_coef in (coef, 0.0)
        for run in runs(name, "benchmarks.tasks:Ladder-v0", 5, shipped=False, rnd_coef=rnd_coef, **changes)
    ],
    "c51": [run for env in ("CartPole-v1", "Acrobot-v1", "MountainCar-v0") for run in runs("categorical-dqn", env, 3)],
}


def score(run: Run) -> dict[str, Any]:
    import torch

    from sb3_ext import Agent
    from sb3_ext.runs import train
    from sb3_ext.runs.tables import read_rows

    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch:
        (defaults := Path(scratch, "defaults.yml")).write_text("default:")
        config, overrides = None if run.shipped else defaults, {"eval_freq": 0, **run.changes}
        if run.algorithm == "dqfd":
            overrides["demonstrations"] = Path(scratch, "expert.npz")
            write_mountain_car_expert(overrides["demonstrations"])
        out = train(run.algorithm, run.env, config=config, overrides=overrides, seed=run.seed, out=f"{scratch}/run")
        agent = Agent.load(out)
        evaluations = read_rows(out / "evaluations.csv") if overrides["eval_freq"] else []
    training = fmean(episode["r"] for episode in agent.model.ep_info_buffer)
    result = {"run": run, "final": agent.evaluate().mean_reward, "training": training}
    if evaluations:
        passed = (int(row["timesteps"]) for row in evaluations if float(row["eval/mean_reward"]) >= _SET_SCORE)
        result["reached"] = next(passed, None)
    return result


def measure(suite: str, processes: int) -> Rows:
    path = RESULTS / f"{suite}.jsonl"
    results = [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []
    missing = [run for run in SUITES[suite] if list(run) not in [result["run"] for result in results]]
    with get_context("spawn").Pool(processes) as pool, path.open("a") as file:
        for result in pool.imap_unordered(score, missing):
            print(json.dumps(result), file=file, flush=True)
            results.append(result)

    groups = defaultdict(list)
    for run in SUITES[suite]:
        changes = ", ".join(f"{name}={value}" for name, value in run.changes.items())
        groups[run.algorithm, run.env, changes].append(next(each for each in results if tuple(each["run"]) == run))
    yield [
        "Algorithm",
        "Env",
        "Changes",
        "Final policy, by seed",
        "Mean",
        "Last 100 training episodes, by seed",
        "Mean",
    ]
    for names, group in groups.items():
        cells, places = list(names), 2 * all(abs(each["final"]) <= 1 for each in group)
        for key in ("final", "training"):
            cells += [
                ", ".join(f"{each[key]:.{places}f}" for each in group),
                f"{fmean(each[key] for each in group):.{places or 1}f}",
            ]
        if "reached" in group[0]:
            cells[2] += f"; steps to {_SET_SCORE}: {', '.join(str(each['reached']) for each in group)}"
        yield cells


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="+", choices=SUITES)
    parser.add_argument("--processes", type=int, default=2)
    options = parser.parse_args()
    for name in options.suites:
        print_table(name, measure(name, options.processes))
