"""The recipes' scores, from the committed sweeps: ``python -m benchmarks.recommended [dqfd]``.

A scaled score of 0 is that of random actions, and 1 is the reference: a real-unit env's rule, or a published score.
"""

import re
import sys
from collections import defaultdict
from collections.abc import Callable
from functools import cache
from statistics import median
from typing import Any

import gymnasium
import numpy as np

from benchmarks import shipped
from benchmarks.peaks import TIANSHOU
from benchmarks.plants import Heater, Plant
from benchmarks.tables import Rows, print_table, with_minus_signs
from benchmarks.tasks import demonstrations_of
from sb3_ext.recipes import RECIPES
from sb3_ext.recipes.recipe import COMMON, MASKS, Task, constant_values, task_values
from sb3_ext.runs.agent import EVALUATION_SEED
from sb3_ext.runs.tables import read_rows
from sb3_ext.tuning.reports.estimates import iqm

SWEEPS = shipped.SWEEPS / "recommended"
EPISODES = 20
_SAC_TARGETS = {"HalfCheetah-v5": 4500, "Hopper-v5": 2400, "Walker2d-v5": 3000}


def _mean_return(env: gymnasium.Env, act: Callable[[Any], Any]) -> float:
    """Play the episodes on which a sweep scores its runs."""
    total = 0.0
    for episode in range(EPISODES):
        (observation, _), is_over = env.reset(seed=None if episode else EVALUATION_SEED), False
        while not is_over:
            observation, reward, *ends, _ = env.step(act(observation))
            total, is_over = total + float(reward), any(ends)
    return total / EPISODES


@cache
def random_and_reference(algorithm: str, env_id: str) -> tuple[float, float]:
    env = gymnasium.make(env_id)
    env.action_space.seed(0)
    random = _mean_return(env, lambda _: env.action_space.sample())
    if isinstance(env.unwrapped, Plant):
        return random, _mean_return(env, env.unwrapped.rule)
    if env_id in TIANSHOU:
        return random, TIANSHOU[env_id][0] if algorithm.endswith("ppo") else _SAC_TARGETS[env_id]
    return random, shipped.published("dqn" if algorithm in ("discrete-sac", "rainbow") else algorithm, env_id)[1]


def scaled(algorithm: str, env_id: str, score: float) -> float:
    random, reference = random_and_reference(algorithm, env_id)
    return (score - random) / (reference - random)


def _groups(name: str) -> dict[str, dict[str, list[tuple[float, float]]]]:
    """The raw and the scaled score of each run of the sweeps ``NAME*``, by a table's row and column."""
    groups: dict[str, Any] = defaultdict(lambda: defaultdict(list))
    for path in sorted(SWEEPS.glob(f"{name}*.csv")):
        for run in sorted(read_rows(path), key=lambda run: int(run["seed"])):
            algorithm, env, score = run["algorithm"], run["env"], float(run["mean_reward"] or "-inf")
            column = re.sub(r".*:(Discrete)?|-v\d+$", "", env)
            row = run["variant"] or f"`{algorithm}`" + ", discrete" * ("Discrete" in env and algorithm.endswith("ppo"))
            groups[row][column].append((score, scaled(algorithm, env, score)))
    return groups


def _median_and_lowest(runs: list[tuple[float, float]]) -> str:
    scores = [score for _, score in runs]
    return f"{median(scores):.2f} ({min(scores):.2f})"


def _raw_median(runs: list[tuple[float, float]]) -> str:
    return f"{median(score for score, _ in runs):.0f}"


def _by_seed(runs: list[tuple[float, float]]) -> str:
    return ", ".join(str(round(score)) for score, _ in runs)


def rows(name: str) -> Rows:
    cell, is_summarized = TABLES[name]
    groups = _groups(name)
    columns = sorted({column for cells in groups.values() for column in cells})
    yield ["Runs", *columns, *["Scaled IQM", "Below 0.5"] * is_summarized]
    for row, cells in groups.items():
        scores = [score for runs in cells.values() for _, score in runs]
        figures = [cell(cells[column]) if column in cells else "" for column in columns]
        if is_summarized:
            figures += [f"{iqm([np.array(scores)]):.3f}", f"{sum(each < 0.5 for each in scores)} of {len(scores)}"]
        yield [row, *map(with_minus_signs, figures)]


def settings() -> Rows:
    """The recipes of the five main classes, on an env with one action and for a budget of 100,000 steps."""
    names, columns = ("DualClipPPO", "HuberSAC", "HuberTD3", "DiscreteSAC", "Rainbow"), []
    for name in names:
        env, chosen = Heater(discrete=name in names[3:]), constant_values(RECIPES[name])
        task = Task(env.observation_space, env.action_space, chosen["n_envs"], False, chosen, 100_000)
        columns.append(chosen | task_values(RECIPES[name], task))
    yield ["Setting", *(f"`{name}`" for name in names)]
    keys = {key for column in columns for key in column} - {*COMMON, *MASKS, "normalize_actions"}
    for key in sorted(keys, key=lambda key: key.removeprefix("policy_kwargs.")):
        yield [f"`{key.removeprefix('policy_kwargs.')}`", *(str(column.get(key, "")) for column in columns)]


def dqfd() -> Rows:
    """``DQfD`` learns from five episodes of each rule. A sweep cannot make those."""
    from sb3_ext import DQfD

    yield ["Env", "Median (lowest)"]
    for name in ("Heater", "Warehouse"):
        env, runs = gymnasium.make(env_id := f"Discrete{name}-v0"), []
        for seed in range(3):
            expert = demonstrations_of(env, env.unwrapped.rule, episodes=5)  # type: ignore[attr-defined]
            model = DQfD.recommended(env_id, seed=seed, demonstrations=expert).learn(30_000)
            score = _mean_return(env, lambda seen, model=model: model.predict(seen, deterministic=True)[0])
            runs.append((score, scaled("dqfd", env_id, score)))
        yield [name, _median_and_lowest(runs)]


TABLES = {
    "plants": (_median_and_lowest, False),
    "classic": (_raw_median, True),
    "mujoco": (_by_seed, True),
    "mountain-car": (_by_seed, False),
    "relatives": (_median_and_lowest, False),
    "sac-ablation": (_median_and_lowest, False),
    "priorities": (_median_and_lowest, False),
}


def tables() -> dict[str, Rows]:
    return {"settings": settings()} | {name: rows(name) for name in TABLES}


if __name__ == "__main__":
    for title, table in ({"dqfd": dqfd()} if "dqfd" in sys.argv else tables()).items():
        print_table(title, table)
