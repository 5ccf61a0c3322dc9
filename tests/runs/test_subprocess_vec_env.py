"""``vec_env: subprocess``. Each run starts real processes, so each test checks much."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from sb3_ext import Agent, UsageError, runs
from sb3_ext.config.loading import load_config
from sb3_ext.runs.evaluation import evaluate_model
from sb3_ext.runs.subprocess_vec_env import processes_for
from tests.support.algorithms import Calling, assert_identical, weights
from tests.support.envs import MIXED, Restricted
from tests.support.own import SMALL_PPO, Gusty, Store
from tests.support.processes import Process
from tests.support.runs import column

IN_PROCESSES = {"vec_env": "subprocess", "n_envs": 2}
FAULTY = "train a2c tests.support.own:Faulty --set vec_env=subprocess --set n_envs=2 --seed 0 --timesteps 100 --out run"


def pids(prefix="pid"):
    return {int(path.name.partition("-")[2]) for path in Path().glob(f"{prefix}-*")}


def alive():
    def is_alive(pid):
        try:
            return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return set(filter(is_alive, pids()))


def test_it_trains_as_a_dummy_does_on_an_env_that_no_process_can_import():
    def make():
        return Restricted(MIXED, ending=0.2, time_limit=4)

    settings = {"use_action_masks": True, "learning_starts": 8, "train_freq": 1, "batch_size": 8, "buffer_size": 99}
    settings |= {"normalize": True, "eval_freq": 20, "eval_episodes": 3, "n_envs": 2}
    before = set(psutil.Process().children(recursive=True))
    folders = [
        runs.train("double-dqn", make, config=settings | {"vec_env": kind}, timesteps=60, seed=0, out=kind)
        for kind in ("dummy", "subprocess")
    ]
    assert_identical(*(weights(Agent.load(folder).model) for folder in folders))
    assert runs.evaluate("dummy", 3) == runs.evaluate("subprocess", 3)
    assert len(column("subprocess/evaluations.csv", "eval/mean_reward")) == 3
    left = set(psutil.Process().children(recursive=True)) - before
    assert all("resource_tracker" in " ".join(each.cmdline()) for each in left)  # That one is Python's own.


def test_an_evaluation_is_divided_among_the_processes_and_a_mistake_is_still_told_in_one_message():
    agent = Agent.load(runs.train("dual-clip-ppo", Store, overrides=SMALL_PPO, timesteps=16, seed=0))
    config = agent._config.with_settings(**IN_PROCESSES, eval_freq=0)
    with processes_for(config) as processes:
        scores = [evaluate_model(config, agent.model, None, 5, 7, processes=processes) for _ in range(2)]
        wrong = load_config("dual-clip-ppo", Store, {"env_kwargs": {"lenght": 1}})
        with pytest.raises(UsageError, match="no argument 'lenght'"):
            evaluate_model(wrong, agent.model, None, 5, 7, processes=processes)
    expected = agent.evaluate(3, seed=7).returns + agent.evaluate(2, seed=8).returns
    assert scores[0] == scores[1]
    assert scores[0].returns == pytest.approx(expected)


class SignalsEveryProcess(Calling):
    """Does what Slurm does at the end of a job."""

    def __init__(self):
        super().__init__(self._signal)

    def _signal(self, _):
        if self.num_timesteps == 42 and os.environ.get("STOPS"):
            for process in psutil.Process().children(recursive=True):
                process.terminate()
            signal.raise_signal(signal.SIGTERM)


def test_a_resume_is_exact_even_for_an_env_that_uses_the_global_generator():
    assert Process(_train, environment={"STOPS": "1"}).wait() == 143
    runs.resume("run")
    assert_identical(*(weights(Agent.load(folder).model) for folder in ("run", _train("whole"))))
    (resume,) = json.loads(Path("run/run.json").read_text())["resumes"]
    assert (resume["timesteps"], resume["exact"]) == (64, True)
    assert (
        Path("run/evaluations.csv").read_text().splitlines()[-2:]
        == Path("whole/evaluations.csv").read_text().splitlines()[-2:]
    )


def _train(out="run"):
    overrides = SMALL_PPO | IN_PROCESSES | {"callback": SignalsEveryProcess, "eval_freq": 32}
    return runs.train("dual-clip-ppo", Gusty, overrides=overrides, timesteps=128, seed=0, out=out)


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("raises", ["In the env's process", "own.py", "in raises", "ValueError: the valve is stuck"]),
        ("segfaults", ["own.py", "in segfaults", "was ended by SIGSEGV"]),
    ],
)
def test_a_crashed_env_gives_its_own_traceback_and_leaves_no_process(fault, words):
    process = Process.command(FAULTY, environment={"FAULT": fault})
    assert process.wait() == 1
    assert all(word in process.err for word in words), process.err
    assert len(pids()) >= 2
    assert not alive()
    assert pids("closed")


def test_no_process_outlives_a_killed_run_even_if_an_env_hangs():
    process = Process.command(FAULTY, environment={"FAULT": "hangs"})
    process.wait_for(Path("hanging").exists)
    assert len(alive()) == 2
    process.send(signal.SIGKILL)
    deadline = time.monotonic() + 60
    while alive():
        assert time.monotonic() < deadline
        time.sleep(0.05)
    assert len(pids("closed")) == 1


SCRIPT = """
import gymnasium, numpy as np, os, pathlib, time
from sb3_ext import DualClipPPO, runs, tuning
from tests.support.own import SMALL_PPO, Store

print("started")
PRICES = np.full(9, 7000.0)

class Plant(Store):
    def __init__(self, length=4):
        super().__init__(PRICES, length)

class Halved(gymnasium.ActionWrapper):
    def action(self, action):
        return action / 2

class Mine(DualClipPPO):
    def train(self):  # Each worker takes one trial.
        pathlib.Path(f"worker-{os.getpid()}").touch()
        deadline = time.monotonic() + 90
        while len(list(pathlib.Path().glob("worker-*"))) < 2 and time.monotonic() < deadline:
            time.sleep(0.02)

overrides = SMALL_PPO | {"vec_env": "subprocess", "env_wrapper": Halved}
options = {"overrides": overrides, "space": {"gamma": [0.9, 0.99]}, "timesteps": 16, "episodes": 1, "seed": 0}
study = tuning.tune(Mine, Plant, trials=2, workers=2, env_kwargs={"length": 2}, **options)
print([trial.state.name for trial in study.trials], round(study.best_value, -3))
print(len({trial.system_attrs["sb3-ext:worker"]["pid"] for trial in study.trials}))
"""


def test_workers_and_their_envs_get_the_classes_of_a_notebook():
    """As in a notebook, the code has no file that another process could import."""
    done = subprocess.run([sys.executable, "-"], input=SCRIPT, capture_output=True, text=True)
    assert done.stdout.splitlines() == ["started", f"{['COMPLETE'] * 2} 12000.0", "2"], done.stderr
