"""An agent acts on raw observations, and can be trained further."""

import numpy as np
import pytest
from stable_baselines3.common.evaluation import evaluate_policy

from sb3_ext import Agent, runs
from tests.support.runs import PPO, SMALL_CNN, train


@pytest.mark.parametrize(
    ("algo", "env_id", "overrides"),
    [
        ("dual-clip-ppo", "Pendulum-v1", {"normalize": True}),
        ("dual-clip-ppo", "Pendulum-v1", {"normalize": True, "frame_stack": 3}),
        ("dual-clip-ppo", "Pendulum-v1", {"vec_env_wrapper": "stable_baselines3.common.vec_env.VecNormalize"}),
        ("dual-clip-ppo", "tests.support.registered:Pictures-v0", {"frame_stack": 2, **SMALL_CNN}),
        ("recurrent-ppo", "Pendulum-v1", {"normalize": True, "policy_kwargs.lstm_hidden_size": 4}),
    ],
)
def test_predict_on_raw_observations_plays_the_episodes_that_evaluate_does(algo, env_id, overrides):
    options = {name: value for name, value in PPO.items() if name != "normalize_returns" or algo == "dual-clip-ppo"}
    options |= {"env_kwargs.max_episode_steps": 12, "eval_freq": 0, **overrides}
    agent = Agent.load(runs.train(algo, env_id, overrides=options, timesteps=32, seed=0))
    env, returns, state = agent.make_env(), [], None
    for episode in range(3):
        (observation, _), first, over = env.reset(seed=None if episode else 5), True, False
        returns.append(0.0)
        while not over:
            action, state = agent.predict(observation, state, episode_start=first)
            observation, reward, terminated, truncated, _ = env.step(action)
            returns[-1], first, over = returns[-1] + float(reward), False, terminated or truncated
    assert tuple(returns) == agent.evaluate(3, seed=5).returns


@pytest.mark.quick
def test_an_agent_serves_sb3s_own_evaluation_and_notices_a_forgotten_state():
    agent = Agent.load(train(normalize=True, frame_stack=2))
    assert evaluate_policy(agent, agent.make_env(), 2) == (5, 0)
    agent.predict(np.zeros(2))
    with pytest.warns(UserWarning, match="Pass back the state"):
        agent.predict(np.zeros(2))


@pytest.mark.quick
def test_an_agent_trains_further_on_its_own_statistics():
    agent = Agent.load(train(normalize=True))
    agent.model.set_env(agent.make_vec_env(training=True))
    agent.model.learn(32, reset_num_timesteps=False)
    assert agent.model.num_timesteps == 160
    assert agent.make_vec_env().obs_rms.count == pytest.approx(162, abs=0.01)
