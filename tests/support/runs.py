"""Small runs of any algorithm, and ways to look at what they leave."""

from pathlib import Path

import gymnasium as gym
import imageio_ffmpeg
import numpy as np

from sb3_ext import runs
from sb3_ext.runs.tables import read_rows
from tests.support.algorithms import NEED_BOX_ACTIONS, played

PAYING = "tests.support.registered:Paying-v0"
SHORT_RUN = f"return-norm-a2c {PAYING} --timesteps 20"
SMALL_CNN = {"policy_kwargs.features_extractor_kwargs.features_dim": 8}
PPO = {"n_steps": 32, "batch_size": 16, "n_epochs": 1, "n_envs": 1, "normalize_returns": False, "eval_episodes": 2}


def train(env=PAYING, out="run", seed=0, timesteps=128, algo="dual-clip-ppo", **overrides):
    return runs.train(algo, env, overrides=PPO | overrides, timesteps=timesteps, seed=seed, out=out)


def env_for(algorithm):
    special = {"maskable-ppo": "tests.support.registered:Masked-v0"}
    return special.get(algorithm.name, "Pendulum-v1" if algorithm.class_name in NEED_BOX_ACTIONS else "CartPole-v1")


def needed_by(algorithm):
    """Return the options without which the algorithm cannot be built."""
    if algorithm.name != "dqfd":
        return {}
    np.savez("expert.npz", **played(gym.make("CartPole-v1").unwrapped))
    return {"demonstrations": "expert.npz", "pretrain_steps": 2}


def write_config(text):
    Path("mine.yml").write_text(text)
    return "mine.yml"


def column(path, name):
    return [float(row[name]) for row in read_rows(Path(path)) if row[name]]


def frames_of(path):
    reader = imageio_ffmpeg.read_frames(str(path))
    metadata = next(reader)
    return metadata, [np.frombuffer(frame, np.uint8).reshape(*metadata["size"][::-1], 3) for frame in reader]
