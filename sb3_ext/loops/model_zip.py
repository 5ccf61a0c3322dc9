"""Reading the JSON entries of a model's zip, without unpickling any of it."""

import base64
import io
import json
import re
import sys
import zipfile
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stable_baselines3.common.save_util import open_path

from sb3_ext._errors import require_known_format

FORMAT_VERSION = 1
HEADER_KEY = "_sb3_ext"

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
