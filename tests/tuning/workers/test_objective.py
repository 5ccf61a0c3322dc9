"""What a worker does with trials that are pruned, diverge or fail."""

import weakref
from pathlib import Path

import optuna
import pytest
from optuna.trial import TrialState

from sb3_ext.runs import model_factory
from sb3_ext.tuning.search import sampling
from sb3_ext.tuning.study import trial_attrs
from tests.support.studies import CONFIG, NAME, TUNE, enqueue, states, trials, write_files


def test_no_model_outlives_its_trial(command, monkeypatch):
    models, alive, make_model = weakref.WeakSet(), [], model_factory.make_model

    def watched(config, env):
        if config.settings.seed is None:  # This is the dry run.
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


def test_the_median_pruner_stops_a_poor_trial_and_its_run_is_removed(command):
    enqueue(0.6, 0.7, 0.8, 0.9, 0.1, 1.0)
    printed = command(f"{TUNE} --trials 7")
    assert [each.params["env_kwargs.reward"] for each in trials() if each.state == TrialState.PRUNED] == [0.1]
    assert "Trial 4 was pruned at step 20" in printed.err
    assert "resume" not in printed.err
    assert not list(Path("runs").glob("*/trial-4"))
    assert "status is: pruned" in command("best --trial 4", status=2).err
    command("best --plot plots/study.svg")
    assert "Importances need 20 trials" in Path("plots/study.svg").read_text()


class PruneFromStep(optuna.pruners.BasePruner):
    def __init__(self, step):
        self.step = step

    def prune(self, study, trial):
        return trial.last_step >= self.step


@pytest.mark.parametrize(("step", "expected"), [(0, "PRUNED"), (40, "COMPLETE")])
def test_neither_the_baseline_nor_a_finished_trial_is_pruned(command, monkeypatch, step, expected):
    monkeypatch.setitem(sampling.PRUNERS, "hyperband", lambda *_: PruneFromStep(step))
    command(f"{TUNE} --trials 2 --pruner hyperband")
    assert states() == ["COMPLETE", expected]


def test_no_trial_is_pruned_before_it_has_begun_to_learn(command, monkeypatch):
    monkeypatch.setitem(sampling.PRUNERS, "median", lambda *_: PruneFromStep(0))
    write_files(config=CONFIG.replace("n_steps: 5", "learning_starts: 20\ntrain_freq: 10\nbuffer_size: 50"))
    command(f"{TUNE.replace('return-norm-a2c', 'huber-td3')} --trials 2 --study-name {NAME}")
    assert (trials()[1].state, trials()[1].last_step) == (TrialState.PRUNED, 30)


def test_trials_with_unlike_rollouts_report_at_the_same_steps(command):
    write_files("n_steps: [7]")
    command(f"{TUNE} --trials 2 --pruner hyperband")
    assert [list(each.intermediate_values) for each in trials()] == [[10, 20, 30, 40]] * 2


@pytest.mark.parametrize("algo", ["return-norm-a2c", "a2c"])
def test_a_diverging_trial_is_recorded_and_the_study_goes_on(command, algo):
    write_files("env_kwargs.fault: ['nan']")
    printed = command(f"{TUNE.replace('return-norm-a2c', algo)} --trials 5 --study-name {NAME}")
    assert states() == ["COMPLETE", *["PRUNED"] * 4]
    assert f"Trial 4 diverged: {trials()[4].user_attrs['diverged']}" in printed.err


def test_a_learning_rate_that_blows_the_weights_up_is_divergence_too(command):
    write_files("learning_rate: [1.0e+30]")
    command(f"{TUNE} --trials 2 --set env_kwargs.noise=1")
    assert trial_attrs.status_of(trials()[1]) == "diverged"


@pytest.mark.quick
def test_bugs_fail_with_their_tracebacks_stop_the_worker_and_use_no_budget(command):
    line = f"{TUNE} --trials 2 --set env_kwargs.fault=bug"
    printed = command(line, status=1)
    assert "Error: 3 trials in a row failed" in printed.err
    assert states() == ["FAIL"] * 3
    assert all("studies.py" in text for text in (printed.err, *(each.user_attrs["traceback"] for each in trials())))
    assert "No trial of the study" in command("best", status=2).err
    Path("fixed").touch()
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
