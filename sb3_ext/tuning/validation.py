"""What space files and sweep files have in common."""

import re
import reprlib
from collections.abc import Collection, Iterator
from typing import Any

from sb3_ext._errors import require_known_format
from sb3_ext.config.yaml_io import Document, Keys


def require_mapping(document: Document, kind: str, example: str, newest_format: int) -> dict[Any, Any]:
    """The file's keys but for ``format``, which is optional."""
    if not isinstance(document.data, dict) or not document.data:
        raise document.error((), f"a {kind} is a mapping, with lines such as `{example}`.")
    data = dict(document.data)
    version = whole_number(document, "format", data.pop("format", newest_format), 1, 1000)
    require_known_format(document.place("format"), kind, version, newest_format)
    return data


def whole_number(document: Document, key: str, value: Any, least: int, most: int) -> int:
    number = int(value) if isinstance(value, str) and re.fullmatch(r"\d{1,12}", value) else value
    if type(number) not in (int, float) or not least <= number <= most or number % 1:
        raise document.error((key,), f"{key} takes whole numbers from {least} to {most:,}; got {reprlib.repr(value)}.")
    return int(number)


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
