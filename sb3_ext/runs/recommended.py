"""Completing a config with the values of its algorithm's recipe that depend on the env's spaces."""

from contextlib import closing

from sb3_ext.config.config import Config
from sb3_ext.config.loading import recipe_of, with_values
from sb3_ext.loops.mask_sources import gives_masks
from sb3_ext.recipes.recipe import Task, constant_values, task_values
from sb3_ext.runs import environments
from sb3_ext.runs.normalized_parts import with_normalized_parts


def with_task_values(config: Config) -> Config:
    """:param config: one that was loaded with ``recommended=True``, and so has the recipe's constant values"""
    settings, nested = config.settings, config.options.get("policy_kwargs") or {}
    chosen = config.options | {f"policy_kwargs.{key}": value for key, value in nested.items()}
    chosen |= {} if settings.policy is None else {"policy": settings.policy}
    recipe = recipe_of(config.algorithm)
    # An override of `policy_kwargs` as a whole has removed these.
    lost = {key: value for key, value in constant_values(recipe).items() if "." in key and key not in chosen}
    looks_for_masks = "use_action_masks" in recipe.keys() - chosen.keys()
    with closing(environments.make_raw_vec_env(config, 1, None)) as raw:
        env = environments.wrap_for_model(with_normalized_parts(config, raw.observation_space), raw)
        spaces, has_masks = (env.observation_space, env.action_space), looks_for_masks and gives_masks(env)
    task = Task(*spaces, settings.n_envs, has_masks, chosen | lost, settings.n_timesteps)
    return with_values(config, lost | task_values(recipe, task), {})
