"""``tune``, ``trial`` and ``best``, within one process."""

import io
import json
import os
import re
import subprocess
import sys
import weakref
from pathlib import Path
from statistics import fmean
from urllib.parse import quote

import optuna
import pytest
from hypothesis import given
from hypothesis import strategies as st
from optuna.distributions import FloatDistribution
from optuna.trial import TrialState

import sb3_ext.tuning
from sb3_ext import Agent, UsageError
from sb3_ext.config.yaml_io import parse_document
from sb3_ext.runs import model_factory
from sb3_ext.tuning.search import plots, seeds, strategies
from sb3_ext.tuning.search.ask_tell import parse_asked
from sb3_ext.tuning.search.sampling import Proposer
from sb3_ext.tuning.study import trial_attrs
from sb3_ext.tuning.study.database import without_password
from tests.support import ROOT
from tests.support.algorithms import assert_identical, weights
from tests.support.studies import (
    CONFIG,
    ENV,
    NAME,
    SPACE,
    STORAGE,
    TUNE,
    load,
    run_folders,
    sql,
    states,
    trials,
    write_files,
)

PAY = {"env_kwargs.pay": FloatDistribution(0, 1)}
TRIAL = f"trial return-norm-a2c {ENV} --config config.yml --episodes 2 --storage {STORAGE} --study-name {NAME}"


@pytest.fixture(autouse=True)
def _files(_seeded_and_in_a_scratch_folder, monkeypatch):
    monkeypatch.delenv("OPTUNA_STORAGE", raising=False)
    write_files()


def enqueue(*pays, direction="maximize"):
    study = optuna.create_study(storage=STORAGE, study_name=NAME, direction=direction, load_if_exists=True)
    for pay in pays:
        study.enqueue_trial({"env_kwargs.pay": pay})
    return study


def settings_of(text):
    return parse_document(text, "config").data[ENV]


def test_trials_is_the_studys_total_and_the_config_comes_first(command):
    printed = command(f"{TUNE} --trials 3 --seed 1")
    best = load().best_trial
    assert printed.out == f"Trial {best.number} is the best, with {best.value:.2f}.\n"
    assert f"3 of 3 trials, best {best.value:.2f}" in printed.err
    assert [each.value for each in trials()] == [0.5, *(each.params["env_kwargs.pay"] for each in trials()[1:])]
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
    assert settings_of(command("best").out)["env_kwargs"] == {"pay": 7}
    assert settings_of(command("best --trial 0").out)["env_kwargs"] == {"pay": 7}
    assert settings_of(command("best --trial 1").out)["env_kwargs"] == {"pay": trials()[1].value}


def test_optunas_own_command_lists_the_trials_with_readable_values(command):
    write_files("policy_kwargs.net_arch: [[8, 8]]")
    command(f"{TUNE} --trials 2")
    words = f"trials --storage {STORAGE} --study-name {NAME} --format json".split()
    listed = json.loads(subprocess.check_output([Path(sys.executable).with_name("optuna"), *words]))
    assert [each["params"] for each in listed] == [{}, {"policy_kwargs.net_arch": "[8, 8]"}]


def test_no_model_outlives_its_trial(command, monkeypatch):
    models, alive, make_model = weakref.WeakSet(), [], model_factory.make_model

    def watched(config, env):
        if config.settings.seed is None:  # The rehearsal.
            return make_model(config, env)
        alive.append(len(models))
        models.add(model := make_model(config, env))
        return model

    monkeypatch.setattr(model_factory, "make_model", watched)
    write_files("env_kwargs.fault: [null, bug, 'nan']")
    study = enqueue()
    for fault in ("bug", "nan", None, None):
        study.enqueue_trial({"env_kwargs.fault": fault})
    command(f"{TUNE} --trials 4")
    assert alive == [0] * 5


def test_a_pinned_value_reaches_every_trial(command):
    write_files(f"{SPACE}\ngamma: [0.5, 0.6]\nlearning_rate: [0.1]\nlearning_rate.schedule: [linear]")
    command(f"{TUNE} --trials 2 --set gamma=0.9 --set learning_rate=0.01")
    assert list(trials()[1].params) == ["env_kwargs.pay"]
    assert {(each.gamma, each.learning_rate) for each in (Agent.load(run).model for run in run_folders())} == {
        (0.9, 0.01)
    }


