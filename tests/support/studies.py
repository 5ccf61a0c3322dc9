"""A study whose trials take milliseconds and have known scores, with helpers that write its files and inspect it."""

import csv
import io
import os
import signal
import sqlite3
import time
from contextlib import closing
from pathlib import Path

import gymnasium as gym
import numpy as np
import optuna
from gymnasium import spaces
from optuna.distributions import FloatDistribution

from sb3_ext.config.yaml_io import to_yaml
from sb3_ext.tuning.space.space_files import load_space
from sb3_ext.tuning.sweeps.folder_format import COLUMNS
from tests.support.processes import Process

ENV = "tests.support.studies:FixedReward-v0"
STORAGE = "sqlite:///study.db"
NAME = "return-norm-a2c_FixedReward-v0"
TUNE = f"tune return-norm-a2c {ENV} --config config.yml --space space.yml --episodes 2"
CONFIG = """
n_timesteps: 40
n_steps: 5
eval_freq: 10
eval_episodes: 1
policy_kwargs: {net_arch: [4]}
env_kwargs: {reward: 0.5}
"""
SPACE = "env_kwargs.reward: {low: 0.0, high: 1.0}"
REWARD_SPACE = {"env_kwargs.reward": FloatDistribution(0, 1)}
BASE_SWEEP = {"algorithms": ["return-norm-a2c"], "envs": [ENV], "seeds": 1, "config": "config.yml", "episodes": 2}


class FixedReward(gym.Env):
    """Episodes of one step with a fixed ``reward``. With ``noise``, it also depends on the seed and on the action.

    Only an env in training reaches step 25. There it waits for the file ``go`` if ``PAUSE`` is set, or has its fault.
    """

    observation_space, action_space = spaces.Box(-1, 1, (1,)), spaces.Box(-1, 1, (1,))

    def __init__(self, reward=0.5, noise=0.0, fault=None, note=None):
        self.reward, self.noise, self.fault, self.steps = reward, noise, fault, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.float32([self.np_random.uniform(-1, 1)]), {}

    def step(self, action):
        self.steps += 1
        reward = self.reward + self.noise * (self.np_random.normal() + float(action[0]))
        if self.steps == 25:
            if "PAUSE" in os.environ:
                _pause()
            if self.fault == "bug" and not Path("fixed").exists():
                raise ValueError(f"a bug in the env, run with {os.getenv('OPTUNA_STORAGE')}")
            if self.fault == "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            reward = np.nan if self.fault == "nan" else reward
        return np.float32([0]), reward, True, False, {}


def _pause():
    Path(f"paused-{os.getpid()}").touch()
    deadline = time.monotonic() + 120
    while not Path("go").exists() and time.monotonic() < deadline:
        time.sleep(0.01)


gym.register("FixedReward-v0", FixedReward, disable_env_checker=True)


def write_files(space=SPACE, config=CONFIG):
    Path("space.yml").write_text(space)
    Path("config.yml").write_text(config)


def paused_pids():
    return [int(path.name.removeprefix("paused-")) for path in Path().glob("paused-*")]


def start_paused(line, count=1, start=Process.command, **environment):
    """Start a command whose workers pause in the middle of their first runs, until ``unpause`` is called."""
    count += len(paused_pids())
    process = start(line, environment={"PAUSE": "1", **environment})
    process.wait_for(lambda: len(paused_pids()) == count)
    return process


def unpause():
    Path("go").touch()


def load(name=NAME, storage=STORAGE):
    return optuna.load_study(study_name=name, storage=storage)


def trials(name=NAME, storage=STORAGE):
    database = optuna.storages.RDBStorage(storage)
    try:
        return database.get_all_trials(database.get_study_id_from_name(name))
    finally:
        database.engine.dispose()


def states(name=NAME, storage=STORAGE):
    return [trial.state.name for trial in trials(name, storage)]


def sql(statement):
    with closing(sqlite3.connect("study.db", timeout=60)) as database, database:
        return database.execute(statement).fetchall()


def move_to_another_machine(*, heartbeat_age):
    """Make the running trials look as they would from a machine that cannot see their processes."""
    sql("""UPDATE trial_system_attributes SET value_json = replace(value_json, '"machine": "', '"machine": "far ')""")
    sql(f"UPDATE trial_heartbeats SET heartbeat = datetime('now', '{-heartbeat_age} seconds')")


def run_folders(root="runs"):
    return sorted(path.parent for path in Path(root).rglob("run.json"))


def enqueue(*rewards, direction="maximize"):
    study = optuna.create_study(storage=STORAGE, study_name=NAME, direction=direction, load_if_exists=True)
    for reward in rewards:
        study.enqueue_trial({"env_kwargs.reward": reward})
    return study


def numbered(*made):
    for number, trial in enumerate(made):
        trial.number = number
    return list(made)


def sample_history(count):
    """Return a space and finished trials, whose score peaks at a = 0.8 and does not depend on b."""
    space = {"a": FloatDistribution(0, 1), "b": FloatDistribution(0, 1)}
    points = [{"a": index / count, "b": index * 7 % count / count} for index in range(count)]
    made = (optuna.create_trial(value=-abs(each["a"] - 0.8), params=each, distributions=space) for each in points)
    return space, numbered(*made)


def space_from(text):
    Path("space.yml").write_text(text)
    return load_space("dual-clip-ppo", "space.yml")


def write_sweep(**changes):
    Path("grid.yml").write_text(to_yaml(BASE_SWEEP | changes))
    return Path("grid.yml")


def write_results(**envs):
    """Write ``results.csv``. Each env maps variants to the scores or statuses of their seeds."""
    writer = csv.writer(text := io.StringIO(), lineterminator="\n")
    writer.writerow(COLUMNS)
    for env, variants in envs.items():
        for variant, scores in variants.items():
            for seed, score in enumerate(scores):
                outcome = (score, "", "") if isinstance(score, str) else ("complete", score, 0)
                writer.writerow(("ppo", env, variant, seed, 1000, *outcome, f"seed-{seed}"))
    (path := Path("results.csv")).write_text(text.getvalue(), encoding="utf-8")
    return path


def arrays(*strata):
    return [np.array(each, dtype=float) for each in strata]
