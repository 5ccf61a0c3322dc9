"""Writing and reading the arrays of SB3's replay layout: ``(row, env, ...)``, with rows overwritten in a ring.

A *slot* is one transition, numbered ``row * n_envs + env``.
"""

from typing import Any, NamedTuple

import numpy as np
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.vec_env import VecNormalize

from sb3_ext.buffers.batches import Batch
from sb3_ext.functional.observations import Observations
from sb3_ext.functional.windows import fold_rewards, window_lengths


class Windows(NamedTuple):
    """Runs of consecutive steps, copied out of the buffer."""

    slots: np.ndarray
    """``(batch, n_steps)``, of which only the first ``lengths`` count."""
    lengths: np.ndarray
    lasts: np.ndarray
    observations: Observations
    next_observations: Observations
    rewards: np.ndarray


class Transitions(NamedTuple):
    """Windows of steps, each folded into one transition and normalised."""

    observations: Observations
    actions: np.ndarray
    next_observations: Observations
    terminated: np.ndarray
    rewards: np.ndarray
    discounts: np.ndarray | float
    """Gamma to the length of the window, whether or not it terminated."""

    def as_batch(self, weights: np.ndarray | None) -> Batch[np.ndarray]:
        discounts = np.multiply(~self.terminated, self.discounts, dtype=np.float32)
        return Batch(self.observations, self.actions, self.rewards, discounts, self.next_observations, weights)


def write(storage: Observations, row: int, values: Any) -> None:
    """Put one observation or action per env into a row."""
    if isinstance(storage, dict):
        for key, part in storage.items():
            write(part, row, values[key])
    elif (values := np.asarray(values)).ndim + 1 == storage.ndim:
        storage[row] = values
    else:
        storage[row] = values.reshape(storage.shape[1:])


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
    write(buffer.observations, row, obs)
    write(buffer.next_observations, row, next_obs)
    write(buffer.actions, row, action)
    buffer.rewards[row] = reward
    buffer.dones[row] = done
    handled = buffer.handle_timeout_termination
    for env, info in enumerate(infos):
        buffer.timeouts[row, env] = handled and info.get("TimeLimit.truncated", False)
    buffer.pos = (row + 1) % buffer.buffer_size
    buffer.full = buffer.full or buffer.pos == 0


def cut_episodes(buffer: ReplayBuffer) -> None:
    """End the episodes in flight as a time limit would, so that no window runs on into what is stored next."""
    if buffer.size() > 0:
        running = buffer.dones[buffer.pos - 1] == 0
        buffer.dones[buffer.pos - 1, running] = buffer.timeouts[buffer.pos - 1, running] = 1


def uniform_slots(buffer: ReplayBuffer, count: int) -> np.ndarray:
    """Slots drawn with replacement. Rows first and then envs, so that a seed gives the draws that it gives in SB3."""
    if (size := buffer.size()) == 0:
        raise ValueError("Cannot sample from an empty replay buffer.")
    rows = np.random.randint(0, size, size=count)
    return rows if buffer.n_envs == 1 else rows * buffer.n_envs + np.random.randint(0, buffer.n_envs, size=count)


def take(storage: Any, slots: np.ndarray) -> Any:
    """The entries of an array, or of a dict of arrays, at ``slots``."""
    if isinstance(storage, dict):
        return {key: take(part, slots) for key, part in storage.items()}
    return storage.reshape(-1, *storage.shape[2:]).take(slots, axis=0)


def walk(buffer: ReplayBuffer, slots: np.ndarray, n_steps: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Go on from each slot within its env, as far as the episode, the newest row and ``n_steps`` allow.

    :return: the first three fields of ``Windows``
    """
    windows, lengths, lasts = slots[:, None], np.ones(len(slots), np.int64), slots
    if n_steps > 1:
        windows = (windows + buffer.n_envs * np.arange(n_steps)) % buffer.dones.size
        newest = windows // buffer.n_envs == (buffer.pos - 1) % buffer.buffer_size
        lengths = window_lengths(newest | (buffer.dones.take(windows) != 0))
        lasts = windows[np.arange(len(slots)), lengths - 1]
    return windows, lengths, lasts


def gather(buffer: ReplayBuffer, slots: np.ndarray, n_steps: int) -> Windows:
    windows, lengths, lasts = walk(buffer, slots, n_steps)
    observations, next_observations = take(buffer.observations, slots), take(buffer.next_observations, lasts)
    return Windows(windows, lengths, lasts, observations, next_observations, buffer.rewards.take(windows))


def fold(buffer: ReplayBuffer, windows: Windows, gamma: float, normalizer: VecNormalize | None) -> Transitions:
    """Normalise, and make one transition of each window."""
    slots, lengths, lasts, observations, next_observations, rewards = windows
    if normalizer is not None:
        observations = normalizer.normalize_obs(observations)
        next_observations = normalizer.normalize_obs(next_observations)
        rewards = normalizer.normalize_reward(rewards)  # One by one, since it clips.
    total, discounts = (rewards[:, 0], float(gamma)) if slots.shape[1] == 1 else fold_rewards(rewards, lengths, gamma)
    terminated = buffer.dones.take(lasts) > buffer.timeouts.take(lasts)
    return Transitions(observations, take(buffer.actions, slots[:, 0]), next_observations, terminated, total, discounts)
