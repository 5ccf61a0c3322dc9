"""NumPy arrays among an env's arguments. A config holds ``{__npy__: FILE}``, and the file lies beside it."""

import hashlib
import io
import re
import tokenize
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from sb3_ext._errors import UsageError
from sb3_ext._files import atomic_write
from sb3_ext.config.nested_keys import dotted
from sb3_ext.config.yaml_io import Keys

REFERENCE = "__npy__"
ENV_ARGUMENTS = ("env_kwargs", "eval_env_kwargs")
FILE_NAME = re.compile(r"\w{1,40}-[0-9a-f]{16}\.npy", re.ASCII)


class EnvArray:
    """An array as the content of its ``.npy`` file. The file's name has a checksum, so equal configs have equal data.

    An array that is missing has only its ``problem``, since a model acts without it.
    """

    def __init__(self, file_name: str, content: bytes = b"", problem: str | None = None) -> None:
        self.file_name, self.content, self.problem = file_name, content, problem

    @classmethod
    def of(cls, array: np.ndarray, keys: Keys) -> "EnvArray":
        if type(array) not in (np.ndarray, np.memmap) or array.dtype.hasobject:
            kind = "an array of Python objects" if array.dtype.hasobject else f"a {type(array).__name__}"
            raise UsageError(
                f"{dotted(keys)} is {kind}, which only a pickle could hold. Pass a plain array of numbers."
            )
        np.save(stream := io.BytesIO(), array, allow_pickle=False)
        name = next(key for key in reversed(keys) if isinstance(key, str)).rpartition(".")[2]
        stem, content = re.sub(r"\W", "_", name, flags=re.ASCII)[:40] or "array", stream.getvalue()
        return cls(f"{stem}-{hashlib.sha256(content).hexdigest()[:16]}.npy", content)

    @classmethod
    def parse(cls, content: bytes, keys: Keys, source: object) -> "EnvArray":
        try:
            return cls.of(np.lib.format.read_array(io.BytesIO(content), allow_pickle=False), keys)
        except (ValueError, TypeError, OverflowError, MemoryError, SyntaxError, tokenize.TokenError) as error:
            raise UsageError(f"{source} is not an array of numbers or text that numpy.save wrote: {error}.") from None

    def require(self) -> "EnvArray":
        if self.problem is not None:
            raise UsageError(self.problem)
        return self

    def __eq__(self, other: object) -> bool:
        return isinstance(other, EnvArray) and self.file_name == other.file_name

    def __hash__(self) -> int:
        return hash(self.file_name)

    def __repr__(self) -> str:
        return f"<{self.file_name}>"

    def __deepcopy__(self, _: Any) -> "EnvArray":
        return self


def _mapped(value: Any, change: Callable[[Any, Keys], Any], keys: Keys = ()) -> Any:
    """Return a copy of nested dicts and lists, with each innermost value changed. A reference counts as one value."""
    if isinstance(value, dict) and REFERENCE not in value:
        return {key: _mapped(item, change, (*keys, key)) for key, item in value.items()}
    if isinstance(value, list):
        return [_mapped(item, change, (*keys, index)) for index, item in enumerate(value)]
    return change(value, keys)


def _env_arguments(entry: Mapping[str, Any]) -> dict[str, Any]:
    return {key: entry[key] for key in ENV_ARGUMENTS if key in entry}


def resolve_references(entry: dict[str, Any], find: Callable[[str, Keys], EnvArray]) -> None:
    """Replace each reference in a config entry with the array that ``find`` gives for its file's name."""

    def resolved(value: Any, keys: Keys) -> Any:
        if not isinstance(value, dict):
            return value
        if len(value) > 1 or not isinstance(value[REFERENCE], str):
            raise UsageError(f"{dotted(keys)} must name one file and nothing else, as in {{{REFERENCE}: prices.npy}}.")
        return find(value[REFERENCE], keys)

    entry |= _mapped(_env_arguments(entry), resolved)


def read_references(entry: dict[str, Any], folder: Path) -> None:
    resolve_references(entry, partial(_read_file, folder))


def _read_file(folder: Path, name: str, keys: Keys) -> EnvArray:
    try:
        return EnvArray.parse((path := folder / name).read_bytes(), keys, f"{path}, the file of {dotted(keys)},")
    except OSError as error:
        return missing(name, keys, f"Cannot read {path}, the file of {dotted(keys)}: {error.strerror}.")
    except ValueError as error:
        return missing(name, keys, str(error))


def missing(name: str, keys: Keys, reason: str) -> EnvArray:
    advice = f"To give another, use --set {dotted(keys)}.{REFERENCE}=FILE, or {keys[0]}= from Python."
    return EnvArray(name, problem=f"{reason} {advice}")


def with_references(entry: Mapping[str, Any]) -> dict[str, Any]:
    """Return a config entry as plain data."""

    def reference(value: Any, _: Keys) -> Any:
        return {REFERENCE: value.file_name} if isinstance(value, EnvArray) else value

    return {**entry, **_mapped(_env_arguments(entry), reference)}


def arrays_in(entry: Mapping[str, Any]) -> dict[str, EnvArray]:
    """Return a config entry's arrays by their dotted keys."""
    found: dict[str, Any] = {}
    _mapped(_env_arguments(entry), lambda value, keys: found.setdefault(dotted(keys), value))
    return {key: value for key, value in found.items() if isinstance(value, EnvArray)}


def with_loaded_arrays(arguments: dict[str, Any]) -> dict[str, Any]:
    """Return the arguments as an env takes them. Each env gets copies of its own, which it may change."""

    def loaded(value: Any, _: Keys) -> Any:
        return np.load(io.BytesIO(value.require().content)) if isinstance(value, EnvArray) else value

    copies: dict[str, Any] = _mapped(arguments, loaded)
    return copies


def write_arrays(arrays: Iterable[EnvArray], folder: Path) -> None:
    for array in set(arrays):
        with atomic_write(folder / array.require().file_name) as stream:
            stream.write(array.content)