def test_the_best_config_trains_the_policy_that_was_scored(command):
    write_files("learning_rate: {low: 0.01, high: 0.1}\nlearning_rate.schedule: [linear]\ngamma: [0.5]")
    command(f"{TUNE} --trials 2 --seeds 2 --seed 0 --set env_kwargs.luck=1 --set normalize.norm_reward=false")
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
    assert (chosen.number, chosen.params) == (0, {"env_kwargs.pay": 0.9})
    runs = run_folders()
    assert len({run.name for run in runs}) == 3 + 2
    assert "Trial 0 on fresh seeds: mean 0.90" in command("best --rerun 2 --seeds 2").err
    assert run_folders() == runs


def test_the_median_pruner_stops_a_poor_trial_and_its_run_is_removed(command):
    enqueue(0.6, 0.7, 0.8, 0.9, 0.1, 1.0)
    printed = command(f"{TUNE} --trials 7")
    assert [each.params["env_kwargs.pay"] for each in trials() if each.state == TrialState.PRUNED] == [0.1]
    assert "Trial 4 was pruned at step 20" in printed.err
    assert "resume" not in printed.err
    assert not list(Path("runs").glob("*/trial-4"))
    assert "status is: pruned" in command("best --trial 4", status=2).err
    command("best --plot plots/study.svg")
    assert "Importances need 20 trials" in Path("plots/study.svg").read_text()


class Eager(optuna.pruners.BasePruner):
    def __init__(self, step):
        self.step = step

    def prune(self, study, trial):
        return trial.last_step >= self.step


@pytest.mark.parametrize(("step", "expected"), [(0, "PRUNED"), (40, "COMPLETE")])
def test_neither_the_baseline_nor_a_finished_trial_is_pruned(command, monkeypatch, step, expected):
    monkeypatch.setitem(strategies.PRUNERS, "hyperband", lambda *_: Eager(step))
    command(f"{TUNE} --trials 2 --pruner hyperband")
    assert states() == ["COMPLETE", expected]


def test_no_trial_is_pruned_before_it_has_begun_to_learn(command, monkeypatch):
    monkeypatch.setitem(strategies.PRUNERS, "median", lambda *_: Eager(0))
    write_files(config=CONFIG.replace("n_steps: 5", "learning_starts: 20\ntrain_freq: 10\nbuffer_size: 50"))
    command(f"{TUNE.replace('return-norm-a2c', 'huber-td3')} --trials 2 --study-name {NAME}")
    assert (trials()[1].state, trials()[1].last_step) == (TrialState.PRUNED, 30)


def test_trials_with_unlike_rollouts_report_at_the_same_steps(command):
    write_files("n_steps: [7]")
    command(f"{TUNE} --trials 2 --pruner hyperband")
    assert [list(each.intermediate_values) for each in trials()] == [[10, 20, 30, 40]] * 2


def test_a_study_keeps_its_sampler_and_pruner_until_others_are_named(command):
    for options, expected in (("--sampler random --pruner none", "none"), ("", "none"), ("--pruner median", "median")):
        command(f"{TUNE} --trials 1 {options}")
        assert [load().user_attrs["sb3-ext"][key] for key in ("sampler", "pruner")] == ["random", expected]


def numbered(*made):
    for number, trial in enumerate(made):
        trial.number = number
    return list(made)


def evidence(count):
    space = {"a": FloatDistribution(0, 1), "b": FloatDistribution(0, 1)}
    points = [{"a": index / count, "b": index * 7 % count / count} for index in range(count)]
    made = (optuna.create_trial(value=-abs(each["a"] - 0.8), params=each, distributions=space) for each in points)
    return space, numbered(*made)


@pytest.mark.parametrize(("sampler", "draws"), [("tpe", 10), ("gp", 1)])
def test_samplers_learn_from_the_study_in_spite_of_a_baseline_without_parameters(sampler, draws):
    space, history = evidence(30)
    history = numbered(optuna.create_trial(value=-1.0), *history)
    proposer = Proposer(sampler, space)
    assert fmean(abs(proposer.propose(seed, history, {})["a"] - 0.8) for seed in range(draws)) < 0.1


def test_a_worker_proposes_the_same_whenever_it_joined_the_study():
    space, history = evidence(30)
    running = optuna.create_trial(
        state=TrialState.RUNNING,
        params={"a": 0.8, "b": 0.5},
        distributions=space,
        system_attrs={trial_attrs.WORKER: "other"},
    )
    early = Proposer("tpe", space)
    for count in (5, 20):
        early.propose(count, [*history[:count], running], {})
    assert early.propose(0, history, {}) == Proposer("tpe", space).propose(0, history, {})
    running.params = early.propose(0, history, {})
    assert early.propose(0, [*history, *[running] * 10], {}) != running.params


