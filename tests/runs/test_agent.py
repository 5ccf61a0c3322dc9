"""An agent acts on raw observations, and can be trained further."""

import json
import re

import numpy as np
import pytest
from stable_baselines3.common.evaluation import evaluate_policy

from sb3_ext import Agent, runs
from tests.support import ROOT
from tests.support.algorithms import weights
from tests.support.runs import PAYING, PPO, SMALL_CNN, train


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
    options |= {"env_kwargs.max_episode_steps": 12, "eval_freq": 0, "learning_rate": 1e-3, **overrides}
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


def test_the_manuals_recipe_trains_a_run_whose_schedules_have_ended():
    settings = {"learning_rate": "lin_0.001", "clip_range": "lin_0.2", "normalize": True}
    agent = Agent.load(train(**settings))
    before = weights(agent.model)
    (recipe,) = re.findall(r"```python\n([^`]*set_env[^`]*)```", (ROOT / "docs/cli.md").read_text("utf-8"))
    exec(recipe.replace("2048", "32"), {"agent": agent})
    assert agent.model.num_timesteps == 160
    assert agent.model.logger.name_to_value["train/clip_range"] == 0.2
    assert max((new - before[name]).abs().max() for name, new in weights(agent.model).items()) > 1e-5


@pytest.mark.quick
def test_numpy_scalars_serve_as_arguments():
    run = train(np.str_(PAYING), seed=np.int64(3), timesteps=np.int32(32), learning_rate=np.float32(3e-4))
    assert json.loads((run / "run.json").read_text())["seed"] == 3
    assert runs.evaluate(run, np.int64(2), seed=np.uint32(1), deterministic=np.True_) == runs.evaluate(run, 2, seed=1)
    assert len(np.load(runs.record_demonstrations(run, None, np.int8(2), seed=np.int64(1)))["rewards"]) == 10
    assert Agent.load(run).make_vec_env(np.int64(2)).num_envs == 2
