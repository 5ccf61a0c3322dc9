"""Finding the values that an env can reach, each by a path that is the same in another process."""

import io
import struct
import sys
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from types import CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

import gymnasium
import torch
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import VecEnv

from sb3_ext.resuming.env_values import is_large, is_plain

# Objects from these modules draw, log or lock. They do not decide what an env returns.
_OUTPUT_MODULES = (
    *("pygame", "matplotlib", "gymnasium.envs.mujoco.mujoco_rendering", "mujoco.rendering"),
    *("logging", "_csv", "tqdm", "rich", "torch.utils.tensorboard", "stable_baselines3.common.logger"),
    *("_thread", "threading", "concurrent.futures", "tempfile", "_abc", "typing", "sb3_ext.resuming"),
)
_STATISTICS_WRAPPERS = ("stable_baselines3.common.monitor", "gymnasium.wrappers.common.RecordEpisodeStatistics")
_LIBRARIES = frozenset({"gymnasium", "stable_baselines3", "sb3_contrib", "sb3_ext", *sys.stdlib_module_names})
_PYTHON_CALLABLES = (MethodType, staticmethod, classmethod, property, partial)
_MOST_OBJECTS = 5000  # Beyond so many, an object is digested whole, which is faster and restores none of it.
_UNREADABLE = memoryview(b"")  # It cannot be pickled, and so has no digest.


class Attribute(NamedTuple):
    value: Any
    owner: Any = None
    """The object on which ``name`` can be set, or ``None`` for an item of a container."""
    name: str = ""


def attributes_of(root: Any) -> dict[str, Attribute]:
    """Return the plain data and the compiled libraries' objects that ``root`` leads to, each by its path."""
    found, seen, packages, layers = {}, set(), set[str](), Counter[str]()
    waiting = deque([("", Attribute(root))])
    while waiting:
        path, attribute = waiting.popleft()
        try:
            if is_large(value := attribute.value) or is_plain(value):
                found[path] = attribute
            elif id(value) not in seen and (value is root or not _is_ignored(value)):
                seen.add(id(value))
                if isinstance(value, gymnasium.Env | VecEnv):
                    # A notice can then name BipedalWalker.world, and not a chain of wrappers.
                    path = type(value).__name__ + "'" * layers[type(value).__name__]
                    layers[type(value).__name__] += 1
                    packages |= {_package(getattr(cls, "__module__", None)) for cls in type(value).__mro__}
                if len(seen) > _MOST_OBJECTS or (parts := _parts(value, packages)) is None:
                    found[path] = attribute
                else:
                    waiting += ((path + step, part) for step, part in parts)
        except Exception:  # Even a look at a proxy runs its code, which can raise anything.
            found[path] = Attribute(_UNREADABLE)
    return found


def _is_ignored(value: Any) -> bool:
    if isinstance(value, io.IOBase):
        return value.closed or not value.readable()
    # A checkpoint holds callbacks and VecEnvs already.
    return isinstance(value, ModuleType | BaseCallback | VecEnv) or _is_from(value, _OUTPUT_MODULES)


def _is_from(value: Any, modules: tuple[str, ...]) -> bool:
    name = f"{getattr(type(value), '__module__', '')}.{type(value).__name__}."  # SWIG's types have no module.
    return name.startswith(tuple(f"{each}." for each in modules))


def _package(module: str | None) -> str:
    return str(module).partition(".")[0]


def _is_envs_code(module: str | None, packages: set[str]) -> bool:
    """Whether the module belongs to the env's own package or to the user's program, and not to a library."""
    is_installed = "-packages" in (getattr(sys.modules.get(str(module)), "__file__", None) or "")
    return _package(module) not in _LIBRARIES and (_package(module) in packages or not is_installed)


