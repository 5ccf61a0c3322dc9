"""A run's settings, as one entry in RL Zoo's dialect."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError

from sb3_ext._errors import UsageError
from sb3_ext._version import __version__
from sb3_ext.runs.algorithms import Algorithm, find_algorithm

FORMAT_VERSION = 1
_HEADER = "sb3-ext"
_PACKAGE = Path(__file__).parent.parent


@dataclass(frozen=True)
class Config:
    algorithm: Algorithm
    env_id: str
    entry: dict[str, Any]

    def write(self, path: Path) -> None:
        header = {
            "format": FORMAT_VERSION,
            "version": __version__,
            "algorithm": self.algorithm.name,
            "env": self.env_id,
        }
        YAML().dump({_HEADER: header, self.env_id: self.entry}, path)

    @classmethod
    def read(cls, path: Path) -> "Config":
        try:
            document = YAML(typ="safe").load(path)
            header = document[_HEADER]
            if header["format"] > FORMAT_VERSION:
                raise UsageError(f"{path} has run format {header['format']}. Upgrade sb3-ext to open it.")
            return cls(find_algorithm(header["algorithm"]), header["env"], document[header["env"]])
        except (YAMLError, KeyError, TypeError) as error:
            raise UsageError(f"{path} is not a run's config, or is damaged: {error}") from error


def shipped_entry(algorithm: Algorithm, env_id: str) -> dict[str, Any] | None:
    """The tuned settings for this env, if there are any."""
    # A wheel carries the folder inside the package; in a checkout it lies beside it.
    folder = next(path for path in (_PACKAGE / "_data/zoo_configs", _PACKAGE.parent / "zoo_configs") if path.is_dir())
    entry: dict[str, Any] | None = YAML(typ="safe").load(folder / f"{algorithm.name}.yml").get(env_id)
    return entry
