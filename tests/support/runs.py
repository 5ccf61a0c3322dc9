"""Small runs of any algorithm, and ways to look at what they leave."""

import gymnasium as gym
import imageio_ffmpeg
import numpy as np

from sb3_ext import runs
from tests.support.algorithms import played

PAYING = "tests.support.registered:Paying-v0"


PPO = {"n_steps": 32, "batch_size": 16, "n_epochs": 1, "n_envs": 1, "normalize_returns": False, "eval_episodes": 2}


def train(env=PAYING, out="run", seed=0, timesteps=128, algo="dual-clip-ppo", **overrides):
    return runs.train(algo, env, overrides=PPO | overrides, timesteps=timesteps, seed=seed, out=out)


CONTINUOUS = ("td3", "ddpg", "sac", "tqc", "crossq", "huber-td3", "huber-ddpg", "huber-sac", "value-sac")


def env_for(algorithm):
    special = {"maskable-ppo": "tests.support.registered:Masked-v0"}
    return special.get(algorithm.name, "Pendulum-v1" if algorithm.name in CONTINUOUS else "CartPole-v1")


def needed_by(algorithm):
    """The options without which it cannot be built."""
    if algorithm.name != "dqfd":
        return {}
    np.savez("expert.npz", **played(gym.make("CartPole-v1").unwrapped))
    return {"demonstrations": "expert.npz", "pretrain_steps": 2}


def frames_of(path):
    reader = imageio_ffmpeg.read_frames(str(path))
    about = next(reader)
    return about, [np.frombuffer(frame, np.uint8).reshape(*about["size"][::-1], 3) for frame in reader]
