"""Helpers for SB3's rollout buffers, whose ``get`` flattens some arrays in place, env by env."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from operator import attrgetter, itemgetter
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch
from stable_baselines3.common.buffers import DictRolloutBuffer, RolloutBuffer

from sb3_ext._patches import any_foreign
from sb3_ext.buffers.batches import Minibatch, map_arrays
from sb3_ext.buffers.ring import take, write
from sb3_ext.functional.observations import Observations, map_parts

CHUNK_SIZE = 512  # A pass over a whole rollout takes this many observations at once, since images fill memory.
Ending: TypeAlias = tuple[int, int, Observations]
"""The step and the env at which an episode ended, and its final observation."""

_OVERRIDABLE = frozenset({"add", "get", "_get_samples", "compute_returns_and_advantage"})
_METHODS = attrgetter(*_OVERRIDABLE)
_SAMPLED = attrgetter("observations", "actions", "values", "log_probs", "advantages", "returns")
_WRITTEN = attrgetter("observations", "actions", "rewards", "episode_starts", "values", "log_probs")
_SMALL_STEP, _MOST_WAITING = 256, 128
_ESTIMATES = ("values", "advantages", "returns")


class TimeLimit(NamedTuple):
    """A truncated episode, and the discounted value that was added to its last reward."""

    step: int
    env: int
    final_observation: Observations
    bootstrap: np.float32


def is_plain(buffer: RolloutBuffer) -> bool:
    """Return whether the buffer's methods are unmodified, so that its arrays may be used directly."""
    return (
        type(buffer) in (RolloutBuffer, DictRolloutBuffer)
        and vars(buffer).keys().isdisjoint(_OVERRIDABLE)
        and not any_foreign(*_METHODS(type(buffer)))
    )


class Writer:
    """Does what ``buffer.add`` does, but takes values and log-probabilities as arrays.

    :param may_wait: nobody reads the buffer or changes a step's arrays before ``flush``, so that small steps can be
        written many at a time
    """

    def __init__(self, buffer: RolloutBuffer, may_wait: bool) -> None:
        self._buffer, self._is_plain, self._steps = buffer, is_plain(buffer), list[tuple[Any, ...]]()
        is_small = type(buffer.observations) is np.ndarray and buffer.observations[0].size <= _SMALL_STEP
        self._most_waiting = _MOST_WAITING if may_wait and self._is_plain and is_small else 0

    def add(self, *step: Any) -> None:
        """:param step: the observations, actions, rewards, episode starts, values and log-probabilities"""
        if not self._most_waiting:
            (_write if self._is_plain else _add)(self._buffer, *step)
            return
        self._steps.append(step)
        if len(self._steps) == self._most_waiting:
            self.flush()

    def flush(self) -> None:
        if not self._steps:
            return
        buffer, rows = self._buffer, slice(self._buffer.pos, self._buffer.pos + len(self._steps))
        for storage, column in zip(_WRITTEN(buffer), zip(*self._steps, strict=True), strict=True):
            storage[rows] = np.array(column).reshape(-1, *storage.shape[1:])
        buffer.pos, buffer.full, self._steps = rows.stop, rows.stop == buffer.buffer_size, []


def _add(buffer: RolloutBuffer, obs: Any, actions: np.ndarray, *scalars: np.ndarray) -> None:
    rewards, episode_starts, values, log_probs = scalars
    tensors = (torch.as_tensor(array, device=buffer.device) for array in (values[:, None], log_probs))
    buffer.add(obs, actions[:, None] if actions.ndim == 1 else actions, rewards, episode_starts, *tensors)


def _write(buffer: RolloutBuffer, obs: Any, actions: np.ndarray, *scalars: np.ndarray) -> None:
    row = buffer.pos
    write(buffer.observations, row, obs)
    buffer.actions[row] = actions.reshape(buffer.n_envs, -1)
    buffer.rewards[row], buffer.episode_starts[row], buffer.values[row], buffer.log_probs[row] = scalars
    buffer.pos = row + 1
    buffer.full = row + 1 == buffer.buffer_size


def flattened_array(buffer: RolloutBuffer, name: str) -> Any:
    """Return one of the arrays that ``get`` flattens, in flattened order, whether or not ``get`` has run."""
    stored = getattr(buffer, name)
    return stored if buffer.generator_ready else map_parts(buffer.swap_and_flatten, stored)


def reset_flags(buffer: RolloutBuffer) -> np.ndarray | None:
    """Return ``(step, env)`` flags for the steps in which a vector env only reset, or ``None`` if there are none."""
    return getattr(buffer, "_is_reset", None)


def mark_reset_steps(buffer: RolloutBuffer, resets: dict[int, np.ndarray]) -> None:
    """Make each of them an episode of its own with no reward and no value, so that GAE carries nothing across it.

    :param resets: flags for the envs, by the step
    """
    is_reset = None
    if resets:
        is_reset = np.zeros((buffer.buffer_size, buffer.n_envs), bool)
        is_reset[list(resets)] = list(resets.values())
        buffer.rewards[is_reset], buffer.values[is_reset], buffer.episode_starts[is_reset] = 0, 0, 1
    if resets or hasattr(buffer, "_is_reset"):
        vars(buffer)["_is_reset"] = is_reset


