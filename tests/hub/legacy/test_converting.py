"""Pulling repos that the real RL Zoo and huggingface_sb3 push to the stand-in Hub, from a process of their own."""

import io
import json
import os
import re
import runpy
import sys
import zipfile
from importlib import import_module
from pathlib import Path

import pytest
import stable_baselines3 as sb3
from gymnasium.wrappers import TimeAwareObservation
from stable_baselines3.common.vec_env import VecNormalize

from sb3_ext import Agent, UsageError, hub
from tests.support.hub import actions_in, actions_of, short_envs, small_model, train_further
from tests.support.processes import Process

ZOO_CONFIG = """
Pendulum-v1:
  policy: MlpPolicy
  n_timesteps: 32
  n_steps: 16
  batch_size: 16
  n_epochs: 1
  learning_rate: lin_0.01
  normalize: "{'norm_obs': True, 'norm_reward': False}"
  frame_stack: 2
  env_wrapper: sb3_contrib.common.wrappers.TimeFeatureWrapper
  policy_kwargs: dict(net_arch=[8], activation_fn=nn.ReLU)
CartPole-v1:
  policy: MlpPolicy
  n_timesteps: 16
  learning_starts: 8
  policy_kwargs: dict(net_arch=[8], n_quantiles=3)
"""


def _publish():
    """Push with both tools, and record the actions of each tool's own model."""
    helpers = import_module("huggingface_sb3.push_to_hub")
    # The Zoo imports this by a name that the release which it installs has made private.
    vars(helpers).setdefault("generate_metadata", lambda *facts: helpers._generate_metadata(*facts).to_dict())
    helpers._generate_replay = lambda *_: None
    Path("zoo.yml").write_text(ZOO_CONFIG)
    actions = {}
    for algo, env in (("ppo", "Pendulum-v1"), ("qrdqn", "CartPole-v1")):
        common = f"zoo --algo {algo} --env {env} -f logs"
        sys.argv = f"{common} -conf zoo.yml --seed 0 --eval-freq -1 --env-kwargs max_episode_steps:8".split()
        runpy.run_module("rl_zoo3.train", run_name="__main__")
        sys.argv = f"{common} -orga zoo -name {algo} --no-render".split()
        script = runpy.run_module("rl_zoo3.push_to_hub", run_name="__main__")
        actions[f"zoo/{algo}"] = actions_in(script["model"], script["eval_env"])

    for name, env in (
        ("plain", VecNormalize(short_envs())),
        ("wrapped", short_envs(wrapper_class=TimeAwareObservation)),
    ):
        model = small_model(env, sb3.PPO, learning_rate=lambda left: left / 100)
        helpers.package_to_hub(model, "agent", "PPO", "Pendulum-v1", env, f"course/{name}", "Upload", n_eval_episodes=1)
        actions[f"course/{name}"] = actions_in(model, env)
    Path("actions.json").write_text(json.dumps(actions))


@pytest.fixture(scope="module")
def published(stand_in, tmp_path_factory):
    stand_in.clear()
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder := tmp_path_factory.mktemp("zoo"))
        process = Process(
            _publish, environment={name: os.environ[name] for name in os.environ if name.startswith("HF_")}
        )
        assert process.wait() == 0, process.err
    return {name: repo.files() for name, repo in stand_in.repos.items()}, json.loads(
        (folder / "actions.json").read_text()
    )


@pytest.fixture
def actions(published, server, monkeypatch):
    for module in ("rl_zoo3", "rl_zoo3.utils", "huggingface_sb3"):
        monkeypatch.setitem(sys.modules, module, None)  # Whoever pulls need not have them.
    for name, files in published[0].items():
        server.create(name, files)
    return published[1]


@pytest.mark.parametrize("repo_id", ["zoo/ppo", "zoo/qrdqn", "course/plain"])
def test_it_is_refused_until_trusted_and_then_acts_as_in_its_own_tool(command, server, actions, repo_id):
    message = command(f"pull {repo_id}", status=2).err
    assert all(part in message for part in ("is a pickle", "runs whatever code", "--trust-remote-code"))
    assert not server.count("/resolve/")

    command(f"pull {repo_id} --trust-remote-code --out pulled")
    agent = Agent.load("pulled")  # It has become a bundle, which needs no trust.
    assert actions_of(agent) == actions[repo_id]
    assert agent.evaluate(1).lengths == ((8,) if repo_id.startswith("zoo") else (200,))
    assert train_further(agent)


def test_wrappers_that_the_repo_does_not_name_are_passed_in(actions):
    with pytest.raises(UsageError, match="pass env= an env that has them"):
        hub.pull("course/wrapped", trust_remote_code=True)
    env = short_envs(wrapper_class=TimeAwareObservation)
    assert actions_of(hub.pull("course/wrapped", trust_remote_code=True, env=env)) == actions["course/wrapped"]


@pytest.mark.quick
def test_a_bare_zip_needs_its_env_and_one_of_several_its_name(command, server):
    small_model(cls=sb3.PPO).save(content := io.BytesIO())
    server.create("you/bare", {"a.zip": content.getvalue(), "b.zip": b"Not a zip"})
    line = "pull you/bare --trust-remote-code"
    assert "--filename: 'a.zip', 'b.zip'" in command(line, status=2).err
    assert "is damaged" in command(f"{line} --filename b.zip --env Pendulum-v1", status=2).err
    assert "Name it with --env" in command(f"{line} --filename a.zip", status=2).err
    assert command(f"{line} --filename a.zip --env Pendulum-v1").out == "bare\n"
    server.create("you/empty")
    assert "holds no agent" in command("pull you/empty", status=2).err


def test_a_retired_env_is_named_with_the_way_out(command, server, actions):
    repo = server.repos["course/plain"]
    repo.commit({"README.md": repo.files()["README.md"].replace(b"Pendulum-v1", b"Pendulum-v0")})
    assert "'Pendulum-v1'? Choose one with --env" in command("pull course/plain --trust-remote-code", status=2).err


def test_missing_statistics_are_not_passed_over(server, actions):
    server.repos["zoo/ppo"].commit({"vec_normalize.pkl": None})
    with pytest.raises(UsageError, match="trained with normalisation"):
        hub.pull("zoo/ppo", trust_remote_code=True)


def as_if_old(content):
    """Rewrite a zip as an older Python would have saved it, with the retired gym package."""
    saved, aged = zipfile.ZipFile(io.BytesIO(content)), io.BytesIO()
    data = json.loads(saved.read("data"))
    for name in ("observation_space", "action_space"):
        data[name] = {":type:": "<class 'gym.spaces.box.Box'>", ":serialized:": "Y2d5bQpCb3gKLg=="}
    members = {name: saved.read(name) for name in saved.namelist()} | {"data": json.dumps(data)}
    members["system_info.txt"] = re.sub(rb"Python: \S+", b"Python: 3.7.13", members["system_info.txt"])
    with zipfile.ZipFile(aged, "w") as archive:
        for name, member in members.items():
            archive.writestr(name, member)
    return aged.getvalue()


def test_a_model_from_an_older_python_and_gym_opens(server, actions, caplog):
    repo = server.repos["course/plain"]
    repo.commit({"agent.zip": as_if_old(repo.files()["agent.zip"])})
    assert actions_of(hub.pull("course/plain", trust_remote_code=True)) == actions["course/plain"]
    assert "The schedule of learning_rate cannot be read here" in caplog.text
