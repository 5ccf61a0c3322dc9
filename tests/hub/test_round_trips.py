"""What is pulled is what was pushed."""

import json
import pickle
import random
from pathlib import Path

import numpy as np
import pytest
import stable_baselines3 as sb3
from stable_baselines3.common.noise import OrnsteinUhlenbeckActionNoise
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

import sb3_ext
from sb3_ext import Agent, hub, runs
from sb3_ext._options import later_defaults
from sb3_ext.config.options import options_for
from sb3_ext.config.registry import ALGORITHMS
from tests.support import registered
from tests.support.algorithms import assert_identical, learned_state, weights
from tests.support.hub import (
    REPO,
    SHORT,
    actions_in,
    actions_of,
    push,
    short_envs,
    small_model,
    small_run,
    train_further,
)
from tests.support.runs import env_for, needed_by

pytestmark = [pytest.mark.usefixtures("server", "_no_curves"), pytest.mark.filterwarnings("ignore:.*One is enough")]
every_algorithm = pytest.mark.parametrize("algorithm", ALGORITHMS, ids=lambda algorithm: algorithm.name)
BRIEF = {"n_steps": 8, "batch_size": 8, "learning_starts": 8, "n_epochs": 1, "n_delta": 2, "n_critic_updates": 1}
BRIEF |= {"buffer_size": 100, "gamma": 0.9, "train_freq": 2, "target_update_interval": 3, "stats_window_size": 7}


def brief_options(algorithm):
    lstm = {"lstm_hidden_size": 4} if algorithm.name == "recurrent-ppo" else {}
    options = {name: value for name, value in BRIEF.items() if name in options_for(algorithm)}
    return options | needed_by(algorithm) | {"policy_kwargs": {"net_arch": [8], **lstm}}


def state_of(model):
    return weights(model) if type(model).__name__ == "ARS" else learned_state(model)


@every_algorithm
def test_a_run_of_every_class_comes_back_and_trains_further(algorithm):
    Path("empty.yml").write_text("default:")
    overrides = brief_options(algorithm) | {"env_kwargs": SHORT, "normalize": True, "eval_freq": 0}
    run = runs.train(algorithm.name, env_for(algorithm), config="empty.yml", overrides=overrides, timesteps=24, seed=0)
    push(run)
    original, pulled = Agent.load(run), hub.pull(REPO, classes=[registered.Masked])
    assert type(pulled.model) is algorithm.load_class()
    assert_identical(state_of(pulled.model), state_of(original.model))
    assert actions_of(pulled) == actions_of(original)
    assert pulled.evaluate(2, deterministic=False) == original.evaluate(2, deterministic=False)
    for name, value in vars(original.model).items():
        if isinstance(value, int | float | str) and name not in (
            "start_time",
            "_num_timesteps_at_start",
            "demonstrations",
        ):
            assert getattr(pulled.model, name) == value, name
    vars(pulled.model).update(needed_by(algorithm))
    # ARS learns nothing while all its candidates score alike.
    assert train_further(pulled) or algorithm.name == "ars"


@every_algorithm
def test_a_live_model_of_every_class_comes_back_with_its_options(algorithm, server):
    cls, env = algorithm.load_class(), VecNormalize(short_envs(env_for(algorithm).rpartition(":")[2]))
    policy = "MlpLstmPolicy" if algorithm.name == "recurrent-ppo" else "MlpPolicy"
    model = cls(policy, env, seed=0, **brief_options(algorithm)).learn(24)
    push(model)
    pulled, files = hub.pull(REPO, classes=[registered.Masked]), server.repos[REPO].files()
    assert_identical(state_of(pulled.model), state_of(model))
    assert actions_of(pulled) == actions_in(model, env)
    absent = options_for(algorithm).keys() - json.loads(files["sb3_ext.json"])["config"].keys()
    absent -= later_defaults(options_for(algorithm)).keys()
    assert absent <= {"device", "verbose", "demonstrations", "rms_prop_eps"}  # A2C moves the last into policy_kwargs.
    for name in options_for(algorithm).keys() - {"demonstrations"}:
        if isinstance(value := getattr(model, name, None), int | float | str | tuple):
            assert getattr(pulled.model, name) == value, name

    Path("model.zip").write_bytes(files["model.zip"])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("warnings.warn", lambda *_, **__: None)  # SB3's, on opening its own n-step buffer.
        assert_identical(state_of(cls.load("model.zip")), state_of(model))
    assert pickle.loads(files["vec_normalize.pkl"]).obs_rms.mean.tolist() == env.obs_rms.mean.tolist()


