"""A user's own envs, subclasses and rules, none of which is registered. This module must not import torch."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium import spaces

STORE = "tests.support.own:Store"
SMALL_SAC = {"learning_starts": 16, "batch_size": 8, "policy_kwargs.net_arch": [8], "eval_episodes": 1}
SMALL_PPO = {"n_steps": 16, "batch_size": 16, "n_epochs": 1, "policy_kwargs.net_arch": [8], "eval_episodes": 2}


class Store(gym.Env):
    """Pays each price of a random window, less the distance of the action from 1,000 W."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 1000}  # noqa: RUF012

    def __init__(self, prices=None, length=4, limit=2000.0):
        self.prices, self.length, self.limit = np.arange(1000.0, 1020) if prices is None else prices, length, limit
        self.observation_space, self.action_space = spaces.Box(-np.inf, np.inf, (2,)), spaces.Box(0, limit, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.start, self.steps = int(self.np_random.integers(len(self.prices) - self.length)), 0
        return self._observation(), {}

    def _observation(self):
        return np.float32([self.prices[self.start + self.steps], self.steps])

    def step(self, action):
        assert self.action_space.contains(action), action
        reward = float(self.prices[self.start + self.steps]) - abs(float(action[0]) - 1000)
        self.steps += 1
        info = {"is_success": self.start % 2 == 0, "start": self.start, "note": "text"}
        return self._observation(), reward, False, self.steps == self.length, info

    def render(self):
        assert self.render_mode == "rgb_array"
        return np.full((16, 16, 3), 10 * self.steps, np.uint8)


def make_store():
    return Store(length=2)


def perfect(observation):
    return 1000


class Gusty(Store):
    """It draws from NumPy's global generator, as many envs do."""

    def _observation(self):
        return super()._observation() + np.float32(np.random.normal())


class Wandering(gym.Env):
    """Episodes last as long as the action is 0, and each step draws from three kinds of generator."""

    observation_space, action_space = spaces.Box(-np.inf, np.inf, (3,)), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if seed is not None:
            self.own_rng = np.random.default_rng(seed + 7)
        self.steps, self.first = 0, self._observation()
        return self.first, {}

    def _observation(self):
        return np.float32([self.np_random.normal(), self.own_rng.normal(), np.random.normal()])

    def step(self, action):
        self.steps += 1
        return self._observation(), 1.0, bool(action), self.steps == 5, {"first": self.first.sum()}


class Faulty(Store):
    """The training env with the seed 0 does ``FAULT`` on its tenth step. Each notes its process and its closing."""

    def __init__(self):
        super().__init__()
        self.fault, self.count, self.is_first = os.environ.get("FAULT"), 0, False
        Path(f"pid-{os.getpid()}").touch()

    def reset(self, *, seed=None, options=None):
        self.is_first |= seed == 0
        return super().reset(seed=seed)

    def step(self, action):
        self.count += 1
        if self.is_first and self.count == 10:
            getattr(self, self.fault)()
        return super().step(action)

    def raises(self):
        raise ValueError("the valve is stuck")

    def segfaults(self):
        helper = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
        Path(f"pid-{helper.pid}").touch()
        signal.raise_signal(signal.SIGSEGV)

    def hangs(self):
        Path("hanging").touch()
        signal.pause()
        self.hangs()

    def close(self):
        Path(f"closed-{os.getpid()}").touch()