def test_the_sampler_learns_from_a_baseline_that_lacks_a_parameter():
    space = dict.fromkeys("abc", FloatDistribution(0, 1))
    points = [dict.fromkeys(space, index / 20) for index in range(9)]
    known = {name: space[name] for name in "ab"}
    history = numbered(
        optuna.create_trial(value=1, params={"a": 0.9, "b": 0.9}, distributions=known),
        *(optuna.create_trial(value=0, params=each, distributions=space) for each in points),
    )
    proposer = Proposer("tpe", space)
    assert fmean(proposer.propose(seed, history, {})["a"] for seed in range(10)) > 0.75


def test_importances_find_the_parameter_that_matters():
    _, history = evidence(30)
    shares = plots.importances(history, ["a", "b"])
    assert shares["a"] > shares["b"]
    assert plots.importances(history[:2], ["a", "b"]) == {}


def test_the_picture_shows_pruned_and_diverged_trials_and_importances_count_them():
    _, history = evidence(30)
    for trial in history[:20] + history[28:]:
        trial.state = TrialState.PRUNED
    history[0].values, history[0].user_attrs["diverged"] = None, "a NaN"
    left, right = plots.draw("$title$", history, ["a", "b"]).axes
    lines = {line.get_label(): line for line in left.lines}
    assert [len(lines[label].get_xdata()) for label in ("Complete", "Pruned", "Diverged")] == [8, 21, 1]
    assert list(lines["Best so far"].get_xydata()[-1]) == [29, 0]
    assert [label.get_text() for label in right.get_yticklabels()] == ["a", "b"]


@pytest.mark.parametrize("algo", ["return-norm-a2c", "a2c"])
def test_a_diverging_trial_is_recorded_and_the_study_goes_on(command, algo):
    write_files("env_kwargs.fault: ['nan']")
    printed = command(f"{TUNE.replace('return-norm-a2c', algo)} --trials 5 --study-name {NAME}")
    assert states() == ["COMPLETE", *["PRUNED"] * 4]
    assert f"Trial 4 diverged: {trials()[4].user_attrs['diverged']}" in printed.err


def test_a_learning_rate_that_blows_the_weights_up_is_divergence_too(command):
    write_files("learning_rate: [1.0e+30]")
    command(f"{TUNE} --trials 2 --set env_kwargs.luck=1")
    assert trial_attrs.status_of(trials()[1]) == "diverged"


def test_bugs_fail_with_their_tracebacks_stop_the_worker_and_use_no_budget(command):
    line = f"{TUNE} --trials 2 --set env_kwargs.fault=bug"
    printed = command(line, status=1)
    assert "Error: 3 trials in a row failed" in printed.err
    assert states() == ["FAIL"] * 3
    assert all("studies.py" in text for text in (printed.err, *(each.user_attrs["traceback"] for each in trials())))
    assert "No trial of the study" in command("best", status=2).err
    Path("mended").touch()
    command(line)
    assert states()[3:] == ["COMPLETE"] * 2
    assert trials()[3].user_attrs["baseline"]


def test_failures_that_are_not_in_a_row_do_not_stop_the_worker(command):
    write_files("env_kwargs.fault: [null, bug]")
    study = enqueue()
    for fault in ("bug", "bug", None, "bug", "bug", None):
        study.enqueue_trial({"env_kwargs.fault": fault})
    command(f"{TUNE} --trials 3")
    assert states() == ["FAIL", "FAIL", "COMPLETE"] * 2 + ["COMPLETE"]


def test_a_trial_enqueued_outside_the_space_fails_with_the_cause_and_the_study_goes_on(command):
    write_files(f"{SPACE}\npolicy_kwargs.net_arch: [[4], [8]]")
    study, net = enqueue(2.0), "policy_kwargs.net_arch"
    for params in ({net: [5]}, {net: [8]}, {"env_kwargs.pey": 0.1}):
        study.enqueue_trial(params)
    printed = command(f"{TUNE} --trials 3")
    assert states() == ["FAIL", "FAIL", "COMPLETE", "FAIL", "COMPLETE", "COMPLETE"]
    assert trials()[2].params[net] == "[8]"
    assert "env_kwargs.pay=2.0, which is not in the search space" in trials()[0].user_attrs["error"]
    assert "Did you mean 'env_kwargs.pay'?" in printed.err


def test_a_study_that_ends_without_its_baseline_says_so(command):
    write_files("env_kwargs.fault: [null]", CONFIG.replace("pay: 0.5", "fault: bug"))
    assert "may beat every trial" in command(f"{TUNE} --trials 1").err
    Path("mended").touch()
    assert "may beat every trial" not in command(f"{TUNE} --trials 2").err


