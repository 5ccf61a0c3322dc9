"""A study's progress on stderr, with that of workers on other machines."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from optuna.trial import FrozenTrial, TrialState

from sb3_ext.runs.progress import reporting
from sb3_ext.tuning.study import trial_attrs
from sb3_ext.tuning.study.trial_queue import Ledger
from sb3_ext.tuning.workers.plan import Plan

logger = logging.getLogger("sb3_ext")


def describe(title: str, trial: FrozenTrial) -> str:
    if trial.state == TrialState.COMPLETE:
        return f"{title} scored {trial.value:,.2f}."
    if trial_attrs.DIVERGED in trial.user_attrs:
        return f"{title} diverged: {trial.user_attrs[trial_attrs.DIVERGED]}"
    return f"{title} was pruned at step {trial.last_step or 0:,}."


@contextmanager
def showing_progress(plan: Plan, ledger: Ledger) -> Iterator[None]:
    trials = ledger.database.patiently(ledger.trials)
    announced = {trial.number for trial in plan.settled(trials)}

    def status() -> tuple[int, str]:
        nonlocal trials
        with ledger.database.skipping_outage():
            trials = ledger.trials()
        for trial in (settled := plan.settled(trials)):
            if trial.number not in announced:
                announced.add(trial.number)
                logger.warning("%s", describe(plan.title(trial), trial))
        parts = [f"{len(settled):,} of {plan.total:,} {plan.unit}"]
        if running := sum(map(trial_attrs.is_attended, trials)):
            parts.append(f"{running} running")
        if plan.has_a_best and (ranking := trial_attrs.ranked(settled)):
            parts.append(f"best {ranking[0].value:,.2f} (trial {ranking[0].number})")
        return len(settled), ", ".join(parts)

    with reporting(status, plan.total):
        yield


@contextmanager
def showing_reports(plan: Plan, ledger: Ledger, trial: FrozenTrial, *, enabled: bool) -> Iterator[None]:
    """The progress of a single trial, as the study knows it."""
    total = sum(config.settings.n_timesteps for config in plan.job(trial).runs.values())

    def status() -> tuple[int, str]:
        nonlocal trial
        with ledger.database.skipping_outage():
            trial = ledger.trials()[trial.number]
        step = trial.last_step or 0
        latest = f", return {trial.intermediate_values[step]:,.2f}" if trial.intermediate_values else ""
        return step, f"{plan.title(trial)}: {step:,} of {total:,} steps{latest}"

    with reporting(status, total) if enabled else nullcontext():
        yield
