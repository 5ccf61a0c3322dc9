"""Tasks for the learning benchmark and the sweeps."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, SupportsFloat

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.envs.classic_control import CartPoleEnv, PendulumEnv


class HiddenVelocities(gymnasium.ObservationWrapper):
    """CartPole, showing only the cart's position and the pole's angle."""

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        self.observation_space = spaces.Box(-5, 5, (2,))

    def observation(self, observation: np.ndarray) -> np.ndarray:
        return observation[::2]


class HiddenAngularVelocity(gymnasium.ObservationWrapper):
    """Pendulum, showing only the cosine and the sine of its angle."""

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        self.observation_space = spaces.Box(-1, 1, (2,))

    def observation(self, observation: np.ndarray) -> np.ndarray:
        return observation[:2]


class ScaledRewards(gymnasium.wrappers.TransformReward):
    def __init__(self, env: gymnasium.Env, factor: float) -> None:
        super().__init__(env, lambda reward: factor * float(reward))


class HeavyTailedRewards(gymnasium.RewardWrapper):
    """Adds noise from Student's t with 1.5 degrees of freedom, which has a mean of 0 and no finite variance."""

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        start = super().reset(seed=seed, options=options)
        # A stream of its own, so that episodes start where they would without the noise.
        (self._noise,) = self.np_random.spawn(1)
        return start

    def reward(self, reward: SupportsFloat) -> float:
        return float(reward) + 5 * self._noise.standard_t(1.5)


class Ladder(gymnasium.Env):
    """On each rung one action climbs and the other falls to the bottom. Only the top pays."""

    def __init__(self, rungs: int = 24) -> None:
        self.observation_space, self.action_space = spaces.Discrete(rungs + 1), spaces.Discrete(2)
        self.climbs, self.successes = np.random.default_rng(0).integers(2, size=rungs), 0

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        self.rung = self.steps = 0
        return 0, {}

    def step(self, action: int) -> Any:
        self.rung, self.steps = (self.rung + 1) * int(action == self.climbs[self.rung]), self.steps + 1
        self.successes += (on_top := self.rung == len(self.climbs))
        return self.rung, float(on_top), on_top, self.steps == 3 * len(self.climbs), {}


class Recall(gymnasium.Env):
    """Shows a sign at first, and pays for naming it at the fifth step."""

    observation_space, action_space = spaces.Box(-1, 1, (2,)), spaces.Discrete(2)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self.sign, self.steps = self.np_random.choice([-1, 1]), 0
        return np.float32([self.sign, 0]), {}

    def step(self, action: int) -> Any:
        self.steps += 1
        is_over = self.steps == 5
        return np.float32([0, self.steps == 4]), float(is_over * self.sign * (2 * action - 1)), is_over, False, {}


class RecallNumber(gymnasium.Env):
    """Shows a number at first, and pays for repeating it at the twelfth step: 1 at best, and 0 with no memory."""

    observation_space, action_space = spaces.Box(-1, 1, (2,)), spaces.Box(-1, 1, (1,))

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self.number, self.steps = self.np_random.uniform(-1, 1), 0
        return np.float32([self.number, 0]), {}

    def step(self, action: np.ndarray) -> Any:
        self.steps += 1
        is_over = self.steps == 12
        reward = float(is_over * (1 - 3 * (action[0] - self.number) ** 2))
        return np.float32([0, self.steps == 11]), reward, is_over, False, {}


gymnasium.register("Ladder-v0", Ladder)
gymnasium.register("Recall-v0", Recall)
gymnasium.register("RecallNumber-v0", RecallNumber)
gymnasium.register("CartPoleNoVel-v1", lambda **kwargs: HiddenVelocities(CartPoleEnv(**kwargs)), max_episode_steps=500)
gymnasium.register(
    "PendulumNoVel-v1", lambda **kwargs: HiddenAngularVelocity(PendulumEnv(**kwargs)), max_episode_steps=200
)


def push_along(observation: np.ndarray) -> float:
    """An expert for MountainCarContinuous, which pushes with full force in the direction that the car is moving."""
    return 1.0 if observation[1] > 0 else -1.0


def demonstrations_of(env: gymnasium.Env, expert: Callable[[Any], Any], episodes: int) -> dict[str, Any]:
    rows = []
    for seed in range(episodes):
        (seen, _), is_over = env.reset(seed=seed), False
        while not is_over:
            following, reward, *ends, _ = env.step(action := expert(seen))
            rows.append((seen, action, reward, following, *ends))
            seen, is_over = following, any(ends)
    names = ("observations", "actions", "rewards", "next_observations", "terminations", "truncations")
    return dict(zip(names, map(np.array, zip(*rows, strict=True)), strict=True))


def write_mountain_car_expert(path: Path, episodes: int = 20) -> None:
    """The expert pushes in the direction that the car is moving."""
    np.savez(path, **demonstrations_of(gymnasium.make("MountainCar-v0"), lambda seen: 2 * int(seen[1] > 0), episodes))
