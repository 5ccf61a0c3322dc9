"""Going on from a trained model with ``--from``."""

import json
import signal
from pathlib import Path

import numpy as np
import pytest
import stable_baselines3 as sb3
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from sb3_ext import Agent, HuberSAC, UsageError, runs
from sb3_ext.config.registry import ALGORITHMS
from sb3_ext.runs.bundles.model_state import read_progress
from tests.support.algorithms import Calling, assert_identical, distance, learned_state, linear_layers, weights
from tests.support.hub import REPO, push
from tests.support.own import SMALL_PPO, SMALL_SAC, STORE, Store
from tests.support.runs import column, env_for, needed_by
from tests.support.subclasses import LogCoshSAC


def train(algo="huber-sac", env=Store, out="run", timesteps=32, seed=0, **options):
    return runs.train(algo, env, timesteps=timesteps, seed=seed, out=out, **options)


def started_from(run):
    return Agent.load(Path(run, "initial_model.zip"))


@pytest.mark.parametrize("algorithm", ALGORITHMS, ids=lambda each: each.name)
@pytest.mark.filterwarnings("ignore:.*(One is enough|mini-batch size|Train for more steps)")
def test_every_algorithm_brings_its_weights_optimisers_and_statistics(algorithm):
    small = {"learning_starts": 8, "batch_size": 8, "buffer_size": 99, "train_freq": 1, "gradient_steps": 1}
    small = small if algorithm.is_off_policy() else {"n_delta": 1} if algorithm.name == "ars" else {"n_steps": 8}
    config = small | needed_by(algorithm) | {"normalize": True, "eval_freq": 0, "env_kwargs": {"max_episode_steps": 5}}
    config |= {"policy_kwargs": {"net_arch": [8]}}
    config |= {} if algorithm.rules_from else {"normalize_observations": True, "normalize_returns": True}
    first = Agent.load(train(algorithm.name, env_for(algorithm), timesteps=16, config=config))
    more = train(algorithm.name, env_for(algorithm), "more", 16, 1, trained_agent="run")
    start, end = started_from(more), Agent.load(more)
    assert_identical(learned_state(start.model), learned_state(first.model))
    assert start._statistics() == first._statistics()
    assert read_progress(start.model).return_moments == read_progress(first.model).return_moments
    assert (start.model.num_timesteps, end.model.num_timesteps) == (0, first.model.num_timesteps)
    assert end._statistics()["returns"]["count"] > first._statistics()["returns"]["count"] + 15
    assert distance(weights(end.model), weights(first.model)) > 0 or algorithm.name == "ars"  # Its returns all tie.


@pytest.mark.quick
def test_it_brings_the_config_and_starts_a_fresh_schedule(command):
    overrides = SMALL_PPO | {"learning_rate": "lin_0.01", "gamma": 0.5, "n_timesteps": 64}
    train("dual-clip-ppo", timesteps=None, overrides=overrides, env_kwargs={"length": 3, "prices": np.ones(9)})
    Path("longer.yml").write_text("env_kwargs: {length: 5}")
    command(f"train dual-clip-ppo {STORE} --from run --config longer.yml --device cpu --out more")
    rates = [column(f"{name}/progress.csv", "train/learning_rate") for name in ("run", "more")]
    assert rates[0] == rates[1] == pytest.approx([0.0075, 0.005, 0.0025, 0])
    agent, record = Agent.load("more"), json.loads(Path("more/run.json").read_text())
    assert (agent.model.gamma, agent.evaluate(1).lengths, len(agent.make_env().unwrapped.prices)) == (0.5, (5,), 9)
    assert (record["from"], record["format"], record["seed"] != 0) == ("run", 2, True)


class Watching(Calling):
    def __init__(self):
        super().__init__(lambda _: Watching.seen.append((self.locals["actions"].item(), self.model._n_updates)))
        Watching.seen = []


