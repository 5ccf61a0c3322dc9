"""Sampling a prioritized batch of 256 CartPole-sized transitions from a full buffer, and updating its priorities."""

from collections.abc import Callable
from typing import Any

import numpy as np


def make_job(size: int, contestant: str) -> Callable[[int], int]:
    generator = np.random.default_rng(0)
    observations, errors = generator.random((size, 4), np.float32), generator.exponential(size=size)
    cycle = (_tianshou if contestant == "tianshou" else _ours)(observations, errors)

    def repeat(count: int) -> int:
        for _ in range(count):
            cycle(errors[:256])
        return count

    return repeat


# Both are filled through their arrays, since ten million calls of `add` would take minutes.


def _ours(observations: np.ndarray, errors: np.ndarray) -> Callable[[np.ndarray], None]:
    from gymnasium import spaces

    from sb3_ext import ExtReplayBuffer

    buffer = ExtReplayBuffer(len(errors), spaces.Box(0, 1, (4,)), spaces.Discrete(2), "cpu", prioritized=True)
    buffer.observations[:, 0] = buffer.next_observations[:, 0] = observations
    buffer.actions[:] = buffer.rewards[:] = buffer.dones[:] = buffer.timeouts[:] = 0
    buffer.full = True
    buffer._priorities.add(0, len(errors))
    buffer.update_priorities(np.arange(len(errors)), errors)
    return lambda new: buffer.update_priorities(buffer.sample(256).indices, new)


def _tianshou(observations: np.ndarray, errors: np.ndarray) -> Callable[[np.ndarray], None]:
    from tianshou.data import Batch, PrioritizedReplayBuffer

    size = len(errors)
    buffer: Any = PrioritizedReplayBuffer(size, alpha=0.6, beta=0.4)
    flags = {name: np.full(size, False) for name in ("terminated", "truncated", "done")}
    buffer.set_batch(Batch(obs=observations, obs_next=observations.copy(), act=np.full(size, 0), rew=errors, **flags))
    buffer._size = size
    buffer.update_weight(np.arange(size), errors)
    return lambda new: buffer.update_weight(buffer.sample(256)[1], new)
