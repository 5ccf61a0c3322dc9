"""Converting between a trial's parameters and a config."""

import optuna
import pytest

from sb3_ext.config.loading import load_config
from sb3_ext.config.options import options_for
from sb3_ext.config.registry import ALGORITHMS
from sb3_ext.runs.environments import make_vec_env
from sb3_ext.tuning.space.configs import check_space, config_for, params_of
from sb3_ext.tuning.space.space_files import load_space
from sb3_ext.tuning.workers.objective import dry_run
from tests.support.runs import needed_by
from tests.support.studies import space_from


@pytest.mark.parametrize("algorithm", ALGORITHMS, ids=lambda each: each.name)
def test_every_algorithm_has_a_space_that_it_can_be_built_from(algorithm):
    is_discrete = any(word in algorithm.name for word in ("dq", "rainbow", "discrete"))
    overrides = {"buffer_size": 400} if "buffer_size" in options_for(algorithm) else {}
    base = load_config(
        algorithm.name, "CartPole-v1" if is_discrete else "Pendulum-v1", None, overrides, needed_by(algorithm)
    )
    check_space(base, space := load_space(algorithm.name))
    params = optuna.create_study(sampler=optuna.samplers.RandomSampler(0)).ask(space.distributions).params
    config = config_for(base, space, params)
    assert params_of(config, space) == params
    if algorithm.name != "maskable-ppo":  # It needs an env with masks.
        dry_run(config)
    choices = [choice for each in space.distributions.values() for choice in getattr(each, "choices", ())]
    assert {type(choice) for choice in choices} <= {type(None), bool, int, float, str}


def test_numbers_in_quotes_or_with_a_point_give_the_same_config():
    base = load_config("dual-clip-ppo", "CartPole-v1")
    space = space_from("{format: '1', gamma: ['0.9'], n_steps: [64.0], n_epochs: ['3']}")
    options = config_for(base, space, {name: each.choices[0] for name, each in space.distributions.items()}).options
    assert repr([options[name] for name in space.distributions]) == "[0.9, 64, 3]"


@pytest.mark.quick
def test_the_baseline_shows_only_values_that_it_has():
    base = dry_run(load_config("dual-clip-ppo", "CartPole-v1", None, {"learning_rate": "lin_0.0005", "gamma": 0.5}))
    params = params_of(base, load_space("dual-clip-ppo"))
    assert (params["learning_rate"], params["learning_rate.schedule"]) == (0.0005, "linear")
    assert "gamma" not in params
    assert params_of(base, space_from("learning_rate: {low: 0.0001, high: 0.001}")) == {}


def test_normalisation_discounts_as_the_trial_does():
    base = dry_run(load_config("dual-clip-ppo", "CartPole-v1", None, {"normalize": True}))
    assert make_vec_env(config_for(base, space_from("gamma: [0.5]"), {"gamma": 0.5}), 1, 0).gamma == 0.5