@pytest.mark.parametrize(
    ("algo", "env"),
    [("huber-td3", Store), ("td3", Store), ("double-dqn", "CartPole-v1"), ("dqn", "CartPole-v1")],
)
def test_the_policy_fills_the_buffer_and_updates_still_wait(algo, env):
    config = {"learning_starts": 40, "buffer_size": 99, "train_freq": 1, "eval_freq": 0}
    config |= {"exploration_final_eps": 0, "exploration_fraction": 1} if "dqn" in algo else {}
    agent = Agent.load(train(algo, env, timesteps=2, config=config))
    linear_layers(agent.model.q_net if "dqn" in algo else agent.model.actor)[-1].weight.detach().zero_()
    train(algo, env, "more", 48, trained_agent=agent, config="run/config.yml", overrides={"callback": Watching})
    assert len(set(Watching.seen[:41])) == 1
    assert Watching.seen[-1][1] == 7


@pytest.mark.quick
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"env_kwargs": {"limit": 9.0}}, r"its action space is Box\(0.0, 9.0.*the model's is Box\(0.0, 2000.0"),
        ({"overrides": {"frame_stack": 2}}, r"its observation space is Box.*\(4,\).*the model's is Box.*\(2,\)"),
        ({"algo": "huber-td3"}, "trained by HuberSAC, so huber-td3 cannot go on"),
        ({"algo": "sac"}, "trained by HuberSAC, so sac cannot go on"),
        ({"recommended": True}, "Leave --recommended out"),
        ({"overrides": {"policy_kwargs.net_arch": [9]}}, "Leave policy_kwargs as the model has it"),
        ({"overrides": {"policy_kwargs.activation_fn": "nn.Tanh"}}, "it would act otherwise. Leave policy_kwargs"),
        ({"overrides": {"policy_kwargs.optimizer_class": "th.optim.SGD"}}, "optimizer_class cannot be changed"),
        ({"overrides": {"normalize_observations": False}}, "normalize_observations cannot be changed"),
        ({"overrides": {"normalize": True}}, "not trained with the normalisation"),
    ],
)
def test_what_does_not_fit_is_refused_by_name(options, message):
    train(overrides=SMALL_SAC | {"normalize_observations": True})
    with pytest.raises(UsageError, match=message):
        train(**{"out": "more", "trained_agent": "run"} | options)
    assert not Path("more").exists()


@pytest.mark.usefixtures("server", "_no_curves")
def test_it_takes_sb3s_zip_a_repo_and_goes_on_with_a_subclass(command):
    env = VecNormalize(make_vec_env(Store))
    stock = sb3.SAC("MlpPolicy", env, gamma=0.5, learning_starts=8, batch_size=8, policy_kwargs={"net_arch": [8]})
    stock.learn(16).save("stock")
    env.save("statistics.pkl")
    command(f"train huber-sac {STORE} --from stock.zip --vec-normalize statistics.pkl --out run")
    start = started_from("run")
    assert_identical(learned_state(start.model), learned_state(stock))
    assert (type(start.model), start.model.gamma) == (HuberSAC, 0.5)
    assert start._statistics()["observations"][0]["mean"] == env.obs_rms.mean.tolist()

    push("run")
    command(f"train tests.support.subclasses:LogCoshSAC {STORE} --from {REPO} --set sharpness=2.0 --out more")
    assert_identical(learned_state(started_from("more").model), learned_state(Agent.load("run").model))
    assert type(Agent.load("more").model) is LogCoshSAC


class Stopping(Calling):
    at = None

    def __init__(self):
        super().__init__(lambda _: signal.raise_signal(signal.SIGINT) if self.num_timesteps == self.at else None)


@pytest.mark.parametrize("has_checkpoint", [True, False])
def test_a_resume_needs_neither_the_source_nor_a_checkpoint(has_checkpoint, monkeypatch):
    source = train(overrides=SMALL_SAC | {"normalize": True, "callback": Stopping})
    expected = learned_state(Agent.load(train(out="whole", trained_agent=source)).model)
    monkeypatch.setattr(Stopping, "at", 8)
    with pytest.raises(KeyboardInterrupt):
        train(out="more", trained_agent=source)
    monkeypatch.setattr(Stopping, "at", None)
    for path in [source / "model.zip", *([] if has_checkpoint else Path("more/checkpoints").iterdir())]:
        path.unlink()
    assert_identical(learned_state(Agent.load(runs.resume("more")).model), expected)
