"""Training a study's top trials again on fresh seeds, in a study of their own, which can be stopped and continued."""

import math
from pathlib import Path
from statistics import fmean

import optuna
from optuna.trial import FrozenTrial

from sb3_ext.config.loading import stored_config
from sb3_ext.config.yaml_io import parse_document
from sb3_ext.tuning.paths import require_folder_or_nothing, study_folder
from sb3_ext.tuning.search import seeds
from sb3_ext.tuning.study import trial_attrs
from sb3_ext.tuning.study.database import Database
from sb3_ext.tuning.study.definition import KEY, agree, open_study
from sb3_ext.tuning.study.trial_queue import Ledger
from sb3_ext.tuning.sweeps.grid import Cell, Grid
from sb3_ext.tuning.workers.objective import rehearsed
from sb3_ext.tuning.workers.pool import carry_out


def run_again(
    database: Database,
    study: optuna.Study,
    trials: list[FrozenTrial],
    count: int,
    workers: int,
    out: str | Path | None,
    progress_bar: bool,
) -> dict[int, tuple[float, ...]]:
    """Each trial's new scores, best first. All get the same seeds, so that they are compared in pairs."""
    definition = study.user_attrs[KEY]
    require_folder_or_nothing(folder := study_folder(out, study.study_name, definition) / "reruns")
    stored = {
        each.number: parse_document(each.system_attrs[trial_attrs.CONFIG], f"Trial {each.number}") for each in trials
    }
    configs = {f"trial-{number}": rehearsed(stored_config(document)) for number, document in stored.items()}
    cells = [
        Cell(f"{name}/seed-{seed}", config.with_settings(seed=seed), name)
        for seed in seeds.for_reruns(definition["seed"], count)
        for name, config in configs.items()
    ]
    ledger = Ledger(database, open_study(database, f"{study.study_name}_{definition['id']}_reruns", create=True))
    agree(database, ledger.study, {"kind": "reruns"})
    grid = Grid(cells, folder, definition["episodes"], seeds.RERUN_EVALUATION, ledger.trials())
    carry_out(grid, ledger, workers, None, progress_bar)
    grid.require_no_failures(done := database.patiently(ledger.trials))
    values = [-math.inf if each.value is None else each.value for each in grid.settled(done)]
    scores = {trial.number: tuple(values[index :: len(trials)]) for index, trial in enumerate(trials)}
    return dict(sorted(scores.items(), key=lambda item: -fmean(item[1])))
