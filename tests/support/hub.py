"""Small agents to publish, an author's own classes, and helpers that compare agents and alter bundles."""

import json
from contextlib import closing
from pathlib import Path

import gymnasium as gym
import numpy as np
import stable_baselines3 as sb3
import torch
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import unwrap_vec_normalize

from sb3_ext import DualClipPPO, hub, runs
from sb3_ext.functional.observations import map_parts
from sb3_ext.runs.bundles.manifest import MANIFEST, WEIGHTS, Checksum, with_checksum
from tests.support.algorithms import weights
from tests.support.envs import MIXED, Noise
from tests.support.registered import Goals

REPO = "you/agent"
SHORT = {"max_episode_steps": 8}
PPO = {"n_steps": 16, "batch_size": 16, "n_epochs": 1, "policy_kwargs": {"net_arch": [8]}}


class Squeeze(BaseFeaturesExtractor):
    NOTES = "/home/ada/notes/squeeze.txt"

    def __init__(self, observation_space, features_dim=3):
        super().__init__(observation_space, features_dim)
        self.layer = torch.nn.Linear(observation_space.shape[0], features_dim)

    def forward(self, observations):
        return self.layer(observations)


class OwnPolicy(ActorCriticPolicy):
    NOTES, TRACKER = "/home/ada/notes/policy.txt", "hunter2"


gym.register("Mixed-v0", lambda: Noise(MIXED, gym.spaces.MultiDiscrete([3, 3], start=[-1, 7])))
gym.register("Flipping-v0", Goals, kwargs={"n_bits": 3, "max_steps": 3, "continuous": True})


def short_envs(env_id="Pendulum-v1", n_envs=1, **options):
    return make_vec_env(env_id, n_envs, seed=0, env_kwargs=SHORT | options.pop("env_kwargs", {}), **options)


def small_model(env=None, cls=DualClipPPO, policy="MlpPolicy", seed=0, **options):
    return cls(policy, short_envs() if env is None else env, seed=seed, **PPO | options).learn(32)


def untrained(seed=0, **options):
    return sb3.A2C("MlpPolicy", short_envs(), seed=seed, policy_kwargs={"net_arch": [4]}, **options)


def small_run(env="Pendulum-v1", out="run", seed=0, **overrides):
    overrides = PPO | {"n_envs": 1, "env_kwargs": SHORT, "eval_episodes": 1, "normalize_returns": False} | overrides
    return runs.train("dual-clip-ppo", env, overrides=overrides, timesteps=48, seed=seed, out=out)


def push(source, repo_id=REPO, **options):
    return hub.push(source, repo_id, **{"episodes": 2, "video": False} | options)


def files_in(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def as_folder(files):
    Path("folder").mkdir(exist_ok=True)
    for name, content in files.items():
        Path("folder", name).write_bytes(content)
    return "folder"


def edited(files, change=lambda manifest: None, weights=None, **config):
    """Return a bundle's files with a changed manifest or weights, and with checksums that match them."""
    manifest, weights = json.loads(files[MANIFEST]), weights or files[WEIGHTS]
    manifest["config"] |= config
    manifest["files"][WEIGHTS] = Checksum.of(weights).model_dump()
    change(manifest)
    return files | {MANIFEST: with_checksum(manifest), WEIGHTS: weights}


def actions_of(agent, steps=8):
    """Return the agent's actions on the raw observations of one episode."""
    with closing(agent.make_env()) as env:
        (observation, _), state, actions, over = env.reset(seed=3), None, [], False
        while len(actions) < steps and not over:
            masks = {"action_masks": env.unwrapped.action_masks()} if hasattr(env.unwrapped, "action_masks") else {}
            action, state = agent.predict(observation, state, **masks)
            observation, _, terminated, truncated, _ = env.step(action)
            actions.append(action)
            over = terminated or truncated
    return np.array(actions).tolist()


def episode_in(model, env, steps=8):
    """The actions and observations of a live model, in a ``VecEnv`` such as it was trained in."""
    if (normalizer := unwrap_vec_normalize(env)) is not None:
        normalizer.training = False
    env.seed(3)
    observations, state, actions, seen, dones = env.reset(), None, [], [], [False]
    while len(actions) < steps and not dones[0]:
        masks = {"action_masks": np.stack(env.env_method("action_masks"))} if env.has_attr("action_masks") else {}
        action, state = model.predict(observations, state, deterministic=True, **masks)
        actions.append(action[0])
        seen.append(map_parts(lambda part: part[0].tobytes(), observations))
        observations, _, dones, _ = env.step(action)
    return np.array(actions).tolist(), seen


def actions_in(model, env):
    return episode_in(model, env)[0]


def train_further(agent):
    before, steps = weights(agent.model), agent.model.num_timesteps
    agent.model.set_env(agent.make_vec_env(training=True))
    agent.model.learn(24, reset_num_timesteps=False)
    assert agent.model.num_timesteps >= steps + 24
    return any(not torch.equal(tensor, before[name]) for name, tensor in weights(agent.model).items())
