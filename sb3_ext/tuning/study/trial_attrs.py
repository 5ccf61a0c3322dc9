"""The attributes that trials carry, and what their states mean."""

from optuna.trial import FrozenTrial, TrialState

COUNTED = (TrialState.COMPLETE, TrialState.PRUNED)
"""A trial that failed, or whose worker died, has told nothing about its parameters, and uses no budget."""

# User attributes, which `optuna trials` and the dashboard show.
BASELINE, DIVERGED, ERROR, IGNORED, TRACEBACK = "baseline", "diverged", "error", "ignored", "traceback"
# System attributes: ours, then those that Optuna's own queue and retries set.
CONFIG, WORKER = "sb3-ext:config", "sb3-ext:worker"
ENQUEUED, FIRST_ATTEMPT, EARLIER_ATTEMPTS = "fixed_params", "failed_trial", "retry_history"


def first_number(trial: FrozenTrial) -> int:
    """A retry has a number of its own, but the seeds and the folder of the trial that it repeats."""
    return int(trial.system_attrs.get(FIRST_ATTEMPT, trial.number))


def is_attended(trial: FrozenTrial) -> bool:
    """Whether a worker is on it. A trial that was asked for and never passed on is RUNNING too, for ever."""
    return trial.state == TrialState.RUNNING and bool(trial.system_attrs.get(WORKER))


def is_baseline(trial: FrozenTrial) -> bool:
    return bool(trial.user_attrs.get(BASELINE))


def ranked(trials: list[FrozenTrial]) -> list[FrozenTrial]:
    """The complete ones, best first. Of equals, the earlier."""
    return sorted((each for each in trials if each.state == TrialState.COMPLETE), key=lambda each: -each.values[0])


def status_of(trial: FrozenTrial) -> str:
    if DIVERGED in trial.user_attrs:
        return "diverged"
    return "failed" if trial.state == TrialState.FAIL else trial.state.name.lower()
