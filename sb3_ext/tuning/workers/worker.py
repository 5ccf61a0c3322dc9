"""The loop of one worker: claim a trial, run it, and record its outcome."""

import gc
import logging
import time
from collections.abc import Callable

from optuna.trial import FrozenTrial

from sb3_ext.tuning.errors import SupersededError, TrialsFailedError
from sb3_ext.tuning.study import trial_attrs
from sb3_ext.tuning.study.heartbeat import sending_heartbeats
from sb3_ext.tuning.study.trial_queue import TrialQueue
from sb3_ext.tuning.workers.objective import run_objective
from sb3_ext.tuning.workers.plan import Plan

MAX_FAILURES_IN_A_ROW = 3

logger = logging.getLogger("sb3_ext")


def run_worker(plan: Plan, queue: TrialQueue, should_continue: Callable[[], bool] = lambda: True) -> None:
    """Run trials until the plan is complete. Wait for the last trials of other workers, in case one of them dies.

    :param should_continue: called before each trial
    """
    failures, pause, is_first = 0, 0.0, True
    gc.freeze()  # Otherwise each collection walks through all of torch's objects.
    try:
        while should_continue():
            if (trial := queue.claim(plan.next_trial)) is None:
                if _is_over(plan, queue.trials_with_retries()):
                    return
                time.sleep(pause := min(1.2 * pause or 0.05, 5))
                continue
            attrs = execute_trial(plan, trial, queue).user_attrs
            gc.collect()  # The model is in a reference cycle with its callbacks, and may hold gigabytes of replay.
            if is_first:  # The first trial imports many more modules.
                gc.freeze()
            pause, is_first = 0.0, False
            failures = failures + 1 if trial_attrs.TRACEBACK in attrs else 0
            if failures == MAX_FAILURES_IN_A_ROW:
                summary = f"{failures} {plan.unit} in a row failed, so the worker stops."
                raise TrialsFailedError(f"{summary} The last: {attrs[trial_attrs.ERROR]}")
    finally:
        gc.unfreeze()


def _is_over(plan: Plan, trials: list[FrozenTrial]) -> bool:
    if len(plan.counted(trials)) >= plan.total:
        return True
    return not any(map(trial_attrs.has_worker, trials)) and plan.next_trial(trials) is None


def execute_trial(plan: Plan, trial: FrozenTrial, queue: TrialQueue) -> FrozenTrial:
    """Run a trial that this worker has claimed, and return it as it is then stored in the study."""
    queue.study.pruner = plan.pruner()
    if trial_attrs.is_resumed(trial):
        logger.warning("%s was interrupted, and goes on from its checkpoint if it has one here.", plan.title(trial))
    with sending_heartbeats(queue.database, trial._trial_id):
        try:
            return queue.finish(trial, run_objective(plan, trial, queue))
        except SupersededError:
            logger.warning("%s was ended by another process, so this worker leaves it.", plan.title(trial))
            return queue.trials_with_retries()[trial.number]
