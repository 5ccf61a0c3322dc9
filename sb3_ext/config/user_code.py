"""Giving the user's classes and functions the names that a config holds.

One that cannot be imported, such as a lambda, is put into a module of its own, which exists only in this process and in
those that it is sent to. A later process therefore finds nothing under that name, and never another lambda.
"""

import re
import secrets
import sys
from contextlib import suppress
from operator import attrgetter
from types import ModuleType
from typing import Any

_LOCAL_MODULE = r"__local_[0-9a-f]{8}__"
SCRIPT_PATH = re.compile(rf"(__main__|{_LOCAL_MODULE})[:.](\w+)[\w.]*")
_local_paths: dict[int, str] = {}


def path_of(value: Any) -> str:
    """Return the ``module:name`` under which this process finds the class or function."""
    module, name = getattr(value, "__module__", ""), getattr(value, "__qualname__", "")
    path = f"{'__main__' if module == '__mp_main__' else module}:{name}"
    return path if name and lookup(path) == value else local_path_of(value)


def dotted_path_of(value: Any) -> str:
    path = path_of(value)
    return (local_path_of(value) if "." in path.partition(":")[2] else path).replace(":", ".")


def local_path_of(value: Any) -> str:
    if id(value) not in _local_paths:
        name = getattr(getattr(value, "func", value), "__name__", type(value).__name__)
        path = _local_paths[id(value)] = f"__local_{secrets.token_hex(4)}__:{name.strip('<>')}"
        install(path, value)
    return _local_paths[id(value)]


def is_from_script(path: str) -> bool:
    """Whether no other program can import it."""
    return SCRIPT_PATH.fullmatch(path) is not None


def is_local(path: str) -> bool:
    return re.match(_LOCAL_MODULE, path) is not None


def as_in_any_process(text: str) -> str:
    """Return the text without the part of a local name that differs from one process to the next."""
    return re.sub(_LOCAL_MODULE, "__main__", text)


def is_same_path(first: str, second: str) -> bool:
    """A class that has moved from a script to a module is still the same, but two modules' classes are not."""
    has_moved = is_from_script(first) or is_from_script(second)
    return first == second or (has_moved and first.rpartition(":")[2] == second.rpartition(":")[2])


def lookup(path: str) -> Any:
    module, _, name = path.partition(":")
    with suppress(KeyError, AttributeError):
        return attrgetter(name)(sys.modules[module])
    return None


def install(path: str, value: Any) -> None:
    module, _, name = path.partition(":")
    setattr(sys.modules.setdefault(module, ModuleType(module)), name, value)
