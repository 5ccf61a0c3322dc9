"""The commands work for every algorithm, and print only their results on stdout."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from sb3_ext import runs
from sb3_ext.config.options import options_for
from sb3_ext.config.registry import ALGORITHMS
from tests.support.runs import SHORT_RUN, env_for, needed_by


@pytest.mark.quick
@pytest.mark.parametrize("words", [["--help"], ["train", "--help"], ["list"], ["--version"]], ids=" ".join)
def test_help_imports_nothing_heavy(words):
    command = [sys.executable, "-X", "importtime", "-m", "sb3_ext", *words]
    printed = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in printed.stderr.splitlines()}
    assert printed.stdout
    assert "typer" in imported
    assert imported.isdisjoint({"torch", "numpy", "matplotlib", "gymnasium", "huggingface_hub"})


@pytest.mark.quick
def test_list_shows_each_algorithm_with_its_envs(command):
    lines = {line.split()[0]: line for line in command("list").out.splitlines()}
    assert list(lines) == [algorithm.name for algorithm in ALGORITHMS]
    assert "Pendulum-v1" in lines["huber-td3"]
    assert command("list HuberTD3").out.split() == lines["huber-td3"].split()


SMALL = {"n_steps": 8, "batch_size": 8, "learning_starts": 8, "n_epochs": 1, "n_delta": 1, "n_critic_updates": 1}


def small_overrides(algorithm):
    changes = {name: value for name, value in SMALL.items() if name in options_for(algorithm)} | needed_by(algorithm)
    return " ".join(f"--set {name}={value}" for name, value in (changes | {"policy_kwargs.net_arch": "[8]"}).items())


@pytest.mark.parametrize("algorithm", ALGORITHMS, ids=lambda algorithm: algorithm.name)
def test_every_algorithm_trains_and_is_evaluated(command, algorithm):
    env = env_for(algorithm)
    short = "--set env_kwargs.max_episode_steps=9 --set n_envs=1 --set eval_episodes=1"
    trained = command(f"train {algorithm.name} {env} --timesteps 24 --seed 3 {small_overrides(algorithm)} {short}")
    assert trained.out == f"{Path('runs', f'{algorithm.name}_{env}_1'.replace(':', '_'))}\n"
    score = json.loads(command(f"evaluate {trained.out} --episodes 2 --json").out)
    assert (score["episodes"], len(score["returns"])) == (2, 2)
    assert max(score["lengths"]) <= 9


@pytest.mark.quick
def test_results_go_to_stdout_and_all_else_to_stderr(command):
    printed = command(f"train {SHORT_RUN} --set env_kwargs.note=chatter --set verbose=1 --out run")
    assert printed.out == "run\n"
    for expected in (
        "chatter",
        "so the defaults apply",
        "20 of 20 steps",
        "steps/s",
        "recent return 5.0",
        "ep_rew_mean",
    ):
        assert expected in printed.err
    assert "\x1b" not in printed.err
    assert json.loads(command("evaluate run --json").out)["mean_reward"] == 5
    assert (
        command("evaluate run").out
        == "Mean reward 5.00 +/- 0.00 over 20 episodes; 95% interval for the mean 5.00 to 5.00\n"
    )


def test_a_module_in_the_working_folder_is_found(command):
    Path("my_envs.py").write_text(
        "import gymnasium\ngymnasium.register('Mine-v0', 'tests.support.registered:Paying')\n"
    )
    command("train a2c my_envs:Mine-v0 --timesteps 10 --out run")
    assert runs.evaluate("run", 1).returns == (5,)
