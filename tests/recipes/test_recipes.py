"""The recipes as data."""

import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

from sb3_ext.config.options import options_for, policy_options_for
from sb3_ext.config.registry import OURS
from sb3_ext.config.settings import Settings
from sb3_ext.recipes import RECIPES
from sb3_ext.recipes.recipe import Task, constant_values, task_values
from tests.support.envs import VECTOR

pytestmark = pytest.mark.quick


def resolved(name, n_envs=4, n_actions=1, **own):
    chosen = constant_values(RECIPES[name]) | own
    task = Task(VECTOR, spaces.Box(-1, 1, (n_actions,)), n_envs, False, chosen)
    return chosen | task_values(RECIPES[name], task)


@pytest.mark.parametrize("algorithm", OURS, ids=lambda each: each.name)
def test_every_setting_is_an_option_of_the_class_and_has_a_reason(algorithm):
    nested = {f"policy_kwargs.{name}" for name in policy_options_for(algorithm)}
    recipe = RECIPES[algorithm.class_name]
    assert recipe.keys() <= {*options_for(algorithm), *Settings.model_fields, *nested}
    assert all(reason.endswith(".") and len(reason.split()) > 3 for _, reason in recipe.values())


@given(st.integers(1, 5000), st.integers(1, 6))
def test_ppos_minibatches_are_of_one_size(n_envs, n_actions):
    values = resolved("DualClipPPO", n_envs, n_actions)
    assert values["n_steps"] * n_envs / values["batch_size"] in (8, 16)


def test_a_setting_that_needs_another_follows_it():
    assert resolved("HuberTD3")["prioritized_replay"] == "loss-adjusted"
    assert "prioritized_replay" not in resolved("HuberTD3", huber_delta=None)
    assert resolved("Rainbow", noisy=True)["exploration_initial_eps"] == 0
    assert resolved("Rainbow", noisy=False)["exploration_initial_eps"] == 1


def test_a_model_cannot_change_the_recipe():
    resolved("HuberSAC")["policy_kwargs.net_arch"].append(1)
    assert 1 not in resolved("HuberSAC")["policy_kwargs.net_arch"]
