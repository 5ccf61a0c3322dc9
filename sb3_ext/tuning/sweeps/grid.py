"""The plan of a fixed grid of runs, in which each run is one trial."""

from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

import optuna
from optuna.trial import FrozenTrial, TrialState

from sb3_ext._errors import UsageError
from sb3_ext.config.config import Config
from sb3_ext.config.env_ids import without_module
from sb3_ext.config.user_code import is_from_script
from sb3_ext.runs.folder import RunFolder
from sb3_ext.tuning.errors import TrialsFailedError
from sb3_ext.tuning.study import trial_attrs
from sb3_ext.tuning.study.definition import config_differences
from sb3_ext.tuning.workers.plan import Job, Plan
from sb3_ext.tuning.workers.progress import showing_checks

_RUN = "run"


@dataclass(frozen=True)
class Cell:
    run: str
    """The run's folder, relative to the grid's. It also identifies the cell."""
    config: Config
    variant: str

    @property
    def algorithm(self) -> str:
        return self.config.algorithm.label

    @property
    def env(self) -> str:
        return without_module(env_id) if is_from_script(env_id := self.config.env_id) else env_id


class GridPlan(Plan):
    """A trial's cell is stored as an attribute and not a parameter, since Optuna cannot extend a list of choices."""

    unit, shows_best = "runs", False

    def __init__(
        self, cells: list[Cell], folder: Path, scoring: Job, trials: list[FrozenTrial], progress_bar: bool
    ) -> None:
        """:param scoring: every cell's job, but for its run"""
        super().__init__(trials)
        self.cells, self.total = {cell.run: cell for cell in cells}, len(cells)
        self._folder, self._scoring = folder.absolute(), scoring
        begun = [each[-1] for each in self.attempts(trials).values() if each and each[-1].state != TrialState.FAIL]
        with showing_checks(begun, "trials of the study", progress_bar) as checked:
            for trial in checked:
                stored = trial.system_attrs.get(trial_attrs.CONFIG, "")
                _require_same(stored, self.cells[trial.user_attrs[_RUN]], "The study has")

    def attempts(self, trials: list[FrozenTrial]) -> dict[str, list[FrozenTrial]]:
        """Return each cell's trials, oldest first."""
        by_run = defaultdict(list)
        for trial in trials:
            by_run[trial.user_attrs.get(_RUN)].append(trial)
        return {run: by_run[run] for run in self.cells}

    def counted(self, trials: list[FrozenTrial]) -> list[FrozenTrial]:
        return [each[-1] for each in self.attempts(trials).values() if each and each[-1].state in trial_attrs.COUNTED]

    def next_trial(self, trials: list[FrozenTrial]) -> FrozenTrial | None:
        attempts = self.attempts(trials)
        if waiting := [each[-1] for each in attempts.values() if each and each[-1].state == TrialState.WAITING]:
            return waiting[0]
        if not (remaining := [run for run in attempts if self._needs_attempt(attempts[run])]):
            return None
        cell = self.cells[min(remaining, key=lambda run: len(attempts[run]))]  # Cells that failed before come last.
        attrs = {_RUN: cell.run, "algorithm": cell.algorithm, "env": cell.env}
        return optuna.create_trial(
            state=TrialState.WAITING,
            user_attrs=attrs | {"variant": cell.variant},
            system_attrs={trial_attrs.CONFIG: cell.config.to_yaml()},
        )

    def require_no_failures(self, trials: list[FrozenTrial]) -> None:
        latest = (each[-1] for each in self.attempts(trials).values() if not self._needs_attempt(each))
        if failed := [trial for trial in latest if trial.state == TrialState.FAIL]:
            first = f"{self.title(failed[0])}: {failed[0].user_attrs.get(trial_attrs.ERROR)}"
            raise TrialsFailedError(f"{len(failed)} of {self.total} runs failed. The first, {first}")

    def job(self, trial: FrozenTrial) -> Job:
        cell = self.cells[trial.user_attrs[_RUN]]
        return replace(self._scoring, runs={self._folder / cell.run: cell.config})

    def title(self, trial: FrozenTrial) -> str:
        return str(trial.user_attrs[_RUN])


def check_existing_runs(cells: list[Cell], folder: Path, progress_bar: bool) -> None:
    """A run that already exists is continued, so its settings must be those that the sweep asks for."""
    existing = [cell for cell in cells if RunFolder.is_at(folder / cell.run)]
    with showing_checks(existing, "existing runs", progress_bar) as checked:
        for cell in checked:
            _require_same(RunFolder(folder / cell.run).config.read_text(encoding="utf-8"), cell, f"{folder} holds")


def _require_same(stored: str, cell: Cell, holder: str) -> None:
    try:
        changed = config_differences(stored, cell.config.to_yaml())
    except UsageError as error:
        raise UsageError(f"{holder} the run {cell.run}. {error}") from None
    if changed:
        advice = "Give the changed settings a new variant's name, or the sweep a new one."
        raise UsageError(f"{holder} the run {cell.run} with other settings: its {changed[0]}. {advice}")
