"""Keeping the metadata of a README that has no text, such as the licence header that the Hub gives a new repo."""

import re
from contextlib import suppress
from typing import Any

from sb3_ext.config.yaml_io import parse_document, to_yaml

Metadata = dict[str, Any]


def lone_metadata(readme: bytes) -> Metadata | None:
    """Return the metadata of a README that holds nothing else. Return ``None`` for any other README."""
    with suppress(ValueError):
        metadata, text = _split(readme)
        return None if text.strip() else metadata
    return None


def add_metadata(card: bytes, metadata: Metadata) -> tuple[bytes, str, list[str]]:
    """Return the card with the metadata added, a header of what was kept, and the keys that the card sets otherwise."""
    own, text = _split(card)
    has_other_license = "license" in own and own["license"] != metadata.get("license")
    # A licence's name and link must not end up beside another licence.
    taken = own.keys() | ({"license_name", "license_link"} if has_other_license else set())
    replaced = [key for key, value in metadata.items() if key in taken - {"tags"} and own.get(key) != value]
    kept = {key: value for key, value in metadata.items() if key not in replaced}
    tags = kept.get("tags") or []
    tags = own["tags"] + [tag for tag in (tags if isinstance(tags, list) else [tags]) if tag not in own["tags"]]
    return (_header(own | kept | {"tags": tags}) + text).encode(), _header(kept), replaced


def _header(metadata: Metadata) -> str:
    return f"---\n{to_yaml(metadata)}---\n"


def _split(readme: bytes) -> tuple[Metadata, str]:
    """Separate the metadata from the text. Raise ``ValueError`` if either cannot be read."""
    text = readme.decode("utf-8-sig").replace("\r\n", "\n")
    if (front := re.match(r"\s*---[ \t]*\n(.*?)^---[ \t]*$\n?", text, re.DOTALL | re.MULTILINE)) is None:
        return {}, text
    if not isinstance(metadata := parse_document(front[1], "The README").data or {}, dict):
        raise ValueError("The README's metadata is not keys and values.")
    return {str(key): value for key, value in metadata.items()}, text[front.end() :]
