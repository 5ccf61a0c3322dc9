"""Variations on Gymnasium's tasks, for the learning benchmark."""

from pathlib import Path
from typing import Any

import gymnasium
import numpy as np


class HiddenVelocities(gymnasium.ObservationWrapper):
    """CartPole, showing only the cart's position and the pole's angle."""

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        self.observation_space = gymnasium.spaces.Box(-5, 5, (2,))

    def observation(self, observation: np.ndarray) -> np.ndarray:
        return observation[::2]


class PaidAtTheGoal(gymnasium.Wrapper):
    """MountainCar, paying 1 at the flag and nothing else."""

    def step(self, action: Any) -> Any:
        observation, _, terminated, truncated, info = self.env.step(action)
        return observation, float(terminated), terminated, truncated, info


def write_mountain_car_expert(path: Path, episodes: int = 20) -> None:
    """The expert pushes in the direction that the car is moving."""
    env, rows = gymnasium.make("MountainCar-v0"), []
    for seed in range(episodes):
        (seen, _), is_over = env.reset(seed=seed), False
        while not is_over:
            following, reward, *ends, _ = env.step(action := 2 * int(seen[1] > 0))
            rows.append((seen, action, reward, following, *ends))
            seen, is_over = following, any(ends)
    names = ("observations", "actions", "rewards", "next_observations", "terminations", "truncations")
    np.savez(path, **dict(zip(names, map(np.array, zip(*rows, strict=True)), strict=True)))
