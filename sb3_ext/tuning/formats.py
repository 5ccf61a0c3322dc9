"""What space files and sweep files have in common."""

from collections.abc import Collection, Iterator
from typing import Any

from sb3_ext.runs.documents import Document, Keys


def require_mapping(document: Document, kind: str, example: str, newest_format: int) -> dict[Any, Any]:
    """The file's keys but for ``format``, which is optional."""
    if not isinstance(document.data, dict) or not document.data:
        raise document.error((), f"a {kind} is a mapping, with lines such as `{example}`.")
    data = dict(document.data)
    if type(version := data.pop("format", newest_format)) is not int or version < 1:
        raise document.error(("format",), f"format must be a version number, such as {newest_format}.")
    if version > newest_format:
        raise document.error(("format",), f"This {kind} has format {version}. Upgrade sb3-ext to open it.")
    return data


def leaves(mapping: dict[Any, Any], whole_if_has: Collection[str] = (), keys: Keys = ()) -> Iterator[tuple[Keys, Any]]:
    """The values of a nested mapping, so that indenting a key below another means what a dot between them does."""
    for key, value in mapping.items():
        if isinstance(value, dict) and value and value.keys().isdisjoint(whole_if_has):
            yield from leaves(value, whole_if_has, (*keys, key))
        else:
            yield (*keys, key), value


def dotted(keys: Keys) -> str:
    return ".".join(map(str, keys))


def is_within(name: str, outer: str) -> bool:
    return f"{name}.".startswith(f"{outer}.")
