"""What a recipe is, and the settings that all recipes share.

A recipe maps the keys of a config to values in a config's form, so a schedule is text such as ``"lin_1e-3_1e-4"``. A
value may also be a function of the ``Task``, which returns ``None`` to leave the class's default.
"""

import math
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space

from sb3_ext.policies.offsets import named_spaces

_WIDEST_ON_CPU = 512
_SMALLEST_FOR_CNN = 36


@dataclass(frozen=True)
class Task:
    """All that a recipe may depend on. The env's name is not part of it."""

    observation_space: spaces.Space[Any]
    action_space: spaces.Space[Any]
    n_envs: int
    has_masks: bool
    chosen: Mapping[str, Any]
    """The user's settings and the recipe's constant ones, by dotted key."""
    timesteps: float = math.inf

    @property
    def has_images(self) -> bool:
        return any(is_image_space(part) for _, part in named_spaces(self.observation_space))

    @property
    def is_continuous(self) -> bool:
        return isinstance(self.action_space, spaces.Box)

    @property
    def action_size(self) -> int:
        """The number of values in one action."""
        return math.prod(self.action_space.shape or ())


class Setting(NamedTuple):
    value: Any
    reason: str


Recipe: TypeAlias = dict[str, Setting]


class WarmUp(NamedTuple):
    """The value of ``learning_starts``: a share of the budget, up to a limit."""

    share: float
    most: int

    def steps(self, timesteps: float) -> int:
        return int(min(self.most, self.share * timesteps))

    def __call__(self, task: Task) -> int:
        return self.steps(task.timesteps)


def constant_values(recipe: Recipe) -> dict[str, Any]:
    return deepcopy({key: value for key, (value, _) in recipe.items() if not callable(value)})


def task_values(recipe: Recipe, task: Task) -> dict[str, Any]:
    """Return the values that depend on the task, for the keys that the user has left open."""
    values = {}
    for key, (value, _) in recipe.items():
        if not callable(value):
            continue
        if key not in task.chosen:
            values[key] = value(task)
        elif isinstance(own := task.chosen[key], dict) and isinstance(found := value(task), dict):
            values[key] = found | own  # SB3 gives an absent network no hidden layer.
    return {key: value for key, value in values.items() if value is not None}


def without(recipe: Recipe, *keys: str) -> Recipe:
    return {key: setting for key, setting in recipe.items() if key not in keys}


def policy_name(observation_space: spaces.Space[Any], aliases: list[str]) -> str:
    """Return the first of a class's policies that suits the observations."""
    is_dict = isinstance(observation_space, spaces.Dict)
    kind = "MultiInput" if is_dict else "Cnn" if is_image_space(observation_space) else "Mlp"
    return next((alias for alias in aliases if alias.startswith(kind)), aliases[0])


def _policy(task: Task) -> str | None:
    space = task.observation_space
    return "MlpPolicy" if is_image_space(space) and sorted(space.shape or ())[1] < _SMALLEST_FOR_CNN else None


def _device(task: Task) -> str | None:
    layers = task.chosen.get("policy_kwargs.net_arch") or []
    widths = [width for part in (layers.values() if isinstance(layers, dict) else [layers]) for width in part]
    is_large = any(isinstance(width, int) and width > _WIDEST_ON_CPU for width in widths)
    return None if task.has_images or is_large else "cpu"


COMMON: Recipe = {
    "policy": Setting(_policy, "The policy follows the observations, but SB3's CNN cannot take a small grid."),
    "normalize_observations": Setting(True, "Networks learn best from inputs of unit size."),
    "normalize_returns": Setting(True, "One learning rate then serves rewards of any size."),
    "device": Setting(
        _device, "A small MLP is fastest on the CPU. With images or wide layers, a GPU is used if present."
    ),
}
MASKS: Recipe = {
    "use_action_masks": Setting(
        lambda task: task.has_masks and not task.is_continuous, "They are on if the env gives masks."
    ),
}
PREVIOUS_ACTION: Recipe = {
    "previous_action": Setting(True, "What is hidden, such as a speed, follows from past actions too."),
}
FALLING_RATE = Setting(
    "lin_1e-3_1e-4", "It starts high to learn fast, and ends low to converge, but above 0 for a second `learn`."
)
