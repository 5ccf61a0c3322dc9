"""Running, stopping and continuing sweeps."""

import csv
import json
import signal
import sys
from pathlib import Path

import pytest

from sb3_ext import Agent
from sb3_ext.tuning.sweeps import runner
from sb3_ext.tuning.workers import progress
from tests.support.processes import Process
from tests.support.studies import ENV, run_folders, start_paused, states, unpause, write_sweep

STUDY = {"name": "grid", "storage": "sqlite:///runs/grid/sweep.db"}


def results(*columns):
    with Path("runs/grid/results.csv").open(newline="") as stream:
        return [tuple(row[column] for column in columns) for row in csv.DictReader(stream)]


@pytest.mark.quick
def test_a_sweep_runs_its_grid_once_and_can_grow(command):
    grid = {"algorithms": ["ReturnNormA2C", "a2c"], "options": {"env_kwargs": {"reward": [1, 2]}}}
    write_sweep(**grid)
    assert command("sweep grid.yml").out == f"{Path('runs/grid')}\n"
    assert results("algorithm", "variant", "status", "mean_reward") == [
        (algorithm, f"env_kwargs.reward={reward}", "complete", f"{reward}.0")
        for algorithm in ("return-norm-a2c", "a2c")
        for reward in (1, 2)
    ]
    assert results("run")[0] == ("return-norm-a2c/FixedReward-v0/env_kwargs.reward=1/seed-0",)
    write_sweep(**grid | {"algorithms": "return-norm-a2c", "seeds": [0, 5]})
    command("sweep grid.yml")
    assert states(**STUDY) == ["COMPLETE"] * 6
    assert results("seed") == [("0",), ("0",), ("5",), ("5",)]
    command("plot runs/grid --out curves.svg --metric eval/mean_reward")


def test_a_rows_score_is_that_of_evaluate_and_its_run_that_of_train(command):
    write_sweep(seeds=[3], set={"env_kwargs.noise": 1})
    command("sweep grid.yml")
    command(f"train return-norm-a2c {ENV} --config config.yml --set env_kwargs.noise=1 --seed 3 --out alone")
    score = Agent.load("alone").evaluate(2)
    assert results("mean_reward", "std_reward") == [(str(score.mean_reward), str(score.std_reward))]


@pytest.mark.skipif(sys.platform == "win32", reason="it sends a POSIX signal")
def test_a_sweep_can_be_stopped_and_continued(command):
    write_sweep(seeds=2)
    process = start_paused("sweep grid.yml")
    process.send(signal.SIGTERM)
    process.wait_for(lambda: "Stopping" in process.err)
    unpause()
    assert process.wait() == 128 + signal.SIGTERM
    assert results("status", "mean_reward") == [("waiting", "")] * 2
    command("sweep grid.yml")
    assert states(**STUDY) == ["COMPLETE"] * 2
    assert json.loads((run_folders()[0] / "run.json").read_text())["resumes"][0]["timesteps"] == 25


@pytest.mark.skipif(sys.platform == "win32", reason="it sends a POSIX signal")
def test_a_killed_sweep_has_its_results_so_far():
    write_sweep(options={"env_kwargs.fault": [None, "kill"]})
    assert Process.command("sweep grid.yml").wait() == -signal.SIGKILL
    assert results("status", "mean_reward") == [("complete", "0.5"), ("waiting", "")]


def test_failed_and_diverged_runs_have_rows_and_only_the_failed_are_tried_again(command):
    write_sweep(options={"env_kwargs.fault": ["bug", "nan", None]})
    assert "1 of 3 runs failed" in command("sweep grid.yml", status=1).err
    assert results("status") == [("failed",), ("diverged",), ("complete",)]
    Path("fixed").touch()
    command("sweep grid.yml")
    assert results("status") == [("complete",), ("diverged",), ("complete",)]
    assert len(states(**STUDY)) == 4


def test_a_sweep_refuses_to_mix_settings_folders_or_formats(command):
    write_sweep()
    command("sweep grid.yml")
    write_sweep(timesteps=50)
    for options in ("", f"--storage {STUDY['storage']} --out elsewhere"):
        assert "n_timesteps is 40, and here it is 50" in command(f"sweep grid.yml {options}", status=2).err
    write_sweep(episodes=3)
    assert "episodes is 2, and here it is 3" in command("sweep grid.yml", status=2).err
    assert "holds the sweep 'grid'" in command("sweep grid.yml --out runs/grid --study-name other", status=2).err
    Path("runs/grid/sweep.json").write_text('{"format": 2}')
    assert "sweep format 2. Upgrade sb3-ext" in command("sweep grid.yml", status=2).err
    Path("runs/grid/sweep.json").unlink()
    assert "holds other results" in command("sweep grid.yml", status=2).err
    assert results("status") == [("complete",)]


def test_a_lost_database_is_rebuilt_from_the_runs_without_training(command):
    write_sweep()
    command("sweep grid.yml")
    written = (model := run_folders()[0] / "model.zip").stat().st_mtime_ns
    Path("runs/grid/sweep.db").unlink()
    command("sweep grid.yml")
    assert (states(**STUDY), model.stat().st_mtime_ns) == (["COMPLETE"], written)


def test_a_large_sweep_shows_the_progress_of_its_checks(command, monkeypatch):
    write_sweep(options={"env_kwargs.reward": [1, 2]})
    assert "Checking" not in command("sweep grid.yml").err
    monkeypatch.setattr(progress, "_FEW", 1)
    printed = command("sweep grid.yml").err
    for unit in ("configs", "existing runs", "trials of the study"):
        assert f"Checking 2 {unit}.\n2 of 2 {unit} checked\n" in printed


def test_a_results_file_that_cannot_be_replaced_stops_no_run(command, monkeypatch):
    def held_open(path, text, write=runner.write_text):
        if path.name == "results.csv":
            raise PermissionError(13, "Access is denied")
        write(path, text)

    write_sweep(seeds=2)
    with monkeypatch.context() as patch:
        patch.setattr(runner, "write_text", held_open)
        printed = command("sweep grid.yml", status=1).err
    assert (printed.count("The sweep goes on"), states(**STUDY)) == (1, ["COMPLETE"] * 2)
    assert "run the command again" in printed
    command("sweep grid.yml")
    assert results("status") == [("complete",)] * 2
