"""A run's config, and the header that names the algorithm and the env in its file."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from sb3_ext._errors import UsageError, require_known_format
from sb3_ext._files import write_text
from sb3_ext.config.arrays import EnvArray, arrays_in, with_references, write_arrays
from sb3_ext.config.registry import Algorithm, library_algorithm
from sb3_ext.config.settings import Settings
from sb3_ext.config.yaml_io import MAX_BYTES, Document, parse_document, to_yaml

FORMAT_VERSION = 2
"""A config that has neither arrays nor the user's subclass is written in format 1."""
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
    env_observation_space: Any = field(default=None, compare=False)
    """The space of the observations before they are stacked or transposed, if it is known without making the env."""
    env_refusal: str | None = field(default=None, compare=False)
    """Why the env cannot be made, for a model that can only act."""
    built_the_model: bool = field(default=True, compare=False)
    """It is false for a model from a script or a zip, whose options must be read from the model."""
    knows_normalization: bool = field(default=True, compare=False)
    """It is false for a model that came without its ``VecEnv``, and so may have had a ``VecNormalize``."""

    def with_settings(self, **changes: Any) -> "Config":
        return replace(self, settings=self.settings.model_copy(update=changes))

    def entry(self) -> dict[str, Any]:
        return {**self.settings.model_dump(), **self.options}

    def for_evaluation(self) -> "Config":
        return self.with_settings(env_kwargs=self.settings.env_kwargs | self.settings.eval_env_kwargs)

    @property
    def uses_action_masks(self) -> bool:
        return bool(self.options.get("use_action_masks")) or self.algorithm.class_name == "MaskablePPO"

    def arrays(self) -> dict[str, EnvArray]:
        return arrays_in(vars(self.settings))

    def to_yaml(self) -> str:
        algorithm = self.algorithm
        version = FORMAT_VERSION if algorithm.is_subclass or self.arrays() else 1
        base = {"subclass_of": algorithm.base.name} if algorithm.is_subclass else {}
        header = {"format": version, "algorithm": algorithm.name, **base, "env": self.env_id}
        return to_yaml({HEADER: header, self.env_id: with_references(self.entry())})

    def require_storable(self) -> None:
        """Refuse a config whose file could not be written, or read again."""
        for array in self.arrays().values():
            array.require()
        entry = with_references(self.entry())
        sizes = {key: len(repr(value)) for key, value in entry.items() if isinstance(value, dict | list | str)}
        if sum(sizes.values()) < MAX_BYTES // 100:  # Parsing takes longer than building a small model.
            return
        try:
            parse_document(self.to_yaml().encode(), "The config")
        except UsageError as error:
            advice = "Give an env its data as NumPy arrays, which are stored beside the config."
            raise UsageError(f"{max(sizes, key=sizes.__getitem__)} cannot be stored. {error} {advice}") from None

    def write(self, path: Path) -> None:
        """Write the config, and its arrays beside it."""
        write_text(path, self.to_yaml())
        write_arrays(self.arrays().values(), path.parent)


def read_header(document: Document) -> tuple[Algorithm, str] | None:
    """Return the algorithm and the env that a file was written for, or ``None``. Neither of them is imported."""
    if not isinstance(document.data, dict) or HEADER not in document.data:
        return None
    header = document.data[HEADER] if isinstance(document.data[HEADER], dict) else {}
    version, name, env_id = (header.get(key) for key in ("format", "algorithm", "env"))
    if isinstance(version, int):  # This comes first, since a newer format may have other keys.
        require_known_format(document.place(HEADER), "config", version, FORMAT_VERSION)
    if not (isinstance(version, int) and isinstance(name, str) and isinstance(env_id, str)):
        raise document.error((HEADER,), f"{HEADER} must give format, algorithm and env.")
    try:
        if ":" in name:
            return library_algorithm(str(header.get("subclass_of")))._replace(name=name), env_id
        return library_algorithm(name), env_id
    except UsageError as error:
        raise document.error((HEADER, "algorithm"), str(error)) from None
