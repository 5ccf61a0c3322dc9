"""Saved models. A run's SB3 zip also holds its normalisation statistics, so that the two stay together."""

import io
import json
import warnings
import zipfile
from pathlib import Path
from typing import Any

from sb3_ext._errors import NonFiniteError, UsageError
from sb3_ext._files import atomic_write
from sb3_ext.config.config import Config
from sb3_ext.config.registry import Algorithm, library_algorithm
from sb3_ext.loops.model_zip import DROPPED_STATISTICS, RUN_METADATA_FILE, ModelZip
from sb3_ext.runs.bundles.spaces import describe_if_possible
from sb3_ext.runs.model_factory import builds_replay_at_once, defer_replay
from sb3_ext.runs.normalization import Statistics

_BY_POLICY_MODULE = {"maskable": "maskable-ppo", "ars": "ars", "crossq": "crossq"}
_METADATA = ("timesteps", "mean_reward", "statistics", "settings", "env_observation_space", "has_own_predict")


def save_model(
    model: Any, path: Path, config: Config, statistics: Statistics | None, mean_reward: float | None = None
) -> None:
    # SB3's own classes train on past a NaN, and a greedy policy still gets a score.
    if not all(weight.isfinite().all() for weight in model.policy.parameters()):
        raise NonFiniteError(f"Training diverged: after {model.num_timesteps} steps, the weights are not finite.")
    metadata = {"timesteps": model.num_timesteps, "mean_reward": mean_reward, "statistics": statistics}
    metadata["settings"] = config.settings.model_dump(include={"normalize", "frame_stack"})
    metadata["env_observation_space"] = describe_if_possible(config.env_observation_space)
    metadata["has_own_predict"] = type(model).predict is not config.algorithm.base.load_class().predict
    model.save(content := io.BytesIO())
    with zipfile.ZipFile(content, "a") as archive:
        archive.writestr(RUN_METADATA_FILE, json.dumps(metadata))
    with atomic_write(path) as stream:
        stream.write(content.getbuffer())


def load_model(cls: Any, path: Path, device: str, custom_objects: dict[str, Any] | None = None) -> Any:
    # The placeholder keeps SB3 from building a buffer, which for hindsight replay would need an env.
    placeholder = {"replay_buffer": NotImplemented} if builds_replay_at_once(cls) else {}
    with warnings.catch_warnings():
        # SB3 mistakes the n-step buffer that it chose itself, and saved, for a custom one.
        warnings.filterwarnings("ignore", r"`n_steps=\d+` is ignored .*NStepReplayBuffer")
        warnings.filterwarnings("ignore", DROPPED_STATISTICS)  # The caller applies them.
        model = cls.load(path, device=device, custom_objects=custom_objects, **placeholder)
    if placeholder:
        defer_replay(model)
    return model


def algorithm_in(archive: ModelZip, source: object) -> Algorithm:
    packages = archive.entries.get("policy_class", {}).get("__module__", "").split(".")
    by_policy = next((name for package, name in _BY_POLICY_MODULE.items() if package in packages), None)
    try:
        return library_algorithm(by_policy if by_policy and archive.is_stock else archive.algorithm)
    except UsageError:
        raise UsageError(f"{source} was not saved by an algorithm that `sb3-ext list` shows.") from None


def read_metadata(path: Path) -> dict[str, Any]:
    """Return what ``save_model`` added to the zip, with ``None`` for all that it lacks."""
    try:
        with zipfile.ZipFile(path) as archive:
            if damaged := archive.testzip():
                raise zipfile.BadZipFile(f"the checksum of {damaged} is wrong")
            # A model that the user trained further and saved in its place has no metadata.
            content = archive.read(RUN_METADATA_FILE) if RUN_METADATA_FILE in archive.namelist() else b"{}"
    except zipfile.BadZipFile as error:
        raise UsageError(f"{path} is damaged: {error}.") from error
    return {**dict.fromkeys(_METADATA), **json.loads(content)}
