"""Replay of sequences with stored states (Kapturowski et al., 2019). Saved buffers name this class and module."""

from operator import itemgetter
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.buffers import BaseBuffer, ReplayBuffer
from stable_baselines3.common.vec_env import VecNormalize

from sb3_ext._errors import require_known_format
from sb3_ext.buffers import masks, reset_steps, ring
from sb3_ext.buffers.batches import Batch, History, Sequences
from sb3_ext.buffers.memory import require_memory
from sb3_ext.buffers.priorities import Priorities
from sb3_ext.functional.observations import Observations, map_parts, put
from sb3_ext.functional.windows import n_step_returns

FORMAT_VERSION = 2


class SequenceReplayBuffer(reset_steps.HoldsResetSteps, ReplayBuffer):
    """Stores each step once, and cuts each episode into sequences of a fixed length that do not overlap."""

    _masks: np.ndarray | None = None
    _holds_sequences = True  # Callers test for this attribute, since importing the class would import Numba.
    _prioritized = True  # Uniform sampling is by equal priorities.
    _expert: "SequenceReplayBuffer | None" = None
    _preceding: np.ndarray | None = None
    """The actions before the oldest row, once they have been overwritten."""

    def __init__(
        self,
        buffer_size: int,
        observation_space: spaces.Space[Any],
        action_space: spaces.Space[Any],
        device: torch.device,
        n_envs: int,
        state_shape: tuple[int, ...],
    ) -> None:
        require_memory(buffer_size, observation_space, action_space, copies=1, extra=4 * int(np.prod(state_shape)) + 18)
        BaseBuffer.__init__(self, max(buffer_size // n_envs, 1), observation_space, action_space, device, n_envs)
        self.optimize_memory_usage, self.handle_timeout_termination = False, True
        self.observations: Any = ring.allocate_observations(self)
        action_dtype = np.float32 if isinstance(action_space, spaces.Box) else np.int64
        self.actions = ring.allocate(self, (self.action_dim,), action_dtype)
        self.states = ring.allocate(self, state_shape)
        self.rewards, self.dones, self.timeouts = (ring.allocate(self) for _ in range(3))
        self.ages = ring.allocate(self, (), np.int64)
        """For each slot, the number of earlier steps in its episode."""
        self._following = map_parts(lambda part: np.zeros_like(part[:1]), self.observations)
        """The observations after the newest row."""
        self._preceding = None
        self._finals: dict[int, Observations] = {}
        """The final observation of each episode, keyed by the slot of its last step."""
        self._priorities = Priorities(self.dones.size, 0.0)
        self.sequence_length, self.n_steps, self.beta = 1, 1, 0.0

    @classmethod
    def of_episodes(cls, steps: Any) -> "SequenceReplayBuffer":
        """Return a buffer that takes over the arrays of a full one of transitions, from one env. It has no states."""
        buffer = cls(steps.buffer_size, steps.observation_space, steps.action_space, steps.device, 1, (0,))
        for name in ("observations", "rewards", "dones", "timeouts", "_masks", "full"):
            setattr(buffer, name, getattr(steps, name))
        buffer.actions[:] = steps.actions
        rows, ends = np.arange(steps.buffer_size), np.flatnonzero(steps.dones)
        buffer.ages[:, 0] = rows - np.append(0, ends + 1)[np.searchsorted(ends, rows)]
        finals = ring.take(steps.next_observations, ends)
        buffer._finals = {end: map_parts(itemgetter(index), finals) for index, end in enumerate(ends.tolist())}
        buffer._priorities.add(0, steps.buffer_size)
        return buffer

    def configure(self, sequence_length: int, n_steps: int, alpha: float, beta: float) -> None:
        """Apply the model's options. An ``alpha`` of 0 samples uniformly."""
        state, is_new_length = None, sequence_length != self.sequence_length
        if is_new_length or alpha != self._priorities.alpha:
            state = self._priorities.state()
        self.sequence_length, self.n_steps, self.beta = sequence_length, n_steps, beta
        if state is not None:
            self._restore({**state, "values": np.ones_like(state["values"])} if is_new_length else state, alpha)

    def _restore(self, state: dict[str, Any], alpha: float) -> None:
        starts = self.ages[: self.size()].ravel() % self.sequence_length == 0
        self._priorities = Priorities.from_state(
            self.dones.size, state, alpha, only=starts & reset_steps.drawable(self)
        )

    def add(
        self, obs: Any, next_obs: Any, action: np.ndarray, reward: np.ndarray, done: np.ndarray, infos: Any
    ) -> None:
        row, first = self.pos, self.pos * self.n_envs
        self.ages[row] = (self.ages[row - 1] + 1) * (self.dones[row - 1] == 0) if self.size() else 0
        if self._masks is not None:
            self._masks[row] = True  # A model that uses masks overwrites this.
        ring.write(self.observations, row, obs)
        ring.write(self._following, 0, next_obs)
        if self.full:
            self._preceding = self.actions[row].copy()
        ring.write(self.actions, row, action)
        for env in self.dones[row].nonzero()[0].tolist():
            self._finals.pop(first + env, None)
        self.rewards[row], self.dones[row] = reward, done
        ring.write_timeouts(self, infos)
        starts = self.ages[row] % self.sequence_length == 0
        if self._is_reset is not None:
            starts &= reset_steps.record(self)
        self._priorities.add(first, first + self.n_envs, only=starts)
        self.pos = (row + 1) % self.buffer_size
        self.full = self.full or self.pos == 0
        self._store_finals()

    def _store_finals(self) -> None:
        row = (self.pos - 1) % self.buffer_size
        for env in np.flatnonzero(self.dones[row]).tolist():
            self._finals[row * self.n_envs + env] = map_parts(
                lambda part, env=env: part[0, env].copy(), self._following
            )

    def _end_episodes(self) -> None:
        if self.size():
            ring.cut_episodes(self)
            self._store_finals()

    def reset(self) -> None:
        super().reset()
        reset_steps.forget(self)
        self._priorities, self._finals = Priorities(self.dones.size, self._priorities.alpha), {}
        self._preceding = None

    def sample(self, batch_size: int, env: VecNormalize | None = None) -> Any:
        raise TypeError("This buffer holds sequences, which only the recurrent classes can train on.")

    def _sample_slots(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the slots at which the sampled sequences start, and their importance weights."""
        return self._priorities.draw(count, self.beta)

    def update_priorities(self, starts: np.ndarray, errors: np.ndarray, eps: float) -> None:
        self._priorities.update(starts, errors.astype(np.float64), eps)

    def read(
        self,
        starts: np.ndarray,
        weights: np.ndarray,
        burn_in: int,
        gamma: float,
        normalizer: VecNormalize | None,
        *,
        shortens_burn_in: bool = False,
    ) -> Sequences:
        """:param shortens_burn_in: if fewer than ``burn_in`` steps precede a sequence, take those and not none"""
        slots, lengths, lasts = ring.find_windows(self, starts, self.sequence_length + self.n_steps - 1)
        history = self._history(starts, lengths + 1, self._observations_along(starts, lengths, lasts), normalizer)

        # A burn-in reaches into neither another episode nor overwritten rows.
        counts = np.minimum(np.minimum(self.ages.take(starts), self._older_rows(starts)), burn_in)
        counts *= shortens_burn_in | (counts == burn_in)
        firsts = self._shifted(starts, -counts)
        earlier = ring.take(self.observations, self._shifted(firsts[:, None], _padded_times(counts)))

        is_real = np.arange(min(self.sequence_length, lengths.max())) < lengths[:, None]
        rows, times = np.nonzero(is_real)
        windows, spans, ends = ring.find_windows(self, real := slots[rows, times], self.n_steps)
        rewards = self.rewards.take(windows)
        if normalizer is not None:
            rewards = normalizer.normalize_reward(rewards)
        returns, discounts = n_step_returns(rewards, spans, gamma)
        discounts = discounts * (self.dones.take(ends) <= self.timeouts.take(ends))
        before, after = (map_parts(itemgetter((rows, each)), history.observations) for each in (times, times + spans))
        batch: Batch[Any] = Batch(before, ring.take(self.actions, real), returns, discounts, after, weights[rows])
        return Sequences(
            history=history,
            burn_in=self._history(firsts, counts, earlier, normalizer),
            is_real=is_real,
            bootstrap_times=times + spans,
            steps=batch if self._masks is None else masks.attach(batch, self, real),
        )

    def _history(
        self, starts: np.ndarray, lengths: np.ndarray, observations: Observations, normalizer: VecNormalize | None
    ) -> History:
        times = _padded_times(lengths)
        actions = ring.take(self.actions, self._shifted(starts[:, None], times - 1))
        if self._preceding is not None:
            is_oldest = self._older_rows(starts) == 0
            actions[is_oldest, :1] = self._preceding[starts[is_oldest] % self.n_envs, None]
        is_first = self.ages.take(starts)[:, None] + times == 0
        observations = observations if normalizer is None else normalizer.normalize_obs(observations)
        return History(observations, actions, is_first, self.states[np.divmod(starts, self.n_envs)], lengths)

    def _older_rows(self, slots: np.ndarray) -> np.ndarray:
        return np.asarray((slots // self.n_envs - self.pos * self.full) % self.buffer_size)

    def stored_next_observations(self) -> Observations:
        """Return the array that a buffer of transitions has as ``next_observations``."""
        following: Any = map_parts(lambda part: np.roll(part, -1, axis=0), self.observations)
        put(following, self.pos - 1, map_parts(itemgetter(0), self._following))
        for slot, final in self._finals.items():
            put(following, divmod(slot, self.n_envs), final)
        return following  # type: ignore[no-any-return]

    def _observations_along(self, starts: np.ndarray, lengths: np.ndarray, lasts: np.ndarray) -> Observations:
        """Return each window's observations, padded with its next observation, since unwritten rows may be invalid."""
        times = _padded_times(lengths + 1)
        observations: Observations = ring.take(self.observations, self._shifted(starts[:, None], times))
        for row, last in enumerate(lasts.tolist()):
            if (next_obs := self._separate_next_obs(last)) is not None:
                put(observations, (row, slice(lengths[row], None)), next_obs)
        return observations

    def _shifted(self, slots: np.ndarray, steps: np.ndarray) -> np.ndarray:
        return np.asarray((slots + self.n_envs * steps) % self.dones.size)

    def _separate_next_obs(self, slot: int) -> Observations | None:
        """Return the observation after this slot's if it is stored separately, or ``None`` if the next row has it."""
        row, env = divmod(slot, self.n_envs)
        if slot not in self._finals and row == (self.pos - 1) % self.buffer_size:
            return map_parts(lambda part: part[0, env], self._following)
        return self._finals.get(slot)

    def __getstate__(self) -> dict[str, Any]:
        return {**reset_steps.saved_attributes(self, FORMAT_VERSION), "_priorities": self._priorities.state()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        require_known_format("The file", "sequence buffer", state.pop("format_version"), FORMAT_VERSION)
        vars(self).update(state)
        self._restore(state["_priorities"], state["_priorities"]["alpha"])


def _padded_times(lengths: np.ndarray) -> np.ndarray:
    """Return ``(batch, time)`` indices that count from 0, and then repeat each row's last."""
    return np.asarray(np.minimum(np.arange(lengths.max(initial=1)), np.maximum(lengths - 1, 0)[:, None]))
