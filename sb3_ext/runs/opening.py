"""Opening what holds a trained model: a run, a pulled folder or a zip."""

import logging
import pickle
from dataclasses import replace
from pathlib import Path
from typing import Any

from stable_baselines3.common.vec_env import VecEnv

from sb3_ext._errors import UsageError, as_usage_error
from sb3_ext.config.env_ids import find_env, named_env
from sb3_ext.config.loading import checked_config, stored_entry
from sb3_ext.config.options import options_for
from sb3_ext.config.registry import Algorithm, find_algorithm
from sb3_ext.config.settings import Normalize, Settings
from sb3_ext.config.yaml_io import read_document
from sb3_ext.loops.model_zip import ModelZip
from sb3_ext.loops.rng import RngState
from sb3_ext.runs.bundles.loading import AgentArguments, load_folder
from sb3_ext.runs.bundles.manifest import is_bundle
from sb3_ext.runs.bundles.spaces import parse_space
from sb3_ext.runs.bundles.trust import Trust
from sb3_ext.runs.env_overrides import with_checked_settings, with_env_overrides
from sb3_ext.runs.folder import RunFolder
from sb3_ext.runs.live.configs import env_config
from sb3_ext.runs.live.envs import LiveEnv, normalize_arguments
from sb3_ext.runs.missing_statistics import warn_of_missing_statistics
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
    env_id, bound = given_env(env)
    if is_bundle(path):
        model, config, *rest = load_folder(path, trust.with_env(env_id), device)
    else:
        model, config, *rest = _open_run(RunFolder.open(run.path), archive, best, device, trust, env_id)
    return model, with_env_overrides(config, bound, is_for_training=True), *rest  # type: ignore[return-value]


def given_env(env: Any) -> tuple[str | None, dict[str, Any]]:
    """Return what ``named_env`` does. A model would act without an env that is misspelt, so this looks for it."""
    if env is None:
        return None, {}
    env_id, bound = named_env(env)
    find_env(env_id)
    return env_id, bound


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
        algorithm = algorithm_in(archive := ModelZip.read(path), path)
    subclasses = (each for each in trust.classes if isinstance(each, type) and issubclass(each, algorithm.load_class()))
    if (subclass := next(subclasses, None)) is None and (metadata["has_own_predict"] or archive.has_own_predict):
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
    elif statistics is None and metadata["timesteps"] is None:
        warn_of_missing_statistics(model, path)
    space, is_from_run = parse_space(metadata["env_observation_space"]), metadata["timesteps"] is not None
    config = replace(config, env_observation_space=space, knows_normalization=is_from_run)
    return model, with_checked_settings(config, settings), statistics, None


def _normalize_for(statistics: Statistics) -> Normalize:
    """Release 0.1.0 kept only the statistics in a run's zip."""
    keys = [each["key"] for each in statistics["observations"]]
    return Normalize(norm_obs=bool(keys), norm_obs_keys=None if keys in ([], [None]) else keys)
