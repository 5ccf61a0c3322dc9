"""Sampling a new trial's parameters from the earlier trials."""

from statistics import fmean

import optuna
import pytest
from optuna.distributions import FloatDistribution
from optuna.trial import TrialState

from sb3_ext.tuning.search.sampling import ParamSampler
from sb3_ext.tuning.study import trial_attrs
from tests.support.studies import numbered, sample_history


@pytest.mark.parametrize(("sampler", "draws"), [("tpe", 10), ("gp", 1)])
def test_samplers_learn_from_the_study_in_spite_of_a_baseline_without_parameters(sampler, draws):
    space, history = sample_history(30)
    history = numbered(optuna.create_trial(value=-1.0), *history)
    sampler = ParamSampler(sampler, space)
    assert fmean(abs(sampler.sample(seed, history, {})["a"] - 0.8) for seed in range(draws)) < 0.1


@pytest.mark.quick
def test_a_worker_proposes_the_same_whenever_it_joined_the_study():
    space, history = sample_history(30)
    running = optuna.create_trial(
        state=TrialState.RUNNING,
        params={"a": 0.8, "b": 0.5},
        distributions=space,
        system_attrs={trial_attrs.WORKER: "other"},
    )
    early = ParamSampler("tpe", space)
    for count in (5, 20):
        early.sample(count, [*history[:count], running], {})
    assert early.sample(0, history, {}) == ParamSampler("tpe", space).sample(0, history, {})
    running.params = early.sample(0, history, {})
    assert early.sample(0, [*history, *[running] * 10], {}) != running.params


def test_the_sampler_learns_from_a_baseline_that_lacks_a_parameter():
    space = dict.fromkeys("abc", FloatDistribution(0, 1))
    points = [dict.fromkeys(space, index / 20) for index in range(9)]
    known = {name: space[name] for name in "ab"}
    history = numbered(
        optuna.create_trial(value=1, params={"a": 0.9, "b": 0.9}, distributions=known),
        *(optuna.create_trial(value=0, params=each, distributions=space) for each in points),
    )
    sampler = ParamSampler("tpe", space)
    assert fmean(sampler.sample(seed, history, {})["a"] for seed in range(10)) > 0.75
