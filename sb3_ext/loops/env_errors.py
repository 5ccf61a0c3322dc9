"""Naming the cause when an env's ``step`` or ``reset`` does not return what Gymnasium's API asks for."""

import re
import traceback
from collections.abc import Mapping
from types import FrameType
from typing import Any

import numpy as np

from sb3_ext._errors import UsageError

_STEP_VALUES = (
    "The env's step() returned {count} values, and must return five: observation, reward, terminated, truncated and "
    "info. An env written for the old Gym API returns one done flag in place of terminated and truncated."
)
_RESET_VALUES = (
    "The env's reset() must take seed= and options=, and return two values: the observation and an info dict."
)
WORKER_DIED = (
    "An env's process ended during step(), and any error of its own is printed above. Check that step() returns five "
    "values, with the reward as one number. In a DummyVecEnv, the error is raised here with its cause."
)
_UNPACKING = re.compile(r"(?:not enough|too many) values to unpack \(expected (\d+)(?:, got (\d+))?")
_OLD_RESET = re.compile("to unpack|^cannot unpack|unexpected keyword argument '(seed|options)'")
_LIBRARIES = ("sb3_ext.", "stable_baselines3.", "gymnasium.wrappers.", "gymnasium.core", "gymnasium.utils.")


def require_step_api(step: Any) -> None:
    """Check the result of one env's ``step``."""
    if len(step) != 5:
        raise UsageError(_STEP_VALUES.format(count=len(step)))
    if fault := _fault_in({"reward": step[1], "info": step[4]}):
        raise UsageError(fault)


def explain_step_error(error: Exception) -> None:
    """Raise ``UsageError`` if the error came from handling a wrong result of ``step``.

    Only the frame that failed can tell, since a wrapper further in may have mended what the env itself returned.
    """
    frame, module = _failed_frame(error)
    if not any("trunc" in name for name in frame.f_code.co_varnames):  # It does not take a single env's step apart.
        return
    if (unpacking := _UNPACKING.match(str(error))) and unpacking[1] == "5":
        raise UsageError(_STEP_VALUES.format(count=unpacking[2] or "more than five")) from error
    if module.startswith(_LIBRARIES) and (fault := _fault_in(frame.f_locals)):
        raise UsageError(fault) from error


def explain_reset_error(error: Exception) -> None:
    """Raise ``UsageError`` if the error came from a ``reset`` of the old Gym API."""
    frame, module = _failed_frame(error)
    if module.startswith(_LIBRARIES) and "reset" in frame.f_code.co_name and _OLD_RESET.search(str(error)):
        raise UsageError(_RESET_VALUES) from error


def _failed_frame(error: Exception) -> tuple[FrameType, str]:
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    return frame, frame.f_globals.get("__name__", "")


def _fault_in(values: Mapping[str, Any]) -> str | None:
    reward = values.get("reward", 0.0)
    if reward is None or isinstance(reward, list | tuple) or np.ndim(reward) > 0:
        found = f"an array of the shape {tuple(reward.shape)}" if hasattr(reward, "shape") else repr(reward)
        return f"The env's step() must return its reward as one number, such as reward.item(); got {found}."
    if not isinstance(info := values.get("info", {}), Mapping):
        return f"The env's step() must return its info as a dict, which may be empty; got {type(info).__name__}."
    return None
