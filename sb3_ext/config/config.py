"""A run's settings: one entry in RL Zoo's dialect, with the algorithm and the env that it is for."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from sb3_ext._errors import UsageError, require_known_format
from sb3_ext.config.registry import Algorithm, find_algorithm
from sb3_ext.config.settings import Settings
from sb3_ext.config.yaml_io import Document, to_yaml

FORMAT_VERSION = 1
HEADER = "sb3-ext"


@dataclass(frozen=True)
class Config:
    """Plain data throughout: a class is its name, and a schedule its text."""

    algorithm: Algorithm
    env_id: str
    settings: Settings
    options: dict[str, Any]
    """The algorithm's own arguments."""
    origin: Document = field(default_factory=lambda: Document(None, "The config"), compare=False)
    """Where each value was written."""
    classes: Mapping[str, Any] | None = field(default=None, compare=False)
    """If given, what each name of a class stands for: no name is then imported."""

    def with_settings(self, **changes: Any) -> "Config":
        return replace(self, settings=self.settings.model_copy(update=changes))

    def entry(self) -> dict[str, Any]:
        return {**self.settings.model_dump(), **self.options}

    def to_yaml(self) -> str:
        header = {"format": FORMAT_VERSION, "algorithm": self.algorithm.name, "env": self.env_id}
        return to_yaml({HEADER: header, self.env_id: self.entry()})


def read_header(document: Document) -> tuple[Algorithm, str] | None:
    """The algorithm and the env that a file was written for, if it says."""
    if not isinstance(document.data, dict) or HEADER not in document.data:
        return None
    match document.data[HEADER]:
        case {"format": int(version)}:
            require_known_format(document.place(HEADER), "config", version, FORMAT_VERSION)
    match document.data[HEADER]:
        case {"format": int(), "algorithm": str(name), "env": str(env_id)}:
            try:
                return find_algorithm(name), env_id
            except UsageError as error:
                raise document.error((HEADER, "algorithm"), str(error)) from None
    raise document.error((HEADER,), f"{HEADER} must give format, algorithm and env.")
