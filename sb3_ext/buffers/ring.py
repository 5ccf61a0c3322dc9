"""Writing and reading the arrays of SB3's replay layout: ``(row, env, ...)``, with rows overwritten in a ring.

A *slot* is one transition, numbered ``row * n_envs + env``.
"""

from typing import Any, NamedTuple

import numpy as np
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.vec_env import VecNormalize

from sb3_ext.buffers.batches import Batch
from sb3_ext.buffers.infos import TIME_LIMIT, existing
from sb3_ext.functional.observations import Observations, map_parts
from sb3_ext.functional.windows import n_step_returns, window_lengths


class Windows(NamedTuple):
    """Runs of consecutive steps, copied out of the buffer."""

    slots: np.ndarray
    """It has the shape ``(batch, n_steps)``, and only the first ``lengths`` entries of each row are valid."""
    lengths: np.ndarray
    lasts: np.ndarray
    observations: Observations
    next_observations: Observations
    rewards: np.ndarray


class Transitions(NamedTuple):
    """Normalised n-step transitions, each made from one window of steps."""

    observations: Observations
    actions: np.ndarray
    next_observations: Observations
    terminated: np.ndarray
    rewards: np.ndarray
    discounts: np.ndarray | float
    """Gamma to the power of the window's length, whether or not it terminated."""

    def as_batch(self, weights: np.ndarray | None) -> Batch[np.ndarray]:
        discounts = np.multiply(~self.terminated, self.discounts, dtype=np.float32)
        return Batch(self.observations, self.actions, self.rewards, discounts, self.next_observations, weights)


def allocate(buffer: ReplayBuffer, shape: tuple[int, ...] = (), dtype: Any = np.float32) -> np.ndarray:
    return np.zeros((buffer.buffer_size, buffer.n_envs, *shape), dtype)


def allocate_observations(buffer: Any) -> Any:
    shapes = buffer.obs_shape if isinstance(buffer.obs_shape, dict) else tuple(buffer.obs_shape)
    return map_parts(lambda shape, space: allocate(buffer, shape, space.dtype), shapes, buffer.observation_space)


def write(storage: Observations, row: int, values: Any) -> None:
    """Put one observation or action per env into a row."""
    if type(values) is np.ndarray and values.ndim + 1 == storage.ndim:  # type: ignore[union-attr]
        storage[row] = values  # type: ignore[index]
    elif isinstance(storage, dict):
        for key, part in storage.items():
            write(part, row, values[key])
    else:
        storage[row] = np.asarray(values).reshape(storage.shape[1:])


def append(
    buffer: ReplayBuffer,
    obs: Observations,
    next_obs: Observations,
    action: np.ndarray,
    reward: np.ndarray,
    done: np.ndarray,
    infos: list[dict[str, Any]],
) -> None:
    """Store one step of every env."""
    row = buffer.pos
    if type(obs) is type(next_obs) is type(action) is np.ndarray and obs.ndim == 2:  # This is the usual case.
        buffer.observations[row], buffer.next_observations[row] = obs, next_obs
        buffer.actions[row] = action.reshape(len(obs), -1)
    else:
        write(buffer.observations, row, obs)
        write(buffer.next_observations, row, next_obs)
        write(buffer.actions, row, action)
    buffer.rewards[row], buffer.dones[row] = reward, done
    write_timeouts(buffer, infos)
    buffer.pos = row + 1
    if row + 1 == buffer.buffer_size:
        buffer.pos, buffer.full = 0, True


def write_timeouts(buffer: ReplayBuffer, infos: list[dict[str, Any]]) -> None:
    buffer.timeouts[buffer.pos] = 0
    for env, info in existing(infos):
        if info.get(TIME_LIMIT) and buffer.handle_timeout_termination:
            buffer.timeouts[buffer.pos, env] = 1


def cut_episodes(buffer: ReplayBuffer) -> None:
    """Mark the running episodes as truncated, so that no window continues into the steps that are stored next."""
    if buffer.size() > 0:
        running = buffer.dones[buffer.pos - 1] == 0
        buffer.dones[buffer.pos - 1, running] = buffer.timeouts[buffer.pos - 1, running] = 1


def uniform_slots(buffer: ReplayBuffer, count: int) -> np.ndarray:
    """Draw slots with replacement. Rows are drawn before envs, so that a seed gives the same samples as in SB3."""
    if (size := buffer.size()) == 0:
        raise ValueError("Cannot sample from an empty replay buffer.")
    rows = np.random.randint(0, size, size=count)
    return rows if buffer.n_envs == 1 else rows * buffer.n_envs + np.random.randint(0, buffer.n_envs, size=count)


def take(storage: Any, slots: np.ndarray) -> Any:
    """Return the entries of an array, or of a dict of arrays, at ``slots``."""
    if isinstance(storage, dict):
        return {key: take(part, slots) for key, part in storage.items()}
    return storage.reshape(-1, *storage.shape[2:]).take(slots, axis=0)


def find_windows(buffer: ReplayBuffer, slots: np.ndarray, n_steps: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the window that starts at each slot. It ends with the episode, at the newest row, or after ``n_steps``.

    :return: the first three fields of ``Windows``
    """
    windows, lengths, lasts = slots[:, None], np.ones(len(slots), np.int64), slots
    if n_steps > 1:
        windows = (windows + buffer.n_envs * np.arange(n_steps)) % buffer.dones.size
        newest = windows // buffer.n_envs == (buffer.pos - 1) % buffer.buffer_size
        lengths = window_lengths(newest | (buffer.dones.take(windows) != 0))
        lasts = windows[np.arange(len(slots)), lengths - 1]
    return windows, lengths, lasts


def gather_windows(buffer: ReplayBuffer, slots: np.ndarray, n_steps: int) -> Windows:
    windows, lengths, lasts = find_windows(buffer, slots, n_steps)
    observations, next_observations = take(buffer.observations, slots), take(buffer.next_observations, lasts)
    return Windows(windows, lengths, lasts, observations, next_observations, buffer.rewards.take(windows))


def to_transitions(
    buffer: ReplayBuffer, windows: Windows, gamma: float, normalizer: VecNormalize | None
) -> Transitions:
    """Normalise the windows, and turn each into one n-step transition."""
    slots, lengths, lasts, observations, next_observations, rewards = windows
    if normalizer is not None:
        observations = normalizer.normalize_obs(observations)
        next_observations = normalizer.normalize_obs(next_observations)
        rewards = normalizer.normalize_reward(rewards)  # It clips, so it must come before the sum.
    total, discounts = (rewards[:, 0], float(gamma)) if slots.shape[1] == 1 else n_step_returns(rewards, lengths, gamma)
    terminated = buffer.dones.take(lasts) > buffer.timeouts.take(lasts)
    return Transitions(observations, take(buffer.actions, slots[:, 0]), next_observations, terminated, total, discounts)
