"""Helpers that interrupt a training, resume it, and compare it with an unbroken one."""

import signal

import gymnasium as gym
import pytest
from stable_baselines3.common.env_util import make_vec_env

from sb3_ext import learn_resumably
from tests.support.algorithms import assert_identical, learned_state

TOTAL = 160


def classic(subject, n_envs=2, **kwargs):
    """Return CartPole or Pendulum envs with short episodes, whichever suits the algorithm."""
    env_id = "CartPole-v1" if isinstance(subject.action_spaces[0], gym.spaces.Discrete) else "Pendulum-v1"
    return make_vec_env(lambda: gym.make(env_id, max_episode_steps=13), n_envs, **kwargs)


def interrupting(model, after):
    """Send Ctrl-C from the env, so that the training has no callback and takes its fastest path."""
    env, steps = model.env.unwrapped.envs[0].unwrapped, iter(range(10**6))
    step = env.step

    def stepping(action):
        if model.num_timesteps >= after and next(steps) == 0:
            signal.raise_signal(signal.SIGINT)
        return step(action)

    env.step = stepping
    return model


def assert_resumes_exactly(make, callback=lambda: None):
    unbroken = make().learn(TOTAL, callback())
    for stop in (41, 101):
        with pytest.raises(KeyboardInterrupt):
            learn_resumably(stopped := interrupting(make(), stop), TOTAL, "checkpoints", callback())
        assert stop < stopped.num_timesteps < TOTAL
    resumed = learn_resumably(make(), TOTAL, "checkpoints", callback())
    assert_identical(learned_state(resumed), learned_state(unbroken))
    assert [episode["r"] for episode in resumed.ep_info_buffer] == [episode["r"] for episode in unbroken.ep_info_buffer]
    assert (resumed.num_timesteps, resumed._n_updates) == (unbroken.num_timesteps, unbroken._n_updates)
    return resumed, unbroken
