"""Opening what holds a trained model: a run, a pulled folder or a zip."""

import logging
import pickle
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.vec_env import VecEnv

from sb3_ext._errors import UsageError, as_usage_error
from sb3_ext.config.config import Config
from sb3_ext.config.env_ids import named_env
from sb3_ext.config.imports import find_class
from sb3_ext.config.loading import Overrides, checked_config, override, stored_entry
from sb3_ext.config.options import options_for
from sb3_ext.config.registry import Algorithm, find_algorithm
from sb3_ext.config.settings import ENV_SETTINGS, Normalize, Settings
from sb3_ext.config.yaml_io import Document, read_document
from sb3_ext.loops.model_zip import ModelZip
from sb3_ext.loops.rng import RngState
from sb3_ext.runs.bundles.loading import AgentArguments, load_folder
from sb3_ext.runs.bundles.manifest import is_bundle
from sb3_ext.runs.bundles.spaces import parse_space
from sb3_ext.runs.bundles.trust import Trust
from sb3_ext.runs.folder import RunFolder
from sb3_ext.runs.live.configs import env_config
from sb3_ext.runs.live.envs import LiveEnv, normalize_arguments
from sb3_ext.runs.model_files import algorithm_in, load_model, read_metadata
from sb3_ext.runs.normalization import Statistics, statistics_of
from sb3_ext.runs.normalizer_files import read_normalizer

logger = logging.getLogger("sb3_ext")


def zip_at(path: Path) -> Path | None:
    """Return the zip that the path stands for, if it is neither a run nor a pulled folder. ``.zip`` is optional."""
    if RunFolder.is_at(path) or is_bundle(path):
        return None
    return next(filter(Path.is_file, (path, Path(f"{path}.zip"))), None)


def open_agent(
    path: Path, *, best: bool, device: str, trust: Trust, env: LiveEnv | None, vec_normalize: str | Path | None
) -> AgentArguments:
    archive = zip_at(path)
    run = RunFolder(path if archive is None else archive.parent)
    is_plain_zip = archive is not None and not (RunFolder.is_at(run.path) and archive in run.models())
    if best and (archive is not None or is_bundle(path)):
        raise UsageError(f"{path} is not a run: it has one model, and no best one to choose.")
    if archive is not None and is_plain_zip:
        return _open_zip(archive, device, trust, env, vec_normalize)
    if vec_normalize is not None:
        raise UsageError(f"vec_normalize is for a plain zip. {path} has its own normalisation statistics.")
    if path.suffix == ".zip" and not path.exists():
        raise UsageError(f"There is no file {path}.")
    env_id, bound = (None, {}) if env is None else named_env(env)  # type: ignore[arg-type]
    if is_bundle(path):
        model, config, *rest = load_folder(path, trust.with_env(env_id), device)
    else:
        model, config, *rest = _open_run(RunFolder.open(run.path), archive, best, device, trust, env_id)
    return model, with_env_overrides(config, bound), *rest  # type: ignore[return-value]


def _open_run(
    run: RunFolder, archive: Path | None, best: bool, device: str, trust: Trust, env_id: str | None
) -> AgentArguments:
    algorithm, stored_env_id, entry = stored_entry(read_document(run.config))
    if not (path := archive or run.model(best=best)).exists():
        raise UsageError(_why_no_model(run, best))
    metadata = read_metadata(path)
    if (available := _available(algorithm, trust, metadata)) != algorithm and not available.is_subclass:
        known = {*Settings.model_fields, *options_for(available)}
        entry.data = {name: value for name, value in entry.data.items() if name in known}
    config = checked_config(available, env_id or stored_env_id, entry)
    model = _load(available, path, device)
    if config.options.get("backend") == "torch":  # The zip does not store the backend.
        model.backend = "torch"
    space, is_from_script = parse_space(metadata["env_observation_space"]), run.record().get("from_script")
    return (
        model,
        replace(config, env_observation_space=space, built_the_model=not is_from_script),
        metadata["statistics"],
        None,
    )


def _available(algorithm: Algorithm, trust: Trust, metadata: dict[str, Any]) -> Algorithm:
    """A subclass that only trains in its own way is not needed to act."""
    if not algorithm.is_subclass:
        return algorithm
    try:
        return find_algorithm(trust.own_class(algorithm.label) or algorithm.name)
    except UsageError as error:
        advice = f"Pass it to Agent.load as classes=[{algorithm.label}], or write its module in the run's config.yml."
        if metadata["has_own_predict"]:
            raise UsageError(
                f"{error} It has its own predict(), so the model cannot act without it. {advice}"
            ) from None
        logger.warning("%s The model is opened as %s, which acts the same.", error, algorithm.class_name)
    return algorithm.base


def _load(algorithm: Algorithm, path: Path, device: str) -> Any:
    rng_state = RngState.capture()  # SB3's own classes reseed the process when they load.
    with as_usage_error(lambda _: f"Cannot open {path}", ValueError, ModuleNotFoundError, RuntimeError):
        model = load_model(algorithm.load_class(), path, device)
    rng_state.restore()
    return model


