"""Letting the public functions take NumPy scalars, which JSON, YAML and SQL cannot hold and whose sums overflow."""

from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

from sb3_ext._options import without_numpy_scalars

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def taking_numpy_scalars(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    @wraps(function)
    def with_python_scalars(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
        return function(*without_numpy_scalars(args), **without_numpy_scalars(kwargs))

    return with_python_scalars
