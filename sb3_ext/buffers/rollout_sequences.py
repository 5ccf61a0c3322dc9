"""Cutting a rollout into sequences, each of which lies within one episode of one env."""

from typing import NamedTuple

import numpy as np
from stable_baselines3.common.buffers import RolloutBuffer

from sb3_ext.buffers import rollouts


class RolloutSequences(NamedTuple):
    """A *slot* is one step, numbered ``step * n_envs + env``."""

    first_slots: np.ndarray
    lengths: np.ndarray
    n_envs: int

    @property
    def is_real(self) -> np.ndarray:
        """It is ``(sequences, time)``, and false where a sequence is shorter than the longest."""
        return np.asarray(np.arange(self.lengths.max()) < self.lengths[:, None])

    @property
    def slots(self) -> np.ndarray:
        """Those of all the steps, one sequence after another."""
        rows, times = self.is_real.nonzero()
        return np.asarray(self.first_slots[rows] + self.n_envs * times)

    def _take(self, index: np.ndarray) -> "RolloutSequences":
        return RolloutSequences(self.first_slots[index], self.lengths[index], self.n_envs)

    def shuffled(self) -> "RolloutSequences":
        return self._take(np.random.permutation(len(self.lengths)))

    def split(self, size: int) -> list["RolloutSequences"]:
        """Divide the sequences, whole and in order, into nearly equal parts of about ``size`` steps."""
        ends = np.cumsum(self.lengths)
        total = int(self.lengths.sum())
        parts = (2 * ends - self.lengths) * -(-total // size) // max(2 * total, 1)  # Each goes where its middle lies.
        return [self._take(parts == part) for part in np.unique(parts)]


def cut(buffer: RolloutBuffer, length: int) -> RolloutSequences:
    """Start a sequence with the rollout, with each episode, and after every ``length`` steps. Leave out reset steps."""
    rollouts.require_full(buffer)
    times = np.arange(buffer.buffer_size)[:, None]
    ages = times - np.maximum.accumulate(np.where(buffer.episode_starts != 0, times, 0))
    envs, steps = np.nonzero((ages % length == 0).T)
    lengths = np.diff(envs * buffer.buffer_size + steps, append=ages.size)
    sequences = RolloutSequences(steps * buffer.n_envs + envs, lengths, buffer.n_envs)
    is_reset = rollouts.reset_flags(buffer)
    return sequences if is_reset is None else sequences._take(~is_reset[steps, envs])
