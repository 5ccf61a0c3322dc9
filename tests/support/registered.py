"""Envs, wrappers and a callback that tests name as a user would, as in ``tests.support.registered:Paying-v0``."""

import os
import resource
import signal
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.envs import BitFlippingEnv

from tests.support.envs import IMAGE, Noise


class Paying(gym.Env):
    """Pays ``reward`` on each of ``length`` steps, and is drawn in a grey that shows the reward."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012

    def __init__(self, reward=1.0, length=5, fails_at=None, note=None, render_mode=None):
        self.observation_space, self.action_space = spaces.Box(-np.inf, np.inf, (2,)), spaces.Discrete(2)
        self.reward, self.length, self.fails_at, self.note = reward, length, fails_at, note
        self.render_mode, self.steps_ever = render_mode, 0
        self._fail_if("construction")

    def _fail_if(self, moment):
        if moment == self.fails_at:
            raise ValueError("the user's own bug")

    def _observation(self):
        return (50 + 10 * self.np_random.normal(size=2)).astype(np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._fail_if("reset")
        self.steps = 0
        return self._observation(), {}

    def step(self, action):
        self.steps, self.steps_ever = self.steps + 1, self.steps_ever + 1
        self._fail_if(self.steps_ever)
        if self.note:
            print(self.note)
        return self._observation(), self.reward, self.steps == self.length, False, {}

    def render(self):
        return np.full((33, 47, 3), 20 * self.reward, np.uint8)


class Masked(Paying):
    """Only one action is legal at a time."""

    def action_masks(self):
        assert self.steps < self.length, "a terminal state has no mask"
        return np.arange(2) == self.steps % 2

    def step(self, action):
        assert self.action_masks()[action]
        return super().step(action)


class Unrepeatable(Paying):
    def _observation(self):
        return np.frombuffer(os.urandom(2), np.uint8).astype(np.float32)


class Goals(BitFlippingEnv):
    """SB3's env draws its goals from a space's generator, which no checkpoint saves, so this seeds it on each reset."""

    def reset(self, *, seed=None, options=None):
        gym.Env.reset(self, seed=seed)
        return super().reset(seed=int(self.np_random.integers(2**31)))


gym.register("Paying-v0", Paying)
gym.register("Masked-v0", Masked)
gym.register("Goals-v0", lambda: Goals(4))
gym.register("Unrepeatable-v0", Unrepeatable)
gym.register("Pictures-v0", lambda: Noise(IMAGE, spaces.Discrete(2)))


class FaultInjector(gym.Wrapper):
    """With ``FAULT=SIGKILL@300``, the first env of the process raises that signal on its 300th step."""

    is_taken = False

    def __init__(self, env):
        super().__init__(env)
        self.event, _, step = ("" if FaultInjector.is_taken else os.environ.get("FAULT", "")).partition("@")
        self.steps_left, FaultInjector.is_taken = int(step or -1), True

    def step(self, action):
        if self.event:  # The other envs must keep no state of their own across episodes.
            self.steps_left -= 1
            if self.steps_left == 0:
                self._inject()
        return self.env.step(action)

    def _inject(self):
        if self.event == "full disk":
            resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))
        elif self.event == "kill in mid-write":
            os.fsync = lambda descriptor: (os.ftruncate(descriptor, 999), signal.raise_signal(signal.SIGKILL))
        elif self.event == "wait":
            Path("waiting").touch()
            while Path("waiting").exists():
                time.sleep(0.01)
        else:
            for name in self.event.split("+"):
                signal.raise_signal(signal.Signals[name])


class Scaled(gym.RewardWrapper):
    def __init__(self, env, by):
        super().__init__(env)
        self.by = by

    def reward(self, reward):
        return reward * self.by


class Annealing(BaseCallback):
    """A callback that has state of its own, and that changes the model's discount."""

    def __init__(self, every=50):
        super().__init__()
        self.every, self.rollouts = every, 0

    def _on_rollout_start(self):
        self.rollouts += 1

    def _on_step(self):
        if self.n_calls % self.every == 0:
            self.model.gamma = 0.99 - 0.5 * self.rollouts / (self.rollouts + 50)
        return True
