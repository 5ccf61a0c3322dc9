"""Scores come from whole episodes and the env's own rewards."""

import numpy as np
import pytest
from scipy import stats

from sb3_ext import Agent, runs
from tests.support.runs import SMALL_CNN, train
from tests.support.varied_envs import UNTIDY


@pytest.mark.quick
def test_the_score_is_the_envs_own_whatever_the_wrappers_do():
    wrappers = [
        {"tests.support.registered.Scaled": {"by": 100}},
        {"gymnasium.wrappers.TimeLimit": {"max_episode_steps": 3}},
    ]
    train(env_wrapper=wrappers, normalize=True, env_kwargs={"reward": 2})
    assert runs.evaluate("run", 4) == runs.Score((6, 6, 6, 6), (3, 3, 3, 3), 0)
    assert runs.evaluate("run", 4, best=True).mean_reward == 6


def test_an_atari_episode_is_a_whole_game():
    wrapper = "stable_baselines3.common.atari_wrappers.AtariWrapper"
    constants = {"learning_rate": 1e-4, "clip_range": 0.1}
    train("BreakoutNoFrameskip-v4", timesteps=32, env_wrapper=wrapper, eval_freq=0, **constants, **SMALL_CNN)
    # The game has five lives, and each lasts for at least a hundred frames.
    assert runs.evaluate("run", 1, deterministic=False).lengths[0] > 450


@pytest.mark.quick
def test_an_endless_episode_is_truncated_with_a_warning(caplog):
    train(env_kwargs={"length": -1}, eval_max_steps=7)
    assert runs.evaluate("run", 2) == runs.Score((7, 7), (7, 7), 2)
    assert "2 of 2 episodes had not ended at eval_max_steps=7" in caplog.text


@pytest.mark.quick
def test_a_score_repeats_with_its_seed_and_has_students_interval():
    agent = Agent.load(train("CartPole-v1"))
    score = agent.evaluate(6, seed=1, deterministic=False)
    assert score == agent.evaluate(6, seed=1, deterministic=False) != agent.evaluate(6, seed=2, deterministic=False)
    assert (score.mean_reward, score.std_reward) == pytest.approx((np.mean(score.returns), np.std(score.returns)))
    assert score.confidence_interval == pytest.approx(stats.ttest_1samp(score.returns, 0).confidence_interval())
    assert agent.evaluate(1).confidence_interval is None


@pytest.mark.quick
@pytest.mark.parametrize("settings", [{}, {"normalize": True, "frame_stack": 2}])
def test_scores_and_demonstrations_hold_what_an_untidy_env_gave_and_was_given(settings):
    agent = Agent.load(train(UNTIDY, timesteps=32, **settings))
    with np.load(runs.record_demonstrations(agent, "steps.npz", 2)) as steps:
        assert steps["observations"].ravel().tolist() == [0, 1, 2] * 2
        assert steps["next_observations"].ravel().tolist() == [1, 2, 3] * 2
        assert steps["actions"].sum(axis=1).tolist() == steps["rewards"].tolist()
        assert agent.evaluate(2) == runs.Score((sum(steps["rewards"][:3]),) * 2, (3, 3), 0)
