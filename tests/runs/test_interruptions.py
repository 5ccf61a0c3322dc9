"""``sb3-ext resume`` finishes a run whose process was stopped by a real signal or fault."""

import json
import signal
from pathlib import Path

import pytest

from sb3_ext import Agent
from sb3_ext.runs.model_files import read_metadata
from sb3_ext.runs.tables import read_rows
from tests.support.algorithms import assert_identical, learned_state
from tests.support.processes import Process
from tests.support.runs import PAYING

WITH_FAULTS = "--set env_wrapper=tests.support.registered.FaultInjector"
COMMON = f"--seed 0 {WITH_FAULTS} --set eval_freq=100 --set eval_episodes=1"
COMMON += " --set policy_kwargs.net_arch=[16] --set env_kwargs.max_episode_steps=45 --set batch_size=16"
ON_POLICY = f"dual-clip-ppo Hopper-v5 --timesteps 384 {COMMON} --set n_steps=32 --set n_envs=2 --set normalize=true"
ON_POLICY += " --set learning_rate=lin_0.001 --set callback=tests.support.registered.Annealing"
OFF_POLICY = f"rainbow CartPole-v1 --timesteps 384 {COMMON} --set learning_starts=50 --set train_freq=16"
CLOCKS = ("time/fps", "time/time_elapsed")
EVERY_ROLLOUT = "--set checkpoint_interval=0"


def outcome(run):
    """Return everything that a run has written, apart from clock times."""
    logs = [
        [{name: value for name, value in row.items() if name not in CLOCKS} for row in read_rows(path)]
        for path in (Path(run, "progress.csv"), Path(run, "evaluations.csv"))
    ]
    metadata = [read_metadata(Path(run, name)) for name in ("model.zip", "best_model.zip")]
    return [learned_state(Agent.load(run, best=best).model) for best in (False, True)], logs, metadata


@pytest.fixture(scope="module")
def uninterrupted(tmp_path_factory):
    outcomes = {}

    def outcome_of(line):
        if line not in outcomes:
            process = Process.command(f"train {line} --out {(folder := tmp_path_factory.mktemp('uninterrupted'))}")
            assert process.wait() == 0, process.err
            outcomes[line] = outcome(folder)
        return outcomes[line]

    return outcome_of


def run_until_fault(line, fault, status):
    process = Process.command(line, environment={"FAULT": fault})
    assert process.wait() == status, process.err
    assert "Traceback" not in process.err
    assert not process.out
    return process


def record():
    return json.loads(Path("run/run.json").read_text())


def assert_finishes_as(expected, start):
    process = Process.command("resume run")
    assert (process.wait(), process.out) == (0, "run\n"), process.err
    weights, *rest = outcome("run")
    assert_identical(weights, expected[0])
    assert rest == list(expected[1:])
    assert (record()["status"], record()["resumes"][-1]["timesteps"]) == ("finished", start)
    assert record()["resumes"][-1]["exact"], process.err
    assert not [*Path("run").glob("checkpoints"), *Path("run").glob(".*.part")]
    return process


@pytest.mark.parametrize(
    ("line", "start", "name"),
    [(ON_POLICY, 192, "SIGTERM"), (OFF_POLICY, 80, "SIGINT")],
    ids=["on-policy", "off-policy"],
)
def test_a_signal_saves_at_once(uninterrupted, line, start, name):
    process = run_until_fault(f"train {line} --out run", f"{name}@70", 128 + signal.Signals[name])
    assert "sb3-ext resume run" in process.err
    assert (record()["status"], record()["timesteps"]) == ("interrupted", start)
    assert_finishes_as(uninterrupted(line), start)


@pytest.mark.parametrize(("line", "start"), [(ON_POLICY, 256), (OFF_POLICY, 128)], ids=["on-policy", "off-policy"])
def test_a_kill_loses_only_the_work_since_the_last_checkpoint(uninterrupted, line, start):
    run_until_fault(f"train {line} {EVERY_ROLLOUT} --out run", "SIGKILL@140", -signal.SIGKILL)
    assert_finishes_as(uninterrupted(line), start)


@pytest.mark.parametrize("algo", ["a2c", "return-norm-a2c"])
def test_logs_that_skip_rollouts_keep_their_steps(uninterrupted, algo):
    line = f"{algo} CartPole-v1 --timesteps 220 {COMMON.replace('batch_size=16', 'n_steps=2')} --set n_envs=1"
    run_until_fault(f"train {line} --out run", "SIGTERM@70", 143)
    assert_finishes_as(uninterrupted(line), 70)
    assert [row["timesteps"] for row in read_rows(Path("run/progress.csv")) if row["time/fps"]] == ["200", "220"]


def test_a_run_killed_before_its_first_checkpoint_starts_again(uninterrupted, command):
    run_until_fault(f"train {OFF_POLICY} --out run", "SIGKILL@250", -signal.SIGKILL)
    assert "sb3-ext resume run" in command("evaluate run", status=2).err
    command("evaluate run --best")
    assert "starting again" in assert_finishes_as(uninterrupted(OFF_POLICY), 0).err


