"""Choosing the best trial, and running the top trials again."""

import json
import re
from pathlib import Path
from statistics import fmean

import pytest

import sb3_ext.tuning
from sb3_ext import Agent
from sb3_ext.tuning.search import seeds
from tests.support.algorithms import assert_identical, weights
from tests.support.studies import ENV, TUNE, enqueue, run_folders, sql, trials, write_files


@pytest.mark.quick
def test_the_best_config_trains_the_policy_that_was_scored(command):
    write_files("learning_rate: {low: 0.01, high: 0.1}\nlearning_rate.schedule: [linear]\ngamma: [0.5]")
    command(f"{TUNE} --trials 2 --seeds 2 --seed 0 --set env_kwargs.noise=1 --set normalize.norm_reward=false")
    trial = trials()[1]
    assert trial.value == fmean(trial.user_attrs["scores"])
    assert list(trial.intermediate_values) == [10, 20, 30, 50, 60, 70, 80]
    assert command("best --trial 1 --out new/best.yml").out == f"{Path('new/best.yml')}\n"
    command(f"train return-norm-a2c {ENV} --config new/best.yml --out again")
    (scored,) = Path("runs").glob(f"*/trial-1/seed-{trial.user_attrs['seeds'][0]}")
    assert_identical(*(weights(Agent.load(run).model) for run in ("again", scored)))
    assert "set OMP_NUM_THREADS=1." in Path("new/best.yml").read_text()
    options = re.search("`evaluate (.*)`", Path("new/best.yml").read_text())[1]
    assert json.loads(command(f"evaluate again {options} --json").out)["mean_reward"] == trial.user_attrs["scores"][0]
    assert json.loads(command("evaluate again --episodes 2 --json").out)["mean_reward"] != trial.user_attrs["scores"][0]


@pytest.mark.quick
def test_seeds_for_trials_and_for_reruns_never_meet():
    first, second, fresh = seeds.for_trial(0, 0, 1000), seeds.for_trial(0, 1, 1000), seeds.for_reruns(0, 1000)
    assert len(set(first)) == len(set(fresh)) == 1000
    assert first != second
    assert max(first + second) + 10_000 <= min(fresh) <= max(fresh) <= 1_000_000 - 10_000
    assert seeds.for_reruns(0, 3) == fresh[:3]


def test_reruns_choose_by_fresh_seeds_and_are_not_run_twice(command):
    enqueue(0.9, 0.1)
    command(f"{TUNE} --trials 3")
    sql("UPDATE trial_values SET value = 5 WHERE value = 0.1")  # As if it had been lucky.
    assert sb3_ext.tuning.best_trial().number == 1
    chosen = sb3_ext.tuning.best_trial(rerun=2, seeds=2)
    assert list(chosen.reruns.items()) == [(0, (0.9, 0.9)), (2, (0.5, 0.5)), (1, (0.1, 0.1))]
    assert (chosen.number, chosen.params) == (0, {"env_kwargs.reward": 0.9})
    runs = run_folders()
    assert len({run.name for run in runs}) == 3 + 2
    assert "Trial 0 on fresh seeds: mean 0.90" in command("best --rerun 2 --seeds 2").err
    assert run_folders() == runs
