"""The ``VecEnv`` that runs train on."""

from dataclasses import replace
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import data_equivalence
from stable_baselines3.common.envs import BitFlippingEnv
from stable_baselines3.common.vec_env import DummyVecEnv

from sb3_ext import Agent, hub, runs
from sb3_ext.config.loading import load_config
from sb3_ext.config.registry import ALGORITHMS
from sb3_ext.loops.vec_envs import FastDummyVecEnv
from sb3_ext.resuming.state import wrappers_of
from sb3_ext.runs.environments import make_vec_env
from sb3_ext.runs.normalization import statistics_of
from sb3_ext.runs.preparation import prepared
from sb3_ext.runs.training import start_run
from tests.support.algorithms import NEED_BOX_ACTIONS, assert_identical, played, weights
from tests.support.varied_envs import UNSUPPORTED, VARIED

OFF_POLICY = {"learning_starts": 8, "batch_size": 4, "buffer_size": 64, "policy_kwargs.net_arch": [4]}
STACKED = OFF_POLICY | {"normalize": True, "frame_stack": 2, "eval_episodes": 1}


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


@pytest.mark.parametrize(
    ("algo", "settings", "order"),
    [
        ("dual-clip-ppo", {"frame_stack": 2}, "Normalize FrameStack TransposeImage"),
        ("double-dqn", {"frame_stack": 2}, "FrameStack TransposeImage Normalize"),
        ("dqn", {}, "TransposeImage Normalize"),
        # Runs with these settings trained in the first release, and their checkpoints name the wrappers.
        ("double-dqn", {"normalize.norm_obs": True}, "Normalize"),
        ("double-dqn", {"frame_stack": 1, "env_kwargs.observations": "vector"}, "Normalize FrameStack"),
    ],
)
def test_normalisation_comes_last_only_where_replay_needs_it(algo, settings, order):
    config = load_config(
        algo, VARIED, None, {"env_kwargs.observations": "image", "normalize.norm_obs": False}, settings
    )
    names = [type(wrapper).__name__.removeprefix("Vec") for wrapper in wrappers_of(make_vec_env(config, 1, 0))]
    assert names[::-1] == order.split()


@pytest.mark.parametrize("algorithm", [each for each in ALGORITHMS if each.is_off_policy()], ids=lambda each: each.name)
def test_replay_holds_stacks_of_the_envs_own_observations(algorithm):
    settings = STACKED | {"env_kwargs.continuous": algorithm.class_name in NEED_BOX_ACTIONS, "learning_starts": 12}
    if algorithm.name == "dqfd":
        expert = gymnasium.wrappers.FrameStackObservation(gymnasium.make(VARIED), 2)
        np.savez("expert.npz", **played(gymnasium.wrappers.FlattenObservation(expert)))
        settings |= {"demonstrations": "expert.npz", "pretrain_steps": 1}
    with prepared(load_config(algorithm.name, VARIED, None, settings, {"seed": 0})) as (config, model):
        buffer = model.learn(16).replay_buffer
    env, is_over = gymnasium.make(VARIED, **config.settings.env_kwargs), True
    for row in range(16):
        if is_over:
            stack = np.concatenate([np.zeros(3), env.reset(seed=None if row else 0)[0]])
        np.testing.assert_array_equal(buffer.observations[row, 0], stack)
        observation, _, terminated, truncated, _ = env.step(env.action_space.sample())
        stack, is_over = np.concatenate([stack[3:], observation]), terminated or truncated
        if not algorithm.name.startswith("recurrent"):  # It stores each observation only once.
            np.testing.assert_allclose(buffer.next_observations[row, 0], stack, atol=1e-5)
    assert model._n_updates > 0


def test_an_off_policy_run_with_stacked_frames_resumes_plays_and_is_published():
    def interrupt(steps, score):
        if steps == 16:
            raise KeyboardInterrupt

    settings = STACKED | {"env_kwargs.observations": "boxes", "eval_freq": 8, "checkpoint_interval": 0}
    config = load_config("double-dqn", VARIED, None, settings, {"n_timesteps": 24, "seed": 0})
    with pytest.raises(KeyboardInterrupt):
        start_run(config, "stopped", listener=interrupt)
    agent = Agent.load(runs.resume("stopped"))
    assert_identical(weights(agent.model), weights(Agent.load(start_run(config, "whole")).model))
    hub.push("stopped", "you/agent", dry_run="bundle", episodes=1)
    assert Path("bundle/replay.mp4").exists()
    assert Agent.load("bundle", trust_remote_code=True).evaluate(3) == agent.evaluate(3)


def test_an_off_policy_model_with_statistics_of_single_frames_keeps_its_order_of_wrappers():
    config = load_config("double-dqn", VARIED, None, STACKED)
    with prepared(replace(config, algorithm=load_config("ppo", VARIED).algorithm, options={})) as (_, on_policy):
        statistics = statistics_of(on_policy.env)
    with prepared(config) as (_, model):
        model.env = None
    env = Agent(model, config, statistics).make_vec_env()
    assert [type(wrapper).__name__ for wrapper in wrappers_of(env)] == ["VecFrameStack", "VecNormalize"]


def test_rewards_are_normalised_off_policy_when_observations_are_discrete():
    settings = OFF_POLICY | {"normalize.norm_obs": False, "eval_episodes": 1}
    agent = Agent.load(runs.train("double-dqn", "FrozenLake-v1", overrides=settings, timesteps=64, seed=0))
    assert agent.model._episode_num > 0
    assert agent.make_vec_env().ret_rms.count > 64


@pytest.mark.quick
@pytest.mark.parametrize("wrapper", ["None", "stable_baselines3.common.vec_env.VecCheckNan"])
@pytest.mark.parametrize("observations", UNSUPPORTED)
def test_an_unsupported_part_is_refused_by_its_key(command, observations, wrapper):
    settings = f"--set env_kwargs.observations={observations} --set vec_env_wrapper={wrapper} --set normalize=true"
    assert "'mission'" in command(f"train dual-clip-ppo {VARIED} {settings}", status=2).err
    assert not list(Path().iterdir())
