"""A run's saved models. Each SB3 zip also holds its normalisation statistics, so the two stay together."""

import io
import json
import warnings
import zipfile
from pathlib import Path
from typing import Any

from sb3_ext._errors import NonFiniteError, UsageError
from sb3_ext._files import atomic_write
from sb3_ext.loops.model_zip import DROPPED_STATISTICS, RUN_METADATA_FILE
from sb3_ext.runs.model_factory import builds_replay_at_once, defer_replay
from sb3_ext.runs.normalization import statistics_of


def save_model(model: Any, path: Path, mean_reward: float | None) -> None:
    # SB3's own classes train on past a NaN, and a greedy policy still gets a score.
    if not all(weight.isfinite().all() for weight in model.policy.parameters()):
        raise NonFiniteError(f"Training diverged: after {model.num_timesteps} steps, the weights are not finite.")
    metadata = {"timesteps": model.num_timesteps, "mean_reward": mean_reward, "statistics": statistics_of(model.env)}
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


def read_metadata(path: Path) -> dict[str, Any]:
    """Return the ``timesteps``, ``mean_reward`` and ``statistics`` of a saved model."""
    try:
        with zipfile.ZipFile(path) as archive:
            if damaged := archive.testzip():
                raise zipfile.BadZipFile(f"the checksum of {damaged} is wrong")
            # A model that the user trained further and saved in its place has no metadata.
            content = archive.read(RUN_METADATA_FILE) if RUN_METADATA_FILE in archive.namelist() else b"{}"
    except zipfile.BadZipFile as error:
        raise UsageError(f"{path} is damaged: {error}.") from error
    return {"timesteps": None, "mean_reward": None, "statistics": None, **json.loads(content)}
