"""Models that no run trained: ``Agent(model).save``, and plain zips."""

import json
import shutil
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import stable_baselines3 as sb3
from sb3_contrib import MaskablePPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

from sb3_ext import Agent, DualClipPPO, HuberSAC, UsageError, runs
from tests.support import ROOT
from tests.support.hub import actions_in, actions_of, push
from tests.support.own import SMALL_PPO, STORE, Store, make_store
from tests.support.registered import Masked, Scaled
from tests.support.runs import column
from tests.support.subclasses import LogCoshSAC

PRICES = np.linspace(5000, 6000, 30)
PPO = {"n_steps": 16, "batch_size": 16, "n_epochs": 1, "seed": 0}


@pytest.mark.usefixtures("server")
def test_a_scripts_model_becomes_a_folder_that_the_commands_take(command, caplog):
    def make():
        return Scaled(gym.wrappers.TimeLimit(Store(PRICES, length=9), 6), by=2)

    env = VecFrameStack(VecNormalize(make_vec_env(make, 2)), 2)
    model = DualClipPPO("MlpPolicy", env, learning_rate=lambda left: 1e-3 * left**2, **PPO).learn(64)
    assert Agent(model).save("saved") == Path("saved")
    assert "Store will be made with prices, length from its attributes" in caplog.text
    assert actions_of(Agent.load("saved")) == actions_in(model, env)
    assert json.loads(command("evaluate saved --episodes 1 --json").out)["lengths"] == [6]
    assert len(column("saved/progress.csv", "rollout/ep_rew_mean")) >= 10
    assert command("video saved").out.strip() == "saved/replay.mp4"
    command(f"train dual-clip-ppo {STORE} --from saved --out more")
    command("push saved you/agent --dry-run bundle --episodes 1 --no-video --include-arrays")
    assert actions_of(Agent.load("bundle", trust_remote_code=True)) == actions_of(Agent.load("saved"))
    assert "read from the finished model" in Path("bundle/README.md").read_text()
    assert "saved from a script" in command("evaluate saved --best", status=2).err
    with pytest.raises(UsageError, match="never overwritten"):
        Agent(model).save("saved")


@pytest.mark.quick
@pytest.mark.parametrize(
    ("source", "options", "name", "length"),
    [
        (Store, {}, STORE, 4),
        (make_store, {}, "tests.support.own:make_store", 2),
        (lambda: Store(length=3), {}, STORE, 3),
        (Store(length=3), {"env_kwargs": {"length": 5}}, STORE, 5),
        (Store(length=3), {"env": make_store}, "tests.support.own:make_store", 2),
    ],
)
def test_the_env_is_named_so_that_a_later_process_finds_it(source, options, name, length):
    agent = Agent.load(Agent(HuberSAC.recommended(source), **options).save("saved"))
    assert (agent._config.env_id, agent.evaluate(1).lengths) == (name, (length,))


class Scaling(Store):
    def __init__(self, prices=PRICES):
        super().__init__(prices / 2)


class Forgetful(Store):
    def __init__(self, size, speed=1):
        super().__init__(length=size)


class Keeping(Forgetful):
    def __init__(self, size, speed=1):
        super().__init__(size)
        self._size = size


def test_arguments_that_cannot_be_read_back_are_asked_for(caplog):
    with pytest.raises(UsageError, match=r"Scaling changes its argument prices.*env_kwargs="):
        Agent(HuberSAC("MlpPolicy", Scaling()))
    with pytest.raises(UsageError, match=r"size of Forgetful cannot be read back.*env_kwargs="):
        Agent(HuberSAC("MlpPolicy", Forgetful(3)))
    with pytest.raises(UsageError, match="would get its argument prices as a list"):
        Agent(HuberSAC("MlpPolicy", Store((1.0,) * 9)))
    assert Agent(HuberSAC("MlpPolicy", Keeping(3))).evaluate(1).lengths == (3,)
    assert "the defaults of speed, which it does not keep" in caplog.text


class Swinging(gym.Wrapper):
    def __init__(self):
        super().__init__(gym.make("Pendulum-v1", max_episode_steps=3))


def test_a_model_is_evaluated_in_what_recommended_made_its_envs_from():
    assert runs.evaluate(HuberSAC.recommended(Swinging), 1).lengths == (3,)
    assert runs.evaluate(HuberSAC.recommended(lambda: Forgetful(2)), 1).lengths == (2,)


