"""Loading a config: choosing the entry for an env, putting its layers together, and validating the result."""

import logging
import reprlib
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

from pydantic import ValidationError

from sb3_ext._errors import UsageError, suggestion
from sb3_ext.config import env_ids
from sb3_ext.config.arrays import ENV_ARGUMENTS
from sb3_ext.config.catalogue import shipped_document
from sb3_ext.config.config import HEADER, Config, read_header
from sb3_ext.config.options import checked_options, options_for
from sb3_ext.config.overrides import Overrides, override, parse_values
from sb3_ext.config.plain_data import as_plain_data
from sb3_ext.config.registry import Algorithm, AlgorithmSource, find_algorithm
from sb3_ext.config.settings import Normalize, Settings
from sb3_ext.config.yaml_io import Document, read_document
from sb3_ext.recipes import RECIPES
from sb3_ext.recipes.recipe import Recipe, constant_values

ConfigSource: TypeAlias = str | Path | Mapping[str, Any] | None
"""A file in RL Zoo's dialect, or what such a file holds."""

logger = logging.getLogger("sb3_ext")


def load_config(
    algo: AlgorithmSource,
    env: env_ids.EnvSource,
    source: ConfigSource = None,
    *overrides: Overrides,
    recommended: bool = False,
    inherited: Mapping[str, Any] | None = None,
) -> Config:
    """Load the config in ``source``, or else the shipped one. A later override wins over an earlier one.

    :param recommended: start from the recipe's constant values, and not from the shipped config.
        ``runs.recommended.with_task_values`` adds the others.
    :param inherited: start from these settings, which are a trained model's
    """
    algorithm, (env_id, bound) = find_algorithm(algo), env_ids.named_env(env)
    recipe = recipe_of(algorithm) if recommended else {}
    if isinstance(source, Mapping):
        document = Document(as_plain_data(source, ()) or {"default": {}}, "The config")
    elif source is not None:
        document = read_document(Path(source))
    elif recipe or inherited:
        document = Document({"default": {}}, f"The recipe of {algorithm.name}" if recipe else "The model's config")
    else:
        document = shipped_document(algorithm)
    fallback = "recommended settings" if recipe else "trained model's settings" if inherited else "defaults"
    entry = _entry_for(algorithm, env_id, document, is_shipped=source is None, fallback=fallback)
    parse_values(entry)
    _add_constant_values(entry, recipe)
    _inherit(entry, deepcopy(dict(inherited or {})))
    for each in (bound, *overrides):
        override(entry, each)
    return checked_config(algorithm, env_id, entry)


def _inherit(entry: Document, inherited: dict[str, Any]) -> None:
    """A config that names one argument of the env leaves the others."""
    for key in inherited.keys() & ENV_ARGUMENTS:
        if isinstance(own := entry.data.get(key) or {}, dict):
            entry.data[key] = inherited[key] | own
    entry.data = inherited | entry.data


def recipe_of(algorithm: Algorithm) -> Recipe:
    algorithm.require_recipe()
    return RECIPES[algorithm.class_name]


def _add_constant_values(entry: Document, recipe: Recipe) -> None:
    """Give the entry those of the recipe's values that it lacks, and that do not depend on the env."""
    for key, value in constant_values(recipe).items():
        outer, _, inner = key.partition(".")
        if not inner:
            entry.data.setdefault(key, value)
        elif isinstance(nested := entry.data.get(outer) or {}, dict):
            entry.data[outer] = {inner: value} | nested


def with_values(base: Config, values: Mapping[str, Any], places: Mapping[str, str], folder: Path = Path()) -> Config:
    """Return the config with these values set by dotted key. Errors name a value's file and line from ``places``.

    :param folder: what the paths of arrays among the values are relative to
    """
    entry = Document(deepcopy(base.entry()), base.origin.source, dict(base.origin.places))
    override(entry, values, folder)
    entry.places |= {tuple(name.split(".")): places[name] for name in values if name in places}
    return checked_config(base.algorithm, base.env_id, entry)


def stored_entry(document: Document) -> tuple[Algorithm, str, Document]:
    """Return the algorithm, the env and the settings of the config that a run saved, and import none of them."""
    if (header := read_header(document)) is None or not isinstance(document.data.get(header[1], 0), dict | None):
        raise UsageError(f"{document.source} is not a run's config, or is damaged.")
    parse_values(entry := entries_of(header[0].base, document).get(header[1]) or document)
    return *header, entry


