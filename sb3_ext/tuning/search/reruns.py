"""Training a study's top trials again on fresh seeds. A second study holds these runs, so they can be resumed."""

import math
from pathlib import Path
from statistics import fmean
from typing import Any

from optuna.trial import FrozenTrial

from sb3_ext.config.loading import stored_config
from sb3_ext.config.yaml_io import parse_document
from sb3_ext.tuning.paths import require_folder_or_nothing, study_folder
from sb3_ext.tuning.search import seeds
from sb3_ext.tuning.study.database import Database
from sb3_ext.tuning.study.definition import ensure_definition, open_study
from sb3_ext.tuning.study.trial_attrs import CONFIG
from sb3_ext.tuning.study.trial_queue import TrialQueue
from sb3_ext.tuning.sweeps.grid import Cell, GridPlan
from sb3_ext.tuning.workers.objective import dry_run
from sb3_ext.tuning.workers.pool import run_workers


def rerun_trials(
    database: Database,
    study_name: str,
    definition: dict[str, Any],
    trials: list[FrozenTrial],
    count: int,
    workers: int,
    out: str | Path | None,
    progress_bar: bool,
) -> dict[int, tuple[float, ...]]:
    """Return each trial's new scores, best first. All trials get the same seeds, so that comparisons are paired."""
    require_folder_or_nothing(folder := study_folder(out, study_name, definition) / "reruns")
    stored = {each.number: parse_document(each.system_attrs[CONFIG], f"Trial {each.number}") for each in trials}
    configs = {f"trial-{number}": dry_run(stored_config(each), is_new=False) for number, each in stored.items()}
    cells = [
        Cell(f"{name}/seed-{seed}", config.with_settings(seed=seed), name)
        for seed in seeds.for_reruns(definition["seed"], count)
        for name, config in configs.items()
    ]
    queue = TrialQueue(database, open_study(database, f"{study_name}_{definition['id']}_reruns", create=True))
    ensure_definition(queue, {"kind": "reruns"})
    grid = GridPlan(
        cells, folder, definition["episodes"], seeds.RERUN_EVALUATION, queue.trials_with_retries(), progress_bar
    )
    run_workers(grid, queue, workers, None, progress_bar)
    grid.require_no_failures(done := queue.trials_with_retries())
    values = [-math.inf if each.value is None else each.value for each in grid.counted(done)]
    scores = {trial.number: tuple(values[index :: len(trials)]) for index, trial in enumerate(trials)}
    return dict(sorted(scores.items(), key=lambda item: -fmean(item[1])))
