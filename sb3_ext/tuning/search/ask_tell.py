"""Running one trial that ``optuna ask`` has begun."""

import json
import logging
from collections.abc import Iterable, Mapping
from contextlib import closing, suppress
from copy import deepcopy
from pathlib import Path
from typing import Any

from optuna.trial import FrozenTrial

from sb3_ext._errors import UsageError
from sb3_ext.config.yaml_io import parse_document
from sb3_ext.tuning.space.space_files import Space
from sb3_ext.tuning.study import trial_attrs
from sb3_ext.tuning.study.database import Database
from sb3_ext.tuning.study.definition import open_study
from sb3_ext.tuning.study.heartbeat import beating
from sb3_ext.tuning.study.trial_queue import Ledger, Outcome
from sb3_ext.tuning.workers.signals import handing_back

logger = logging.getLogger("sb3_ext")


def run_trial(
    algo: str,
    env: str,
    asked: int | str | bytes,
    *,
    storage: str,
    study_name: str,
    timesteps: int | None = None,
    config: str | Path | None = None,
    overrides: Mapping[str, Any] | Iterable[str] = (),
    pruner: str | None = None,
    seeds: int = 1,
    episodes: int = 20,
    seed: int | None = None,
    out: str | Path | None = None,
    progress_bar: bool = False,
) -> FrozenTrial:
    """Train and score a trial that was asked for, tell the study, and return the trial. See ``tune`` for the options.

    :param asked: the trial's number, or what ``optuna ask`` printed
    :raises UsageError: for a mistake. The trial, if it can be found, is then FAIL with the reason.
    """
    number, params = (asked, None) if isinstance(asked, int) else parse_asked(asked)
    overrides = overrides if isinstance(overrides, Mapping | str) else list(overrides)
    with closing(Database(storage)) as database:
        ledger = Ledger(database, study := open_study(database, study_name))
        trial = _find(ledger, number, params)
        with handing_back(ledger):
            ledger.attach(number)
            with beating(database, trial._trial_id):
                # Only now, since importing torch takes seconds in which a signal would leave the trial RUNNING.
                from sb3_ext.tuning.search import search_plan
                from sb3_ext.tuning.workers import objective, progress, worker

                try:
                    request = search_plan.Request.checked(
                        algo,
                        env,
                        _space_of(trial),
                        config=config,
                        overrides=overrides,
                        timesteps=timesteps,
                        seeds=seeds,
                        episodes=episodes,
                        seed=seed,
                        sampler=None,
                        pruner=pruner,
                        out=out,
                    )
                    plan = search_plan.Search(request, database, study, total=1)
                    plan.job(trial)
                except Exception as error:
                    _refuse(ledger, trial, objective.failure(error, ledger))
                    raise
            if pinned := [name for name in trial.params if name not in request.space.distributions]:
                logger.warning(
                    "Pinned, so not taken from the trial: %s. Give `space` the --set too.", ", ".join(pinned)
                )
                ledger.mark(trial, trial_attrs.IGNORED, pinned)
            if trial_attrs.is_baseline(trial) and trial.params != plan.baseline_params:  # `ask` has filled its gaps.
                ledger.mark(trial, trial_attrs.BASELINE, False)
            with progress.showing_reports(plan, ledger, trial, enabled=progress_bar):
                return worker.perform(plan, trial, ledger)


def parse_asked(text: str | bytes) -> tuple[int, dict[str, Any] | None]:
    expected = 'what `optuna ask` prints, such as {"number": 0, "params": {...}}'
    if not text.strip():
        raise UsageError(f"The input is empty. Pipe in {expected}.")
    data = None
    with suppress(UsageError):
        data = parse_document(text, "The input").data
        with suppress(ValueError):  # To YAML, the Infinity of Optuna's JSON is a text.
            data = json.loads(text)
    match data:
        case {"number": int(number), **rest} if type(number) is int and isinstance(rest.get("params", {}), dict):
            return number, rest.get("params")  # type: ignore[return-value]
    raise UsageError(f"The input is not {expected}.")


def _find(ledger: Ledger, number: int, params: dict[str, Any] | None) -> FrozenTrial:
    with ledger.database.refusing_errors():
        trials, name = ledger.trials(), ledger.study.study_name
    if not 0 <= number < len(trials):
        raise UsageError(f"The study {name!r} has no trial {number}. Was it asked of another study?")
    if params is not None and params != trials[number].params:
        raise UsageError(f"Trial {number} of the study {name!r} has other parameters. Was it asked of another study?")
    return deepcopy(trials[number])


def _space_of(trial: FrozenTrial) -> Space:
    if not trial.distributions:
        raise UsageError(f'Trial {trial.number} has no parameters. Ask with --search-space "$(sb3-ext space ALGO)".')
    return Space(trial.distributions, dict.fromkeys(trial.distributions, "The asked search space"))


def _refuse(ledger: Ledger, trial: FrozenTrial, outcome: Outcome) -> None:
    """A trial that has work behind it goes back in the queue. Any other would come again at each ``ask``."""
    if not trial.intermediate_values and trial_attrs.FIRST_ATTEMPT not in trial.system_attrs:
        ledger.finish(trial, outcome)
