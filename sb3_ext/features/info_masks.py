"""Action masks that an env gives in ``info["action_mask"]``, as Gymnasium's Taxi and PettingZoo do."""

from collections.abc import Mapping
from typing import Any, SupportsFloat

import gymnasium
import numpy as np

from sb3_ext._errors import OptionError

INFO_KEY = "action_mask"


def mask_in(info: Any) -> np.ndarray:
    """Return a flat copy. For a ``MultiDiscrete``, Gymnasium's mask is a tuple with an array for each part."""
    if not has_mask(info):
        raise OptionError(
            "use_action_masks needs an env with an action_masks() method, or one whose reset() and step() give "
            f"info[{INFO_KEY!r}]. Either has a flag for each action that says whether it is legal. This env gave none."
        )
    return np.hstack(mask) if isinstance(mask := info[INFO_KEY], tuple) else np.array(mask).ravel()


def has_mask(info: Any) -> bool:
    return isinstance(info, Mapping) and info.get(INFO_KEY) is not None


class InfoMasks(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Gives such an env the ``action_masks()`` that sb3-contrib and the commands ask for."""

    def __init__(self, env: gymnasium.Env[Any, Any]) -> None:
        super().__init__(env)
        self._mask: np.ndarray | None = None

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(**kwargs)
        self._mask = mask_in(info) if has_mask(info) else None
        return observation, info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        step = self.env.step(action)
        self._mask = mask_in(step[-1]) if has_mask(step[-1]) else None
        return step

    def action_masks(self) -> np.ndarray:
        return mask_in({INFO_KEY: self._mask})
