"""Names that are imported on first use, so that ``sb3-ext --help`` does not import torch."""

from collections.abc import Callable
from importlib import import_module
from typing import Any


def lazy_names(
    namespace: dict[str, Any], names_by_module: dict[str, list[str]]
) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """Return a package's ``__getattr__`` and ``__dir__``. Hide them from type checkers, or any typo would pass."""
    package = namespace["__name__"]
    modules = {name: module for module, names in names_by_module.items() for name in names}

    def resolve(name: str) -> Any:
        if name not in modules:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(import_module(f".{modules[name]}", package), name)

    return resolve, lambda: sorted({*namespace, *modules})
