"""Training a study's top trials again on fresh seeds. A second study holds these runs, so they can be resumed."""

import math
from pathlib import Path
from statistics import fmean
from typing import Any

from sb3_ext.config.env_ids import EnvSource
from sb3_ext.config.loading import stored_config
from sb3_ext.config.registry import AlgorithmSource
from sb3_ext.config.yaml_io import parse_document
from sb3_ext.tuning.metrics import Metric
from sb3_ext.tuning.paths import require_folder_or_nothing, study_folder
from sb3_ext.tuning.search import seeds
from sb3_ext.tuning.study.database import Database
from sb3_ext.tuning.study.definition import ensure_definition, open_study
from sb3_ext.tuning.study.trial_queue import TrialQueue
from sb3_ext.tuning.sweeps.grid import Cell, GridPlan
from sb3_ext.tuning.workers.objective import dry_run
from sb3_ext.tuning.workers.plan import Job
from sb3_ext.tuning.workers.pool import run_workers


def rerun_trials(
    database: Database,
    study_name: str,
    definition: dict[str, Any],
    trials: dict[int, str],
    count: int,
    workers: int,
    out: str | Path | None,
    progress_bar: bool,
    algo: AlgorithmSource | None,
    env: EnvSource | None,
) -> dict[int, tuple[float, ...]]:
    """Return each trial's new scores, best first. All trials get the same seeds, so that comparisons are paired.

    :param trials: the config of each trial, by its number
    """
    require_folder_or_nothing(folder := study_folder(out, study_name, definition) / "reruns")
    stored = {number: parse_document(text, f"Trial {number}") for number, text in trials.items()}
    configs = {
        f"trial-{number}": dry_run(stored_config(each, algo, env), is_new=False) for number, each in stored.items()
    }
    cells = [
        Cell(f"{name}/seed-{seed}", config.with_settings(seed=seed), name)
        for seed in seeds.for_reruns(definition["seed"], count)
        for name, config in configs.items()
    ]
    queue = TrialQueue(database, open_study(database, f"{study_name}_{definition['id']}_reruns", create=True))
    ensure_definition(queue, {"kind": "reruns"})
    scoring = Job({}, definition["episodes"], seeds.RERUN_EVALUATION, metric=Metric(definition.get("metric")))
    grid = GridPlan(cells, folder, scoring, queue.trials_with_retries(), progress_bar)
    run_workers(grid, queue, workers, None, progress_bar)
    grid.require_no_failures(done := queue.trials_with_retries())
    values = [-math.inf if each.value is None else each.value for each in grid.counted(done)]
    scores = {number: tuple(values[index :: len(trials)]) for index, number in enumerate(trials)}
    return dict(sorted(scores.items(), key=lambda item: -fmean(item[1])))
