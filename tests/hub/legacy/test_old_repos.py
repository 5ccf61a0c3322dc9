"""Pulling repos like RL Zoo's published ones, which Stable-Baselines3 1.x wrote on Python 3.7 with the gym package."""

import base64
import io
import json
import pickle
import re
import sys
import zipfile
from collections import OrderedDict
from copy import deepcopy
from types import ModuleType

import gymnasium
import numpy as np
import pytest
import sb3_contrib
import stable_baselines3 as sb3
import torch
import yaml
from sb3_contrib.common.wrappers import TimeFeatureWrapper
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.vec_env import VecNormalize

from sb3_ext import Agent, UsageError, hub
from tests.support.hub import REPO, actions_in, actions_of, short_envs, train_further
from tests.support.registered import Goals

# Unpickling either of these raises, as unpickling the real thing would.
BYTECODE = {":type:": "<class 'function'>", ":serialized:": base64.b64encode(b"cabsent\nCodeType\n.").decode()}
GYM_SPACE = {":type:": "<class 'gym.spaces.box.Box'>", ":serialized:": base64.b64encode(b"cgym\nBox\n.").decode()}
LATER_ENTRIES = ("_stats_window_size", "_num_timesteps_at_start", "_n_calls", "normalize_advantage", "_custom_logger")
LATER_ENTRIES += ("rollout_buffer_class", "rollout_buffer_kwargs", "_last_episode_starts", "batch_norm_stats")
ON_POLICY = {"n_steps": 8, "policy_kwargs": {"net_arch": [4]}}
RECURRENT = {"n_steps": 8, "batch_size": 8, "n_epochs": 1, "policy_kwargs": {"net_arch": [4], "lstm_hidden_size": 4}}
OFF_POLICY = {"buffer_size": 32, "learning_starts": 8, "batch_size": 4, "policy_kwargs": {"net_arch": [4]}}


def goals_in_boxes(**options):
    env, box = Goals(n_bits=3, max_steps=3, continuous=True, **options), gymnasium.spaces.Box(0, 1, [3], np.int8)
    env.observation_space = gymnasium.spaces.Dict(dict.fromkeys(env.observation_space, box))
    return env


gymnasium.register("FlippingBoxes-v0", goals_in_boxes)


def trained(cls, env, options, policy=None):
    return cls(policy or next(iter(cls.policy_aliases)), env, seed=0, **deepcopy(options)).learn(16)


def pickled(value):
    return {":type:": str(type(value)), ":serialized:": base64.b64encode(pickle.dumps(value, 3)).decode()}


def old_state(name, state):
    """Rename and retype the tensors of one member of a zip, as older releases of SB3 and torch had them."""
    if name == "policy.pth":
        names = (re.sub(r"^action_net\.0\.(?=weight$)", "action_net.", key) for key in state)
        state = OrderedDict(zip(names, state.values(), strict=True)) if len(state) == 1 else state
        state._metadata = {"mlp_extractor.shared_net": {"version": 1}}  # It was there even if it had no layers.
        return state
    if name.endswith("optimizer.pth"):
        for each in state["state"].values():
            each["step"] = int(each["step"])
        for group in state["param_groups"]:
            for key in ("maximize", "foreach", "capturable", "differentiable", "fused", "decoupled_weight_decay"):
                group.pop(key, None)
    return state


def old_zip(model, change_state=lambda name, state: None, system="Python: 3.7.10", **entries):
    model.save(content := io.BytesIO())
    with zipfile.ZipFile(content) as saved, zipfile.ZipFile(aged := io.BytesIO(), "w") as archive:
        data = {key: each for key, each in json.loads(saved.read("data")).items() if key not in LATER_ENTRIES}
        data |= {key: BYTECODE for key in data if key.endswith("_schedule") or key == "clip_range"}
        data |= {"observation_space": GYM_SPACE, "action_space": GYM_SPACE, "seed": 3786786045}
        archive.writestr("data", json.dumps(data | entries))
        if system:
            archive.writestr("system_info.txt", system)
        for name in (name for name in saved.namelist() if name.endswith(".pth")):
            change_state(name, state := old_state(name, torch.load(io.BytesIO(saved.read(name)))))
            torch.save(state, member := io.BytesIO())
            archive.writestr(name, member.getvalue())
    return aged.getvalue()


