"""Tuning and sweeping on the user's own env, with arrays, dicts and other metrics."""

import csv
import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml
from optuna.distributions import FloatDistribution
from torch import nn

from sb3_ext import Agent, UsageError, runs, tuning
from tests.support.own import SMALL_PPO, STORE, Store
from tests.support.subclasses import PlainA2C

TRAINING, HELD_OUT = np.full(9, 1000.0), np.full(9, 50_000.0)
DATA = {"env_kwargs": {"prices": TRAINING}, "eval_env_kwargs": {"prices": HELD_OUT}}


def tune(env=Store, trials=2, **options):
    options = {"space": {"gamma": [0.9, 0.99]}, "overrides": SMALL_PPO, "episodes": 6, "seed": 0} | options
    return tuning.tune("dual-clip-ppo", env, trials=trials, timesteps=32, **options)


@pytest.mark.quick
def test_trials_are_scored_on_other_data_and_the_best_config_brings_its_arrays(command):
    study = tune(out="elsewhere", **DATA)
    assert study.best_value == pytest.approx(4 * 49_000, rel=1e-3)
    Path("printed").mkdir()
    Path("printed/best.yml").write_text(command("best").out)
    command("best --out written/best.yml")
    for index, config in enumerate(("printed/best.yml", "written/best.yml", "best.yml")):
        agent = Agent.load(runs.train("dual-clip-ppo", Store, config=config))
        assert np.array_equal(agent.make_env().unwrapped.prices, TRAINING)
        assert agent.evaluate(6, seed=3_000_000).mean_reward == study.best_value
        if not index:
            shutil.rmtree("elsewhere")
    assert "Give --runs" in command("best", status=2).err
    with pytest.raises(UsageError, match=r'in its config, env_kwargs.prices is \{"__npy__": "prices-'):
        tune(**DATA | {"env_kwargs": {"prices": TRAINING + 1}})


def test_tune_replaces_only_a_file_that_it_wrote(caplog):
    tune(trials=1)
    tune(trials=1, study_name="other")
    text = Path("best.yml").read_text()
    assert "'other'" in text
    for kept in (f"{text}  gamma: 0.5\n", "my notes"):
        Path("best.yml").write_text(kept)
        tune(trials=1)
        assert Path("best.yml").read_text() == kept
    assert "best.yml does not have the best trial's config" in caplog.text
    tune(trials=1, best_config="best.yml/below-a-file.yml")


@pytest.mark.parametrize(("metric", "key", "sign"), [("success_rate", "is_success", 1), ("-start", "start", -1)])
def test_a_metric_scores_prunes_and_reruns(command, metric, key, sign):
    study = tune(metric=metric, overrides=SMALL_PPO | {"eval_freq": 16})

    def value(episodes, seed):
        score = runs.evaluate(next(Path("runs").glob("*/trial-1/*")), episodes, seed=seed)
        return sign * np.mean([info[key] for info in score.final_infos])

    assert study.trials[1].intermediate_values == {16: value(2, 2_000_000), 32: value(6, 3_000_000)}
    assert study.best_value == value(6, 3_000_000)
    assert tuning.best_trial(rerun=1, seeds=1).reruns[0] == (value(6, 4_000_000),)
    with pytest.raises(UsageError, match="other terms: metric is"):
        tune(overrides=SMALL_PPO | {"eval_freq": 16})


@pytest.mark.quick
def test_a_misspelt_metric_is_refused_before_there_is_a_study(command):
    assert "Did you mean 'start'" in command(f"tune dual-clip-ppo {STORE} --metric -strat", status=2).err
    assert "Its numbers are: is_success, start" in command(f"tune dual-clip-ppo {STORE} --metric note", status=2).err
    assert not Path("study.db").exists()


def test_a_study_whose_trials_all_failed_takes_the_corrected_terms():
    with pytest.raises(tuning.TrialsFailedError):
        tune(env_kwargs={"prices": "p"})
    assert [trial.state.name for trial in tune(trials=1, **DATA).trials] == ["FAIL"] * 3 + ["COMPLETE"]


def test_a_space_may_be_a_dict_and_a_study_goes_on_with_a_new_lambda(caplog):
    space = {"gamma": FloatDistribution(0.5, 0.6), "ent_coef": {"low": 0.0, "high": np.float32(0.5)}}
    space |= {"policy_kwargs": {"activation_fn": (nn.ReLU, nn.ELU)}, "env_kwargs.length": np.arange(2, 4)}
    tune(lambda length=4: Store(length=length), space=space)
    study = tune(lambda length=4: Store(length=length), 3, space=space)
    assert [trial.state.name for trial in study.trials] == ["COMPLETE"] * 3
    assert caplog.text.count("cannot be compared with its earlier one") == 1
    assert 0.5 <= study.trials[2].params["gamma"] <= 0.6
    assert tuning.search_space("dual-clip-ppo", space=space) == study.trials[2].distributions
    assert runs.train("dual-clip-ppo", lambda length=4: Store(length=length), config="best.yml").exists()


def test_a_sweep_takes_own_classes_and_arrays_from_a_file_or_a_dict():
    Path("grids").mkdir()
    np.save("grids/held-out.npy", HELD_OUT)
    grid = {"seeds": 1, "timesteps": 16, "episodes": 1, "options": {"n_steps": [4, 8]}}
    in_file = {"algorithms": f"{PlainA2C.__module__}:PlainA2C", "envs": STORE}
    in_file |= {"set": {"eval_env_kwargs.prices": {"__npy__": "held-out.npy"}}}
    Path("grids/grid.yml").write_text(yaml.safe_dump(grid | in_file))
    in_dict = {"algorithms": [PlainA2C], "envs": [Store], "set": {"eval_env_kwargs": {"prices": HELD_OUT}}}
    tables = [(tuning.sweep(each) / "results.csv").read_text() for each in ("grids/grid.yml", grid | in_dict)]
    assert tables[0] == tables[1]
    rows = list(csv.DictReader(tables[0].splitlines()))
    assert [(row["run"], float(row["mean_reward"]) > 190_000) for row in rows] == [
        (f"PlainA2C/Store/n_steps={count}/seed-0", True) for count in (4, 8)
    ]
    assert "PlainA2C" in tuning.report("runs/sweep").read_text()
