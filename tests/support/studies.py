"""A study whose trials take milliseconds and whose scores are known, and ways to look into it."""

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

from tests.support.processes import Process

ENV = "tests.support.studies:Wage-v0"
STORAGE = "sqlite:///study.db"
NAME = "return-norm-a2c_Wage-v0"
TUNE = f"tune return-norm-a2c {ENV} --config config.yml --space space.yml --episodes 2"
CONFIG = """
n_timesteps: 40
n_steps: 5
eval_freq: 10
eval_episodes: 1
policy_kwargs: {net_arch: [4]}
env_kwargs: {pay: 0.5}
"""
SPACE = "env_kwargs.pay: {low: 0.0, high: 1.0}"


class Wage(gym.Env):
    """Episodes of one step that pay ``pay``. With ``luck`` the pay also depends on the seed and on the action.

    Only an env in training lives to step 25. There it waits for the file ``go`` if ``HOLD`` is set, or goes wrong.
    """

    observation_space, action_space = spaces.Box(-1, 1, (1,)), spaces.Box(-1, 1, (1,))

    def __init__(self, pay=0.5, luck=0.0, fault=None, note=None):
        self.pay, self.luck, self.fault, self.steps = pay, luck, fault, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.float32([self.np_random.uniform(-1, 1)]), {}

    def step(self, action):
        self.steps += 1
        reward = self.pay + self.luck * (self.np_random.normal() + float(action[0]))
        if self.steps == 25:
            if "HOLD" in os.environ:
                _hold()
            if self.fault == "bug" and not Path("mended").exists():
                raise ValueError(f"a slip in the env, run with {os.getenv('OPTUNA_STORAGE')}")
            if self.fault == "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            reward = np.nan if self.fault == "nan" else reward
        return np.float32([0]), reward, True, False, {}


def _hold():
    Path(f"held-{os.getpid()}").touch()
    deadline = time.monotonic() + 120
    while not Path("go").exists() and time.monotonic() < deadline:
        time.sleep(0.01)


gym.register("Wage-v0", Wage, disable_env_checker=True)


def write_files(space=SPACE, config=CONFIG):
    Path("space.yml").write_text(space)
    Path("config.yml").write_text(config)


def held_pids():
    return [int(path.name.removeprefix("held-")) for path in Path().glob("held-*")]


def held(line, count=1, start=Process.command, **environment):
    """A command whose workers wait in the middle of their first runs, until ``let_go``."""
    count += len(held_pids())
    process = start(line, environment={"HOLD": "1", **environment})
    process.wait_for(lambda: len(held_pids()) == count)
    return process


def let_go():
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
