"""What training writes into a run's folder, and that the run can be repeated from it."""

import json
from pathlib import Path

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from sb3_ext import Agent, runs
from tests.support.algorithms import assert_identical, weights
from tests.support.runs import column, train


def test_a_finished_run_holds_its_record_its_logs_and_two_models():
    folder = train(seed=7, eval_freq=50, tensorboard=True, checkpoint_interval=0)
    names = {"run.json", "config.yml", "model.zip", "best_model.zip", "progress.csv", "evaluations.csv", "tensorboard"}
    assert {path.name for path in folder.iterdir()} - {".lock"} == names
    record = json.loads(Path("run/run.json").read_text())
    assert [record[key] for key in ("format", "status", "seed", "timesteps")] == [1, "finished", 7, 128]
    assert record["versions"]["numpy"] == np.__version__
    assert column("run/evaluations.csv", "timesteps") == [64, 128]
    assert column("run/progress.csv", "rollout/ep_rew_mean")[:4] == [5] * 4
    assert column("run/progress.csv", "train/n_updates") == [1, 2, 3, 4]
    events = EventAccumulator("run/tensorboard").Reload()
    assert [(event.step, event.value) for event in events.Scalars("eval/mean_reward")] == [(64, 5), (128, 5)]
    assert "train/loss" in events.Tags()["scalars"]


@pytest.mark.parametrize("algo", ["dual-clip-ppo", "rainbow"])
def test_evaluations_and_checkpoints_do_not_change_the_weights(algo, backend):
    options = {"n_steps": 32, "batch_size": 16} if algo == "dual-clip-ppo" else {"learning_starts": 20, "batch_size": 8}
    options |= {"backend": backend}
    Path("defaults.yml").write_text("default:")
    extras = {"eval_freq": 30, "eval_episodes": 1, "checkpoint_interval": 0.02}
    runs.train(algo, "CartPole-v1", config="defaults.yml", overrides=options | extras, timesteps=128, seed=1, out="run")
    trained = Agent.load("run").model
    bare = type(trained)("MlpPolicy", "CartPole-v1", seed=1, **options).learn(128)
    assert_identical(weights(trained), weights(bare))


@pytest.mark.quick
def test_a_runs_config_repeats_it(command):
    train("CartPole-v1", seed=None, normalize=True, frame_stack=2, policy_kwargs="dict(activation_fn=nn.ReLU)")
    command("train dual-clip-ppo CartPole-v1 --config run/config.yml --out again")
    assert Path("again/config.yml").read_text() == Path("run/config.yml").read_text()
    assert_identical(*(weights(Agent.load(run).model) for run in ("run", "again")))
    assert "No mistakes" in command("check run/config.yml").out
    assert "written for CartPole-v1" in command("train dual-clip-ppo Acrobot-v1 --config run/config.yml", status=2).err


@pytest.mark.parametrize("algo", ["dqn", "double-dqn"])
def test_a_run_with_hindsight_replay_opens(algo):
    overrides = {"replay_buffer_class": "HerReplayBuffer", "n_envs": 2, "buffer_size": 100}
    runs.train(algo, "tests.support.registered:Goals-v0", overrides=overrides, timesteps=16, seed=0, out="run")
    score = runs.evaluate("run", 5, seed=2_000_000)
    assert [score.mean_reward] == column("run/evaluations.csv", "eval/mean_reward")
