"""Converting the arguments of live objects to the plain values that a config holds."""

import reprlib
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

import numpy as np

from sb3_ext._errors import UsageError
from sb3_ext.config.arrays import ENV_ARGUMENTS, EnvArray
from sb3_ext.config.expressions import names_a_class
from sb3_ext.config.imports import find_class
from sb3_ext.config.user_code import dotted_path_of
from sb3_ext.runs.bundles.allowlist import allowed_path


class Serializer:
    """Keeps the classes that it meets, since one defined in a script or a function cannot be imported by its path."""

    def __init__(self, *, is_for_this_machine: bool = False) -> None:
        """:param is_for_this_machine: name such a class so that this process finds it again"""
        self.classes: list[Any] = []
        self._is_for_this_machine = is_for_this_machine

    def class_path(self, key: str, cls: Any) -> str:
        self.classes.append(cls)
        name = dotted_path_of(cls) if self._is_for_this_machine else f"{cls.__module__}.{cls.__name__}"
        listed = allowed_path(key, name)
        return listed if listed is not None and find_class(listed) is cls else name

    def serialize(self, value: Any, *keys: str) -> Any:
        if isinstance(value, EnvArray):
            return value
        if isinstance(value, np.ndarray) and keys[0] in ENV_ARGUMENTS:
            return EnvArray.of(value, keys)
        if isinstance(value, np.generic | np.ndarray):
            return value.tolist()
        if isinstance(value, Mapping):
            kinds = (str, int) if self._is_for_this_machine else str
            if bad_keys := [key for key in value if not isinstance(key, kinds)]:
                raise UsageError(f"{'.'.join(keys)} has the key {bad_keys[0]!r}, and a bundle's keys must be text.")
            return {key: self.serialize(item, *keys, str(key)) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.serialize(item, *keys) for item in value]
        if isinstance(value, type) and names_a_class(keys[-1]):
            return self.class_path(keys[-1], value)
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, PurePath):
            return value.as_posix()
        raise UsageError(
            f"{'.'.join(keys)} is {reprlib.repr(value)}, which only a pickle could hold. Use numbers, text, lists and "
            "dicts, and classes under keys that end in _class or _fn; or put the object inside a class of your own."
        )
