"""Reading schedules, keeping them in step with their options, and warning of a ``learn`` that starts at one's end."""

import math
import warnings
from collections.abc import Callable
from contextlib import suppress
from operator import attrgetter
from typing import Any

import numpy as np
from stable_baselines3.common.utils import LinearSchedule

from sb3_ext._errors import UsageError
from sb3_ext.features.part import Part

_LEAST_SHARE = 0.05
_MOST_POINTS = 100


def progress_remaining(num_timesteps: int, total_timesteps: int) -> float:
    """Return 1 at the start of training and 0 at its end, and never a number outside those."""
    return min(1.0, max(0.0, 1.0 - num_timesteps / max(total_timesteps, 1)))


def read_schedule(name: str, text: str) -> Callable[[float], float] | None:
    """Parse ``lin_X`` or ``lin_X_Y``. Return ``None`` for a number that was written in quotes."""
    with suppress(ValueError):
        float(text)
        return None
    kind, *ends = text.split("_")
    with suppress(ValueError):
        if kind == "lin" and len(ends) in (1, 2) and all(math.isfinite(float(end)) for end in ends):
            return LinearSchedule(float(ends[0]), float(ends[1]) if ends[1:] else 0.0, 1.0)
    raise UsageError(f"{name} must be a number, lin_X (from X down to 0) or lin_X_Y (from X to Y); got {text!r}.")


class Schedules(Part):
    """SB3 builds a schedule such as ``lr_schedule`` once, from options that a user may assign later."""

    def forget(self) -> None:
        """Take the schedules as they are now to match their options."""
        schedules = self.model._schedule_options
        self._read = attrgetter(*(name for schedule, options in schedules.items() for name in (schedule, *options)))
        self._last = self._read(self.model)

    def follow(self) -> None:
        """Rebuild each schedule whose options have changed since the last call, unless it has been assigned too."""
        if self._read(model := self.model) == self._last:
            return
        earlier = iter(self._last)
        for schedule, options in model._schedule_options.items():
            is_same, values = next(earlier) is getattr(model, schedule), [next(earlier) for _ in options]
            if is_same and values != [getattr(model, option) for option in options]:
                model._check_options()
                getattr(model, f"_setup_{schedule}")()
        self._last = self._read(model)

    def warn_if_exhausted(self, schedules: dict[str, Any], updates: range, total_timesteps: int) -> None:
        """:param updates: the step counts at which this call of ``learn`` will read the schedules"""
        sample = updates[:: len(updates) // _MOST_POINTS + 1]
        for name, schedule in schedules.items():
            if not callable(schedule) or not sample:
                continue
            # A schedule with a warm-up starts at 0, and is measured against its peak.
            first = schedule(1.0) or max(map(schedule, np.linspace(1, 0, 11).tolist()))
            if all(schedule(progress_remaining(steps, total_timesteps)) < _LEAST_SHARE * first for steps in sample):
                warnings.warn(_message(name, first, is_continued=self.model.num_timesteps > 0), stacklevel=2)


def _message(name: str, first: float, *, is_continued: bool) -> str:
    if is_continued:
        cause = (
            "With reset_num_timesteps=False, the schedule counts the earlier steps and reaches its end in each call."
        )
        cure = "Train in one call and use a callback, pass reset_num_timesteps=True to restart the schedule, or assign"
    else:
        cause = "The schedule has all but ended by the time of the first update."
        cure = "Train for more steps, or assign"
    return (
        f"This call of learn() will learn almost nothing, because {name} stays under {_LEAST_SHARE:.0%} of its "
        f"schedule's first value throughout. {cause} {cure} a constant, as in model.{name} = {first / 2:.2g}."
    )
