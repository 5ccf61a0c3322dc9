"""The values that a config can hold, and converting Python's and NumPy's to them."""

import reprlib
from collections.abc import Mapping
from pathlib import Path
from types import NoneType
from typing import Any

import numpy as np

from sb3_ext._errors import UsageError
from sb3_ext.config.arrays import ENV_ARGUMENTS, EnvArray
from sb3_ext.config.expressions import names_a_class
from sb3_ext.config.nested_keys import dotted
from sb3_ext.config.user_code import dotted_path_of
from sb3_ext.config.yaml_io import MAX_DEPTH, TOO_LARGE, Keys, is_too_large

_CLASS_KEYS = ("policy", "env_wrapper", "vec_env_wrapper", "callback")
_ENV_ADVICE = (
    "An env's arguments may be numbers, text, lists, dicts and NumPy arrays. Convert it, as with to_numpy(), or pass "
    "a factory that makes the env with it."
)


def as_plain_data(value: Any, keys: Keys, *, keeps_arrays: bool = True) -> Any:
    """Convert a value from Python into one that the run's config file can hold.

    :param keeps_arrays: an array among an env's arguments stays an array. Any other becomes a list.
    """
    if len(keys) > MAX_DEPTH:
        raise UsageError(f"{dotted(keys[:2])} is nested more than {MAX_DEPTH} deep.")
    # A whole config has the env's id above its settings.
    is_for_env = any(str(key).partition(".")[0] in ENV_ARGUMENTS for key in keys[:2])
    if isinstance(value, np.ndarray) and is_for_env and keeps_arrays:
        return EnvArray.of(value, keys)
    if isinstance(value, np.floating):  # `tolist` would keep a long double as it is.
        return float(value)
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {
            _as_key(key, keys): as_plain_data(item, (*keys, key), keeps_arrays=keeps_arrays)
            for key, item in value.items()
        }
    if isinstance(value, list | tuple):
        return [as_plain_data(item, keys, keeps_arrays=keeps_arrays) for item in value]
    if isinstance(value, Path):
        return str(value)
    if keys and _names_code(value, keys[-1]):
        return dotted_path_of(value)
    if is_too_large(value):
        raise UsageError(f"{dotted(keys)} cannot be read: {TOO_LARGE}.")
    if value is None or type(value) in (bool, int, float, str, EnvArray):
        return value
    advice = _ENV_ADVICE if is_for_env else "Write a schedule as 'lin_X', and a class by its dotted path."
    shown = " ".join(reprlib.repr(value).split())
    raise UsageError(f"{dotted(keys)} must be a value that a config file can hold; got {shown}. {advice}")


def is_stored_as_is(value: Any) -> bool:
    """Whether an env would get this argument back unchanged from a config."""
    if type(value) is dict:
        return all(type(key) in (str, int) and is_stored_as_is(item) for key, item in value.items())
    if type(value) is list:
        return all(map(is_stored_as_is, value))
    return not value.dtype.hasobject if type(value) is np.ndarray else type(value) in (bool, int, float, str, NoneType)


def _names_code(value: Any, key: Any) -> bool:
    is_class = isinstance(value, type) and (names_a_class(key) or key in _CLASS_KEYS)
    return is_class or (callable(value) and key in ("env_wrapper", "vec_env_wrapper"))


def _as_key(key: Any, keys: Keys) -> str | int:
    """A config file would give any other key back as text."""
    if type(plain := as_plain_data(key, keys, keeps_arrays=False)) not in (str, int):
        raise UsageError(f"{dotted(keys)} has the key {reprlib.repr(key)}, and keys must be text or whole numbers.")
    return plain  # type: ignore[no-any-return]