class GymSpace:
    __module__, __qualname__ = "gym.spaces.box", "Box"


class GymGenerator:
    """gym 0.22 pickled a space's generator as a call to a static method."""

    __module__, __qualname__ = "gym.utils.seeding", "RandomNumberGenerator"

    @staticmethod
    def _generator_ctor(name):
        raise AssertionError("gym is not installed")

    def __reduce__(self):
        return self._generator_ctor, ("PCG64",), {"state": 1}


def old_normalizer(env, lacking=("norm_obs_keys",)):
    (space := GymSpace()).np_random, space._np_random = np.random.RandomState(0), GymGenerator()
    state = {
        key: each for key, each in env.__getstate__().items() if key not in (*lacking, "render_mode", "obs_spaces")
    }
    with pytest.MonkeyPatch.context() as patch:
        for name in ("gym", "gym.spaces", "gym.spaces.box", "gym.utils", "gym.utils.seeding"):
            patch.setitem(sys.modules, name, module := ModuleType(name))
            module.Box, module.RandomNumberGenerator = GymSpace, GymGenerator
        patch.setattr(GymGenerator._generator_ctor, "__module__", GymGenerator.__module__)
        patch.setattr(GymGenerator._generator_ctor, "__qualname__", "RandomNumberGenerator._generator_ctor")
        patch.setattr(
            VecNormalize, "__getstate__", lambda _: state | {"observation_space": space, "action_space": space}
        )
        return pickle.dumps(env, 3).replace(b"numpy._core", b"numpy.core")


@pytest.fixture
def pull(server, monkeypatch):
    monkeypatch.setitem(sys.modules, "rl_zoo3", None)  # Whoever pulls need not have it.

    def publish_and_pull(content, env_id, normalizer=None, **config):
        arguments = {"env": env_id, "env_kwargs": {"max_episode_steps": 8}}
        files = {"args.yml": arguments, "config.yml": {"n_timesteps": 1e5, **config}}
        files = {name: yaml.dump(OrderedDict(each)).encode() for name, each in files.items()}
        server.create(REPO, files | {"agent.zip": content} | ({"vec_normalize.pkl": normalizer} if normalizer else {}))
        hub.pull(REPO, trust_remote_code=True, out="pulled")
        return Agent.load("pulled", trust_remote_code=True)

    return publish_and_pull


@pytest.mark.parametrize(
    ("cls", "env_id", "options"),
    [
        (sb3.A2C, "CartPole-v1", ON_POLICY),
        (sb3.PPO, "Pendulum-v1", ON_POLICY | {"batch_size": 8, "n_epochs": 1, "use_sde": True}),
        (sb3_contrib.TRPO, "CartPole-v1", ON_POLICY | {"batch_size": 8, "n_critic_updates": 1}),
        (sb3_contrib.RecurrentPPO, "CartPole-v1", RECURRENT),
        (sb3.DQN, "CartPole-v1", OFF_POLICY),
        (sb3_contrib.QRDQN, "CartPole-v1", OFF_POLICY),
        (sb3.DDPG, "Pendulum-v1", OFF_POLICY | {"action_noise": NormalActionNoise(np.zeros(1), np.ones(1))}),
        (sb3.SAC, "Pendulum-v1", OFF_POLICY),
        (sb3_contrib.TQC, "Pendulum-v1", OFF_POLICY),
    ],
)
def test_an_old_agent_acts_as_it_did_and_trains_on(pull, cls, env_id, options):
    def with_target_network(name, state):
        if name == "policy.optimizer.pth" and "DQN" in cls.__name__:
            state["param_groups"][0]["params"] = list(range(2 * len(state["param_groups"][0]["params"])))

    model = trained(cls, env := VecNormalize(short_envs(env_id)), options)
    entries = {"learning_rate": BYTECODE, "_last_dones": pickled(np.zeros(1)), "remove_time_limit_termination": False}
    if cls is sb3_contrib.RecurrentPPO:
        entries["_last_lstm_states"] = GYM_SPACE
    if cls is sb3.SAC:
        entries["target_entropy"] = pickled(np.float32(-1))
    content = old_zip(model, with_target_network, **entries)
    agent = pull(content, env_id, old_normalizer(env), normalize=True, learning_rate="lin_0.01_0.005")
    assert (type(agent.model), agent.model.lr_schedule(1)) == (cls, 0.01)
    assert actions_of(agent) == actions_in(model, env)
    assert train_further(agent)


