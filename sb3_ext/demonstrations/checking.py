"""Checking demonstrations against a model's spaces, and putting them into a replay buffer."""

import math
import os
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space

from sb3_ext._errors import UsageError, suggestion
from sb3_ext.buffers import masks
from sb3_ext.buffers.frame_stacks import stack_frames
from sb3_ext.buffers.replay import ExtReplayBuffer
from sb3_ext.demonstrations import sources
from sb3_ext.demonstrations.sources import Arrays
from sb3_ext.functional.observations import named_parts
from sb3_ext.policies.offsets import action_scaling, named_spaces, stored_action_space

_ROUNDING = 1e-6


def as_buffer(
    source: Any, observation_space: Any, action_space: Any, masked: bool, stacks: Mapping[Any, Any] | None = None
) -> ExtReplayBuffer:
    """Read and check the demonstrations, and return them as a full replay buffer of one env.

    :param stacks: what ``frame_stacks`` gives for the model's env. Single frames are stacked likewise.
    """
    try:
        return _fill_buffer(_Table(sources.read(source)), observation_space, action_space, masked, stacks or {})
    except UsageError as error:
        where = f" in {source}" if isinstance(source, str | os.PathLike) else ""
        raise UsageError(f"Cannot use the demonstrations{where}: {str(error).removesuffix('.')}.") from error.__cause__


class _Table:
    def __init__(self, arrays: Arrays) -> None:
        self.arrays = arrays
        self.rows = len(np.atleast_1d(self._numbers("actions")))
        if not self.rows:
            raise UsageError("they hold no episodes")

    def _numbers(self, name: str) -> np.ndarray:
        if name not in self.arrays:
            hint = suggestion(name, self.arrays).replace("Did you mean", "Is it")
            raise UsageError(f"there is no array {name}, only {', '.join(self.arrays) or 'none'}.{hint}".rstrip(".?"))
        try:
            array = np.asarray(self.arrays[name])
        except ValueError:
            raise UsageError(f"the rows of {name} differ in shape{_first_odd_row(self.arrays[name])}") from None
        if array.dtype.kind not in "biuf":
            raise UsageError(f"{name} must hold numbers, and holds {array.dtype}")
        return array

    def row_size(self, name: str) -> int:
        return math.prod(self._numbers(name).shape[1:])

    def column(self, name: str, space: spaces.Space[Any]) -> np.ndarray:
        """Return the named array, after checking each row against the space. The bounds of floats are not checked."""
        array, shape = _channels_as_in(space, self._numbers(name)), (self.rows, *(space.shape or ()))
        is_column = math.prod(shape[1:]) == 1 and array.shape in ((self.rows,), (self.rows, 1))
        if array.shape != shape and not is_column:
            problem = f"{name} has the shape {array.shape}, and for {self.rows} actions it must be {shape}"
            if array.ndim and len(array) and array.shape[1:] != shape[1:]:
                raise UsageError(f"{problem}: row 0 has the shape {array.shape[1:]}, and not {shape[1:]}")
            raise UsageError(problem)
        array = array.reshape(shape)
        with np.errstate(all="ignore"):
            cast = array.astype(space.dtype)
        _require(name, array, np.isfinite(array) & np.isfinite(cast), "is not finite")
        if cast.dtype.kind != "f":
            low, high = _bounds(space)
            _require(name, array, (cast == array) & (cast >= low) & (cast <= high), f"lies outside {space}")
        return cast


def _first_odd_row(rows: Any) -> str:
    shapes = [np.shape(np.array(row, object)) for row in rows]
    odd = next((index for index, shape in enumerate(shapes) if shape != shapes[0]), None)
    return "" if odd is None else f": row {odd} has the shape {shapes[odd]}, and row 0 has {shapes[0]}"


