"""Hindsight experience replay, which relabels transitions with achieved goals (Andrychowicz et al., 2017)."""

from copy import deepcopy
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.vec_env import VecEnv

from sb3_ext._errors import OptionError
from sb3_ext.buffers import ring

_STRATEGIES = ("future", "final", "episode")
_GOAL_KEYS = {"achieved_goal", "desired_goal"}
_RUNNING = np.iinfo(np.int64).max


class Hindsight:
    """Tracks the first and last *time* of each slot's episode. A time counts rows from the first one ever stored.

    Only the stored part of an episode counts: a running one ends at the newest row, and a partly overwritten one
    starts at the oldest. So every slot can be relabelled, and sampling never has to avoid any.
    """

    def __init__(self, buffer: ReplayBuffer, strategy: Any, n_sampled_goal: int, copy_info_dict: bool) -> None:
        self.strategy = str(getattr(strategy, "name", strategy)).lower()
        if self.strategy not in _STRATEGIES:
            raise OptionError(f"goal_selection_strategy must be 'future', 'final' or 'episode'; got {strategy!r}.")
        if not n_sampled_goal >= 0:
            raise OptionError(f"n_sampled_goal must be at least 0; got {n_sampled_goal!r}.")
        space = buffer.observation_space
        if not isinstance(space, spaces.Dict) or not set(space.spaces) >= _GOAL_KEYS:
            raise OptionError(f"Hindsight needs Dict observations with achieved_goal and desired_goal; got {space}.")
        self.share = n_sampled_goal / (n_sampled_goal + 1)
        self.infos = np.full(buffer.dones.shape, None) if copy_info_dict else None
        self.firsts, self.lasts = np.zeros((2, *buffer.dones.shape), np.int64)
        self.running_since = np.zeros(buffer.n_envs, np.int64)
        self.time = 0

    @classmethod
    def from_stock(cls, buffer: ReplayBuffer, her: Any) -> "Hindsight":
        """Build the state for a buffer that took over a ``HerReplayBuffer``'s arrays, finding episodes by ``dones``."""
        hindsight = cls(buffer, her.goal_selection_strategy, her.n_sampled_goal, her.copy_info_dict)
        hindsight.time = hindsight.running_since[:] = oldest = buffer.pos if buffer.full else 0
        for row in (oldest + np.arange(buffer.size())) % buffer.buffer_size:
            hindsight.record(buffer.dones[row], her.infos[row])
        return hindsight

    def record(self, dones: np.ndarray, infos: list[dict[str, Any]]) -> None:
        row = self.time % len(self.firsts)
        self.firsts[row], self.lasts[row] = self.running_since, _RUNNING
        if self.infos is not None:
            self.infos[row] = deepcopy(list(infos))
        self.time += 1
        self.end_episodes(dones)

    def end_episodes(self, ended: np.ndarray) -> None:
        capacity = len(self.firsts)
        for env in np.flatnonzero(ended):
            times = np.arange(max(self.running_since[env], self.time - capacity), self.time)
            self.lasts[times % capacity, env] = self.time - 1
            self.running_since[env] = self.time

    def goal_slots(self, slots: np.ndarray) -> np.ndarray:
        """For each slot, choose a slot of the same episode whose next observation holds the new goal."""
        capacity, n_envs = self.firsts.shape
        newest, (rows, envs) = self.time - 1, np.divmod(slots, n_envs)
        times = np.minimum(self.lasts.take(slots), newest)
        if self.strategy == "future":
            times = np.random.randint(newest - (newest - rows) % capacity, times + 1)
        elif self.strategy == "episode":
            times = np.random.randint(np.maximum(self.firsts.take(slots), self.time - capacity), times + 1)
        chosen: np.ndarray = times % capacity * n_envs + envs
        return chosen

    def relabel(self, buffer: Any, windows: ring.Windows, env: VecEnv | None) -> None:
        """Give a fraction of the windows one new goal each, and recompute all their rewards."""
        if env is None:
            raise AssertionError("Hindsight needs an env to compute rewards. Call the buffer's set_env().")
        chosen = np.flatnonzero(np.random.random(len(windows.slots)) < self.share)
        if len(chosen) == 0:
            return
        achieved = buffer.next_observations["achieved_goal"]
        goals = ring.take(achieved, self.goal_slots(windows.slots[chosen, 0]))
        for observations in (windows.observations, windows.next_observations):
            observations["desired_goal"][chosen] = goals

        rows, steps = np.nonzero(np.arange(windows.slots.shape[1]) < windows.lengths[chosen, None])
        slots = windows.slots[chosen[rows], steps]
        infos: Any = [{} for _ in slots] if self.infos is None else deepcopy(self.infos.take(slots))
        (rewards,) = env.env_method("compute_reward", ring.take(achieved, slots), goals[rows], infos, indices=[0])
        if np.size(rewards) != len(slots):
            raise ValueError(f"The env's compute_reward must give one reward per goal; it gave {np.shape(rewards)}.")
        windows.rewards[chosen[rows], steps] = np.ravel(rewards)