@pytest.mark.quick
@pytest.mark.parametrize(
    ("policy", "config", "delta_std"),
    [
        ("LinearPolicy", {}, 0.05),
        ("LinearPolicy", {"delta_std": 0.1}, 0.1),
        ("MlpPolicy", {"delta_std": "lin_0.2"}, 0.1),
    ],
)
def test_an_old_ars_agent_acts_as_it_did(pull, policy, config, delta_std):
    env = VecNormalize(short_envs(), norm_reward=False)
    model = sb3_contrib.ARS(policy, env, n_delta=2, zero_policy=False, seed=0).learn(16)
    content = old_zip(model, weights=GYM_SPACE, num_timesteps=pickled(np.int64(32)))
    agent = pull(content, "Pendulum-v1", old_normalizer(env), normalize=True, **config)
    assert (agent.model.delta_std_schedule(0.5), agent.model.num_timesteps) == (pytest.approx(delta_std), 32)
    assert actions_of(agent) == actions_in(model, env)


@pytest.mark.quick
def test_statistics_take_the_default_of_each_argument_that_they_lack(pull):
    model = trained(sb3.A2C, env := VecNormalize(short_envs(), clip_obs=0.5), ON_POLICY)
    content = old_zip(model, system=None)
    lacking = ("norm_obs_keys", "norm_obs", "norm_reward", "clip_reward", "gamma", "epsilon", "training", "old_obs")
    assert actions_of(pull(content, "Pendulum-v1", old_normalizer(env, lacking))) == actions_in(model, env)
    for normalizer in (old_normalizer(env, ["obs_rms"]), old_normalizer(env, ["ret_rms"]), pickle.dumps([1])):
        with pytest.raises(UsageError, match=r"vec_normalize\.pkl of you/agent holds no statistics"):
            pull(content, "Pendulum-v1", normalizer)


def test_an_old_hindsight_agent_with_statistics_for_each_key_opens(pull):
    env = VecNormalize(make_vec_env(lambda: gymnasium.make("FlippingBoxes-v0")))
    model = trained(sb3.SAC, env, OFF_POLICY | {"replay_buffer_class": sb3.HerReplayBuffer}, "MultiInputPolicy")
    retired = {"n_sampled_goal": 2, "online_sampling": True, "max_episode_length": 3}
    agent = pull(old_zip(model, replay_buffer_kwargs=retired), "FlippingBoxes-v0", old_normalizer(env))
    assert agent.model.replay_buffer_kwargs == {"n_sampled_goal": 2}
    assert actions_of(agent) == actions_in(model, env)


def test_retired_arguments_and_names_are_translated(pull):
    def with_numpy_rate(name, state):
        for group in state.get("param_groups", []):
            group["lr"] = np.float64(group["lr"])

    env = make_vec_env(lambda: TimeFeatureWrapper(gymnasium.make("Pendulum-v1", max_episode_steps=8)))
    model = trained(sb3.TD3, env, OFF_POLICY)
    entries = {"train_freq": -1, "n_episodes_rollout": 2, "policy_kwargs": {"net_arch": [4], "sde_net_arch": None}}
    content = old_zip(model, with_numpy_rate, **entries)
    agent = pull(content, "Pendulum-v1", env_wrapper="utils.wrappers.TimeFeatureWrapper")
    assert (agent.model.train_freq.frequency, agent.model.train_freq.unit.value) == (2, "episode")
    assert actions_of(agent) == actions_in(model, env)


@pytest.mark.parametrize(
    ("policy_kwargs", "message"),
    [
        ({"net_arch": [4, {"pi": [4], "vf": [4]}]}, "layers that its actor and critic share"),
        ({"net_arch": [4], "sde_net_arch": [4]}, "sde_net_arch"),
    ],
)
def test_a_network_that_sb3_no_longer_builds_is_named(pull, policy_kwargs, message):
    def with_shared_layer(name, state):
        if name == "policy.pth" and "sde_net_arch" not in policy_kwargs:
            state["mlp_extractor.shared_net.0.weight"] = torch.zeros(4, 3)

    content = old_zip(trained(sb3.A2C, short_envs(), ON_POLICY), with_shared_layer, policy_kwargs=policy_kwargs)
    with pytest.raises(UsageError, match=message):
        pull(content, "Pendulum-v1")
