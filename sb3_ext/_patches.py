"""Detecting methods that a user has overridden or monkey-patched."""

import sys
from functools import lru_cache
from typing import Any

# The standard library and typing_extensions are here for the aliases and deprecation wrappers in torch's classes.
_LIBRARIES = frozenset({"sb3_ext", "stable_baselines3", "torch", "typing_extensions", *sys.stdlib_module_names}) - {
    "functools",
    "unittest",
}


def is_foreign(method: Any) -> bool:
    """Return whether the method is the user's code. This reads its globals, which ``functools.wraps`` cannot fake."""
    method = getattr(method, "__func__", method)
    if not callable(method) or isinstance(method, type):
        return False
    module = getattr(method, "__globals__", {}).get("__name__") or type(method).__module__
    # A library's decorator, such as `torch.no_grad`, may wrap the user's function.
    return module.partition(".")[0] not in _LIBRARIES or is_foreign(getattr(method, "__wrapped__", None))


def is_patched(cls: type) -> bool:
    """Return whether the class or one of its bases has a method of the user's."""
    return any(is_foreign(member) for base in cls.__mro__ for member in vars(base).values())


@lru_cache(maxsize=32)
def any_foreign(*methods: Any) -> bool:
    """Return whether any of the methods is the user's code. The result is cached, so it is cheap at every step."""
    return any(map(is_foreign, methods))
