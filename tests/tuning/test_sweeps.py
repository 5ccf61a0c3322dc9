"""Sweep files, and running them."""

import csv
import json
import re
import signal
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sb3_ext import Agent, UsageError
from sb3_ext.config.yaml_io import to_yaml
from sb3_ext.tuning.paths import folder_name
from sb3_ext.tuning.space.space_files import load_space
from sb3_ext.tuning.sweeps.sweep_files import read_sweep
from tests.support import ROOT
from tests.support.processes import Process
from tests.support.studies import ENV, held, let_go, run_folders, states, write_files

BASE = {"algorithms": ["return-norm-a2c"], "envs": [ENV], "seeds": 1, "config": "config.yml", "episodes": 2}
STUDY = {"name": "grid", "storage": "sqlite:///runs/grid/sweep.db"}


@pytest.fixture(autouse=True)
def _files(_seeded_and_in_a_scratch_folder, monkeypatch):
    monkeypatch.delenv("OPTUNA_STORAGE", raising=False)
    write_files()


def write_sweep(**changes):
    Path("grid.yml").write_text(to_yaml(BASE | changes))
    return Path("grid.yml")


def results(*columns):
    with Path("runs/grid/results.csv").open(newline="") as stream:
        return [tuple(row[column] for column in columns) for row in csv.DictReader(stream)]


def test_a_sweep_runs_its_grid_once_and_can_grow(command):
    grid = {"algorithms": ["ReturnNormA2C", "a2c"], "options": {"env_kwargs": {"pay": [1, 2]}}}
    write_sweep(**grid)
    assert command("sweep grid.yml").out == f"{Path('runs/grid')}\n"
    assert results("algorithm", "variant", "status", "mean_reward") == [
        (algorithm, f"env_kwargs.pay={pay}", "complete", f"{pay}.0")
        for algorithm in ("return-norm-a2c", "a2c")
        for pay in (1, 2)
    ]
    assert results("run")[0] == ("return-norm-a2c/Wage-v0/env_kwargs.pay=1/seed-0",)
    write_sweep(**grid | {"algorithms": "return-norm-a2c", "seeds": [0, 5]})
    command("sweep grid.yml")
    assert states(**STUDY) == ["COMPLETE"] * 6
    assert results("seed") == [("0",), ("0",), ("5",), ("5",)]
    command("plot runs/grid --out curves.svg --metric eval/mean_reward")


def test_a_rows_score_is_that_of_evaluate_and_its_run_that_of_train(command):
    write_sweep(seeds=[3], set={"env_kwargs.luck": 1})
    command("sweep grid.yml")
    command(f"train return-norm-a2c {ENV} --config config.yml --set env_kwargs.luck=1 --seed 3 --out alone")
    score = Agent.load("alone").evaluate(2)
    assert results("mean_reward", "std_reward") == [(str(score.mean_reward), str(score.std_reward))]


def test_options_win_over_variants_and_those_over_set():
    variants = {"a": None, "b": {"gamma": 0.2, "vf_coef": 0.2}}
    path = write_sweep(set={"gamma": 0.1, "vf_coef": 0.1}, variants=variants, options={"vf_coef": [0.3]}, timesteps=1e3)
    assert [
        (cell.variant, cell.config.options["gamma"], cell.config.options["vf_coef"], cell.config.settings.n_timesteps)
        for cell in read_sweep(path).cells
    ] == [("a,vf_coef=0.3", 0.1, 0.3, 1000), ("b,vf_coef=0.3", 0.2, 0.3, 1000)]


def test_an_option_wins_over_a_variant_that_sets_what_holds_it():
    variants = {"a": {"env_kwargs": {"pay": 2, "luck": 2}}}
    path = write_sweep(set={"env_kwargs.pay": 1}, variants=variants, options={"env_kwargs.pay": [3]})
    assert read_sweep(path).cells[0].config.settings.env_kwargs == {"pay": 3, "luck": 2}


@pytest.mark.skipif(sys.platform == "win32", reason="it sends a POSIX signal")
def test_a_sweep_can_be_stopped_and_continued(command):
    write_sweep(seeds=2)
    process = held("sweep grid.yml")
    process.send(signal.SIGTERM)
    process.wait_for(lambda: "Stopping" in process.err)
    let_go()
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
    Path("mended").touch()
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


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format": 2}, "has sweep format 2. Upgrade sb3-ext"),
        ({"seed": 3}, "Did you mean 'seeds'?"),
        ({"envs": []}, "A sweep needs `envs`"),
        ({"envs": ["CartPol-v1"]}, "line 3: There is no env 'CartPol-v1'"),
        ({"algorithms": ["a2c", "A2C"]}, "a2c is given twice"),
        ({"algorithms": ["a2c", "dqn"]}, "dqn cannot train on"),
        ({"seeds": [1, 1.5]}, "seeds takes whole numbers"),
        ({"seeds": 5001, "options": {"gamma": [0.1, 0.2]}}, "has 10,002 runs"),
        ({"options": {"gamma": 0.9}}, "gamma must be a list"),
        ({"options": {"gamma": [0.9, 1.5]}}, "line 9: gamma must be a number"),
        ({"options": {"seed": [1]}}, "Give the seeds under `seeds`"),
        ({"variants": {"=1+1": {}}}, "must begin with a letter or a digit"),
        ({"variants": {"a": {}, "A": {}}}, "is given twice"),
        ({"set": ["gamma=0.9"]}, "set must be a mapping"),
        ({"timesteps": 0}, "n_timesteps cannot be 0"),
    ],
)
def test_a_mistake_gives_one_message_and_makes_nothing(command, changes, message):
    write_sweep(**changes)
    assert message in command("sweep grid.yml", status=2).err
    assert not Path("runs").exists()


SCALARS = st.none() | st.booleans() | st.integers(-1, 3) | st.floats() | st.sampled_from(["gamma", "a2c", "", "1"])
VALUES = st.recursive(SCALARS, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.just("gamma"), inner))


@given(st.sampled_from([*BASE, "format", "timesteps", "set", "options", "variants"]), VALUES)
def test_any_value_gives_runs_or_a_clear_refusal(key, value):
    try:
        cells = read_sweep(write_sweep(**{key: value})).cells
    except UsageError:
        return
    assert 0 < len(cells) == len({cell.run for cell in cells})


@given(st.text(min_size=1), st.text(min_size=1))
def test_folder_names_are_safe_and_keep_texts_apart(one, other):
    assert re.fullmatch(r"[\w=,+-][\w=,+.-]{0,90}", folder_name(one), re.ASCII)
    assert (folder_name(one) == folder_name(other)) == (one == other)


def test_the_manuals_files_and_the_example_are_read():
    space, sweep = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/tuning.md").read_text(), re.DOTALL)
    Path("space.yml").write_text(space)
    Path("sweep.yml").write_text(sweep)
    assert load_space("dual-clip-ppo", "space.yml").distributions["dual_clip"].choices == (None, 2, 3)
    assert len((written := read_sweep(Path("sweep.yml"))).cells) == 24
    assert written == read_sweep(ROOT / "examples/sweep.yml")
