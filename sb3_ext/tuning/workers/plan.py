"""The interface through which a worker gets its trials, from a search or from a grid."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path

from optuna.pruners import BasePruner, NopPruner
from optuna.trial import FrozenTrial, TrialState

from sb3_ext.config.config import Config
from sb3_ext.tuning.metrics import Metric


@dataclass(frozen=True)
class Job:
    """The runs of one trial. The trial's value is the mean of their scores."""

    runs: dict[Path, Config]
    episodes: int
    evaluation_seed: int
    may_prune: bool = False
    metric: Metric = Metric()  # noqa: RUF009


class Plan(ABC):
    """Decides which trial runs next. It must be picklable, since the other workers on the machine get a copy."""

    unit: str
    """The word for its trials in progress messages."""
    shows_best: bool
    """Whether its trials compete, so that progress shows the best one."""
    total: int

    def __init__(self, trials: list[FrozenTrial]) -> None:
        self._old_failures = {trial.number for trial in trials if trial.state == TrialState.FAIL}

    def _needs_attempt(self, attempts: list[FrozenTrial]) -> bool:
        """Whether the work needs a new trial. The next command retries a failure, whose cause may have been fixed."""
        return all(attempt.number in self._old_failures for attempt in attempts)

    @abstractmethod
    def counted(self, trials: list[FrozenTrial]) -> list[FrozenTrial]:
        """The trials that count towards the total."""

    @abstractmethod
    def next_trial(self, trials: list[FrozenTrial]) -> FrozenTrial | None:
        """A waiting trial, a new one, or ``None`` if there is nothing to start now."""

    @abstractmethod
    def job(self, trial: FrozenTrial) -> Job: ...

    def pruner(self) -> BasePruner:
        return NopPruner()

    def title(self, trial: FrozenTrial) -> str:
        return f"Trial {trial.number}"
