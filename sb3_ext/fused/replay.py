"""Reading a batch from a replay buffer's arrays, as ``buffers.ring`` does."""

from typing import NamedTuple

import numpy as np
from stable_baselines3.common.buffers import ReplayBuffer

from sb3_ext._jit import kernel


class Encoded(NamedTuple):
    """A ``Batch`` as contiguous float32 arrays of checked shapes, with the networks' inputs for observations."""

    inputs: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    discounts: np.ndarray
    next_inputs: np.ndarray
    weights: np.ndarray
    """Empty unless the sample is prioritized."""


UNWEIGHTED = np.empty(0, np.float32)
_ARRAYS = "f4[:, :, ::1], f4[:, :, ::1], f4[:, ::1], f4[:, ::1], f4[:, ::1]"


@kernel(f"void({_ARRAYS}, i8[::1], i8, i8, f8, f4[:, ::1], f4[::1], f4[::1], f4[:, ::1])", checked=True)
def _gather(
    observations: np.ndarray,
    next_observations: np.ndarray,
    stored_rewards: np.ndarray,
    dones: np.ndarray,
    timeouts: np.ndarray,
    slots: np.ndarray,
    newest: int,
    n_steps: int,
    gamma: float,
    inputs: np.ndarray,
    rewards: np.ndarray,
    discounts: np.ndarray,
    next_inputs: np.ndarray,
) -> None:
    capacity, n_envs = dones.shape
    for sample in range(len(slots)):
        first, env = divmod(slots[sample], n_envs)
        last, total, discount = first, np.float64(stored_rewards[first, env]), gamma
        for _ in range(n_steps - 1):
            if dones[last, env] or last == newest:
                break
            last = (last + 1) % capacity
            total += discount * stored_rewards[last, env]
            discount *= gamma
        rewards[sample], discounts[sample] = total, 0.0 if dones[last, env] > timeouts[last, env] else discount
        for column in range(inputs.shape[1]):
            inputs[sample, column] = observations[first, env, column]
            next_inputs[sample, column] = next_observations[last, env, column]


def gather(
    buffer: ReplayBuffer, slots: np.ndarray, weights: np.ndarray | None, gamma: float, width: int
) -> Encoded | None:
    """The transitions at ``slots``; ``None`` unless observations are stored as the networks take them."""
    observations, count = buffer.observations, len(slots)
    if (
        getattr(buffer, "_hindsight", None)
        or type(observations) is not np.ndarray
        or observations.shape[2:] != (width,)
    ):
        return None
    inputs, next_inputs = np.empty((count, width), np.float32), np.empty((count, width), np.float32)
    rewards, discounts = np.empty(count, np.float32), np.empty(count, np.float32)
    arrays = observations, buffer.next_observations, buffer.rewards, buffer.dones, buffer.timeouts
    newest = (buffer.pos - 1) % buffer.buffer_size
    try:
        _gather(
            *arrays,
            slots,
            newest,
            int(getattr(buffer, "n_steps", 1)),
            float(gamma),
            inputs,
            rewards,
            discounts,
            next_inputs,
        )
    except TypeError:  # Not contiguous float32.
        return None
    actions = buffer.actions.reshape(-1, buffer.action_dim).take(slots, 0).astype(np.float32, copy=False)
    return Encoded(inputs, actions, rewards, discounts, next_inputs, UNWEIGHTED if weights is None else weights)
