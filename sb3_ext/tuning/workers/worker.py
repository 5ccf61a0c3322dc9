"""One process's loop: claim a trial, run it, record it."""

import gc
import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from optuna.trial import FrozenTrial

from sb3_ext.tuning.errors import SupersededError, TrialsFailedError
from sb3_ext.tuning.study import trial_attrs
from sb3_ext.tuning.study.heartbeat import beating
from sb3_ext.tuning.study.trial_queue import Ledger
from sb3_ext.tuning.workers.objective import outcome_of
from sb3_ext.tuning.workers.plan import Plan

MOST_FAILURES_IN_A_ROW = 3

logger = logging.getLogger("sb3_ext")


def work(plan: Plan, ledger: Ledger, goes_on: Callable[[], bool] = lambda: True) -> None:
    """Return once the plan is met. The last trials of other workers are waited for, in case one of those dies.

    :param goes_on: is asked before each trial
    """
    failures, pause = 0, 0.0
    with _collecting() as collect:
        while goes_on():
            if (trial := ledger.claim(plan.next_trial)) is None:
                if _is_over(plan, ledger.database.patiently(ledger.trials)):
                    return
                time.sleep(pause := min(1.2 * pause or 0.05, 5))
                continue
            recorded, pause = perform(plan, trial, ledger), 0.0
            collect()
            failures = failures + 1 if trial_attrs.TRACEBACK in recorded.user_attrs else 0
            if failures == MOST_FAILURES_IN_A_ROW:
                last = recorded.user_attrs[trial_attrs.ERROR]
                raise TrialsFailedError(
                    f"{failures} {plan.unit} in a row failed, so the worker stops. The last: {last}"
                )


def _is_over(plan: Plan, trials: list[FrozenTrial]) -> bool:
    if len(plan.settled(trials)) >= plan.total:
        return True
    return not any(map(trial_attrs.is_attended, trials)) and plan.next_trial(trials) is None


def perform(plan: Plan, trial: FrozenTrial, ledger: Ledger) -> FrozenTrial:
    """Run a trial that is this worker's, and return it as the study then has it."""
    ledger.study.pruner = plan.pruner()
    if trial.intermediate_values or trial_attrs.FIRST_ATTEMPT in trial.system_attrs:
        logger.warning("%s was interrupted, and goes on from its checkpoint if it has one here.", plan.title(trial))
    with beating(ledger.database, trial._trial_id):
        try:
            return ledger.finish(trial, outcome_of(plan, trial, ledger))
        except SupersededError:
            logger.warning("%s was ended by another process, so this worker leaves it.", plan.title(trial))
            return ledger.database.patiently(ledger.trials)[trial.number]


@contextmanager
def _collecting() -> Iterator[Callable[[], None]]:
    """Yields a way to free a model, which is in a cycle with its callbacks and may hold gigabytes of replay."""
    is_first = True

    def collect() -> None:
        nonlocal is_first
        gc.collect()
        if is_first:  # That trial has imported as much again.
            gc.freeze()
        is_first = False

    gc.freeze()  # Otherwise each collection walks through all of torch's objects.
    try:
        yield collect
    finally:
        gc.unfreeze()
