"""The command line's manners: what it prints where, and how it fails."""

import json
import os
import pty
import subprocess
import sys
from pathlib import Path

import pytest

from sb3_ext import runs
from sb3_ext.config.registry import ALGORITHMS
from tests.support.processes import Process, run_command
from tests.support.runs import env_for, needed_by

PAYING = "return-norm-a2c tests.support.registered:Paying-v0 --timesteps 20"


@pytest.mark.parametrize("words", [["--help"], ["train", "--help"], ["list"], ["--version"]], ids=" ".join)
def test_help_imports_nothing_heavy(words):
    command = [sys.executable, "-X", "importtime", "-m", "sb3_ext", *words]
    printed = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in printed.stderr.splitlines()}
    assert printed.stdout
    assert "typer" in imported
    assert imported.isdisjoint({"torch", "numpy", "matplotlib", "gymnasium", "huggingface_hub"})


def test_list_shows_each_algorithm_with_its_envs(command):
    lines = {line.split()[0]: line for line in command("list").out.splitlines()}
    assert list(lines) == [algorithm.name for algorithm in ALGORITHMS]
    assert "Pendulum-v1" in lines["huber-td3"]
    assert command("list HuberTD3").out.split() == lines["huber-td3"].split()


SMALL = {"n_steps": 8, "batch_size": 8, "learning_starts": 8, "n_epochs": 1, "n_delta": 1, "n_critic_updates": 1}


def briefly(algorithm):
    from sb3_ext.config.options import options_for

    changes = {name: value for name, value in SMALL.items() if name in options_for(algorithm)} | needed_by(algorithm)
    return " ".join(f"--set {name}={value}" for name, value in (changes | {"policy_kwargs.net_arch": "[8]"}).items())


@pytest.mark.parametrize("algorithm", ALGORITHMS, ids=lambda algorithm: algorithm.name)
def test_every_algorithm_trains_and_is_evaluated(command, algorithm):
    env = env_for(algorithm)
    short = "--set env_kwargs.max_episode_steps=9 --set n_envs=1 --set eval_episodes=1"
    trained = command(f"train {algorithm.name} {env} --timesteps 24 --seed 3 {briefly(algorithm)} {short}")
    assert trained.out == f"{Path('runs', f'{algorithm.name}_{env}_1'.replace(':', '_'))}\n"
    score = json.loads(command(f"evaluate {trained.out} --episodes 2 --json").out)
    assert (score["episodes"], len(score["returns"])) == (2, 2)
    assert max(score["lengths"]) <= 9


def test_results_go_to_stdout_and_all_else_to_stderr(command):
    printed = command(f"train {PAYING} --set env_kwargs.note=chatter --set verbose=1 --out run")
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


def _train_on_a_terminal():
    reader, terminal = pty.openpty()
    os.dup2(terminal, 2)
    try:
        run_command(*f"train {PAYING} --out run".split())
    finally:
        Path("shown").write_bytes(os.read(reader, 1 << 16))


def test_a_terminal_gets_a_bar():
    process = Process(_train_on_a_terminal, environment={"TERM": "xterm", "COLUMNS": "100"})
    assert (process.wait(), process.out) == (0, "run\n")
    assert all(part in Path("shown").read_text() for part in ("━", "100%", "steps/s", "recent return 5.0"))


