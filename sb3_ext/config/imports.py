"""Importing the classes that a config names. This is the only place where a config runs third-party code."""

from collections.abc import Mapping
from contextlib import nullcontext, suppress
from importlib import import_module
from operator import attrgetter
from typing import Any

from sb3_ext._errors import UsageError, suggestion
from sb3_ext.config.user_code import is_from_script

# RL Zoo has these names in scope when it evaluates an expression. The last one is this package's own.
_SHORT_NAMES = {
    "nn": "torch.nn",
    "th": "torch",
    "RMSpropTFLike": "stable_baselines3.common.sb2_compat.rmsprop_tf_like.RMSpropTFLike",
    "HerReplayBuffer": "stable_baselines3.HerReplayBuffer",
    "ExtReplayBuffer": "sb3_ext.ExtReplayBuffer",
}


class NotInstalledError(UsageError):
    """A module or an env is missing here, so the config may still be valid on another machine."""


def full_name(name: str) -> str:
    head, dot, rest = name.partition(".")
    return _SHORT_NAMES.get(head, head) + dot + rest


def require_module(name: str) -> Any:
    """Import a module. An error inside it keeps its traceback, even if that error is another missing import."""
    if not all(part.isidentifier() for part in name.split(".")):
        raise UsageError(f"{name!r} is not the name of a module.")
    try:
        return import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise
        hint = f" Leave out .py, and write {name[:-3]}." if name.endswith(".py") else ""
        raise NotInstalledError(f"There is no module {error.name!r} to import.{hint}") from None


def find_callable(path: str) -> Any:
    """Import the class or function ``module:name``."""
    module_name, _, name = path.rpartition(":")
    found = module = None
    with suppress(NotInstalledError) if is_from_script(path) else nullcontext():
        module = require_module(module_name)
    with suppress(AttributeError):
        found = attrgetter(name)(module)
    if callable(found):
        return found
    if is_from_script(path):
        raise NotInstalledError(f"{name} was defined in a script or a notebook, and this process does not have it.")
    raise UsageError(f"{module_name} has no class or function {name!r}.{suggestion(name, dir(module))}")


def find_class(name: str, classes: Mapping[str, Any] | None = None) -> Any:
    """Import the class or function with this dotted or short name, or look it up in ``classes`` if that is given."""
    if classes is not None:
        return classes[name]
    module_name, _, attribute = full_name(name).rpartition(".")
    if not module_name:
        known = [*_SHORT_NAMES, *(f"nn.{each}" for each in dir(import_module("torch.nn")))]
        raise UsageError(f"{name!r} must name a class with its module, as in package.Class.{suggestion(name, known)}")
    if is_from_script(name):
        return find_callable(f"{module_name}:{attribute}")
    module = require_module(module_name)
    if not callable(found := getattr(module, attribute, None)):
        raise UsageError(f"{module_name} has no class {attribute!r}.{suggestion(attribute, dir(module))}")
    return found