@pytest.mark.quick
@pytest.mark.parametrize("cls", [sb3_ext.DualClipPPO, sb3_ext.DoubleDQN])
def test_curiosity_comes_back_even_once_it_is_switched_off(cls):
    model = cls("MlpPolicy", short_envs("CartPole-v1"), rnd_coef=1.0, n_steps=8, batch_size=8, seed=0).learn(24)
    model.rnd_coef = 0.0
    push(model)
    pulled = hub.pull(REPO).model
    assert_identical(learned_state(pulled), learned_state(model))
    assert (pulled._bonus_moments, pulled._bonus_sums) == (model._bonus_moments, model._bonus_sums)


@pytest.mark.quick
def test_training_goes_on_exactly_as_from_the_run():
    push(small_run(normalize=True, normalize_returns=True, learning_rate="lin_1e-2"))
    agents = Agent.load("run"), hub.pull(REPO)
    for agent in agents:
        agent.model.set_env(agent.make_vec_env(training=True))
        agent.model._last_obs = None
        agent.model.set_random_seed(5)
        agent.model.learn(32, reset_num_timesteps=False)
    assert_identical(*(learned_state(agent.model) for agent in agents))


@pytest.mark.quick
def test_a_pulled_agent_is_trained_further_and_pushed_again():
    push(small_run(normalize=True, frame_stack=2))
    agent = hub.pull(REPO)
    assert train_further(agent)
    push(agent, "team/better")
    assert actions_of(hub.pull("team/better")) == actions_of(agent) != actions_of(hub.pull(REPO))

    agent.model.set_env(env := VecFrameStack(VecNormalize(short_envs(env_kwargs={"g": 3.0}), clip_obs=0.1), 2))
    agent.model.learning_rate = 1e-3
    agent.model.learn(16)
    push(agent, "team/lighter")
    assert actions_of(hub.pull("team/lighter")) == actions_in(agent.model, env)


def test_the_best_model_is_published_with_its_own_statistics():
    small_run(normalize=True, eval_freq=16)
    Path("run/best_model.zip").write_bytes((small_run(normalize=True, seed=1, out="other") / "model.zip").read_bytes())
    push("run", best=True)
    assert actions_of(hub.pull(REPO)) == actions_of(Agent.load("run", best=True)) != actions_of(Agent.load("run"))


def test_the_backend_that_was_asked_for_acts(backend):
    push(small_run(backend=backend))
    assert hub.pull(REPO).model.active_backend == Agent.load("run").model.active_backend == backend


@pytest.mark.parametrize("algo", ["sac", "huber-sac"])
def test_hindsight_replay_trains_further(algo):
    overrides = {"replay_buffer_class": "HerReplayBuffer", "learning_starts": 8, "batch_size": 4, "eval_freq": 0}
    overrides |= {"policy_kwargs": {"net_arch": [8]}, "n_envs": 1, "buffer_size": 100}
    push(runs.train(algo, "tests.support.hub:Flipping-v0", overrides=overrides, timesteps=6, seed=0))
    assert train_further(agent := hub.pull(REPO, classes=[registered.Goals]))
    assert type(agent.model.replay_buffer) is sb3.HerReplayBuffer


@pytest.mark.quick
def test_schedules_and_action_noise_come_back(caplog):
    push(small_model(learning_rate=lambda left: 1e-3 * left**2, clip_range=lambda left: 0.1 + 0.1 * left))
    model = hub.pull(REPO).model
    assert [model.lr_schedule(left) for left in (1, 0.5, 0.123)] == pytest.approx([1e-3, 2.5e-4, 1.513e-5], rel=2e-3)
    assert model.clip_range(0.3) == pytest.approx(0.13)
    assert "learning_rate is kept as 101 points" in caplog.text

    noise = OrnsteinUhlenbeckActionNoise(np.zeros(1), np.full(1, 0.3))
    push(sb3.TD3("MlpPolicy", short_envs(), action_noise=noise, policy_kwargs={"net_arch": [4]}))
    assert repr(hub.pull(REPO).model.action_noise) == repr(noise)


def test_pushing_and_pulling_disturb_neither_the_model_nor_the_generators():
    trained = []
    for publishes in (False, True):
        model = small_model(VecNormalize(short_envs()), use_sde=True)
        if publishes:
            push(model)
            hub.pull(REPO)
        trained.append((learned_state(model.learn(32, reset_num_timesteps=False)), random.random()))
    assert_identical(*trained)