def test_a_study_refuses_other_terms_with_the_cause(command):
    line = f"{TUNE} --trials 1 --study-name {NAME}"
    command(f"{line} --seed 3")
    Path("wider.yml").write_text(SPACE.replace("1.0", "2.0"))
    Path("gamma.yml").write_text("gamma: [0.9]")
    Path("empty.yml").write_text("n_timesteps: 40")
    for changed, cause in {
        line.replace("tune return-norm-a2c", "tune a2c"): 'algorithm is "return-norm-a2c", and here it is "a2c"',
        f"{line.replace(ENV, 'CartPole-v1')} --config empty.yml --space gamma.yml": 'here it is "CartPole-v1"',
        f"{line} --timesteps 50": "timesteps is 40, and here it is 50",
        f"{line} --seeds 2": "seeds is 1, and here it is 2",
        f"{line} --seed 4": "seed is 3, and here it is 4",
        f"{line} --space wider.yml": "in its search space, env_kwargs.pay is",
        f"{line} --set env_kwargs.luck=1": "in its config, env_kwargs.luck is absent, and here it is 1",
    }.items():
        assert cause in command(f"{changed} --trials 2", status=2).err
    command(f"{line} --set device=cpu")
    assert len(trials()) == 1

    load().set_user_attr("sb3-ext", {"format": 2})
    for refused in (line, f"best --study-name {NAME}"):
        assert "has study format 2. Upgrade sb3-ext" in command(refused, status=2).err


def test_a_study_that_minimises_or_holds_strangers_results_is_refused(command):
    enqueue(direction=None)
    assert "minimises" in command(TUNE, status=2).err
    optuna.create_study(storage=STORAGE, study_name="zoo", direction="maximize").optimize(lambda _: 1, n_trials=1)
    assert "results that sb3-ext did not score" in command(f"{TUNE} --study-name zoo", status=2).err
    assert "holds 2 tuning studies" in command("best", status=2).err
    assert "Did you mean 'zoo'?" in command("best --study-name zo", status=2).err
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("tune huber-td3 CartPole-v1", "huber-td3 cannot train on CartPole-v1"),
        (f"{TUNE} --space config.yml", "config.yml, line 2: n_timesteps must be a list of choices"),
        (f"{TUNE} --space nowhere.yml", "Cannot read nowhere.yml"),
        (f"{TUNE} --set gama=1", "Did you mean 'gamma'?"),
        (f"{TUNE} --sampler tpee", "Choose from: tpe, gp, random"),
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
    ("space", "message"), [("env_kwargs.pey: [1]", "argument 'pey'"), ("batch_size: [5, 1]", "space.yml, line 2: ppo")]
)
def test_a_space_that_only_the_env_or_the_model_refuses_is_refused_before_training(command, space, message):
    write_files(f"{SPACE}\n{space}")
    assert message in command(TUNE.replace("return-norm-a2c", "ppo"), status=2).err
    assert {path.name for path in Path().iterdir()} == {"config.yml", "space.yml"}


@pytest.mark.parametrize("form", ["postgres://me:{}@host/db", "postgresql://host:5432/db?password={}"])
@given(st.text("@?/:#%=\\ aé", min_size=1, max_size=4), st.sampled_from([str, quote]))
def test_no_spelling_of_a_password_is_shown(form, middle, spell):
    try:
        shown = without_password(form.format(spell(f"s3cr3t{middle}s3cr3t")))
    except UsageError as error:
        shown = str(error)
    assert "s3cr3t" not in shown


def test_odd_names_stay_names(command):
    name = "../{x} $1 é/%"
    command(f"{TUNE} --trials 1 --study-name '{name}' --storage 'sqlite:///a {{b}}.db'")
    assert [run.parents[2] for run in run_folders()] == [Path("runs")]
    assert name in command("best --storage 'sqlite:///a {b}.db' --plot study.png").out


def test_the_time_limit_hands_the_trial_back(command):
    printed = command(f"{TUNE} --timesteps 1e9 --time-limit 0.5s")
    assert "The time is up" in printed.err
    assert states() in ([], ["WAITING"])


@pytest.fixture
def piped(monkeypatch, command):
    def run(text, line=TRIAL, status=0):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
        return command(line, status)

    return run


def ask(space=PAY):
    trial = load().ask(space)
    return json.dumps({"number": trial.number, "params": trial.params})