def test_a_subclass_and_options_that_no_config_holds_are_saved(caplog):
    kwargs = {"activation_fn": lambda: sb3.common.torch_layers.nn.LeakyReLU(0.3)}
    model = LogCoshSAC("MlpPolicy", Store(), sharpness=3.0, policy_kwargs=kwargs)
    loaded = Agent.load(Agent(model).save("saved")).model
    assert (type(loaded), loaded.sharpness, loaded.actor.latent_pi[1].negative_slope) == (LogCoshSAC, 3, 0.3)
    assert "config.yml describes only the env" in caplog.text


@pytest.mark.parametrize("cls", [sb3.PPO, DualClipPPO, sb3.TD3])
@pytest.mark.usefixtures("server", "_no_curves")
def test_the_commands_open_a_plain_zip(command, cls):
    model = cls("MlpPolicy", make_vec_env(Store), seed=0)
    model.save("model")
    assert "Name that with --env" in command("evaluate model.zip", status=2).err
    assert Agent.load("model").predict(np.float32([1000, 1]))[0] == pytest.approx(
        model.predict([1000, 1], deterministic=True)[0]
    )
    assert actions_of(Agent.load("model.zip", env=Store)) == actions_in(model, model.env)
    assert "over 1 episode" in command(f"evaluate model.zip --env {STORE} --episodes 1 --device cpu").out
    assert command(f"video model.zip --env {STORE}").out.strip() == "model.mp4"
    assert command(f"record model.zip --env {STORE} --episodes 1").out.strip() == "model.npz"
    push("model.zip", env=STORE)
    assert runs.evaluate(Agent.load("model.zip", env=Store).save("saved"), 1).lengths == (4,)


def test_a_zip_is_given_its_statistics_and_its_frames(command):
    env = VecFrameStack(VecNormalize(make_vec_env(Store), clip_obs=1), 3)
    (model := sb3.PPO("MlpPolicy", env, **PPO).learn(32)).save("model")
    env.venv.save("vecnormalize.pkl")
    line = f"evaluate model.zip --env {STORE} --episodes 1"
    assert "set frame_stack=3" in command(line, status=2).err
    assert "--vec-normalize vecnormalize.pkl" in command(f"{line} --set frame_stack=3").err
    assert not command(f"{line} --set frame_stack=3 --vec-normalize vecnormalize.pkl").err
    agent = Agent.load("model", env=Store, overrides={"frame_stack": 3}, vec_normalize="vecnormalize.pkl")
    assert actions_of(agent) == actions_of(Agent.load("model", env=env)) == actions_in(model, env)


def test_a_zip_of_a_subclass_with_its_own_predict_needs_that_class():
    class Idle(HuberSAC):
        def predict(self, *args, **kwargs):
            return np.zeros((1, 1), np.float32), None

    Idle("MlpPolicy", Store()).save("model")
    with pytest.raises(UsageError, match=r"its own predict.*classes="):
        Agent.load("model.zip")
    assert type(Agent.load("model.zip", classes=[Idle]).model) is Idle


def test_a_zip_of_maskable_ppo_is_given_its_masks():
    MaskablePPO("MlpPolicy", Masked()).save("model")
    assert runs.evaluate("model.zip", 1, env=Masked).lengths == (5,)


def test_a_runs_zip_acts_the_same_inside_the_run_and_out_of_it():
    overrides = SMALL_PPO | {"normalize": {"clip_obs": 0.5}, "frame_stack": 2}
    expected = actions_of(Agent.load(runs.train("ppo", Store, overrides=overrides, timesteps=16, out="run")))
    assert actions_of(Agent.load("run/model.zip")) == expected
    assert actions_of(Agent.load(shutil.copy("run/model.zip", "."), env=Store)) == expected
    stored = Agent.load(ROOT / "tests/stored/0.1/run")
    copied = Agent.load(shutil.copy(ROOT / "tests/stored/0.1/run/model.zip", "old.zip"), env=stored._config.env_id)
    assert copied._statistics() == stored._statistics()


@pytest.mark.quick
@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("evaluate notes.zip", "notes.zip is damaged"),
        ("evaluate absent/model.zip", "There is no file absent/model.zip"),
        ("export model.zip --env tests.support.own:Stor", "Did you mean 'Store'"),
        ("evaluate model.zip --best", "no best one"),
        ("evaluate model.zip --env CartPole-v1", "its action space is Discrete"),
        ("evaluate model.zip --vec-normalize notes.zip", "Cannot read notes.zip"),
        ("evaluate model.zip --device gpu", "gpu"),
    ],
)
def test_a_mistake_with_a_zip_is_named(command, line, message):
    Path("notes.zip").write_text("notes")
    sb3.A2C("MlpPolicy", Store()).save("model")
    assert message in command(line, status=2).err
