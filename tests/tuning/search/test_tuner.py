"""Running a search with ``tune``, within one process."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import sb3_ext.tuning
from sb3_ext import Agent, UsageError
from sb3_ext.config.yaml_io import parse_document
from tests.support.studies import (
    CONFIG,
    ENV,
    NAME,
    SPACE,
    STORAGE,
    TUNE,
    enqueue,
    load,
    run_folders,
    states,
    trials,
    write_files,
)


def settings_of(text):
    return parse_document(text, "config").data[ENV]


@pytest.mark.quick
def test_trials_is_the_studys_total_and_the_config_comes_first(command):
    printed = command(f"{TUNE} --trials 3 --seed 1")
    best = load().best_trial
    assert printed.out == f"Trial {best.number} is the best, with {best.value:.2f}.\n"
    assert f"3 of 3 trials, best {best.value:.2f}" in printed.err
    assert [each.value for each in trials()] == [0.5, *(each.params["env_kwargs.reward"] for each in trials()[1:])]
    assert trials()[0].user_attrs["baseline"]
    assert list(trials()[1].intermediate_values) == [10, 20, 30, 40]
    command(f"{TUNE} --trials 3")
    assert len(trials()) == 3
    command(f"{TUNE} --trials 4")
    assert states() == ["COMPLETE"] * 4
    assert len({each.value for each in trials()}) == len(run_folders()) == 4


def test_a_seed_repeats_a_study_even_if_it_was_stopped(command):
    command(f"{TUNE} --trials 3 --seed 7 --study-name whole")
    for count in (2, 3):
        command(f"{TUNE} --trials {count} --seed 7 --study-name parts")
    whole, parts = ([(each.params, each.user_attrs) for each in trials(name)] for name in ("whole", "parts"))
    assert whole == parts


def test_a_baseline_outside_the_space_is_run_as_it_stands_and_can_be_the_best(command):
    write_files(config=CONFIG.replace("0.5", "7.0"))
    command(f"{TUNE} --trials 2")
    assert (trials()[0].value, trials()[0].params) == (7, {})
    assert "holds the study" in command("best --out study.db", status=2).err
    assert settings_of(command("best").out)["env_kwargs"] == {"reward": 7}
    assert settings_of(command("best --trial 0").out)["env_kwargs"] == {"reward": 7}
    assert settings_of(command("best --trial 1").out)["env_kwargs"] == {"reward": trials()[1].value}


def test_optunas_own_command_lists_the_trials_with_readable_values(command):
    write_files("policy_kwargs.net_arch: [[8, 8]]")
    command(f"{TUNE} --trials 2")
    words = f"trials --storage {STORAGE} --study-name {NAME} --format json".split()
    listed = json.loads(subprocess.check_output([Path(sys.executable).with_name("optuna"), *words]))
    assert [each["params"] for each in listed] == [{}, {"policy_kwargs.net_arch": "[8, 8]"}]


def test_a_pinned_value_reaches_every_trial(command):
    write_files(f"{SPACE}\ngamma: [0.5, 0.6]\nlearning_rate: [0.1]\nlearning_rate.schedule: [linear]")
    command(f"{TUNE} --trials 2 --set gamma=0.9 --set learning_rate=0.01")
    assert list(trials()[1].params) == ["env_kwargs.reward"]
    assert {(each.gamma, each.learning_rate) for each in (Agent.load(run).model for run in run_folders())} == {
        (0.9, 0.01)
    }


def test_a_study_keeps_its_sampler_and_pruner_until_others_are_named(command):
    for options, expected in (("--sampler random --pruner none", "none"), ("", "none"), ("--pruner median", "median")):
        command(f"{TUNE} --trials 1 {options}")
        assert [load().user_attrs["sb3-ext"][key] for key in ("sampler", "pruner")] == ["random", expected]


def test_a_trial_enqueued_outside_the_space_fails_with_the_cause_and_the_study_goes_on(command):
    write_files(f"{SPACE}\npolicy_kwargs.net_arch: [[4], [8]]")
    study, net = enqueue(2.0), "policy_kwargs.net_arch"
    for params in ({net: [5]}, {net: [8]}, {"env_kwargs.rewrad": 0.1}):
        study.enqueue_trial(params)
    printed = command(f"{TUNE} --trials 3")
    assert states() == ["FAIL", "FAIL", "COMPLETE", "FAIL", "COMPLETE", "COMPLETE"]
    assert trials()[2].params[net] == "[8]"
    assert "env_kwargs.reward=2.0, which is not in the search space" in trials()[0].user_attrs["error"]
    assert "Did you mean 'env_kwargs.reward'?" in printed.err


def test_a_study_that_ends_without_its_baseline_says_so(command):
    write_files("env_kwargs.fault: [null]", CONFIG.replace("reward: 0.5", "fault: bug"))
    assert "may beat every trial" in command(f"{TUNE} --trials 1").err
    Path("fixed").touch()
    assert "may beat every trial" not in command(f"{TUNE} --trials 2").err


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("tune huber-td3 CartPole-v1", "huber-td3 cannot train on CartPole-v1"),
        (f"{TUNE} --space config.yml", "config.yml, line 2: n_timesteps must be a list of choices"),
        (f"{TUNE} --space nowhere.yml", "Cannot read nowhere.yml"),
        (f"{TUNE} --set gama=1", "Did you mean 'gamma'?"),
        (f"{TUNE} --sampler tpee", "sampler must be 'tpe' or 'gp' or 'random'; got 'tpee'"),
        (f"{TUNE} --time-limit soon", "as in 90, 30m"),
        (f"{TUNE} --out config.yml/runs", "config.yml is a file"),
        (f"{TUNE} --study-name ''", "A study's name must be"),
        (f"{TUNE} --storage study.log", "not a database URL"),
        (f"{TUNE} --storage sqlite://study.db", "three slashes"),
        (f"{TUNE} --storage sqlite:///no/study.db", "there is no folder"),
        (f"{TUNE} --storage sqlite:///config.yml", "file is not a database"),
        (f"{TUNE} --storage mysql://me:s3cr3t@127.0.0.1/db", "cannot be kept in mysql"),
        (f"{TUNE} --storage postgresql://me:s3cr3t@s3cr3t@127.0.0.1/db", "write it as %40"),
        (f"{TUNE} --storage postgresql://me:s3cr3t/db", "not a database URL"),
        (f"{TUNE} postgresql://me:s3cr3t@127.0.0.1/db", "must follow --storage"),
        (f"{TUNE} --storage sqlite:///study.db?timeout=x", "an option that cannot be read"),
        ("best", "there is no file"),
    ],
)
def test_a_mistake_gives_one_message_and_makes_nothing(command, line, message):
    printed = command(line, status=2)
    assert message in printed.err
    assert "s3cr3t" not in printed.err
    assert not printed.out
    assert {path.name for path in Path().iterdir()} == {"config.yml", "space.yml"}
    assert Path("config.yml").read_text() == CONFIG


@pytest.mark.parametrize(
    ("space", "message"),
    [("env_kwargs.rewrad: [1]", "argument 'rewrad'"), ("batch_size: [5, 1]", "space.yml, line 2: ppo")],
)
def test_a_space_that_only_the_env_or_the_model_refuses_is_refused_before_training(command, space, message):
    write_files(f"{SPACE}\n{space}")
    assert message in command(TUNE.replace("return-norm-a2c", "ppo"), status=2).err
    assert {path.name for path in Path().iterdir()} == {"config.yml", "space.yml"}


def test_odd_names_stay_names(command):
    name = "../{x} $1 é/%"
    command(f"{TUNE} --trials 1 --study-name '{name}' --storage 'sqlite:///a {{b}}.db'")
    assert [run.parents[2] for run in run_folders()] == [Path("runs")]
    assert name in command("best --storage 'sqlite:///a {b}.db' --plot study.png").out


def test_the_time_limit_requeues_the_trial(command):
    printed = command(f"{TUNE} --timesteps 1e9 --time-limit 0.5s")
    assert "The time is up" in printed.err
    assert states() in ([], ["WAITING"])


def test_an_unknown_pruner_is_a_usage_error():
    with pytest.raises(UsageError, match="pruner must be 'median' or"):
        sb3_ext.tuning.tune("a2c", ENV, pruner="mean")
