"""Running a sweep, and writing its results into its folder."""

import csv
import io
import json
import logging
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import sqlalchemy
from optuna.trial import FrozenTrial, TrialState

from sb3_ext._errors import UsageError
from sb3_ext._files import write_text
from sb3_ext.runs.evaluation import EVALUATION_SEED
from sb3_ext.tuning.arguments import taking_numpy_scalars
from sb3_ext.tuning.paths import folder_name, require_folder_or_nothing
from sb3_ext.tuning.study import trial_attrs
from sb3_ext.tuning.study.definition import check_study_name, ensure_definition, open_queue
from sb3_ext.tuning.study.trial_queue import TrialQueue
from sb3_ext.tuning.sweeps.folder_format import COLUMNS, FORMAT_VERSION, RECORD, RESULTS, read_record
from sb3_ext.tuning.sweeps.grid import GridPlan, check_existing_runs
from sb3_ext.tuning.sweeps.sweep_files import read_sweep
from sb3_ext.tuning.workers.plan import Job
from sb3_ext.tuning.workers.pool import check_pool_options, run_workers

logger = logging.getLogger("sb3_ext")


@taking_numpy_scalars
def sweep(
    file: str | Path | Mapping[str, Any],
    *,
    storage: str | None = None,
    study_name: str | None = None,
    workers: int = 1,
    time_limit: float | None = None,
    out: str | Path | None = None,
    progress_bar: bool = False,
) -> Path:
    """Train and score the runs of a sweep file that are not done yet, and return the folder with ``results.csv``.

    :param file: a sweep file, or a dict of what that holds, in which envs and algorithms may be classes
    :param storage: by default a SQLite file in the folder
    :param study_name: by default the file's name without its suffix, or ``sweep`` for a dict
    :param workers: as for ``tune``
    :param time_limit: as for ``tune``
    :param out: the sweep's folder; by default ``runs/STUDY_NAME``
    :raises UsageError: for a mistake in the file, before anything is created
    :raises TrialsFailedError: if runs failed. The next call tries them again.
    """
    check_pool_options(workers, time_limit)
    sweep_file = read_sweep(file, progress_bar=progress_bar)
    default_name = "sweep" if isinstance(file, Mapping) else Path(file).stem
    check_study_name(name := default_name if study_name is None else study_name)
    _check_folder(folder := Path("runs", folder_name(name)) if out is None else Path(out), name)
    check_existing_runs(sweep_file.cells, folder, progress_bar)
    if storage is None:
        folder.mkdir(parents=True, exist_ok=True)
        storage = sqlalchemy.URL.create("sqlite", database=str(folder / "sweep.db")).render_as_string()
    with open_queue(storage, name, create=True) as queue:
        ensure_definition(queue, {"kind": "sweep", "episodes": sweep_file.episodes})
        trials = queue.trials_with_retries()
        grid = GridPlan(sweep_file.cells, folder, Job({}, sweep_file.episodes, EVALUATION_SEED), trials, progress_bar)
        record = {"format": FORMAT_VERSION, "study": name, "episodes": sweep_file.episodes, "seed": EVALUATION_SEED}
        write_text(folder / RECORD, json.dumps(record, indent=2) + "\n")
        if progress_bar:
            logger.warning("Sweeping %d runs into %s.", grid.total, folder)
        results = _ResultsFile(folder / RESULTS, grid, queue)
        try:
            run_workers(grid, queue, workers, time_limit, progress_bar, between_trials=results.try_to_write)
        except BaseException:
            results.try_to_write()
            raise
        results.write_last()
        grid.require_no_failures(queue.trials_with_retries())
    return folder


def _check_folder(folder: Path, study_name: str) -> None:
    require_folder_or_nothing(folder)
    if (record := read_record(folder)) is None:
        # Another machine may be creating this sweep right now, so only these files show that the folder is taken.
        if ((folder / RESULTS).exists() and not (folder / RECORD).exists()) or (folder / "run.json").exists():
            raise UsageError(f"{folder} holds other results. A sweep needs a folder of its own.")
    elif record.study != study_name:
        raise UsageError(
            f"{folder} holds the sweep {record.study!r}. Give that as --study-name, or choose another --out."
        )


class _ResultsFile:
    """Windows cannot replace a file that a spreadsheet holds open, which is no reason to stop training."""

    def __init__(self, path: Path, grid: GridPlan, queue: TrialQueue) -> None:
        self._path, self._grid, self._queue = path, grid, queue
        self._has_warned = False

    def try_to_write(self) -> None:
        with self._queue.database.ignoring_outage():
            if not self._write() and not self._has_warned:
                self._has_warned = True
                logger.warning("Cannot replace %s. If a program has it open, close it. The sweep goes on.", self._path)

    def write_last(self) -> None:
        if not self._queue.database.with_retries(self._write):
            advice = "The study holds the scores. Close the file, and run the command again to write them."
            raise PermissionError(f"Cannot replace {self._path}. {advice}")

    def _write(self) -> bool:
        # Under the lock, the worker that writes the file last has also read the newest trials.
        with self._queue.database.locked(), suppress(PermissionError):
            write_text(self._path, _results_csv(self._grid, self._queue.trials()))
            return True
        return False


def _results_csv(grid: GridPlan, trials: list[FrozenTrial]) -> str:
    writer = csv.writer(text := io.StringIO(), lineterminator="\n")
    writer.writerow(COLUMNS)
    for run, attempts in grid.attempts(trials).items():
        cell, last = grid.cells[run], attempts[-1] if attempts else None
        config, status = cell.config, trial_attrs.status_of(last) if last else "waiting"
        is_complete = last is not None and last.state == TrialState.COMPLETE
        # A trial whose value came from `optuna tell` has no spread.
        score = (last.value, *last.user_attrs.get("spreads", [""])) if last and is_complete else ("", "")
        identity = cell.algorithm, cell.env, cell.variant, config.settings.seed
        writer.writerow((*identity, config.settings.n_timesteps, status, *score, run))
    return text.getvalue()
