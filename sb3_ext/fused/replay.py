"""Reading a batch from a replay buffer's arrays, as ``buffers.ring`` does."""

import math
from operator import attrgetter
from typing import Any

import numpy as np
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.vec_env import VecNormalize

from sb3_ext.buffers import adapter
from sb3_ext.buffers.batches import EncodedBatch
from sb3_ext.buffers.replay import ExtReplayBuffer
from sb3_ext.functional.moments import CONSTANT_SHARE, LARGEST_SCORE
from sb3_ext.fused import normalization
from sb3_ext.fused.graph.capture import Graph
from sb3_ext.fused.graph.entry import graph_kernel
from sb3_ext.fused.kernels.arrays import clip, inverse_std
from sb3_ext.fused.slots import uniform_slots

UNWEIGHTED = np.empty(0, np.float32)
_RAW_REWARDS, _RAW_OBSERVATIONS, _STANDARD_SCORES = (1, math.inf), (0, 0, math.nan), (0, CONSTANT_SHARE, LARGEST_SCORE)
ARRAY_NAMES = "observations", "next_observations", "actions", "rewards", "dones", "timeouts"
_ARRAYS = attrgetter(*ARRAY_NAMES)


@graph_kernel(
    "void(f4[:, ::1], f4[:, ::1], f4[:, ::1], i8[::1], i8, i8, f8, f8, f8, f8, i8[::1], f4[::1], f4[::1])", checked=True
)
def _fold_windows(
    stored_rewards: np.ndarray,
    dones: np.ndarray,
    timeouts: np.ndarray,
    slots: np.ndarray,
    newest: int,
    n_steps: int,
    gamma: float,
    return_scale: float,
    reward_std: float,
    reward_limit: float,
    lasts: np.ndarray,
    rewards: np.ndarray,
    discounts: np.ndarray,
) -> None:
    """Find the last slot of each n-step window, its sum of normalised rewards, and its discount."""
    capacity, n_envs = dones.shape
    for sample in range(len(slots)):
        row, env = divmod(slots[sample], n_envs)
        total, discount = 0.0, 1.0
        for step in range(n_steps):
            total += discount * clip(stored_rewards[row, env] / reward_std, reward_limit)
            discount *= gamma
            if dones[row, env] or row == newest or step == n_steps - 1:
                break
            row = (row + 1) % capacity
        lasts[sample], rewards[sample] = row * n_envs + env, total / return_scale
        discounts[sample] = 0.0 if dones[row, env] > timeouts[row, env] else discount


@graph_kernel("void(f4[:, ::1], f8[:, ::1], i8[:, ::1], i8[::1], f8[::1], f8[::1], f8, f8, f8, f4[:, ::1])")
def _take(
    floats: np.ndarray,
    doubles: np.ndarray,
    integers: np.ndarray,
    slots: np.ndarray,
    means: np.ndarray,
    variances: np.ndarray,
    eps: float,
    constant_share: float,
    limit: float,
    out: np.ndarray,
) -> None:
    """Copy rows of the one array that has any. Unless ``limit`` is NaN, normalise them by a mean and a variance."""
    width = out.shape[1]
    values, inverse_stds = np.empty(width), np.empty(width)
    for column in range(0 if math.isnan(limit) else width):
        inverse_stds[column] = inverse_std(means[column], variances[column] + eps, constant_share)
    for sample in range(len(slots)):
        slot = slots[sample]
        for column in range(floats.shape[1]):
            values[column] = floats[slot, column]
        for column in range(doubles.shape[1]):
            values[column] = doubles[slot, column]
        for column in range(integers.shape[1]):
            values[column] = integers[slot, column]
        for column in range(0 if math.isnan(limit) else width):
            values[column] = clip((values[column] - means[column]) * inverse_stds[column], limit)
        for column in range(width):
            out[sample, column] = values[column]


_DTYPES = (np.float32, np.float64, np.int64)


def _by_dtype(stored: np.ndarray) -> list[np.ndarray]:
    """Return the first three arguments of ``_take``."""
    rows = stored.reshape(-1, stored.shape[2])
    return [rows if stored.dtype == dtype else np.empty((0, 0), dtype) for dtype in _DTYPES]