def _channels_as_in(space: spaces.Space[Any], array: np.ndarray) -> np.ndarray:
    """SB3 puts the channels of the env's images first, so images may come in either order."""
    if array.ndim != 4 or not is_image_space(space):
        return array
    orders = (array, np.moveaxis(array, 3, 1), np.moveaxis(array, 1, 3))
    return next((each for each in orders if each.shape[1:] == space.shape), array)


def _bounds(space: Any) -> tuple[Any, Any]:
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        return space.start, space.start + (space.n if isinstance(space, spaces.Discrete) else space.nvec) - 1
    return getattr(space, "low", 0), getattr(space, "high", 1)


def _require(name: str, array: np.ndarray, is_valid: np.ndarray, problem: str) -> None:
    if not is_valid.all():
        place = tuple(np.argwhere(~is_valid)[0])
        raise UsageError(f"in row {place[0]} of {name}, {array[place]} {problem}")


def _actions(table: _Table, space: Any) -> np.ndarray:
    """Return the actions as replay holds them: scaled to [-1, 1], or counted from 0."""
    if not isinstance(space, spaces.Box):
        return np.asarray(table.column("actions", space) - space.start)
    actions = table.column("actions", spaces.Box(-np.inf, np.inf, space.shape, np.float64))
    half_range, center = action_scaling(space)
    tolerance = _ROUNDING * (half_range + abs(center))
    _require("actions", actions, abs(actions - center) <= half_range + tolerance, f"lies outside {space}")
    return np.asarray(((actions - center) / np.where(half_range, half_range, np.inf)).clip(-1, 1))


def _fill_buffer(
    table: _Table, observation_space: Any, action_space: Any, masked: bool, stacks: Mapping[Any, Any]
) -> ExtReplayBuffer:
    buffer = ExtReplayBuffer(table.rows, observation_space, stored_action_space(action_space), "cpu")
    parts = {}
    for key, space in named_spaces(observation_space):
        names = [name if key is None else f"{name}/{key}" for name in ("observations", "next_observations")]
        stack = stacks.get(key) if table.row_size(names[0]) != math.prod(space.shape or ()) else None
        obs, next_obs = (table.column(name, space if stack is None else stack.observation_space) for name in names)
        parts[key] = space, stack, obs, next_obs
    actions = _actions(table, action_space)
    buffer.actions[:, 0] = actions.reshape(table.rows, -1)
    buffer.rewards[:, 0] = table.column("rewards", spaces.Box(-np.inf, np.inf, ()))

    terminated, truncated = (table.column(name, spaces.Discrete(2)) == 1 for name in ("terminations", "truncations"))
    # An n-step window must stop wherever the next row does not continue this one, whatever the flags say.
    truncated[-1] = True
    for _, _, obs, next_obs in parts.values():
        truncated[:-1] |= (next_obs[:-1] != obs[1:]).any(axis=tuple(range(1, obs.ndim)))
    buffer.dones[:, 0], buffer.timeouts[:, 0] = terminated | truncated, truncated & ~terminated

    for key, (space, stack, obs, next_obs) in parts.items():
        arrays = (obs, next_obs) if stack is None else stack_frames(stack, obs, next_obs, terminated | truncated)
        for storage, array in zip((buffer.observations, buffer.next_observations), arrays, strict=True):
            stored = dict(named_parts(storage))[key]
            stored[:] = _channels_as_in(space, array).reshape(stored.shape)

    if masked:
        masks.allocate(buffer, int(action_space.n))
        assert buffer._masks is not None
        for side, name in enumerate(("action_masks", "next_action_masks")):
            buffer._masks[:, 0, side] = table.column(name, spaces.MultiBinary(int(action_space.n)))
        is_legal = buffer._masks[np.arange(table.rows), 0, 0, actions]
        _require("actions", actions + action_space.start, is_legal, "is not allowed by action_masks")
        choices = buffer._masks[:, 0, 1].sum(axis=1)
        can_continue = (choices > 0) | terminated | truncated
        _require("next_action_masks", choices, can_continue, "actions are allowed in mid-episode")
    buffer.full = True
    return buffer
