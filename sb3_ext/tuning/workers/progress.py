"""Showing a study's progress on stderr, including that of workers on other machines."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

from optuna.trial import FrozenTrial, TrialState

from sb3_ext.runs.progress import reporting_progress
from sb3_ext.tuning.study import trial_attrs
from sb3_ext.tuning.study.trial_queue import TrialQueue
from sb3_ext.tuning.workers.plan import Plan

_FEW = 50  # Checking so many takes a second or less.
_Item = TypeVar("_Item")

logger = logging.getLogger("sb3_ext")


def _describe(title: str, trial: FrozenTrial) -> str:
    if trial.state == TrialState.COMPLETE:
        return f"{title} scored {trial.value:,.2f}."
    if trial_attrs.DIVERGED in trial.user_attrs:
        return f"{title} diverged: {trial.user_attrs[trial_attrs.DIVERGED]}"
    return f"{title} was pruned at step {trial.last_step or 0:,}."


@contextmanager
def showing_checks(items: Sequence[_Item], unit: str, progress_bar: bool) -> Iterator[Iterator[_Item]]:
    """Yield an iterator over the items, and show how many of them the block has checked."""
    if not progress_bar or len(items) <= _FEW:
        yield iter(items)
        return
    done = 0

    def counting() -> Iterator[_Item]:
        nonlocal done
        for item in items:
            yield item
            done += 1

    logger.warning("Checking %s %s.", f"{len(items):,}", unit)
    with reporting_progress(lambda: (done, f"{done:,} of {len(items):,} {unit} checked"), len(items)):
        yield counting()


@contextmanager
def showing_progress(plan: Plan, queue: TrialQueue) -> Iterator[None]:
    trials = queue.trials_with_retries()
    announced = {trial.number for trial in plan.counted(trials)}

    def status() -> tuple[int, str]:
        nonlocal trials
        with queue.database.ignoring_outage():
            trials = queue.trials()
        for trial in (counted := plan.counted(trials)):
            if trial.number not in announced:
                announced.add(trial.number)
                logger.warning("%s", _describe(plan.title(trial), trial))
        parts = [f"{len(counted):,} of {plan.total:,} {plan.unit}"]
        if running := sum(map(trial_attrs.has_worker, trials)):
            parts.append(f"{running} running")
        if plan.shows_best and (ranking := trial_attrs.ranked(counted)):
            parts.append(f"best {ranking[0].value:,.2f} (trial {ranking[0].number})")
        return len(counted), ", ".join(parts)

    with reporting_progress(status, plan.total):
        yield


@contextmanager
def showing_trial_progress(plan: Plan, queue: TrialQueue, trial: FrozenTrial) -> Iterator[None]:
    """Show the progress of a single trial, from the values that it has reported to the study."""
    total = sum(config.settings.n_timesteps for config in plan.job(trial).runs.values())

    def status() -> tuple[int, str]:
        nonlocal trial
        with queue.database.ignoring_outage():
            trial = queue.trials()[trial.number]
        step = trial.last_step or 0
        latest = f", return {trial.intermediate_values[step]:,.2f}" if trial.intermediate_values else ""
        return step, f"{plan.title(trial)}: {step:,} of {total:,} steps{latest}"

    with reporting_progress(status, total):
        yield
