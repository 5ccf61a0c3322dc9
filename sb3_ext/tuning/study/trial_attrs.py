"""The attributes that are stored on trials, and what a trial's state means."""

from optuna.trial import FrozenTrial, TrialState

COUNTED = (TrialState.COMPLETE, TrialState.PRUNED)
"""The states that use the budget. A trial that failed, or whose worker died, says nothing about its parameters."""

# User attributes, which `optuna trials` and the dashboard show.
BASELINE, DIVERGED, ERROR, IGNORED, TRACEBACK = "baseline", "diverged", "error", "ignored", "traceback"
# System attributes: ours, then those that Optuna's own queue and retries set.
CONFIG, WORKER = "sb3-ext:config", "sb3-ext:worker"
ENQUEUED, FIRST_ATTEMPT, EARLIER_ATTEMPTS = "fixed_params", "failed_trial", "retry_history"


def original_number(trial: FrozenTrial) -> int:
    """A retry has its own number, but uses the seeds and the folder of the trial that it repeats."""
    return int(trial.system_attrs.get(FIRST_ATTEMPT, trial.number))


def has_worker(trial: FrozenTrial) -> bool:
    """Whether a worker is running it. A trial that was asked for and never given to one also stays RUNNING."""
    return trial.state == TrialState.RUNNING and bool(trial.system_attrs.get(WORKER))


def is_resumed(trial: FrozenTrial) -> bool:
    """Whether a worker has trained it before: it has reported a value, or it is a retry."""
    return bool(trial.intermediate_values) or FIRST_ATTEMPT in trial.system_attrs


def is_baseline(trial: FrozenTrial) -> bool:
    return bool(trial.user_attrs.get(BASELINE))


def ranked(trials: list[FrozenTrial]) -> list[FrozenTrial]:
    """Return the complete trials, best first. The earlier trial wins a tie."""
    return sorted((each for each in trials if each.state == TrialState.COMPLETE), key=lambda each: -each.values[0])


def status_of(trial: FrozenTrial) -> str:
    if DIVERGED in trial.user_attrs:
        return "diverged"
    return "failed" if trial.state == TrialState.FAIL else trial.state.name.lower()
