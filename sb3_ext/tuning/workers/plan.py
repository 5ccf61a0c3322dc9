"""What a worker needs to know of its work, whether that is a search or a grid."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path

from optuna.pruners import BasePruner, NopPruner
from optuna.trial import FrozenTrial, TrialState

from sb3_ext.config.config import Config


@dataclass(frozen=True)
class Job:
    """A trial's work. Its value is the mean of its runs' scores."""

    runs: dict[Path, Config]
    episodes: int
    evaluation_seed: int
    may_prune: bool = False


class Plan(ABC):
    """It is pickled for the other workers on the machine."""

    unit: str
    """What progress counts."""
    has_a_best: bool
    """Whether its trials compete."""
    total: int

    def __init__(self, trials: list[FrozenTrial]) -> None:
        self._old_failures = {trial.number for trial in trials if trial.state == TrialState.FAIL}

    def _is_open(self, attempts: list[FrozenTrial]) -> bool:
        """Work that failed is tried once more by the next command, since the cause may have been mended."""
        return all(attempt.number in self._old_failures for attempt in attempts)

    @abstractmethod
    def settled(self, trials: list[FrozenTrial]) -> list[FrozenTrial]:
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
