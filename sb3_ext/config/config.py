"""A run's config, and the header that names the algorithm and the env in its file."""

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
    """One entry in RL Zoo's dialect, as plain data: it holds a class by its name, and a schedule as text."""

    algorithm: Algorithm
    env_id: str
    settings: Settings
    options: dict[str, Any]
    """The algorithm's own arguments."""
    origin: Document = field(default_factory=lambda: Document(None, "The config"), compare=False)
    """Where each value was written."""
    classes: Mapping[str, Any] | None = field(default=None, compare=False)
    """If given, class names are looked up in this mapping and never imported."""
    normalizes_each_frame: bool = field(default=False, compare=False)
    """Whether frames are normalised before they are stacked even off-policy, as the model's statistics require."""

    def with_settings(self, **changes: Any) -> "Config":
        return replace(self, settings=self.settings.model_copy(update=changes))

    def entry(self) -> dict[str, Any]:
        return {**self.settings.model_dump(), **self.options}

    def to_yaml(self) -> str:
        header = {"format": FORMAT_VERSION, "algorithm": self.algorithm.name, "env": self.env_id}
        return to_yaml({HEADER: header, self.env_id: self.entry()})


def read_header(document: Document) -> tuple[Algorithm, str] | None:
    """Return the algorithm and the env that a file was written for, or ``None`` if it has no header."""
    if not isinstance(document.data, dict) or HEADER not in document.data:
        return None
    header = document.data[HEADER] if isinstance(document.data[HEADER], dict) else {}
    version, name, env_id = (header.get(key) for key in ("format", "algorithm", "env"))
    if isinstance(version, int):  # This comes first, since a newer format may have other keys.
        require_known_format(document.place(HEADER), "config", version, FORMAT_VERSION)
    if not (isinstance(version, int) and isinstance(name, str) and isinstance(env_id, str)):
        raise document.error((HEADER,), f"{HEADER} must give format, algorithm and env.")
    try:
        return find_algorithm(name), env_id
    except UsageError as error:
        raise document.error((HEADER, "algorithm"), str(error)) from None
