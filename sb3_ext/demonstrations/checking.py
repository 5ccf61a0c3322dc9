"""Checking demonstrations against a model's spaces, and putting them into a replay buffer."""

import os
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space

from sb3_ext._errors import UsageError, suggestion
from sb3_ext.buffers import masks
from sb3_ext.buffers.replay import ExtReplayBuffer
from sb3_ext.demonstrations import sources
from sb3_ext.demonstrations.sources import Arrays
from sb3_ext.functional.observations import named_parts
from sb3_ext.policies.offsets import named_spaces


def as_buffer(source: Any, observation_space: Any, action_space: Any, masked: bool) -> ExtReplayBuffer:
    """Read and check the demonstrations, and return them as a full replay buffer of one env."""
    try:
        return _fill_buffer(_Table(sources.read(source)), observation_space, action_space, masked)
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
            raise UsageError(f"the rows of {name} differ in shape") from None
        if array.dtype.kind not in "biuf":
            raise UsageError(f"{name} must hold numbers, and holds {array.dtype}")
        return array

    def column(self, name: str, space: spaces.Space[Any]) -> np.ndarray:
        """Return the named array, after checking each row against the space. The bounds of floats are not checked."""
        array, shape = self._numbers(name), (self.rows, *(space.shape or ()))
        if is_image_space(space) and array.shape != shape and array.shape == (shape[0], *shape[2:], shape[1]):
            array = array.transpose(0, 3, 1, 2)  # SB3 does the same with the env's images.
        if array.shape != shape and not (len(shape) == 1 and array.shape == (self.rows, 1)):
            raise UsageError(f"{name} has the shape {array.shape}, and for {self.rows} actions it must be {shape}")
        array = array.reshape(shape)
        with np.errstate(all="ignore"):
            cast = array.astype(space.dtype)
        _require(name, array, np.isfinite(array) & np.isfinite(cast), "is not finite")
        if cast.dtype.kind != "f":
            low, high = _bounds(space)
            _require(name, array, (cast == array) & (cast >= low) & (cast <= high), f"lies outside {space}")
        return cast


def _bounds(space: Any) -> tuple[Any, Any]:
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        return space.start, space.start + (space.n if isinstance(space, spaces.Discrete) else space.nvec) - 1
    return getattr(space, "low", 0), getattr(space, "high", 1)


def _require(name: str, array: np.ndarray, is_valid: np.ndarray, problem: str) -> None:
    if not is_valid.all():
        place = tuple(np.argwhere(~is_valid)[0])
        raise UsageError(f"in row {place[0]} of {name}, {array[place]} {problem}")


def _fill_buffer(
    table: _Table, observation_space: Any, action_space: spaces.Discrete[Any], masked: bool
) -> ExtReplayBuffer:
    buffer, flag = ExtReplayBuffer(table.rows, observation_space, action_space, "cpu"), spaces.Discrete(2)
    for name in ("observations", "next_observations"):
        stored = dict(named_parts(getattr(buffer, name)))
        for key, space in named_spaces(observation_space):
            stored[key][:] = table.column(name if key is None else f"{name}/{key}", space).reshape(stored[key].shape)
    actions = buffer.actions[:, 0, 0] = table.column("actions", action_space) - action_space.start
    buffer.rewards[:, 0] = table.column("rewards", spaces.Box(-np.inf, np.inf, ()))

    terminated, truncated = (table.column(name, flag) == 1 for name in ("terminations", "truncations"))
    # An n-step window must stop wherever the next row does not continue this one, whatever the flags say.
    truncated[-1] = True
    for (_, obs), (_, next_obs) in zip(*map(named_parts, (buffer.observations, buffer.next_observations)), strict=True):
        truncated[:-1] |= (next_obs[:-1] != obs[1:]).any(axis=tuple(range(1, obs.ndim)))
    buffer.dones[:, 0], buffer.timeouts[:, 0] = terminated | truncated, truncated & ~terminated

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
