"""Changing a config's entry by dotted keys, from ``--set`` or from Python."""

import re
import reprlib
from collections.abc import Iterable, Mapping
from copy import deepcopy
from pathlib import Path
from typing import Any, TypeAlias

from sb3_ext._errors import UsageError
from sb3_ext.config.arrays import REFERENCE, read_references
from sb3_ext.config.expressions import parse_expression
from sb3_ext.config.plain_data import as_plain_data
from sb3_ext.config.yaml_io import MAX_DEPTH, Document, Keys, parse_document

Overrides: TypeAlias = Mapping[str, Any] | Iterable[str]
"""Values by dotted key, or ``KEY=VALUE`` texts."""


def keyword_overrides(**keywords: Any) -> dict[str, Any]:
    """Turn the keywords that a function was given into overrides. Arguments of the env are added to the config's."""
    overrides: dict[str, Any] = {}
    for name, value in keywords.items():
        if name.endswith("env_kwargs") and isinstance(value, Mapping):
            overrides |= {f"{name}.{key}": item for key, item in value.items()}
        elif value is not None:
            overrides[name] = value
    return overrides


def parse_values(entry: Document, folder: Path | None = None) -> None:
    """Parse the entry's expressions, and read the arrays that it names from its own folder or from ``folder``."""
    for name, value in entry.data.items():
        if isinstance(value, str) and (name == "normalize" or str(name).endswith("_kwargs")):
            try:
                entry.data[name] = parse_expression(value)
            except ValueError as error:
                raise entry.error((name,), f"{name} cannot be read: {error}.") from None
    read_references(entry.data, folder or entry.folder)


def override(entry: Document, overrides: Overrides, folder: Path = Path()) -> None:
    if isinstance(overrides, Mapping):
        changes = [(key, as_plain_data(value, (key,)), f"The override of {key}") for key, value in overrides.items()]
    else:
        changes = [_parse_override(text) for text in ([overrides] if isinstance(overrides, str) else overrides)]
    for key, value, place in changes:
        if key.endswith(f".{REFERENCE}"):  # It replaces an array as a whole.
            key, value = key.removesuffix(f".{REFERENCE}"), {REFERENCE: value}
        *parents, last = keys = tuple(key.split("."))
        if not all(keys) or len(keys) > MAX_DEPTH:
            raise UsageError(f"{place}: {key!r} is not a key. Write gamma, or policy_kwargs.net_arch.")
        _copy_for_evaluation(entry.data, keys)
        holder = entry.data
        for depth, parent in enumerate(parents):
            if holder.get(parent) is None or (parent == "normalize" and isinstance(holder[parent], bool)):
                holder[parent], entry.places[keys[: depth + 1]] = {}, place
            if not isinstance(holder := holder[parent], dict):
                raise UsageError(f"{place}: {parent} is {reprlib.repr(holder)}, which has no keys. Set it as a whole.")
        holder[last] = value
        entry.places = {known: where for known, where in entry.places.items() if known[: len(keys)] != keys}
        entry.places[keys] = place
        parse_values(entry, folder)


def _copy_for_evaluation(data: dict[str, Any], keys: Keys) -> None:
    """An argument for evaluation replaces that of training as a whole. To change a part of it, start from a copy."""
    match keys, data.get("env_kwargs"), data.get("eval_env_kwargs") or {}:
        case ("eval_env_kwargs", name, _, *_), dict(training), dict(own) if isinstance(training.get(name), dict):
            data["eval_env_kwargs"] = {name: deepcopy(training[name])} | own


def _parse_override(text: str) -> tuple[str, Any, str]:
    key, equals, value = (part.strip() for part in text.partition("="))
    place = f"--set {text[:80]}"
    if not equals or not value or ":" in key:
        raise UsageError(f"{place}: write KEY=VALUE, as in gamma=0.98.")
    if value.startswith("(") or re.match(r"[\[\s]*dict\(|[\[{].*[:,\[]\s*dict\(", value):
        try:
            return key, parse_expression(value), place
        except ValueError as error:
            raise UsageError(f"{place}: {key} cannot be read: {error}.") from None
    return key, parse_document(value, place).data, place
