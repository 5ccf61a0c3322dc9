"""Training a config into a run folder."""

import itertools
import re
import shutil
from contextlib import closing
from pathlib import Path

from stable_baselines3.common.callbacks import BaseCallback

from sb3_ext._errors import UsageError
from sb3_ext.runs.building import make_env, make_model
from sb3_ext.runs.config import Config


def train(config: Config, out: Path | None, callback: BaseCallback | None = None) -> Path:
    """Returns the run's folder, which holds ``model.zip`` and ``config.yml``."""
    with closing(make_env(config, config.entry.get("n_envs", 1), config.entry["seed"])) as env:
        model = make_model(config, env)
        folder = _claim(config, out)
        try:
            config.write(folder / "config.yml")
            model.learn(int(config.entry["n_timesteps"]), callback)
            model.save(folder / "model.zip")
        except BaseException:
            shutil.rmtree(folder)
            raise
    return folder


def _claim(config: Config, out: Path | None) -> Path:
    """Make a folder that no one else has."""
    stem = re.sub(r"[^\w.-]", "_", f"{config.algorithm.name}_{config.env_id}")
    for folder in [out] if out else (Path("runs", f"{stem}_{number}") for number in itertools.count(1)):
        try:
            folder.mkdir(parents=True)
            return folder
        except OSError as error:
            if out or not folder.exists():
                raise UsageError(f"Cannot make the run folder {folder}: {error.strerror}.") from error
    raise AssertionError("unreachable")
