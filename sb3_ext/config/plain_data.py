"""The values that a config can hold, and converting Python's and NumPy's to them."""

import reprlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from sb3_ext._errors import UsageError
from sb3_ext.config.expressions import names_a_class
from sb3_ext.config.nested_keys import dotted
from sb3_ext.config.yaml_io import TOO_LARGE, Keys, is_too_large


def as_plain_data(value: Any, keys: Keys) -> Any:
    """Convert an override from Python into a value that the run's config file can hold."""
    if isinstance(value, np.floating):  # `tolist` would keep a long double as it is.
        return float(value)
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {as_plain_data(key, keys): as_plain_data(item, (*keys, key)) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [as_plain_data(item, keys) for item in value]
    if isinstance(value, Path):
        return str(value)
    is_class_key = names_a_class(keys[-1]) or keys[-1] in ("policy", "env_wrapper", "vec_env_wrapper", "callback")
    if isinstance(value, type) and is_class_key and value.__qualname__.isidentifier():
        return f"{value.__module__}.{value.__qualname__}"
    if is_too_large(value):
        raise UsageError(f"{dotted(keys)} cannot be read: {TOO_LARGE}.")
    if value is None or type(value) in (bool, int, float, str):
        return value
    raise UsageError(
        f"{dotted(keys)} must be a value that a config file can hold; got {reprlib.repr(value)}. "
        "Write a schedule as 'lin_X', and a class by its dotted path."
    )