def count_transitions(buffer: RolloutBuffer) -> int:
    is_reset = reset_flags(buffer)
    return buffer.buffer_size * buffer.n_envs - (0 if is_reset is None else int(np.count_nonzero(is_reset)))


def without_resets(buffer: RolloutBuffer, numbers: np.ndarray) -> np.ndarray:
    """Return the numbers that belong to transitions. They may be ``(step, env)``, or flattened by ``get``."""
    if (is_reset := reset_flags(buffer)) is None:
        return numbers
    kept: np.ndarray = numbers[~is_reset] if numbers.shape == is_reset.shape else numbers.ravel()[~is_reset.T.ravel()]
    return kept


def even_batch_size(buffer: RolloutBuffer, size: int) -> int:
    """Reset steps would leave a last minibatch of any size. Shrink the size until that one is at least half full."""
    if reset_flags(buffer) is None:
        return size
    count = count_transitions(buffer)
    return next(each for each in range(min(size, count), 0, -1) if not 0 < count % each < each / 2)


def require_full(buffer: RolloutBuffer) -> None:
    if not buffer.full:  # `get` refuses this too, since the remaining rows hold zeros.
        raise AssertionError(
            f"The rollout buffer holds {buffer.pos} of its {buffer.buffer_size} steps. "
            "To change n_steps, pass it to load()."
        )


def shuffled_slots(buffer: RolloutBuffer) -> np.ndarray:
    """Draw one epoch's slots, ``step * n_envs + env``, in the order that ``get`` would, without the reset steps."""
    require_full(buffer)
    order = np.random.permutation(buffer.buffer_size * buffer.n_envs)
    slots = order if buffer.n_envs == 1 else order % buffer.buffer_size * buffer.n_envs + order // buffer.buffer_size
    return slots if (is_reset := reset_flags(buffer)) is None else slots[~is_reset.take(slots)]


def flattened_order(buffer: RolloutBuffer, slots: np.ndarray) -> np.ndarray:
    """Return where these slots lie in an array that ``get`` has flattened."""
    return np.asarray(slots % buffer.n_envs * buffer.buffer_size + slots // buffer.n_envs)


def read_steps(
    buffer: RolloutBuffer, slots: np.ndarray, value_scale: float, extras: dict[str, np.ndarray]
) -> Minibatch[np.ndarray]:
    """:param extras: further fields of the minibatch, each ``(step, env, ...)``"""
    stored: Any = _SAMPLED(buffer)
    if buffer.generator_ready:
        order = flattened_order(buffer, slots)
        observations, actions, *columns = list[Any](map_parts(itemgetter(order), each) for each in stored)
        scalars = np.array([each.ravel() for each in columns], np.float32)
    else:
        observations, actions = take(stored[0], slots), take(stored[1], slots)
        scalars = np.array([each.ravel() for each in stored[2:]], np.float32).take(slots, axis=1)
    if value_scale != 1:
        scalars[::3] /= value_scale  # These are the values and the returns.
    return Minibatch(observations, as_floats(actions), *scalars, **(extras and take(extras, slots)))


def minibatches(
    buffer: RolloutBuffer, size: int, value_scale: float, extras: dict[str, np.ndarray]
) -> Iterator[Minibatch[np.ndarray]]:
    """Yield one epoch of minibatches from a plain buffer, in the order that ``get`` would draw them."""
    whole = read_steps(buffer, slots := shuffled_slots(buffer), value_scale, extras)
    if size >= len(slots):
        yield whole
        return
    for start in range(0, len(slots), size):
        yield map_arrays(whole, itemgetter(slice(start, start + size)))


def as_floats(array: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(array, np.float32)


def unflatten(buffer: RolloutBuffer, flattened: np.ndarray) -> np.ndarray:
    """Reshape one number per sample from flattened order back to ``(step, env)``."""
    return np.ascontiguousarray(flattened.reshape(buffer.n_envs, buffer.buffer_size).T)


def evaluate_observations(buffer: RolloutBuffer, critic: Callable[[Observations], np.ndarray]) -> np.ndarray:
    """Return the critic's value of each of the rollout's observations, as ``(step, env)``."""
    observations, count = flattened_array(buffer, "observations"), buffer.buffer_size * buffer.n_envs
    chunks = (slice(start, start + CHUNK_SIZE) for start in range(0, count, CHUNK_SIZE))
    return unflatten(buffer, np.concatenate([critic(map_parts(itemgetter(rows), observations)) for rows in chunks]))


@contextmanager
def estimates_by_step(buffer: RolloutBuffer) -> Iterator[None]:
    """Within the block, values, advantages and returns are ``(step, env)``, as the buffer's GAE needs them."""
    flattened = _ESTIMATES if buffer.generator_ready else ()
    for name in flattened:
        setattr(buffer, name, unflatten(buffer, getattr(buffer, name)))
    try:
        yield
    finally:
        for name in flattened:
            setattr(buffer, name, buffer.swap_and_flatten(getattr(buffer, name)))
