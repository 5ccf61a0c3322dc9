"""How a command fails: with one message for a mistake, and with a traceback for a bug in the user's code."""

import json
from pathlib import Path

import pytest

from tests.support.processes import Process
from tests.support.runs import SHORT_RUN


@pytest.mark.quick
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
    process = Process.command(f"train {SHORT_RUN} --set env_kwargs.fails_at={moment} --out run")
    assert process.wait() == 1
    assert "in _fail_if" in process.err
    if moment == 12:
        record = json.loads(Path("run/run.json").read_text())
        assert (record["status"], record["error"]) == ("failed", "ValueError: the user's own bug")
    else:
        assert not Path("run").exists()


@pytest.mark.quick
def test_a_nan_stops_the_run_with_one_message(command):
    printed = command(
        f"train {SHORT_RUN} --set env_kwargs.reward=.nan --set env_kwargs.disable_env_checker=true", status=1
    )
    assert printed.err.splitlines()[-1].startswith("Error: Training stopped after 0 steps: in env 0, the reward is nan")


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("line", ["a2c CartPole-v1", "dqn CartPole-v1 --set learning_starts=0"])
def test_a_baseline_that_diverges_fails_with_one_message(command, line):
    printed = command(f"train {line} --timesteps 40 --seed 0 --set learning_rate=1e30 --out run", status=1)
    assert printed.err.splitlines()[-1].startswith("Error: ")
    assert json.loads(Path("run/run.json").read_text())["error"].startswith("NonFiniteError")
    assert not list(Path("run").glob("*.zip"))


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
