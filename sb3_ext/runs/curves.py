"""Runs' learning curves, grouped by experiment."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from sb3_ext._errors import UsageError, suggestion
from sb3_ext.runs.config import read_header
from sb3_ext.runs.documents import read_document
from sb3_ext.runs.env_ids import without_module
from sb3_ext.runs.folder import RunFolder
from sb3_ext.runs.settings import BOOKKEEPING
from sb3_ext.runs.tables import STEPS, read_rows

TRAINING_RETURN = "rollout/ep_rew_mean"
_POINTS = 400


class Experiment(NamedTuple):
    """Runs that differ in nothing but their seeds."""

    env_id: str
    label: str
    """The algorithm, and the settings that tell it from its other experiments on the env."""
    runs: list[RunFolder]


def find_runs(paths: Iterable[str | Path]) -> list[RunFolder]:
    """Each path is a run, or a folder with runs somewhere in it."""
    found: dict[Path, RunFolder] = {}
    for path in map(Path, paths):
        records = [] if RunFolder.is_at(path) else sorted(path.rglob("run.json"))
        inside = [record.parent for record in records if not record.parent.name.startswith(".")]
        found |= {each.resolve(): RunFolder.open(each) for each in inside or [path]}
    return list(found.values())


def experiments_of(runs: Iterable[RunFolder]) -> list[Experiment]:
    groups: dict[tuple[str, str], dict[str, list[RunFolder]]] = defaultdict(lambda: defaultdict(list))
    for run in runs:
        document = read_document(run.config)
        if (header := read_header(document)) is None or not isinstance(entry := document.data.get(header[1]), dict):
            raise UsageError(f"{run.config} is not a run's config, or is damaged.")
        settings = dict(_flattened({key: value for key, value in entry.items() if key not in BOOKKEEPING}))
        groups[without_module(header[1]), header[0].name][json.dumps(settings, sort_keys=True)].append(run)

    experiments = []
    for (env_id, algorithm), variants in groups.items():
        everyone = [json.loads(key) for key in variants]
        for settings, members in zip(everyone, variants.values(), strict=True):
            telling = (name for name, value in settings.items() if any(each.get(name) != value for each in everyone))
            label = ", ".join([algorithm, *(f"{name}={settings[name]}" for name in telling)])
            experiments.append(Experiment(env_id, label, members))
    return experiments


def _flattened(settings: dict[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in settings.items():
        yield from _flattened(value, f"{prefix}{name}.") if isinstance(value, dict) else [(f"{prefix}{name}", value)]


def read_curve(run: RunFolder, metric: str) -> tuple[np.ndarray, np.ndarray]:
    """The steps at which a metric was logged, and its values. Raises ``UsageError`` if there are none."""
    rows = read_rows(run.evaluations) + read_rows(run.progress)
    try:
        points = {int(row[STEPS]): float(row[metric]) for row in rows if row.get(metric)}
    except ValueError:
        raise UsageError(f"{run.path} has logged {metric} as text, which cannot be drawn.") from None
    if not points:
        logged = sorted({name for row in rows for name in row} - {STEPS})
        raise UsageError(f"{run.path} has not logged {metric}.{suggestion(metric, set(logged) - {metric})}")
    steps = sorted(points)
    return np.array(steps), np.array([points[step] for step in steps])


def aligned(curves: list[tuple[np.ndarray, np.ndarray]]) -> tuple[np.ndarray, np.ndarray]:
    """Steps that all the curves cover, and a row of values for each: a mean must not jump where one of them ends."""
    first, last = max(steps[0] for steps, _ in curves), min(steps[-1] for steps, _ in curves)
    grid = np.unique(np.concatenate([steps[(steps >= first) & (steps <= last)] for steps, _ in curves]))
    if len(grid) > _POINTS:
        grid = np.linspace(first, last, _POINTS)
    return grid, np.array([np.interp(grid, steps, values) for steps, values in curves])