def stored_config(
    document: Document, algo: AlgorithmSource | None = None, env: env_ids.EnvSource | None = None
) -> Config:
    """Load the config that a run saved. Of the user's code, only a subclass of the algorithm is imported.

    :param algo: the subclass, for a process that cannot find it by its name
    :param env: likewise, the env
    """
    algorithm, env_id, entry = stored_entry(document)
    if algo is not None:
        if (given := find_algorithm(algo)).label != algorithm.label:
            raise UsageError(f"{document.source} is of {algorithm.label}, and cannot go on with {given.label}.")
        algorithm = given
    elif algorithm.is_subclass:
        try:
            algorithm.load_class()
        except UsageError as error:
            raise UsageError(
                f"{error} Pass it as algo={algorithm.label}, or --algo MODULE:{algorithm.label}."
            ) from None
    if env is not None:
        env_id, bound = env_ids.named_env(env)
        override(entry, bound)
    return checked_config(algorithm, env_id, entry)


def entries_of(algorithm: Algorithm, document: Document) -> dict[str, Document]:
    """Return a file's entries by env id. Settings with no env above them count as the ``default`` entry."""
    data = {} if document.data is None else document.data
    if not isinstance(data, dict):
        raise document.error((), "a config maps env ids to their settings, as in `CartPole-v1: {gamma: 0.9}`.")
    names = {*Settings.model_fields, *options_for(algorithm)}
    misplaced = [key for key, value in data.items() if key in names or not isinstance(value, dict | None)]
    if not misplaced:
        return {str(key): replace(document.under(key), data=data[key] or {}) for key in data if key != HEADER}
    if any(key not in misplaced and key != HEADER and "-v" in str(key) for key in data):
        raise document.error(
            (misplaced[0],), f"{misplaced[0]!r} is at the level of the env ids. Indent it below its env."
        )
    return {"default": replace(document)}


def _entry_for(algorithm: Algorithm, env_id: str, document: Document, *, is_shipped: bool, fallback: str) -> Document:
    spec, entries = env_ids.find_env(env_id), entries_of(algorithm, document)
    if (header := read_header(document)) and header[0].label != algorithm.label:
        logger.warning("%s was written for %s, and is used for %s.", document.source, header[0].name, algorithm.name)
    by_name = {env_ids.without_module(key): entry for key, entry in entries.items()}
    if spec.id in by_name:
        return entries.get(env_id) or by_name[spec.id]
    if not is_shipped:
        unknown = [name for name in by_name if env_ids.registered(name) is None]
        for meant in (spec.id, "default", "atari"):
            if meant not in by_name and (typo := env_ids.closest_spelling(meant, unknown)):
                raise by_name[typo].error((), f"There is no env {typo!r}. Did you mean {meant!r}?")
    for key in ("atari", "default") if env_ids.is_atari(spec) else ("default",):
        if key in entries:
            if key == "default" and len(entries) > 1:
                logger.warning("%s has no entry for %s, so its default entry applies.", document.source, spec.id)
            return entries[key]
    if header is not None:
        advice = f"To use it for {spec.id}, rename its entry to that."
        raise document.error((header[1],), f"This config was written for {header[1]}. {advice}")
    missing = f"No config is shipped for {algorithm.name} on" if is_shipped else f"{document.source} has no entry for"
    has_recipe = is_shipped and algorithm.rules_from is None
    advice = " For settings that need no tuning, add --recommended." * has_recipe
    logger.warning("%s %s, so the %s apply.%s", missing, spec.id, fallback, advice)
    return Document({}, f"The defaults of {algorithm.name}")


def checked_config(algorithm: Algorithm, env_id: str, entry: Document) -> Config:
    given = {name: value for name, value in entry.data.items() if name in Settings.model_fields}
    try:
        settings = Settings.model_validate(given)
    except ValidationError as errors:
        raise _settings_error(entry, errors.errors()[0]) from None
    aliases = algorithm.load_class().policy_aliases
    # RL Zoo's default entry for RecurrentPPO leaves the LSTM out of its policy's name.
    recurrent = str(settings.policy).replace("Policy", "LstmPolicy")
    if recurrent in aliases and settings.policy not in aliases:
        settings = settings.model_copy(update={"policy": recurrent})
    if settings.policy is not None and "." not in settings.policy and settings.policy not in aliases:
        hint = f"{suggestion(settings.policy, aliases)} Choose from {', '.join(aliases)}, or give a dotted path."
        raise entry.error(("policy",), f"{algorithm.name} has no policy {settings.policy!r}.{hint}")
    # YAML cannot write a subclass of str, such as NumPy's.
    return Config(algorithm, str(env_id), settings, checked_options(algorithm, entry), entry)


def _settings_error(entry: Document, error: Mapping[str, Any]) -> UsageError:
    keys, problem = error["loc"], error["msg"].removeprefix("Value error, ")
    if not keys:
        return entry.error((next(name for name in entry.data if name.startswith("noise_")),), f"{problem}.")
    if error["type"] == "extra_forbidden":
        return entry.error(keys, f"normalize has no key {keys[-1]!r}.{suggestion(keys[-1], Normalize.model_fields)}")
    name = ".".join(map(str, keys[:2])) if keys[0] == "normalize" else keys[0]
    return entry.error(keys, f"{name} cannot be {reprlib.repr(error['input'])}: {problem[0].lower()}{problem[1:]}.")
