"""An env or an algorithm of the user's own, with nothing registered."""

import json
import sys
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3.common.env_util import make_vec_env

from sb3_ext import Agent, HuberSAC, UsageError, runs
from tests.support.algorithms import Calling, assert_identical, weights
from tests.support.own import SMALL_PPO, SMALL_SAC, STORE, Store, make_store
from tests.support.subclasses import LogCoshSAC, PlainA2C, Unloadable


def train(env=Store, algo="dual-clip-ppo", out="run", overrides=SMALL_PPO, **options):
    return runs.train(algo, env, overrides=overrides, timesteps=32, seed=0, out=out, **options)


def weights_of(run, **options):
    return weights(Agent.load(run, **options).model)


@pytest.fixture
def in_script(monkeypatch):
    """Makes a class look as if a script or a notebook had defined it."""

    def define(base, name, **members):
        cls = type(name, (base,), {"__module__": "__main__", **members})
        monkeypatch.setattr(sys.modules["__main__"], name, cls, raising=False)
        return cls

    return define


@pytest.mark.quick
@pytest.mark.parametrize(
    ("env", "length"),
    [
        (STORE, 4),
        (Store, 4),
        ("tests.support.own:make_store", 2),
        (make_store, 2),
        (lambda: Store(length=3), 3),
        (partial(Store, length=5), 5),
        (partial(Store, None, 6), 6),
        (lambda: gym.make("Pendulum-v1", max_episode_steps=7), 7),
    ],
)
def test_a_class_or_a_factory_trains_and_is_found_again(env, length):
    assert runs.evaluate(train(env), 2).lengths == (length, length)


def test_a_class_trains_as_its_registered_id_does(monkeypatch):
    monkeypatch.setitem(gym.registry, "Store-v0", gym.envs.registration.EnvSpec("Store-v0", Store))
    assert_identical(weights_of(train()), weights_of(train("Store-v0", out="registered")))


def test_a_registered_id_wins_over_a_class_of_its_name(monkeypatch):
    monkeypatch.setitem(gym.registry, "Store", gym.envs.registration.EnvSpec("Store", Store, kwargs={"length": 9}))
    assert runs.evaluate(train(STORE), 1).lengths == (9,)
    assert runs.evaluate(train(Store, out="class"), 1).lengths == (4,)


def test_two_lambdas_are_not_confused():
    folders = [train(lambda length=length: Store(length=length), out=f"run{length}") for length in (2, 3)]
    assert [runs.evaluate(folder, 1).lengths for folder in folders] == [(2,), (3,)]


def test_the_keywords_of_a_partial_are_stored_unless_they_would_change():
    assert Agent.load(train(partial(Store, prices=np.ones(9))))._config.env_id == STORE
    assert Agent.load(train(partial(Store, prices=(1.0,) * 9), out="tuple")).make_env().unwrapped.prices == (1.0,) * 9


def test_a_time_limit_and_a_render_mode_serve_a_class_that_does_not_name_them():
    run = train(env_kwargs={"length": 15, "max_episode_steps": 12}, overrides=SMALL_PPO | {"eval_max_steps": 5})
    assert Agent.load(run).record_video("agent.gif").lengths == (12,)


SHARED = Store()


@pytest.mark.quick
@pytest.mark.parametrize(
    ("env", "options", "message"),
    [
        ("tests.support.own:Stor", {}, "has no class or function 'Stor'. Did you mean 'Store'"),
        ("plant.py:Plant", {}, "Leave out .py"),
        (Store(), {}, "got a Store object. Pass its class"),
        (Store, {"env_kwargs": {"lenght": 3}}, "no argument 'lenght'. Did you mean 'length'"),
        (lambda prices: Store(prices), {}, "needs the argument 'prices'"),
        (lambda: make_vec_env(Store), {}, "must give one gymnasium.Env, and it gave a DummyVecEnv"),
        (lambda: None, {}, "it gave a NoneType"),
        (lambda: SHARED, {}, "gave the same env twice"),
        (Store, {"eval_env_kwargs": {"lenght": 3}}, "eval_env_kwargs cannot be used.*no argument 'lenght'"),
        (Store, {"eval_env_kwargs": {"limit": 5.0}}, "eval_env_kwargs cannot be used.*its action space is"),
        (Store, {"algo": Store}, "Store is not one of the algorithms"),
        (Store, {"algo": Unloadable, "overrides": {}}, "A saved Unloadable could not be loaded"),
    ],
)
def test_a_mistake_is_named_and_leaves_nothing(env, options, message):
    with pytest.raises(UsageError, match=message):
        train(env, **options)
    assert not list(Path().iterdir())


def test_a_bug_in_the_constructor_keeps_its_traceback():
    with pytest.raises(TypeError, match="has no len"):
        train(lambda: len(3))


def _stop(model, steps):
    if model.num_timesteps == steps:
        raise KeyboardInterrupt


