"""The result of an evaluation."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean, pstdev, stdev
from typing import Any

SUCCESS = "is_success"


@dataclass(frozen=True)
class Score:
    """The episodes of one evaluation."""

    returns: tuple[float, ...]
    """Each episode's sum of rewards."""
    lengths: tuple[int, ...]
    """Each episode's steps."""
    cut_short: int
    """The number of episodes that reached ``eval_max_steps``."""
    final_infos: tuple[dict[str, float], ...] = field(default=(), compare=False, repr=False)
    """The numbers in the ``info`` of each episode's last step."""
    baseline: "Score | None" = None
    """The score of the baseline on the same episodes, if one was asked for."""

    @property
    def episodes(self) -> int:
        """The number of episodes."""
        return len(self.returns)

    @property
    def mean_reward(self) -> float:
        """The mean of the returns."""
        return fmean(self.returns)

    @property
    def std_reward(self) -> float:
        """The standard deviation of the returns, as SB3 reports it."""
        return pstdev(self.returns)

    @property
    def confidence_interval(self) -> tuple[float, float] | None:
        """Student's 95% interval for this one model's mean return; ``None`` after a single episode."""
        return _interval(self.returns)

    @property
    def success_rate(self) -> float | None:
        """The share of the episodes that ended with a true ``info["is_success"]``; ``None`` if none had that key."""
        if not any(SUCCESS in info for info in self.final_infos):
            return None
        return fmean(bool(info.get(SUCCESS)) for info in self.final_infos)

    @property
    def mean_difference(self) -> float | None:
        """The mean return minus the baseline's; ``None`` without a baseline."""
        return None if self.baseline is None else self.mean_reward - self.baseline.mean_reward

    @property
    def difference_interval(self) -> tuple[float, float] | None:
        """Student's paired 95% interval for ``mean_difference``; ``None`` without a baseline or after one episode."""
        if self.baseline is None:
            return None
        return _interval([ours - theirs for ours, theirs in zip(self.returns, self.baseline.returns, strict=True)])

    def as_dict(self) -> dict[str, Any]:
        """Return the figures, ready for JSON. Those of success and of a baseline are there only if they apply."""
        names = ["mean_reward", "std_reward", "episodes", "confidence_interval", "returns", "lengths", "cut_short"]
        names += ["success_rate"] * (self.success_rate is not None)
        if self.baseline is None:
            return {name: getattr(self, name) for name in names}
        names += ["mean_difference", "difference_interval"]
        return {name: getattr(self, name) for name in names} | {"baseline": self.baseline.as_dict()}


def _interval(values: Sequence[float]) -> tuple[float, float] | None:
    from scipy.special import stdtrit

    if len(values) < 2:
        return None
    margin = float(stdtrit(len(values) - 1, 0.975)) * stdev(values) / math.sqrt(len(values))
    return fmean(values) - margin, fmean(values) + margin
