"""Finding a model's zip and reading its JSON entries, without unpickling any of it."""

import base64
import errno
import io
import json
import os
import re
import sys
import warnings
import zipfile
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stable_baselines3.common.save_util import open_path
from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_normalize

from sb3_ext._errors import require_known_format
from sb3_ext.functional.observations import named_parts

FORMAT_VERSION = 2
"""A model that uses no option newer than release 0.1.0 is saved in format 1, which that release opens."""
HEADER_KEY = "_sb3_ext"
RUN_METADATA_FILE = "sb3_ext_run.json"
"""The member that a run adds to its zips. It holds the run's normalisation statistics."""
DROPPED_STATISTICS = "This model was trained with normalisation"

# A stock zip names no class, so an attribute that only one algorithm saves identifies it. The first match counts.
_STOCK_ATTRIBUTES = {
    "n_quantiles": "QRDQN",
    "top_quantiles_to_drop_per_net": "TQC",
    "cg_damping": "TRPO",
    "_last_lstm_states": "RecurrentPPO",
    "clip_range": "PPO",
    "gae_lambda": "A2C",
    "target_policy_noise": "TD3",
    "target_entropy": "SAC",
    "exploration_fraction": "DQN",
}


def existing_file(path: str | Path | io.BufferedIOBase, suffix: str) -> str | Path | io.BufferedIOBase:
    """Return the file that a name stands for. ``save`` adds the suffix only to a name that has no dot."""
    if not isinstance(path, str | Path):
        return path
    bare = Path(str(path).removesuffix(suffix))
    for candidate in (path, f"{path}{suffix}", *([bare] if bare.suffix else [])):
        if Path(candidate).exists() and not Path(candidate).is_dir():
            return candidate
    if Path(path).is_dir():
        raise IsADirectoryError(
            f"{path} is a folder, and there is no {path}{suffix}. To open a run or a bundle, use sb3_ext.Agent.load."
        )
    raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), f"{bare}{suffix}")


def warn_of_dropped_statistics(path: str | Path | io.BufferedIOBase, env: VecEnv | None) -> None:
    """Warn if the zip comes from a run that normalised, and the model is about to go without."""
    if _has_statistics(env) or not zipfile.is_zipfile(path):
        return
    with zipfile.ZipFile(path) as archive:
        metadata = json.loads(archive.read(RUN_METADATA_FILE)) if RUN_METADATA_FILE in archive.namelist() else {}
    # Normalised rewards matter only to further training, which needs an env.
    if (statistics := metadata.get("statistics")) and (statistics["observations"] or env is not None):
        warnings.warn(
            f"{DROPPED_STATISTICS}, which its zip alone does not apply, so it will not act or learn as it did. "
            "Open its run folder with sb3_ext.Agent.load(folder), which restores the statistics.",
            stacklevel=3,
        )


def _has_statistics(env: VecEnv | None) -> bool:
    """A ``VecNormalize`` that is new, or has only been reset, does not hold the run's statistics."""
    if env is None or (normalizer := unwrap_vec_normalize(env)) is None:
        return False
    moments = [normalizer.ret_rms, *(each for _, each in named_parts(vars(normalizer).get("obs_rms", {})))]
    return any(each.count >= env.num_envs + 1 for each in moments)


@dataclass(frozen=True)
class ModelZip:
    """The JSON entries of a zip, with pickled ones left as they are stored."""

    entries: dict[str, Any]
    python: tuple[int, int] | None

    @classmethod
    def read(cls, path: str | Path | io.BufferedIOBase) -> "ModelZip":
        stream = open_path(path, "r", suffix="zip")
        try:
            with zipfile.ZipFile(stream) as archive:
                entries = json.loads(archive.read("data"))
                system = archive.read("system_info.txt").decode() if "system_info.txt" in archive.namelist() else ""
        except (zipfile.BadZipFile, KeyError, json.JSONDecodeError) as error:
            raise ValueError(f"{path} is not a saved model, or is damaged: {error}") from error
        finally:
            if isinstance(path, str | Path):
                stream.close()
        require_known_format(path, "model", entries.get(HEADER_KEY, {}).get("format", 0), FORMAT_VERSION)
        python = re.search(r"Python: (\d+)\.(\d+)", system)
        return cls(entries, (int(python[1]), int(python[2])) if python else None)

    @property
    def is_stock(self) -> bool:
        return HEADER_KEY not in self.entries

    @property
    def has_own_predict(self) -> bool:
        """Whether a subclass that overrides ``predict`` saved it."""
        return bool(self.entries.get(HEADER_KEY, {}).get("has_own_predict"))

    @property
    def had_demonstrations(self) -> bool:
        return bool(self.entries.get(HEADER_KEY, {}).get("had_demonstrations"))

    @property
    def algorithm(self) -> str:
        """The name of the class that saved it."""
        if not self.is_stock:
            return str(self.entries[HEADER_KEY]["algorithm"])
        if (self.entries.get("policy_delay"), self.entries.get("target_noise_clip")) == (1, 0):
            return "DDPG"
        matches = (name for key, name in _STOCK_ATTRIBUTES.items() if key in self.entries)
        return next(matches, "an unknown algorithm")

    def refuse_foreign_bytecode(self, replaced: Collection[str]) -> None:
        """A lambda, or a class from a script, is stored as bytecode, which can crash another version of Python."""
        if self.python is None or self.python == sys.version_info[:2]:
            return
        foreign = [
            name
            for name, entry in self.entries.items()
            if name not in replaced
            and isinstance(entry, dict)
            and b"CodeType" in base64.b64decode(entry.get(":serialized:", ""))
        ]
        if foreign:
            example = ", ".join(f"{name!r}: ..." for name in foreign)
            raise ValueError(
                f"This model was saved by Python {self.python[0]}.{self.python[1]}, and holds {', '.join(foreign)} as "
                f"bytecode that this Python cannot run. Supply it again: load(path, custom_objects={{{example}}})."
            )