def test_trial_reports_tells_and_honours_pruning_on_a_study_that_tune_shares(piped, command):
    enqueue(0.9)
    assert json.loads(piped(ask()).out) == {"number": 0, "state": "COMPLETE", "value": 0.9}
    assert trials()[0].intermediate_values == dict.fromkeys([10, 20, 30, 40], 0.9)
    command(f"{TUNE} --trials 5 --seed {load().user_attrs['sb3-ext']['seed']}")
    enqueue(0.0)
    assert json.loads(piped(asked := ask()).out) == {"number": 5, "state": "PRUNED", "value": 0.0}
    assert "Trial 5 is PRUNED, not RUNNING" in piped(asked, status=2).err


def test_a_pin_wins_over_an_asked_value(piped):
    enqueue(0.9)
    printed = piped(ask(PAY | {"gamma": FloatDistribution(0.5, 1)}), f"{TRIAL} --set env_kwargs.pay=3")
    assert json.loads(printed.out)["value"] == 3
    assert "Pinned, so not taken from the trial: env_kwargs.pay" in printed.err
    assert list(sb3_ext.tuning.best_trial().params) == ["gamma"]


def test_trial_refuses_before_training_and_leaves_nothing_running(piped):
    enqueue()
    for text, message in {
        "": "The input is empty",
        '{"number": 0, "params": ': "is not what `optuna ask` prints",
        '{"number": true}': "is not what `optuna ask` prints",
        '{"number": -1}': "has no trial -1",
    }.items():
        assert message in piped(text, status=2).err
    asked = ask({"gamma": FloatDistribution(0.5, 2)})
    assert "has other parameters" in piped('{"number": 0, "params": {}}', status=2).err
    assert "The asked search space: gamma must be" in piped(asked, status=2).err
    assert "has no parameters" in piped(ask({}), status=2).err
    assert states() == ["FAIL"] * 2
    assert not Path("runs").exists()
    assert "a slip in the env" in piped(ask(), f"{TRIAL} --set env_kwargs.fault=bug", status=1).err


@pytest.mark.filterwarnings("ignore:Fixed parameter")
def test_a_trial_that_cannot_be_built_fails_and_is_not_asked_again(piped):
    enqueue().enqueue_trial({"gamma": 1.5})
    assert "gamma" in piped(ask({"gamma": FloatDistribution(0.5, 1)}), status=2).err
    Path("slip.py").write_text("import gymnasium\nclass Slip(gymnasium.Wrapper):\n def __init__(self, env): 1 / 0")
    with pytest.raises(ZeroDivisionError):
        piped(ask(), f"{TRIAL} --set env_wrapper=slip.Slip")
    assert states() == ["FAIL"] * 2
    assert "slip.py" in trials()[1].user_attrs["traceback"]


def test_a_trial_that_was_asked_for_and_dropped_uses_no_budget(command):
    enqueue().ask(PAY)
    command(f"{TUNE} --trials 1")
    assert states() == ["RUNNING", "COMPLETE"]


def test_an_asked_value_may_be_infinite():
    assert parse_asked('{"number": 0, "params": {"max_grad_norm": Infinity}}') == (0, {"max_grad_norm": float("inf")})


@given(st.binary() | st.text('{}[]":, 01-numberpas', max_size=30))
def test_any_input_is_a_trial_or_a_clear_refusal(text):
    try:
        assert type(parse_asked(text)[0]) is int
    except UsageError as error:
        assert "optuna ask" in str(error)  # noqa: PT017


@pytest.mark.skipif(sys.platform == "win32", reason="it needs bash")
def test_the_manuals_commands_for_optunas_cli_run_as_written():
    manual = re.search(r'```bash\n(S=".*?)```', (ROOT / "docs/tuning.md").read_text(), re.DOTALL)[1]
    example = (ROOT / "examples/optuna_cli.sh").read_text()
    assert all(line in example for line in manual.splitlines())
    subprocess.run(["bash", "-n", ROOT / "examples/optuna_cli.sh"], check=True)
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    storage, create, *rest = manual.splitlines()

    def shell(*lines):
        program = ["bash", "-eo", "pipefail", "-c", "\n".join(lines)]
        return subprocess.check_output(program, env=environment, text=True)

    shell(storage, create)
    # `ask` takes these from the queue and samples the others, so that the trial's 100,000 steps are cheap ones.
    cheap = {"n_steps": 512, "batch_size": 512, "n_epochs": 3, "policy_kwargs.net_arch": "[64, 64]"}
    load("demo").enqueue_trial(cheap | {"learning_rate": 1e-5})
    printed = shell(storage, *rest)
    (trial,) = trials("demo")
    assert trial.params.keys() == sb3_ext.tuning.search_space("dual-clip-ppo").keys()
    assert str(trial.value) in printed.splitlines()[-2]
