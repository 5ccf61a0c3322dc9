"""Choices as Optuna holds them. A list among them breaks optuna-dashboard, so it goes as its JSON text."""

import json
from contextlib import suppress
from typing import Any

from optuna.distributions import CategoricalChoiceType


def _looks_like_json(value: Any) -> bool:
    return isinstance(value, str) and value.startswith(("[", "{", '"'))


def to_label(value: Any) -> CategoricalChoiceType:
    is_spelt_out = isinstance(value, list | dict) or _looks_like_json(value)
    return json.dumps(value, ensure_ascii=False) if is_spelt_out else value


def from_label(label: Any) -> Any:
    if _looks_like_json(label):
        with suppress(ValueError):
            return json.loads(label)
    return label


def as_text(value: Any) -> str:
    """As ``--set`` would take it."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
