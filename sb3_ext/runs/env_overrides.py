"""Changing the env's settings in the config of a trained model."""

from collections.abc import Mapping
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from functools import reduce
from operator import getitem
from typing import Any

from sb3_ext._errors import UsageError
from sb3_ext.config.config import Config
from sb3_ext.config.imports import find_class
from sb3_ext.config.loading import checked_config
from sb3_ext.config.overrides import Overrides, override
from sb3_ext.config.settings import ENV_SETTINGS, Settings
from sb3_ext.config.yaml_io import Document, Keys


def with_env_overrides(config: Config, *overrides: Overrides, is_for_training: bool = False) -> Config:
    """Change how a trained model's env is made.

    :param is_for_training: they only restate the env of training, and so stay below ``eval_env_kwargs``
    """
    entry = Document(config.settings.model_dump(include=set(ENV_SETTINGS)), config.origin.source)
    for each in overrides:
        override(entry, each)
    if unknown := sorted(entry.data.keys() - ENV_SETTINGS):
        names = ", ".join(sorted(ENV_SETTINGS))
        raise UsageError(f"{unknown[0]} cannot be set for a trained model. The settings of its env are: {names}.")
    if not entry.places:
        return config
    changed = with_checked_settings(config, entry.data, entry.places)
    if not is_for_training:
        changed = changed.with_settings(eval_env_kwargs=_giving_way(changed.settings, list(entry.places)))
    changed = replace(changed, knows_normalization=config.knows_normalization or ("normalize",) in entry.places)
    if config.classes is None:
        return changed
    keys = {keys[0] for keys in entry.places if len(keys) == 1} & {"env_wrapper", "vec_env_wrapper"}
    paths = [name for key in keys for call in getattr(changed.settings, key) for name in call]
    return replace(changed, classes={**config.classes, **{name: find_class(name) for name in paths}})


def _giving_way(settings: Settings, overridden: list[Keys]) -> dict[str, Any]:
    """Return ``eval_env_kwargs`` so that they hide none of the ``env_kwargs`` that were just given."""
    kept = deepcopy(settings.eval_env_kwargs)
    explicit = {keys[1] for keys in overridden if keys[0] == "eval_env_kwargs" and keys[1:]}
    paths = [keys[1:] for keys in overridden if keys[0] == "env_kwargs"]
    paths = [(name,) for name in settings.env_kwargs] if () in paths else paths
    for *parents, last in (path for path in paths if path[0] in kept.keys() - explicit):
        if not parents:
            del kept[last]
            continue
        with suppress(KeyError, TypeError):  # The evaluation's value may have another structure.
            reduce(getitem, parents, kept)[last] = reduce(getitem, parents, settings.env_kwargs)[last]
    return kept


def with_checked_settings(config: Config, values: Mapping[str, Any], places: dict[Any, str] | None = None) -> Config:
    entry = Document(config.settings.model_dump() | dict(values), config.origin.source, places or {})
    return replace(config, settings=checked_config(config.algorithm, config.env_id, entry).settings)