def test_progress_tells_speed_and_time_left_for_this_stretch_alone(monkeypatch, capsys):
    from types import SimpleNamespace

    from sb3_ext.runs import progress

    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=iter([0.0, 10.0]).__next__))
    with progress.showing_progress(
        SimpleNamespace(num_timesteps=3000, ep_info_buffer=[{"r": 1}, {"r": 2}]), 1000, 15000
    ):
        pass
    assert capsys.readouterr().err == "3,000 of 15,000 steps, 200 steps/s, 0:01:00 left, recent return 1.5\n"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train dual-clip-pop CartPole-v1", "Did you mean 'dual-clip-ppo'?"),
        ("train ppo CartPol-v1", "Did you mean 'CartPole-v1'?"),
        ("train ppo LunarLander-v2", "Did you mean 'LunarLander-v3'?"),
        ("train ppo nowhere:Env-v0", "There is no module 'nowhere'"),
        ("train huber-td3 CartPole-v1", "huber-td3 cannot train on CartPole-v1"),
        ("train td3 CartPole-v1", "td3 cannot train on CartPole-v1"),
        ("train ppo Blackjack-v1", "Blackjack-v1"),
        ("train maskable-ppo CartPole-v1", "action_masks()"),
        ("train ppo CartPole-v1 --timesteps 0.5", "whole number"),
        ("train ppo CartPole-v1 --seed 99999999999", "seed cannot be"),
        ("train ppo CartPole-v1 --config absent.yml", "Cannot read absent.yml"),
        ("train ppo CartPole-v1 --set gamma:0.9", "write KEY=VALUE"),
        ("train ppo CartPole-v1 --set gama=0.9", "--set gama=0.9: ppo has no setting 'gama'. Did you mean 'gamma'?"),
        ("train ppo CartPole-v1 --set gamma=0.9 --set gamma.x=1", "gamma is 0.9, which has no keys"),
        ("train ppo CartPole-v1 --set env_kwargs.gravity=1", "gravity"),
        ("train ppo CartPole-v1 --set policy=CnnPolicy", "ppo cannot train on CartPole-v1"),
        ("train ppo CartPole-v1 --set device=gpu", "ppo cannot train on CartPole-v1"),
        ("train ppo FrozenLake-v1 --set normalize=true", "--set normalize=true: Cannot apply VecNormalize"),
        ("train ppo CartPole-v1 --set noise_type=normal --set noise_std=1", "ppo takes no action noise"),
        ("train dqn CartPole-v1 --set noise_type=normal --set noise_std=1", "needs Box actions"),
        ("train dqn CartPole-v1 --set n_envs=2 --set 'train_freq=[1, episode]'", "only if n_envs is 1"),
        ("train double-dqn CartPole-v1 --set buffer_size=1e13", "buffer_size"),
        ("evaluate nowhere", "nowhere is not a run"),
        ("resume .", ". is not a run"),
        ("plot . --out curves.png", ". is not a run"),
        ("check absent.yml", "Cannot read absent.yml"),
    ],
)
def test_a_mistake_gives_one_message_and_makes_nothing(command, tmp_path, line, message):
    printed = command(line, status=2)
    assert message in printed.err
    assert not printed.out
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("moment", ["construction", "reset", 12])
def test_a_bug_in_the_users_env_keeps_its_traceback(moment):
    process = Process.command(f"train {PAYING} --set env_kwargs.fails_at={moment} --out run")
    assert process.wait() == 1
    assert "in _fail_if" in process.err
    if moment == 12:
        record = json.loads(Path("run/run.json").read_text())
        assert (record["status"], record["error"]) == ("failed", "ValueError: the user's own bug")
    else:
        assert not Path("run").exists()


def test_a_nan_stops_the_run_with_one_message(command):
    printed = command(
        f"train {PAYING} --set env_kwargs.reward=.nan --set env_kwargs.disable_env_checker=true", status=1
    )
    assert printed.err.splitlines()[-1].startswith("Error: Training stopped after 0 steps: in env 0, the reward is nan")


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("line", ["a2c CartPole-v1", "dqn CartPole-v1 --set learning_starts=0"])
def test_a_baseline_that_diverges_fails_with_one_message(command, line):
    printed = command(f"train {line} --timesteps 40 --seed 0 --set learning_rate=1e30 --out run", status=1)
    assert printed.err.splitlines()[-1].startswith("Error: ")
    assert json.loads(Path("run/run.json").read_text())["error"].startswith("NonFiniteError")
    assert not list(Path("run").glob("*.zip"))


def test_a_module_in_the_working_folder_is_found(command):
    Path("my_envs.py").write_text(
        "import gymnasium\ngymnasium.register('Mine-v0', 'tests.support.registered:Paying')\n"
    )
    command("train a2c my_envs:Mine-v0 --timesteps 10 --out run")
    assert runs.evaluate("run", 1).returns == (5,)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("trpo CartPole-v1 --set target_kl=None --set n_steps=8 --set batch_size=8", "trpo cannot train"),
        ("qrdqn CartPole-v1 --set policy_kwargs.n_quantiles=0 --set learning_starts=0", "qrdqn cannot train"),
        ("ppo CartPole-v1 --set policy_kwargs.features_extractor_class=nn.ReLU", "ReLU is not a subclass"),
    ],
)
def test_a_mistake_that_a_baseline_finds_late_is_one_message(command, line, message):
    assert message in command(f"train {line} --timesteps 16 --seed 0", status=2).err
