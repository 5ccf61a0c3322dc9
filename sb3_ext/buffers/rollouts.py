"""Working on SB3's rollout buffers, whose ``get`` flattens some arrays in place, env by env."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.buffers import DictRolloutBuffer, RolloutBuffer

from sb3_ext.buffers.ring import take, write_observations
from sb3_ext.functional.observations import Observations, map_parts

_OVERRIDABLE = frozenset({"add", "get", "_get_samples", "compute_returns_and_advantage"})
_ESTIMATES = ("values", "advantages", "returns")


def is_plain(buffer: RolloutBuffer) -> bool:
    """Whether the buffer's arrays may be used directly, because its methods are known to do nothing more."""
    return type(buffer) in (RolloutBuffer, DictRolloutBuffer) and _OVERRIDABLE.isdisjoint(vars(buffer))


def append(
    buffer: RolloutBuffer,
    obs: Any,
    actions: np.ndarray,
    rewards: np.ndarray,
    episode_starts: np.ndarray,
    values: np.ndarray,
    log_probs: np.ndarray,
) -> None:
    """``buffer.add``, for values and log-probabilities that are arrays."""
    if not is_plain(buffer):
        values_column = torch.as_tensor(values[:, None], device=buffer.device)
        actions = actions[:, None] if actions.ndim == 1 else actions
        buffer.add(
            obs, actions, rewards, episode_starts, values_column, torch.as_tensor(log_probs, device=buffer.device)
        )
        return
    row = buffer.pos
    write_observations(buffer.observations, row, obs)
    buffer.actions[row] = actions.reshape(buffer.n_envs, buffer.action_dim)
    buffer.rewards[row] = rewards
    buffer.episode_starts[row] = episode_starts
    buffer.values[row] = values
    buffer.log_probs[row] = log_probs
    buffer.pos = row + 1
    buffer.full = buffer.pos == buffer.buffer_size


def flat(buffer: RolloutBuffer, name: str) -> Any:
    """One of the arrays that ``get`` flattens, in the order that ``get`` gives it, whether or not it has run."""
    stored = getattr(buffer, name)
    return stored if buffer.generator_ready else map_parts(buffer.swap_and_flatten, stored)


def shuffler(buffer: RolloutBuffer) -> Callable[[str], Any]:
    """Draw an order as ``get`` does. Returns a function from an array's name to its samples in that order."""
    order = np.random.permutation(buffer.buffer_size * buffer.n_envs)
    if buffer.generator_ready:
        return lambda name: map_parts(lambda part: part[order], getattr(buffer, name))
    slots = order if buffer.n_envs == 1 else order % buffer.buffer_size * buffer.n_envs + order // buffer.buffer_size
    return lambda name: take(getattr(buffer, name), slots)


def by_step(buffer: RolloutBuffer, flattened: np.ndarray) -> np.ndarray:
    """One number per sample, from the order of ``flat`` back to ``(step, env)``."""
    return np.ascontiguousarray(flattened.reshape(buffer.n_envs, buffer.buffer_size).T)


def observation_chunks(buffer: RolloutBuffer, size: int) -> Iterator[Observations]:
    """All observations in the order of ``flat``, ``size`` at a time."""
    observations = flat(buffer, "observations")
    for start in range(0, buffer.buffer_size * buffer.n_envs, size):
        yield map_parts(lambda part, start=start: part[start : start + size], observations)


@contextmanager
def estimates_by_step(buffer: RolloutBuffer) -> Iterator[None]:
    """Within the block, values, advantages and returns are ``(step, env)``, as the buffer's GAE needs them."""
    flattened = _ESTIMATES if buffer.generator_ready else ()
    for name in flattened:
        setattr(buffer, name, by_step(buffer, getattr(buffer, name)))
    try:
        yield
    finally:
        for name in flattened:
            setattr(buffer, name, buffer.swap_and_flatten(getattr(buffer, name)))