def _parts(value: Any, packages: set[str]) -> list[tuple[str, Attribute]] | None:
    """Return what the value holds, each with its step of the path, or ``None`` if it can only be digested whole."""
    if _is_from(value, _STATISTICS_WRAPPERS):
        return [(".env", Attribute(vars(value).get("env")))]
    if isinstance(value, dict | list | tuple | deque):
        items = list(value.values() if isinstance(value, dict) else value)
        keys = [key for key in value if is_plain(key)] if isinstance(value, dict) else []
        shape = ("[:]", Attribute((len(items), keys)))
        return [shape, *((f"[{index}]", Attribute(item)) for index, item in enumerate(items))]
    if isinstance(value, FunctionType):
        return list(_variables(value, packages))
    if isinstance(value, _PYTHON_CALLABLES):
        names = ("__self__", "__func__", "fget", "func", "args", "keywords")
        return [(f".{name}", Attribute(getattr(value, name))) for name in names if hasattr(value, name)]
    if isinstance(value, type):
        classes = [cls for cls in value.__mro__ if _is_envs_code(getattr(cls, "__module__", "builtins"), packages)]
        return [(f".{cls.__name__}{step}", part) for cls in classes for step, part in _members(cls)]
    is_python = _has_only_python_state(type(value)) or isinstance(value, gymnasium.Env | SimpleNamespace)
    if not is_python or isinstance(value, BaseAlgorithm | torch.nn.Module) or _is_from(value, ("pandas",)):
        return None
    return [*_members(value), (".__class__", Attribute(type(value)))]


def _has_only_python_state(cls: Any) -> bool:
    """An instance of a compiled class is larger than its attributes explain."""
    pointers = len(_slots_of(cls)) + (cls.__dictoffset__ > 0) + (cls.__weakrefoffset__ > 0)
    is_small = cls.__basicsize__ <= object.__basicsize__ + pointers * struct.calcsize("P")
    return bool(is_small) and cls.__new__ is object.__new__


def _slots_of(cls: type) -> list[MemberDescriptorType]:
    members = (each for base in cls.__mro__ if "__slots__" in vars(base) for each in vars(base).values())
    return [each for each in members if isinstance(each, MemberDescriptorType)]


def _members(owner: Any) -> Iterator[tuple[str, Attribute]]:
    members = dict(getattr(owner, "__dict__", {}))
    if isinstance(owner, VecEnv):
        members.pop("class_attributes", None)  # SB3 lists the wrapper's methods there.
    if isinstance(owner, type):
        members = {name: each for name, each in members.items() if _may_hold_state(name, each)}
    for slot in _slots_of(type(owner)):
        with suppress(AttributeError):  # The slot is empty.
            members[slot.__name__] = slot.__get__(owner)
    return ((f".{name}", Attribute(members[name], owner, name)) for name in sorted(members, key=str))


def _may_hold_state(name: str, member: Any) -> bool:
    """A class's compiled methods, its slots and Python's own records of it hold none."""
    if isinstance(member, (*_PYTHON_CALLABLES, FunctionType)):
        return True
    is_compiled = callable(member) and not isinstance(member, type) and not _has_only_python_state(type(member))
    return not (name.startswith("__") or is_compiled or hasattr(type(member), "__get__"))


def _variables(function: FunctionType, packages: set[str]) -> Iterator[tuple[str, Attribute]]:
    """Yield the function's closure and defaults, and the globals that it names."""
    if not _is_envs_code(function.__module__, packages):
        return
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # The cell is empty.
            yield f".{name}", Attribute(cell.cell_contents, cell, "cell_contents")
    yield ".__defaults__", Attribute(function.__defaults__)
    names, home = sorted(_names_in(function.__code__)), sys.modules.get(function.__module__)
    home = home if home is not None and vars(home) is function.__globals__ else None
    for name in filter(function.__globals__.__contains__, names):
        yield f".{name}", Attribute(value := function.__globals__[name], home, name)
        if isinstance(value, ModuleType) and _is_envs_code(value.__name__, packages):
            for inner in filter(vars(value).__contains__, names):
                yield f".{name}.{inner}", Attribute(vars(value)[inner], value, inner)


def _names_in(code: CodeType) -> set[str]:
    inner = (_names_in(constant) for constant in code.co_consts if isinstance(constant, CodeType))
    return {name for name in code.co_names if not name.startswith("__")}.union(*inner)
