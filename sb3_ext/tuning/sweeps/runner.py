"""Running a sweep file into a folder."""

import csv
import io
import json
import logging
from contextlib import closing
from functools import partial
from pathlib import Path

import sqlalchemy
from optuna.trial import FrozenTrial, TrialState

from sb3_ext._errors import UsageError
from sb3_ext._files import replacing
from sb3_ext.runs.agent import EVALUATION_SEED
from sb3_ext.tuning.paths import folder_name, require_folder_or_nothing
from sb3_ext.tuning.study import trial_attrs
from sb3_ext.tuning.study.database import Database
from sb3_ext.tuning.study.definition import agree, check_name, open_study
from sb3_ext.tuning.study.trial_queue import Ledger
from sb3_ext.tuning.sweeps.folder_format import COLUMNS, FORMAT_VERSION, RECORD, RESULTS, read_record
from sb3_ext.tuning.sweeps.grid import Grid, check_existing_runs
from sb3_ext.tuning.sweeps.sweep_files import read_sweep
from sb3_ext.tuning.workers.pool import carry_out, check_crew

logger = logging.getLogger("sb3_ext")


def sweep(
    file: str | Path,
    *,
    storage: str | None = None,
    study_name: str | None = None,
    workers: int = 1,
    time_limit: float | None = None,
    out: str | Path | None = None,
    progress_bar: bool = False,
) -> Path:
    """Train and score those of a sweep file's runs that are not done, and return the folder with ``results.csv``.

    :param storage: by default a SQLite file in the folder
    :param study_name: by default the file's name without its suffix
    :param workers: as for ``tune``
    :param time_limit: as for ``tune``
    :param out: the sweep's folder; by default ``runs/STUDY_NAME``
    :raises UsageError: for a mistake in the file, before anything is created
    :raises TrialsFailedError: if runs failed. The next call tries them again.
    """
    check_crew(workers, time_limit)
    written = read_sweep(Path(file))
    check_name(name := Path(file).stem if study_name is None else study_name)
    _check_folder(folder := Path("runs", folder_name(name)) if out is None else Path(out), name)
    check_existing_runs(written.cells, folder)
    if storage is None:
        folder.mkdir(parents=True, exist_ok=True)
        storage = sqlalchemy.URL.create("sqlite", database=str(folder / "sweep.db")).render_as_string()
    with closing(Database(storage, create=True)) as database:
        ledger = Ledger(database, study := open_study(database, name, create=True))
        agree(database, study, {"kind": "sweep", "episodes": written.episodes})
        grid = Grid(written.cells, folder, written.episodes, EVALUATION_SEED, database.patiently(ledger.trials))
        record = {"format": FORMAT_VERSION, "study": name, "episodes": written.episodes, "seed": EVALUATION_SEED}
        _write(folder / RECORD, json.dumps(record, indent=2) + "\n")
        if progress_bar:
            logger.warning("Sweeping %d runs into %s.", grid.total, folder)
        write_results = partial(_write_results, folder / RESULTS, grid, ledger)
        try:
            carry_out(grid, ledger, workers, time_limit, progress_bar, between_trials=write_results)
        finally:
            write_results()
        grid.require_no_failures(database.patiently(ledger.trials))
    return folder


def _check_folder(folder: Path, study_name: str) -> None:
    require_folder_or_nothing(folder)
    if (record := read_record(folder)) is None:
        # Another machine may be creating the sweep at this moment, so not every file is a sign of a stranger.
        if ((folder / RESULTS).exists() and not (folder / RECORD).exists()) or (folder / "run.json").exists():
            raise UsageError(f"{folder} holds other results. A sweep needs a folder of its own.")
    elif (owner := record.get("study")) != study_name:
        raise UsageError(f"{folder} holds the sweep {owner!r}. Give that as --study-name, or choose another --out.")


def _write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as stream:
        stream.write(text.encode())


def _write_results(path: Path, grid: Grid, ledger: Ledger) -> None:
    with ledger.database.skipping_outage(), ledger.database.locked():  # The last to write has then seen the most.
        _write(path, _results(grid, ledger.trials()))


def _results(grid: Grid, trials: list[FrozenTrial]) -> str:
    writer = csv.writer(text := io.StringIO(), lineterminator="\n")
    writer.writerow(COLUMNS)
    for run, attempts in grid.attempts(trials).items():
        cell, last = grid.cells[run], attempts[-1] if attempts else None
        config, status = cell.config, trial_attrs.status_of(last) if last else "waiting"
        score = (last.value, *last.user_attrs["spreads"]) if last and last.state == TrialState.COMPLETE else ("", "")
        identity = config.algorithm.name, config.env_id, cell.variant, config.settings.seed
        writer.writerow((*identity, config.settings.n_timesteps, status, *score, run))
    return text.getvalue()