def test_a_later_process_is_told_what_to_pass(in_script, command, monkeypatch):
    class Stopping(Calling):
        def __init__(self):
            super().__init__(lambda callback: _stop(callback.model, stop_at))

    options = {"overrides": SMALL_SAC | {"checkpoint_interval": 0, "callback": Stopping}}
    env, algo, stop_at = in_script(Store, "Store"), in_script(LogCoshSAC, "LogCoshSAC"), 24
    with pytest.raises(KeyboardInterrupt):
        train(env, algo, **options)
    stop_at = None
    expected = weights_of(train(env, algo, out="whole", **options))
    for name in ("Store", "LogCoshSAC"):
        monkeypatch.delattr(sys.modules["__main__"], name)

    assert "--algo MODULE:LogCoshSAC" in command("resume run", status=2).err
    line = "resume run --algo tests.support.subclasses:LogCoshSAC"
    assert "script or a notebook" in (message := command(line, status=2).err)
    assert "--env MODULE:Store" in message
    command(f"{line} --env {STORE}")
    assert_identical(weights_of("run"), expected)
    assert "--env MODULE:Store" in command("evaluate run", status=2).err
    assert "opened as HuberSAC" in command(f"evaluate run --env {STORE} --episodes 1 --device cpu").err
    assert Agent.load("run").predict(np.float32([1000, 0]))[0].shape == (1,)


def test_a_subclass_with_its_own_predict_is_not_replaced_by_its_base(in_script, monkeypatch):
    cls = in_script(HuberSAC, "Careful", predict=lambda *args, **kwargs: HuberSAC.predict(*args, **kwargs))
    run = train(algo=cls, overrides=SMALL_SAC)
    monkeypatch.delattr(sys.modules["__main__"], "Careful")
    with pytest.raises(UsageError, match=r"its own predict.*classes=\[Careful\]"):
        Agent.load(run)
    assert type(Agent.load(run, classes=[cls]).model) is cls


@pytest.mark.quick
def test_a_subclass_has_its_own_options_and_defaults(command):
    sets = " ".join(f"--set {key}={value}".replace(" [", "[") for key, value in SMALL_SAC.items())
    command(f"train tests.support.subclasses:LogCoshSAC {STORE} {sets} --set sharpness=2.0 --timesteps 32 --out run")
    model = Agent.load("run").model
    assert (type(model), model.sharpness, model.tau, model.active_backend) == (LogCoshSAC, 2, 0.5, "torch")
    again = runs.train(LogCoshSAC, Store, config="run/config.yml")
    assert_identical(weights_of(again), weights(model))
    assert (
        "Did you mean 'sharpness'"
        in command(f"train {LogCoshSAC.__module__}:LogCoshSAC {STORE} --set sharpnes=1", 2).err
    )
    assert json.loads(Path("run/run.json").read_text())["algorithm"] == "tests.support.subclasses:LogCoshSAC"


def test_a_subclass_trains_as_its_base_does_and_takes_its_recipe():
    own, base = (train(algo=algo, overrides={"n_steps": 8}, out=name) for algo, name in ((PlainA2C, "a"), ("a2c", "b")))
    assert_identical(weights_of(own), weights_of(base))
    assert Agent.load(train(algo=LogCoshSAC, overrides=SMALL_SAC, recommended=True)).model.normalize_observations


@pytest.mark.quick
def test_a_config_may_be_a_dict_with_classes_in_it():
    class Doubling(gym.RewardWrapper):
        def reward(self, reward):
            return 2 * reward

    config = {"n_steps": 16, "batch_size": 16, "gamma": 0.5, "env_wrapper": Doubling, "env_kwargs": {"length": 3}}
    for index, each in enumerate((config, {STORE: config})):
        agent = Agent.load(train(config=each, overrides={}, env_kwargs={"prices": np.ones(5)}, out=f"run{index}"))
        env = agent.make_env()
        assert (agent.model.gamma, type(env), env.unwrapped.length, len(env.unwrapped.prices)) == (0.5, Doubling, 3, 5)


def test_eval_env_kwargs_are_for_every_evaluation_and_nothing_else(command):
    run = train(env_kwargs={"length": 3, "prices": np.zeros(9)}, eval_env_kwargs={"length": 5})
    assert "5.0" in Path(run, "evaluations.csv").read_text().splitlines()[1].split(",")
    assert (runs.evaluate(run, 1).lengths, Agent.load(run).make_env().unwrapped.length) == ((5,), 3)
    assert runs.evaluate(run, 1, env_kwargs={"length": 6}).lengths == (6,)
    assert json.loads(command("evaluate run --episodes 1 --json --set eval_env_kwargs.length=7").out)["lengths"] == [7]
    assert "gamma cannot be set for a trained model" in command("evaluate run --set gamma=0.5", status=2).err


def in_market(market, cell=(0, 0)):
    assert type(cell) is tuple
    return Store(length=market["hours"] + market["extra"])


def test_an_argument_that_is_given_later_is_neither_hidden_nor_hides_the_held_out_data():
    env = partial(in_market, market={"hours": 2, "extra": 1}, cell=[1, 0])
    run = train(env, overrides=SMALL_PPO | {"eval_env_kwargs.market.hours": 5})
    for options, length in [
        ({}, 6),
        ({"env": env}, 6),
        ({"overrides": ["env_kwargs.market.extra=3"]}, 8),
        ({"overrides": ["env_kwargs={market: {hours: 9, extra: 0}}"]}, 9),
        ({"env_kwargs": {"market": {"hours": 1, "extra": 0}}}, 1),
    ]:
        assert runs.evaluate(run, 1, **options).lengths == (length,), options
    assert "cell" not in Agent.load(run, env_kwargs={"cell": (2, 2)})._config.settings.eval_env_kwargs


def test_other_data_may_give_observations_other_bounds():
    def bounded(prices):
        (env := Store(prices)).observation_space = gym.spaces.Box(0, prices.max() + 9, (2,))
        return env

    run = train(bounded, env_kwargs={"prices": np.ones(9)}, eval_env_kwargs={"prices": np.full(9, 5.0)})
    assert runs.evaluate(run, 1).episodes == 1
