"""Encoding choices for Optuna. A list or a mapping would break optuna-dashboard, so it is stored as JSON text."""

import json
from contextlib import suppress
from typing import Any

from optuna.distributions import CategoricalChoiceType


def _looks_like_json(value: Any) -> bool:
    return isinstance(value, str) and value.startswith(("[", "{", '"'))


def encode_choice(value: Any) -> CategoricalChoiceType:
    needs_json = isinstance(value, list | dict) or _looks_like_json(value)
    return json.dumps(value, ensure_ascii=False) if needs_json else value


def decode_choice(choice: Any) -> Any:
    if _looks_like_json(choice):
        with suppress(ValueError):
            return json.loads(choice)
    return choice
