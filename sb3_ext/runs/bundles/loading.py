"""Building a model from a manifest and its weights, with no env, no pickle and only the allowed imports."""

import json
import reprlib
import warnings
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from stable_baselines3 import SAC
from stable_baselines3.common.vec_env import DummyVecEnv

from sb3_ext._errors import UsageError, as_usage_error
from sb3_ext.config.arrays import FILE_NAME, EnvArray, missing, resolve_references
from sb3_ext.config.config import Config
from sb3_ext.config.loading import checked_config
from sb3_ext.config.nested_keys import dotted
from sb3_ext.config.options import located, options_for
from sb3_ext.config.registry import library_algorithm
from sb3_ext.config.yaml_io import MAX_BYTES, Document, Keys
from sb3_ext.loops.rng import RngState
from sb3_ext.resuming.identity import versions
from sb3_ext.runs.bundles import model_state
from sb3_ext.runs.bundles.manifest import MANIFEST, WEIGHTS, Manifest, read_manifest
from sb3_ext.runs.bundles.tensor_budget import TensorBudget
from sb3_ext.runs.bundles.trust import Trust
from sb3_ext.runs.env_spaces import StubEnv
from sb3_ext.runs.model_factory import builds_replay_at_once, defer_replay, make_model
from sb3_ext.runs.normalization import Statistics

_INPUT_ERRORS = (ValueError, TypeError, AssertionError, ArithmeticError, LookupError, RuntimeError, AttributeError)

AgentArguments = tuple[Any, Config, Statistics | None, str | None]
"""The arguments of ``Agent``: the model, its config, its normalisation statistics and the commit that was pulled."""


def load_folder(folder: Path, trust: Trust, device: str) -> AgentArguments:
    manifest, source = read_manifest(folder / MANIFEST, str(folder / MANIFEST)), str(folder)
    config = trusted_config(manifest, trust, source, lambda name: read_file(manifest, name, folder / name, source))
    return rebuild(manifest, config, read_file(manifest, WEIGHTS, folder / WEIGHTS, source), trust, device)


def read_file(manifest: Manifest, name: str, path: Path, source: str) -> bytes:
    if (content := manifest.files[name].read_verified(path)) is None:
        problem = "does not have the checksum that the manifest gives" if path.exists() else "is missing"
        raise UsageError(f"{source} is damaged: {name} {problem}.")
    return content


def trusted_config(manifest: Manifest, trust: Trust, source: str, read: Callable[[str], bytes]) -> Config:
    """Validate the manifest's config like any other, which imports nothing, and then apply the trust rules.

    :param read: returns the content of one of the manifest's files
    """

    def find_array(name: str, keys: Keys) -> EnvArray:
        if not FILE_NAME.fullmatch(name):
            raise UsageError(f"{source} is refused: {reprlib.repr(name)} is not the name of a bundle's array.")
        if name in manifest.files:
            return EnvArray.parse(read(name), keys, f"The {name} of {source}")
        return missing(name, keys, f"{source} was published without the array {dotted(keys)!a}.")

    # `demonstrations` would name a file on this machine, and `vec_env` would start processes.
    entry = {key: value for key, value in manifest.config.items() if key not in ("demonstrations", "vec_env")}
    document = Document(entry, source)
    if len(json.dumps(manifest.config)) > MAX_BYTES:
        raise document.error((), f"its config is larger than {MAX_BYTES // 1024} KiB.")
    with as_usage_error(lambda _: f"{source} has a damaged config", *_INPUT_ERRORS):
        resolve_references(entry, find_array)
    try:
        with located(document, ()):
            algorithm = library_algorithm(manifest.algorithm)
        with as_usage_error(lambda _: f"{source} has a damaged config", *_INPUT_ERRORS):
            config = checked_config(algorithm, manifest.env, document)
    except UsageError as error:
        # A later release may have an algorithm or an option that this one lacks.
        saved_with = {name: manifest.versions.get(name) for name in ("sb3-ext", "stable-baselines3")}
        others = [f"{name} {each}" for name, each in saved_with.items() if each not in (None, versions()[name])]
        raise UsageError(f"{error} It was written with {' and '.join(others)}." if others else str(error)) from None
    return trust.check(config, manifest.numbers_per_step, source)


def rebuild(manifest: Manifest, config: Config, weights: bytes, trust: Trust, device: str) -> AgentArguments:
    source, rng_state = config.origin.source, RngState.capture()
    tensors, env_space = model_state.parse_tensors(weights, source), manifest.env_observation_space
    budget = nullcontext() if trust.remote_code else TensorBudget(tensors, config.settings.n_envs, source)
    try:
        with as_usage_error(lambda _: f"{source} cannot be built", *_INPUT_ERRORS), budget, warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)  # Warnings about the options were meant for their author.
            model = _untrained_model(manifest, config, device)
            config = replace(config, env_observation_space=env_space and env_space.build())
        with as_usage_error(lambda _: f"The {WEIGHTS} of {source} does not fit its model", *_INPUT_ERRORS):
            model_state.restore_tensors(model, tensors)
        if model.use_sde:  # Its noise was drawn for the untrained weights.
            torch.manual_seed(0)
            model.policy.reset_noise()
    finally:
        rng_state.restore()  # Building a model seeds the global random generators.
    model_state.restore_progress(model, manifest.progress)
    statistics = None if manifest.normalization is None else manifest.normalization.model_dump()
    return model, config, statistics, None if manifest.pulled_from is None else manifest.pulled_from.commit


def _untrained_model(manifest: Manifest, config: Config, device: str) -> Any:
    options = options_for(config.algorithm)
    replaced: dict[str, Any] = {"device": device, "verbose": 0, "_init_setup_model": False}
    for name, values in manifest.schedules.items():
        if name not in options or not options[name].takes_schedule:
            raise ValueError(f"{name!r} takes no schedule")
        # This uses only NumPy, so that a zip of the model loads without sb3-ext.
        replaced[name] = partial(np.interp, xp=np.linspace(1, 0, len(values))[::-1], fp=values[::-1])
    if config.options.get("backend") == "fused":  # This machine may be unable to run the fused backend.
        replaced["backend"] = "auto"
    spaces = manifest.observation_space.build(), manifest.action_space.build()
    model = make_model(config, DummyVecEnv([partial(StubEnv, *spaces)] * config.settings.n_envs), **replaced)
    # The rest follows SB3's `load`. Our classes build no replay buffer while they have no env.
    model.env = None
    if is_stock := builds_replay_at_once(type(model)):
        defer_replay(model)
    if getattr(model, "target_entropy", None) == "auto" and (is_stock or isinstance(model, SAC)):
        model.target_entropy = -float(manifest.action_space.size)  # SB3's code would ask the env.
    if manifest.progress.is_curious:  # The RND networks remain even after `rnd_coef` is set to 0.
        model._rnd.is_built = True
    model._setup_model()
    return model
