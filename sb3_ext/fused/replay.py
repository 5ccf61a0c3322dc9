"""Reading a batch from a replay buffer's arrays, as ``buffers.ring`` does."""

from typing import Any

import numpy as np
from stable_baselines3.common.buffers import ReplayBuffer

from sb3_ext._jit import kernel
from sb3_ext.buffers import adapter
from sb3_ext.buffers.batches import EncodedBatch
from sb3_ext.buffers.replay import ExtReplayBuffer
from sb3_ext.fused.slots import uniform_slots

UNWEIGHTED = np.empty(0, np.float32)
_NO_FLOATS, _NO_INTEGERS = np.empty((0, 0, 0), np.float32), np.empty((0, 0, 0), np.int64)
_STORED = "f4[:, :, ::1], f4[:, :, ::1], f4[:, :, ::1], i8[:, :, ::1], f4[:, ::1], f4[:, ::1], f4[:, ::1]"


@kernel(f"void({_STORED}, i8[::1], i8, i8, f8, f4[:, ::1], f4[:, ::1], f4[::1], f4[::1], f4[:, ::1])", checked=True)
def _gather(
    observations: np.ndarray,
    next_observations: np.ndarray,
    float_actions: np.ndarray,
    integer_actions: np.ndarray,
    stored_rewards: np.ndarray,
    dones: np.ndarray,
    timeouts: np.ndarray,
    slots: np.ndarray,
    newest: int,
    n_steps: int,
    gamma: float,
    inputs: np.ndarray,
    actions: np.ndarray,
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
        for column in range(actions.shape[1]):
            if len(float_actions):
                actions[sample, column] = float_actions[first, env, column]
            else:
                actions[sample, column] = integer_actions[first, env, column]


class Reader:
    """Draws batches from one plain buffer into the same arrays each time."""

    def __init__(self, buffer: ReplayBuffer, size: int, width: int) -> None:
        self.buffer, self.size = buffer, size
        self._is_ours = type(buffer) is ExtReplayBuffer
        shapes = (size, width), (size, buffer.action_dim), size, size, (size, width)
        inputs, actions, rewards, discounts, next_inputs = (np.empty(shape, np.float32) for shape in shapes)
        self._batch = EncodedBatch(inputs, actions, rewards, discounts, next_inputs, UNWEIGHTED)
        self._slots = np.empty(size, np.int64)

    @staticmethod
    def can_read(buffer: ReplayBuffer, width: int, action_width: int) -> bool:
        """Return whether the buffer stores observations as the networks take them, and samples them unchanged."""
        if not adapter.is_plain(buffer) or getattr(buffer, "_hindsight", None) or isinstance(buffer.observations, dict):
            return False
        floats = buffer.observations, buffer.next_observations, buffer.rewards, buffer.dones, buffer.timeouts
        return (
            (buffer.observations.shape[2:], buffer.action_dim) == ((width,), action_width)
            and all(array.dtype == np.float32 for array in floats)
            and buffer.actions.dtype in (np.float32, np.int64)
            and all(array.flags.carray for array in (*floats, buffer.actions))
            and buffer.dones.size < 2**32
        )

    def draw(self, gamma: float) -> tuple[EncodedBatch, np.ndarray | None]:
        """Return a batch, and its slots if it is prioritized."""
        buffer: Any = self.buffer
        if self._is_ours and buffer._prioritized:
            slots, weights = buffer._sample_slots(self.size)
            return EncodedBatch(*self.read(slots, gamma)[:5], weights), slots
        if (rows := buffer.buffer_size if buffer.full else buffer.pos) == 0:
            raise ValueError("Cannot sample from an empty replay buffer.")
        uniform_slots(rows, buffer.n_envs, self._slots)
        return self.read(self._slots, gamma), None

    def read(self, slots: np.ndarray, gamma: float) -> EncodedBatch:
        buffer: Any = self.buffer
        actions = (buffer.actions, _NO_INTEGERS) if buffer.actions.dtype.kind == "f" else (_NO_FLOATS, buffer.actions)
        stored = buffer.observations, buffer.next_observations, *actions, buffer.rewards, buffer.dones, buffer.timeouts
        newest, n_steps = (buffer.pos - 1) % buffer.buffer_size, int(buffer.n_steps) if self._is_ours else 1
        _gather(*stored, slots, newest, n_steps, float(gamma), *self._batch[:5])  # type: ignore[call-arg]
        return self._batch
