"""The config of a model that no config built: one from a script, or from a plain zip."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from stable_baselines3.common.vec_env import VecEnv

from sb3_ext._errors import UsageError
from sb3_ext.config.config import Config
from sb3_ext.config.loading import checked_config
from sb3_ext.config.registry import find_algorithm
from sb3_ext.config.settings import ENV_SETTINGS
from sb3_ext.config.yaml_io import Document
from sb3_ext.runs.live.envs import LiveEnv, describe_env, describe_vec_wrappers
from sb3_ext.runs.live.models import describe_model
from sb3_ext.runs.live.serializing import Serializer

_NO_ENV = "The model does not say which env it is for. Name that with --env, or env= from Python."

logger = logging.getLogger("sb3_ext")


def env_config(
    model: Any, env: LiveEnv | None, env_kwargs: Mapping[str, Any] | None = None, *, only_acts: bool = False
) -> Config:
    """Return a config that makes the model's env. Of the model's options, it has only those that this needs.

    :param env: it replaces the model's own ``VecEnv`` if it is one, and else the envs inside that
    :param only_acts: describe only what the ``VecEnv``'s wrappers do to observations
    """
    outer, inner = (env, None) if isinstance(env, VecEnv) else (model.get_env(), env)
    serializer, refusal = Serializer(is_for_this_machine=True), None
    if only_acts or (outer is None and inner is None):
        env_id, entry, refusal = "unknown", describe_vec_wrappers(outer, serializer), _NO_ENV
    else:
        env_id, entry = describe_env(outer, inner, serializer, env_kwargs)
    config = checked_config(find_algorithm(type(model)), env_id, Document(entry, "The model's env"))
    options = {name: getattr(model, name) for name in ("gamma", "use_action_masks") if hasattr(model, name)}
    space = None if outer is None else outer.unwrapped.observation_space
    return replace(
        config,
        options=options,
        env_observation_space=space,
        env_refusal=refusal,
        built_the_model=False,
        knows_normalization=outer is not None,
    )


def with_model_options(config: Config, model: Any) -> Config:
    """Return the config of an env, together with the options that the model has now."""
    algorithm = find_algorithm(type(model))
    entry, schedules = describe_model(model, algorithm, Serializer(is_for_this_machine=True))
    for name in schedules:
        logger.warning("A config cannot hold the schedule of %s, and has %s in its place.", name, entry[name])
    if isinstance(demonstrations := getattr(model, "demonstrations", None), str):
        entry["demonstrations"] = demonstrations
    entry |= config.settings.model_dump(include=set(ENV_SETTINGS))
    described = checked_config(algorithm, config.env_id, Document(entry, "The model"))
    return replace(config, algorithm=algorithm, settings=described.settings, options=described.options)


def with_storable_options(config: Config, model: Any) -> Config:
    """The model's zip holds all of its options, so it is no loss if the config cannot."""
    try:
        return with_model_options(config, model)
    except UsageError as error:
        logger.warning("config.yml describes only the env, and not the model's options: %s", error)
        return replace(config, options={key: True for key in ["use_action_masks"] if config.options.get(key)})