class Reader:
    """Draws batches from one plain buffer into the same arrays each time.

    :param moments: with no ``VecNormalize``, views of the policy's own means and variances, if it has any
    """

    def __init__(self, buffer: Any, size: int, normalizer: VecNormalize | None, moments: Any = None) -> None:
        self._buffer, self._normalizer, self._arrays = buffer, normalizer, _ARRAYS(buffer)
        self._is_ours, width = type(buffer) is ExtReplayBuffer, buffer.observations.shape[2]
        shapes = (size, width), (size, buffer.action_dim), size, size, (size, width)
        arrays: Any = [np.empty(shape, np.float32) for shape in (*shapes, size)]
        self._weighted = EncodedBatch(*arrays)
        self._uniform = self._weighted._replace(weights=UNWEIGHTED)
        self._slots, self._numbers = np.empty(size, np.int64), [0.0] * 9
        self._moments = np.empty((2, width)) if moments is None else moments
        self._scales = _RAW_REWARDS + (_RAW_OBSERVATIONS if moments is None else _STANDARD_SCORES)
        self._graph = Graph()
        self.read(self._graph)
        self.unread: EncodedBatch | None = None
        """The last batch that was drawn, unless its arrays have been filled."""

    def read(self, graph: Graph) -> None:
        """Add the calls that fill the arrays of the last batch drawn."""
        inputs, actions, rewards, discounts, next_inputs = self._uniform[:5]
        numbers, lasts = graph.read(9, self._numbers.copy), np.empty_like(self._slots)
        folding, scoring = numbers[:6], (*self._moments, *numbers[6:])
        graph.add(_fold_windows, *self._arrays[3:], self._slots, *folding, lasts, rewards, discounts)
        graph.add(_take, *_by_dtype(self._arrays[0]), self._slots, *scoring, inputs)
        graph.add(_take, *_by_dtype(self._arrays[1]), lasts, *scoring, next_inputs)
        graph.add(_take, *_by_dtype(self._arrays[2]), self._slots, *self._moments, *_RAW_OBSERVATIONS, actions)

    @staticmethod
    def can_read(buffer: ReplayBuffer, normalizer: VecNormalize | None, width: int, action_width: int) -> bool:
        """Return whether the buffer stores observations as the networks take them, but for stock normalisation."""
        if not adapter.is_plain(buffer) or getattr(buffer, "_hindsight", None) or isinstance(buffer.observations, dict):
            return False
        if normalizer is not None and not normalization.is_stock(normalizer):
            return False
        arrays, slots = _ARRAYS(buffer), (buffer.buffer_size, buffer.n_envs)
        return (
            [array.shape for array in arrays] == [(*slots, width)] * 2 + [(*slots, action_width)] + [slots] * 3
            and all(array.dtype in _DTYPES for array in arrays[:3])
            and all(array.dtype == np.float32 for array in arrays[3:])
            and all(array.flags.carray for array in arrays)
            and buffer.dones.size < 2**32
        )

    def draw(self, gamma: float, return_scale: float = 1, reads: bool = True) -> tuple[EncodedBatch, np.ndarray | None]:
        """Return a batch, and its slots if it is prioritized.

        :param reads: fill the batch now. Otherwise the update's own graph does, which saves a call.
        """
        buffer, batch, slots, n_steps = self._buffer, self._uniform, None, 1
        if self._is_ours and (buffer._prioritized or buffer._n_resets):
            drawn, weights = buffer._sample_slots(len(self._slots))
            self._slots[:] = drawn
            if weights is not None:
                batch, slots, self._weighted.weights[:] = self._weighted, drawn, weights
        elif rows := buffer.buffer_size if buffer.full else buffer.pos:
            uniform_slots(rows, buffer.n_envs, self._slots)
        else:
            raise ValueError("Cannot sample from an empty replay buffer.")
        if self._is_ours:
            n_steps = buffer.n_steps
        scales = self._scales if self._normalizer is None else self._normalization()
        self._numbers[:] = ((buffer.pos - 1) % buffer.buffer_size, n_steps, gamma, return_scale) + scales  # noqa: RUF005
        self.unread = None if reads else batch
        if reads:
            self._graph.run()
        return batch, slots

    def _normalization(self) -> tuple[float, ...]:
        """Return the rewards' standard deviation and limit, and the scalars that ``_take`` needs."""
        env: Any = self._normalizer
        if env.norm_obs:
            self._moments[0], self._moments[1] = env.obs_rms.mean, env.obs_rms.var
        rewards = (math.sqrt(env.ret_rms.var + env.epsilon), env.clip_reward) if env.norm_reward else (1, math.inf)
        return *rewards, env.epsilon, 0, env.clip_obs if env.norm_obs else math.nan
