"""Dotted names, such as ``policy_kwargs.net_arch``, for the values in nested mappings."""

from collections.abc import Collection, Iterator
from typing import Any

from sb3_ext.config.yaml_io import Keys


def leaves(mapping: dict[Any, Any], leaf_keys: Collection[str] = (), keys: Keys = ()) -> Iterator[tuple[Keys, Any]]:
    """Each innermost value with the keys that lead to it. A mapping that has one of ``leaf_keys`` is one value."""
    for key, value in mapping.items():
        if isinstance(value, dict) and value and value.keys().isdisjoint(leaf_keys):
            yield from leaves(value, leaf_keys, (*keys, key))
        else:
            yield (*keys, key), value


def dotted(keys: Keys) -> str:
    return ".".join(map(str, keys))


def flatten(mapping: dict[Any, Any], leaf_keys: Collection[str] = ()) -> dict[str, Any]:
    return {dotted(keys): value for keys, value in leaves(mapping, leaf_keys)}


def is_within(name: str, outer: str) -> bool:
    return f"{name}.".startswith(f"{outer}.")
