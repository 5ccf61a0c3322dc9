"""Telling a user's methods from those of the libraries."""

import sys
from functools import lru_cache
from typing import Any

# The standard library and typing_extensions are here for the aliases and deprecation wrappers in torch's classes.
_LIBRARIES = frozenset({"sb3_ext", "stable_baselines3", "torch", "typing_extensions", *sys.stdlib_module_names}) - {
    "functools",
    "unittest",
}


def is_foreign(method: Any) -> bool:
    """Whether it was written outside the libraries. Its globals tell, where ``functools.wraps`` would mislead."""
    method = getattr(method, "__func__", method)
    if not callable(method) or isinstance(method, type):
        return False
    module = getattr(method, "__globals__", {}).get("__name__") or type(method).__module__
    # A library's decorator, such as `torch.no_grad`, may stand in front of the user's function.
    return module.partition(".")[0] not in _LIBRARIES or is_foreign(getattr(method, "__wrapped__", None))


@lru_cache(maxsize=32)
def any_foreign(*methods: Any) -> bool:
    """``is_foreign`` for any of a class's methods, quick enough to ask at each step."""
    return any(map(is_foreign, methods))