def test_a_second_ctrl_c_stops_at_once_and_a_resumed_run_can_be_stopped_again(uninterrupted):
    run_until_fault(f"train {OFF_POLICY} {EVERY_ROLLOUT} --out run", "SIGINT+SIGINT@70", 130)
    assert record()["timesteps"] == 69
    run_until_fault("resume run", "SIGTERM@100", 143)
    assert record()["resumes"][0]["timesteps"] == 64
    assert_finishes_as(uninterrupted(OFF_POLICY), record()["timesteps"])


def test_a_kill_in_mid_write(uninterrupted):
    run_until_fault(f"train {OFF_POLICY} {EVERY_ROLLOUT} --out run", "kill in mid-write@140", -signal.SIGKILL)
    assert list(Path("run").rglob(".*.part"))
    assert_finishes_as(uninterrupted(OFF_POLICY), 128)


def test_a_full_disk(uninterrupted):
    process = run_until_fault(f"train {OFF_POLICY} {EVERY_ROLLOUT} --out run", "full disk@140", 1)
    assert "sb3-ext resume run" in process.err
    assert "File too large" in process.err.splitlines()[-1]
    assert_finishes_as(uninterrupted(OFF_POLICY), 128)


@pytest.mark.parametrize("kept", [0, 0.5])
def test_a_damaged_newest_checkpoint(uninterrupted, kept):
    run_until_fault(f"train {OFF_POLICY} {EVERY_ROLLOUT} --out run", "SIGKILL@140", -signal.SIGKILL)
    newest = Path("run/checkpoints/step-128.ckpt")
    newest.write_bytes(newest.read_bytes()[: int(kept * newest.stat().st_size)])
    assert "step-128.ckpt is damaged" in assert_finishes_as(uninterrupted(OFF_POLICY), 112).err


def test_two_processes_cannot_write_one_run(uninterrupted, command):
    first = Process.command(f"train {OFF_POLICY} --out run", environment={"FAULT": "wait@70"})
    first.wait_for(Path("waiting").exists)
    assert "in use" in command("resume run", status=2).err
    first.send(signal.SIGTERM)
    first.wait_for(lambda: "Stopping" in first.err)
    Path("waiting").unlink()
    assert first.wait() == 143
    assert_finishes_as(uninterrupted(OFF_POLICY), 80)
    assert "already finished" in command("resume run").err


def edit_config(old, new):
    config = Path("run/config.yml")
    config.write_text(config.read_text().replace(old, new))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("gamma: 0.99", "gamma: 0.5", "gamma was 0.99 and is now 0.5"),
        ("clip_obs: 10.0", "clip_obs: 5.0", "clip_obs was 10.0 and is now 5.0"),
        ("Annealing: {}", "Annealing: {every: 7}", "callback was"),
    ],
)
def test_an_edited_config_is_not_silently_overruled_by_the_checkpoint(command, old, new, message):
    run_until_fault(f"train {ON_POLICY} --out run", "SIGTERM@20", 143)
    edit_config(old, new)
    assert message in command("resume run", status=2).err
    assert record()["status"] == "interrupted"


def test_an_edited_env_goes_on_with_a_notice(command):
    run_until_fault(f"train {OFF_POLICY} --out run", "SIGTERM@70", 143)
    edit_config("max_episode_steps: 45", "max_episode_steps: 44")
    assert "env_kwargs was" in command("resume run").err
    assert not record()["resumes"][0]["exact"]


def test_a_run_that_starts_again_does_not_keep_the_best_model_of_its_earlier_config(command):
    line = f"a2c {PAYING} --timesteps 30 {WITH_FAULTS}"
    line += " --set eval_freq=10 --set env_kwargs.reward=9.0"
    run_until_fault(f"train {line} --out run", "SIGKILL@15", -signal.SIGKILL)
    edit_config("reward: 9.0", "reward: 1.0")
    command("resume run")
    assert read_metadata(Path("run/best_model.zip")).items() >= {"timesteps": 30, "mean_reward": 5}.items()


def test_ars_does_not_claim_to_be_exact(command):
    line = f"ars {PAYING} --timesteps 30 --set n_delta=1 {WITH_FAULTS}"
    run_until_fault(f"train {line} --out run", "SIGTERM@7", 143)
    assert "will differ" in command("resume run").err
    assert not record()["resumes"][0]["exact"]


def test_an_env_whose_world_outlives_its_episodes_does_not_claim_to_be_exact():
    line = f"a2c BipedalWalker-v3 --timesteps 30 {WITH_FAULTS} --set n_envs=1 --set eval_freq=0"
    run_until_fault(f"train {line} --out run", "SIGTERM@7", 143)
    process = Process.command("resume run")
    assert process.wait() == 0
    assert "BipedalWalker.world" in process.err
    assert not record()["resumes"][0]["exact"]