def _why_no_model(run: RunFolder, best: bool) -> str:
    if (record := run.record())["status"] == "finished":
        cause = "it was saved from a script" if record.get("from_script") else "it was trained with eval_freq: 0"
        return f"{run.path} has no {run.model(best=best).name}{f', since {cause}' * best}."
    so_far = " For its best model so far, add --best." if run.model(best=True).exists() else ""
    return f"{run.path} is not finished. To resume: {run.resume_command()}.{so_far}"


def _open_zip(
    path: Path, device: str, trust: Trust, env: LiveEnv | None, vec_normalize: str | Path | None
) -> AgentArguments:
    metadata = read_metadata(path)
    with as_usage_error(lambda _: f"Cannot open {path}", ValueError):
        algorithm = algorithm_in(ModelZip.read(path), path)
    subclasses = (each for each in trust.classes if isinstance(each, type) and issubclass(each, algorithm.load_class()))
    if (subclass := next(subclasses, None)) is None and metadata["has_own_predict"]:
        raise UsageError(f"The class of {path} has its own predict(). Pass that class to Agent.load in classes=[...].")
    model = _load(algorithm if subclass is None else find_algorithm(subclass), path, device)
    config, statistics = env_config(model, env), metadata["statistics"]
    if isinstance(env, VecEnv):
        return model, config, statistics_of(env), None
    # A zip that was copied out of a run says how its observations were normalised and stacked.
    settings = metadata["settings"] or ({} if statistics is None else {"normalize": _normalize_for(statistics)})
    if vec_normalize is not None:
        with as_usage_error(lambda _: f"Cannot read {vec_normalize}", OSError, EOFError, pickle.UnpicklingError):
            normalizer = read_normalizer(Path(vec_normalize), str(vec_normalize))
        settings, statistics = settings | {"normalize": normalize_arguments(normalizer)}, statistics_of(normalizer)
    elif statistics is None:
        warn_of_missing_statistics(model, path)
    space = parse_space(metadata["env_observation_space"])
    return model, replace(_with_settings(config, settings), env_observation_space=space), statistics, None


def _normalize_for(statistics: Statistics) -> Normalize:
    """Release 0.1.0 kept only the statistics in a run's zip."""
    keys = [each["key"] for each in statistics["observations"]]
    return Normalize(norm_obs=bool(keys), norm_obs_keys=None if keys in ([], [None]) else keys)


def warn_of_missing_statistics(model: Any, path: Path | None) -> None:
    """:param path: the zip of a model that has no env, if that is known"""
    beside = [] if path is None else sorted(path.parent.glob("*[vV]ec*[nN]orm*.pkl"))
    # An off-policy model sets `_last_original_obs` even without VecNormalize, so its zip does not tell.
    if (is_known := isinstance(model, OnPolicyAlgorithm) and model._last_original_obs is not None) or beside:
        logger.warning(
            "%s %s trained with VecNormalize, and then acts wrongly without its statistics. Give them with "
            "--vec-normalize %s, or from Python with Agent.load(path, vec_normalize=...).",
            path or "This model",
            "was" if is_known else "may have been",
            beside[0] if beside else "FILE.pkl",
        )


def with_env_overrides(config: Config, *overrides: Overrides) -> Config:
    """Change how a trained model's env is made. An argument that is given here also applies in evaluation."""
    entry = Document(config.settings.model_dump(include=set(ENV_SETTINGS)), config.origin.source)
    for each in overrides:
        override(entry, each)
    if unknown := sorted(entry.data.keys() - ENV_SETTINGS):
        names = ", ".join(sorted(ENV_SETTINGS))
        raise UsageError(f"{unknown[0]} cannot be set for a trained model. The settings of its env are: {names}.")
    if not entry.places:
        return config
    changed = _with_settings(config, entry.data, entry.places)
    given = {keys[1] for keys in entry.places if keys[0] == "env_kwargs" and keys[1:]}
    given -= {keys[1] for keys in entry.places if keys[0] == "eval_env_kwargs" and keys[1:]}
    kwargs = {name: changed.settings.env_kwargs[name] for name in given}
    changed = changed.with_settings(eval_env_kwargs=changed.settings.eval_env_kwargs | kwargs)
    if config.classes is None:
        return changed
    keys = {keys[0] for keys in entry.places if len(keys) == 1} & {"env_wrapper", "vec_env_wrapper"}
    paths = [name for key in keys for call in getattr(changed.settings, key) for name in call]
    return replace(changed, classes={**config.classes, **{name: find_class(name) for name in paths}})


def _with_settings(config: Config, values: Mapping[str, Any], places: dict[Any, str] | None = None) -> Config:
    entry = Document(config.settings.model_dump() | dict(values), config.origin.source, places or {})
    return replace(config, settings=checked_config(config.algorithm, config.env_id, entry).settings)
