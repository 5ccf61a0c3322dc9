"""Scoring a finished run."""

from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
from stable_baselines3.common.evaluation import evaluate_policy

from sb3_ext._errors import UsageError
from sb3_ext.runs.building import make_env
from sb3_ext.runs.config import Config


def evaluate(folder: Path, episodes: int, seed: int) -> dict[str, Any]:
    """The returns of the deterministic policy over whole episodes."""
    for name in ("config.yml", "model.zip"):
        if not (folder / name).is_file():
            raise UsageError(f"{folder} is not a finished run: it has no {name}.")
    config = Config.read(folder / "config.yml")
    try:
        model = config.algorithm.load_class().load(folder / "model.zip")
    except ValueError as error:
        raise UsageError(str(error)) from error
    with closing(make_env(config, 1, seed)) as env:
        returns, _ = evaluate_policy(model, env, episodes, return_episode_rewards=True)
    return {"mean_reward": float(np.mean(returns)), "std_reward": float(np.std(returns)), "episodes": episodes}
