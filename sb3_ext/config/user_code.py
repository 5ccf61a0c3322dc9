"""Giving the user's classes and functions the names that a config holds, and sending them to other processes.

One that cannot be imported, such as a lambda, is put into a module of its own, which exists only in this process and in
those that it is sent to. A later process therefore finds nothing under that name, and never another lambda.
"""

import io
import pickle
import re
import secrets
import sys
from collections.abc import Iterator
from contextlib import suppress
from operator import attrgetter
from types import ModuleType
from typing import Any

import cloudpickle
import gymnasium
from gymnasium.envs.registration import EnvSpec, load_env_creator

from sb3_ext._errors import UsageError

_LOCAL_MODULE = r"__local_[0-9a-f]{8}__"
_SCRIPT_PATH = re.compile(rf"(__main__|{_LOCAL_MODULE})[:.](\w+)[\w.]*")
_local_paths: dict[int, str] = {}


def path_of(value: Any) -> str:
    """Return the ``module:name`` under which this process finds the class or function."""
    module, name = getattr(value, "__module__", ""), getattr(value, "__qualname__", "")
    path = f"{'__main__' if module == '__mp_main__' else module}:{name}"
    return path if name and _lookup(path) == value else local_path_of(value)


def dotted_path_of(value: Any) -> str:
    path = path_of(value)
    return (local_path_of(value) if "." in path.partition(":")[2] else path).replace(":", ".")


def local_path_of(value: Any) -> str:
    if id(value) not in _local_paths:
        name = getattr(getattr(value, "func", value), "__name__", type(value).__name__)
        path = _local_paths[id(value)] = f"__local_{secrets.token_hex(4)}__:{name.strip('<>')}"
        _install(path, value)
    return _local_paths[id(value)]


def is_from_script(path: str) -> bool:
    """Whether no other program can import it."""
    return _SCRIPT_PATH.fullmatch(path) is not None


def is_local(path: str) -> bool:
    return re.match(_LOCAL_MODULE, path) is not None


def as_in_any_process(text: str) -> str:
    """Return the text without the part of a local name that differs from one process to the next."""
    return re.sub(_LOCAL_MODULE, "__main__", text)


def is_same_path(first: str, second: str) -> bool:
    """A class that has moved from a script to a module is still the same, but two modules' classes are not."""
    has_moved = is_from_script(first) or is_from_script(second)
    return first == second or (has_moved and first.rpartition(":")[2] == second.rpartition(":")[2])


def _lookup(path: str) -> Any:
    module, _, name = path.partition(":")
    with suppress(KeyError, AttributeError):
        return attrgetter(name)(sys.modules[module])
    return None


def _install(path: str, value: Any) -> None:
    module, _, name = path.partition(":")
    setattr(sys.modules.setdefault(module, ModuleType(module)), name, value)


class _TextCollector(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, stream: io.BytesIO) -> None:
        super().__init__(stream)
        self.texts: set[str] = set()

    def persistent_id(self, value: Any) -> None:
        if type(value) is str:
            self.texts.add(value)


def pack(value: Any, *, runs_script: bool = False) -> bytes:
    """Pickle the value together with what it names of the user's script or notebook, and the envs registered there.

    :param runs_script: the receiver imports the script, and so has its own copy of what cannot be pickled
    """
    (pickler := _TextCollector(stream := io.BytesIO())).dump(value)
    named = {}
    for name, found in _named_by(pickler.texts):
        try:
            named[name] = cloudpickle.dumps(found)
        except Exception as error:
            if is_local(name) or not runs_script:
                raise UsageError(
                    f"{name.rpartition(':')[2]} cannot be sent to another process: {error}. Define it in a module that "
                    "can be imported, or open its files and connections in its constructor."
                ) from error
    return pickle.dumps((named, stream.getvalue()))


def _named_by(texts: set[str]) -> Iterator[tuple[str, Any]]:
    specs = {text: gymnasium.registry[text] for text in texts & gymnasium.registry.keys()}
    for text in texts | {spec.entry_point for spec in specs.values() if isinstance(spec.entry_point, str)}:
        if (match := _SCRIPT_PATH.fullmatch(text)) and (found := _lookup(path := f"{match[1]}:{match[2]}")) is not None:
            yield path, found
    yield from specs.items()  # These come last, since an entry point may be one of the others.


def unpack(content: bytes) -> Any:
    named, value = pickle.loads(content)
    for name, pickled in named.items():
        if not isinstance(found := pickle.loads(pickled), EnvSpec):
            _install(name, found)
            continue
        if isinstance(found.entry_point, str):
            load_env_creator(found.entry_point)  # Its package may register it, and would warn if it came second.
        gymnasium.registry.setdefault(name, found)
    return pickle.loads(value)
