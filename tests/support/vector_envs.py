"""Envs whose episodes are the same whatever the actions, alone and batched, so that stored steps can be compared."""

from functools import partial

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.vector.utils import batch_space
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv

ENV, EPISODE, TIME, IS_FINAL = range(4)
SEEN = spaces.Box(0, 1000, (4,), np.float32)
THREE = spaces.Discrete(3)


def length(env, episode):
    return 1 + (env + 2 * episode) % 5


def outcome(env, episode, time):
    """An observation, a reward and two flags, for numbers or arrays. Odd episodes meet a time limit."""
    ended = time == length(env, episode)
    seen = np.stack([env, episode, time, ended], axis=-1).astype(np.float32)
    return seen, 1.0 + time + env / 4, ended & (episode % 2 == 0), ended & (episode % 2 == 1)


def legal(env, episode, time):
    """Every action but one, and none after a termination."""
    terminated = np.asarray(outcome(env, episode, time)[2])
    return (np.arange(3) != np.asarray(time)[..., None] % 3) & ~terminated[..., None]


class Counting(gymnasium.Env):
    observation_space = SEEN

    def __init__(self, index, action_space=THREE):
        self.index, self.action_space, self.episode = index, action_space, -1

    def reset(self, *, seed=None, options=None):
        self.episode, self.time = self.episode + 1, 0
        return outcome(self.index, self.episode, 0)[0], {"time": 0}

    def step(self, action):
        self.time += 1
        info = {"time": self.time, "is_success": self.episode % 3 == 0}
        return *outcome(self.index, self.episode, self.time), info

    def action_masks(self):
        return legal(self.index, self.episode, self.time)


class BatchedCounting(VectorEnv):
    """Its reset steps pay NaN, and it writes every step into the same arrays."""

    def __init__(self, count=3, action_space=THREE):
        self.metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP}
        self.num_envs, self.single_observation_space, self.single_action_space = count, SEEN, action_space
        self.observation_space, self.action_space = batch_space(SEEN, count), batch_space(action_space, count)
        self.index, self.episode, self.time = np.arange(count), np.full(count, -1), np.zeros(count, int)
        self.seen = np.zeros((count, 4), np.float32)

    def reset(self, *, seed=None, options=None):
        self.episode += 1
        self.time[:] = 0
        self.seen[:] = outcome(self.index, self.episode, self.time)[0]
        return self.seen, {"time": self.time}

    def step(self, actions):
        resets = self.seen[:, IS_FINAL] == 1
        self.episode += resets
        self.time[:] = np.where(resets, 0, self.time + 1)
        self.seen[:], rewards, *flags = outcome(self.index, self.episode, self.time)
        info = {"time": self.time, "is_success": self.episode % 3 == 0, "_is_success": ~resets}
        return self.seen, np.where(resets, np.nan, rewards), *flags, info

    def action_masks(self):
        return legal(self.index, self.episode, self.time)


def counting(kind, count=3, action_space=THREE):
    makers = [partial(Counting, index, action_space) for index in range(count)]
    if kind == "dummy":
        return DummyVecEnv([lambda make=make: Monitor(make()) for make in makers])
    return BatchedCounting(count, action_space) if kind == "batched" else SyncVectorEnv(makers, autoreset_mode=kind)


KINDS = ["batched", "NextStep", "SameStep"]
