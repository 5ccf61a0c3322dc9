"""From a manifest and its weights to a model, with no env, no pickle and no import that is not allowed."""

import json
import warnings
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium
import numpy as np
import torch
from stable_baselines3 import SAC
from stable_baselines3.common.vec_env import DummyVecEnv

from sb3_ext._errors import UsageError, blaming_input
from sb3_ext.config.config import Config
from sb3_ext.config.loading import checked_config
from sb3_ext.config.options import located, options_for
from sb3_ext.config.registry import find_algorithm
from sb3_ext.config.yaml_io import MOST_BYTES, Document
from sb3_ext.loops.rng import RngState
from sb3_ext.resuming.identity import versions
from sb3_ext.runs.bundles import learned
from sb3_ext.runs.bundles.budget import TensorBudget
from sb3_ext.runs.bundles.manifest import MANIFEST, WEIGHTS, Manifest, read_manifest
from sb3_ext.runs.bundles.trust import Trust
from sb3_ext.runs.model_factory import builds_replay_at_once, defer_replay, make_model
from sb3_ext.runs.normalization import Statistics

_MISFITS = (ValueError, TypeError, AssertionError, ArithmeticError, LookupError, RuntimeError, AttributeError)


class Opened(NamedTuple):
    model: Any
    config: Config
    statistics: Statistics | None
    commit: str | None


def open_folder(folder: Path, trust: Trust, device: str) -> Opened:
    manifest = read_manifest(folder / MANIFEST, str(folder / MANIFEST))
    config = vetted_config(manifest, trust, str(folder))
    return rebuild(manifest, config, read_weights(manifest, folder / WEIGHTS, str(folder)), trust, device)


def read_weights(manifest: Manifest, path: Path, source: str) -> bytes:
    if (weights := manifest.files[WEIGHTS].verified(path)) is None:
        problem = "does not have the checksum that the manifest gives" if path.exists() else "is missing"
        raise UsageError(f"{source} is damaged: {WEIGHTS} {problem}.")
    return weights


def vetted_config(manifest: Manifest, trust: Trust, source: str) -> Config:
    return trust.vetted(_checked_config(manifest, source), manifest.numbers_per_step, source)


def _checked_config(manifest: Manifest, source: str) -> Config:
    """Checked as any config is. Nothing that it names is imported."""
    # It would name a file on this machine.
    document = Document({key: value for key, value in manifest.config.items() if key != "demonstrations"}, source)
    if len(json.dumps(manifest.config)) > MOST_BYTES:
        raise document.error((), f"its config is larger than {MOST_BYTES // 1024} KiB.")
    try:
        with located(document, ()):
            algorithm = find_algorithm(manifest.algorithm)
        with blaming_input(lambda _: f"{source} has a damaged config", *_MISFITS):
            return checked_config(algorithm, manifest.env, document)
    except UsageError as error:
        # A later release may have an algorithm or an option that this one lacks.
        theirs = {name: manifest.versions.get(name) for name in ("sb3-ext", "stable-baselines3")}
        others = [f"{name} {each}" for name, each in theirs.items() if each not in (None, versions()[name])]
        raise UsageError(f"{error} It was written with {' and '.join(others)}." if others else str(error)) from None


def rebuild(manifest: Manifest, config: Config, weights: bytes, trust: Trust, device: str) -> Opened:
    source, generators = config.origin.source, RngState.capture()
    tensors = learned.parse_tensors(weights, source)
    budget = nullcontext() if trust.remote_code else TensorBudget(tensors, config.settings.n_envs, source)
    try:
        with blaming_input(lambda _: f"{source} cannot be built", *_MISFITS), budget, warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)  # Advice on the options, which was for their author.
            model = _untrained(manifest, config, device)
        with blaming_input(lambda _: f"The {WEIGHTS} of {source} does not fit its model", *_MISFITS):
            learned.restore_tensors(model, tensors)
        if model.use_sde:  # Its noise was drawn for the untrained weights.
            torch.manual_seed(0)
            model.policy.reset_noise()
    finally:
        generators.restore()  # Building seeds the process.
    learned.restore_progress(model, manifest.progress)
    statistics = None if manifest.normalization is None else manifest.normalization.model_dump()
    return Opened(model, config, statistics, None if manifest.pulled_from is None else manifest.pulled_from.commit)


def _untrained(manifest: Manifest, config: Config, device: str) -> Any:
    options = options_for(config.algorithm)
    replaced: dict[str, Any] = {"device": device, "verbose": 0, "_init_setup_model": False}
    for name, values in manifest.schedules.items():
        if name not in options or not options[name].takes_schedule:
            raise ValueError(f"{name!r} takes no schedule")
        # Made of NumPy's parts alone, so that a zip with it names nothing of ours.
        replaced[name] = partial(np.interp, xp=np.linspace(1, 0, len(values))[::-1], fp=values[::-1])
    if config.options.get("backend") == "fused":  # This machine or device may not offer it.
        replaced["backend"] = "auto"
    spaces = manifest.observation_space.build(), manifest.action_space.build()
    model = make_model(config, DummyVecEnv([partial(_Outline, *spaces)] * config.settings.n_envs), **replaced)
    # From here on as in SB3's `load`. Our classes build no replay buffer while they have no env.
    model.env = None
    if is_stock := builds_replay_at_once(type(model)):
        defer_replay(model)
    if getattr(model, "target_entropy", None) == "auto" and (is_stock or isinstance(model, SAC)):
        model.target_entropy = -float(manifest.action_space.numbers)  # SB3's code would ask the env.
    if manifest.progress.is_curious:  # Its networks outlast an `rnd_coef` that was set to 0.
        model._is_curious = True
    model._setup_model()
    return model


class _Outline(gymnasium.Env[Any, Any]):
    """What SB3's constructors look at in an env. Making the real one can wait, and can be slow."""

    action_masks = compute_reward = NotImplemented

    def __init__(self, observation_space: gymnasium.Space[Any], action_space: gymnasium.Space[Any]) -> None:
        self.observation_space, self.action_space = observation_space, action_space
