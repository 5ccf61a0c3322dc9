"""Small environments whose right answers are known."""

import copy

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from stable_baselines3.common.vec_env import DummyVecEnv

VECTOR = spaces.Box(-1, 1, (3,))
IMAGE = spaces.Box(0, 255, (36, 36, 1), np.uint8)
TORQUE = spaces.Box(np.float32([-2, 0]), np.float32([2, 5]))
TWO_ACTIONS = spaces.Discrete(2)
MIXED = spaces.Dict(position=VECTOR, room=spaces.Discrete(4), doors=spaces.MultiBinary(2))


class Noise(gym.Env):
    """Random observations from any space. Episodes end both ways, and an action outside the space is an error."""

    def __init__(self, observation_space=VECTOR, action_space=TORQUE, time_limit=7, ending=0.08):
        self.observation_space, self.action_space = copy.deepcopy(observation_space), copy.deepcopy(action_space)
        self.time_limit, self.ending = time_limit, ending
        self.actions = []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if seed is not None:
            self.observation_space.seed(seed)
        self.steps = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(np.asarray(action).astype(self.action_space.dtype)), action
        self.actions.append(np.array(action))
        self.steps += 1
        reward = 3 * self.np_random.normal() + float(np.sum(action))
        terminated = bool(self.np_random.random() < self.ending)
        return self.observation_space.sample(), reward, terminated, self.steps >= self.time_limit, {}


class Restricted(Noise):
    """Draws new masks at each step, and fails on an illegal action. A terminal state allows none."""

    def __init__(self, observation_space=VECTOR, action_space=None, **kwargs):
        super().__init__(observation_space, action_space or spaces.Discrete(4), **kwargs)
        space = self.action_space
        is_binary = isinstance(space, spaces.MultiBinary)
        self.sizes = np.full(space.n, 2) if is_binary else np.ravel(space.nvec if space.shape else space.n)
        self.history = []

    def _draw(self):
        parts = [self.np_random.random(size) < 0.4 for size in self.sizes]
        for part in parts:
            part[self.np_random.integers(len(part))] = True
        self.masks = np.concatenate(parts)

    def action_masks(self):
        return self.masks

    def reset(self, *, seed=None, options=None):
        outcome = super().reset(seed=seed)
        self._draw()
        return outcome

    def step(self, action):
        chosen = np.ravel(action - getattr(self.action_space, "start", 0)).astype(int)
        assert self.masks[np.cumsum(self.sizes) - self.sizes + chosen].all(), f"{action} is illegal"
        outcome, before = super().step(action), self.masks
        self._draw()
        self.masks &= not outcome[2]
        self.history.append((before, self.masks))
        return outcome


class BadValueOnce(gym.Wrapper):
    """Puts a given value into the reward or an observation at one step. Step 0 is the first reset."""

    def __init__(self, env, part, value, at):
        super().__init__(env)
        self.part, self.value, self.at, self.count = part, value, at, 0

    def reset(self, **kwargs):
        observation, info = self.env.reset(**kwargs)
        if self.at == self.count == 0:
            observation[1] = self.value
        return observation, info

    def step(self, action):
        observation, reward, terminated, truncated, info = self.env.step(action)
        self.count += 1
        if self.count == self.at:
            terminated, truncated = False, self.part == "final observation"
            if self.part == "reward":
                reward = self.value
            else:
                observation[1] = self.value
        return observation, reward, terminated, truncated, info


