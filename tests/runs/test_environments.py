"""The ``VecEnv`` that runs train on."""

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import data_equivalence
from stable_baselines3.common.envs import BitFlippingEnv
from stable_baselines3.common.vec_env import DummyVecEnv

from sb3_ext.loops.env_step import FastDummyVecEnv


@pytest.mark.parametrize("name", ["FrozenLake-v1", "Blackjack-v1", "Pendulum-v1", None])
def test_fast_dummy_vec_env_steps_as_sb3s_does(name):
    def make():
        return gymnasium.make(name, max_episode_steps=3) if name else BitFlippingEnv(3, max_steps=3)

    ours, theirs = envs = [cls([make] * 2) for cls in (FastDummyVecEnv, DummyVecEnv)]
    for env in envs:
        env.seed(0)
        env.reset()
    ours.action_space.seed(0)
    for _ in range(12):
        actions = np.array([ours.action_space.sample() for _ in range(2)])
        assert data_equivalence(ours.step(actions), theirs.step(actions), exact=True)