class Matching(gym.Env):
    """One step: the best action names the observation's sign, earning 1, and nothing earns more."""

    observation_space = spaces.Box(-1, 1, (1,))

    def __init__(self, action_space):
        self.action_space = copy.deepcopy(action_space)

    def best_action(self, sign):
        if isinstance(self.action_space, spaces.Discrete):
            return self.action_space.start + (sign > 0)
        return self.action_space.low + (self.action_space.high - self.action_space.low) * (0.5 + sign / 4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.sign = self.np_random.choice([-1.0, 1.0])
        return np.float32([self.sign]), {}

    def step(self, action):
        return np.float32([0]), 1 - float(np.mean(np.abs(action - self.best_action(self.sign)))), True, False, {}


class Steady(gym.Env):
    """The same observation and reward for ever, in episodes that end by a time limit or by termination."""

    observation_space = spaces.Box(-1, 1, (1,))

    def __init__(self, action_space, reward=1.0, length=4, terminates=False):
        self.action_space = copy.deepcopy(action_space)
        self.reward, self.length, self.terminates = reward, length, terminates

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return np.float32([1]), {}

    def step(self, action):
        self.steps += 1
        over = self.steps >= self.length
        reward = self.reward(action) if callable(self.reward) else self.reward
        return np.float32([1]), reward, over and self.terminates, over and not self.terminates, {}


class Counter(gym.Env):
    """Observes how many steps it has ever taken, and pays the next such number."""

    observation_space = spaces.Box(0, np.inf, (1,))

    def __init__(self, action_space):
        self.action_space, self.count = copy.deepcopy(action_space), 0

    def reset(self, *, seed=None, options=None):
        return np.float32([self.count]), {}

    def step(self, action):
        self.count += 1
        return np.float32([self.count]), float(self.count), False, False, {}


class Fixed(gym.Env):
    """Pays 1, and never allows the last of its three actions."""

    observation_space, action_space = spaces.Box(0, 1, (1,)), spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), 1.0, False, False, {}

    def action_masks(self):
        return np.array([True, True, False])


def several(make, count=3):
    return DummyVecEnv([make] * count)


class InUnits(gym.Wrapper):
    """The same task in other units: each float ``Box`` becomes ``factor * x + offset``, and rewards are multiplied."""

    def __init__(self, env, factor=1.0, offset=0.0, action_factor=1.0, action_offset=0.0, reward_factor=1.0):
        super().__init__(env)
        self.factor, self.offset, self.reward_factor = factor, offset, reward_factor
        self.action_factor, self.action_offset = action_factor, action_offset
        self.observation_space = self._space(env.observation_space)
        if isinstance(space := env.action_space, spaces.Box):
            self.action_space = spaces.Box(*(action_factor * each + action_offset for each in (space.low, space.high)))

    def _space(self, space):
        if isinstance(space, spaces.Dict):
            return spaces.Dict({key: self._space(part) for key, part in space.items()})
        return spaces.Box(-np.inf, np.inf, space.shape, np.float64) if isinstance(space, spaces.Box) else space

    def converted(self, seen):
        if isinstance(seen, dict):
            return {key: self.converted(part) for key, part in seen.items()}
        return self.factor * seen.astype(np.float64) + self.offset if np.asarray(seen).dtype.kind == "f" else seen

    def reset(self, **kwargs):
        seen, info = self.env.reset(**kwargs)
        return self.converted(seen), info

    def step(self, action):
        if isinstance(space := self.env.action_space, spaces.Box):
            assert self.action_space.contains(action), action
            action = np.clip((action - self.action_offset) / self.action_factor, space.low, space.high)
        seen, reward, *rest = self.env.step(action)
        return self.converted(seen), self.reward_factor * reward, *rest


class Goals(gym.Env):
    """Walks at random, and always wants the same goal."""

    def __init__(self, action_space, factor=1.0):
        self.action_space, self.factor = copy.deepcopy(action_space), factor
        self.observation_space = spaces.Dict(
            {key: spaces.Box(-np.inf, np.inf, (2,), float) for key in ("observation", "achieved_goal", "desired_goal")}
        )

    def _seen(self):
        place = self.factor * self.place
        return {"observation": place, "achieved_goal": place, "desired_goal": self.factor * np.ones(2)}

    def compute_reward(self, achieved, desired, info):
        return -np.abs(achieved - desired).sum(axis=-1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.steps = self.np_random.normal(size=2), 0
        return self._seen(), {}

    def step(self, action):
        self.place, self.steps = self.place + self.np_random.normal(size=2), self.steps + 1
        seen = self._seen()
        return (
            seen,
            float(self.compute_reward(seen["achieved_goal"], seen["desired_goal"], {})),
            False,
            self.steps == 6,
            {},
        )
