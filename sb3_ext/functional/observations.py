"""Helpers that treat an observation alike whether it is one array or a dict of arrays."""

from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

import numpy as np

Observations: TypeAlias = np.ndarray | dict[str, np.ndarray]

_In = TypeVar("_In")
_Out = TypeVar("_Out")


def map_parts(function: Callable[..., _Out], first: _In | dict[str, _In], *others: Any) -> _Out | dict[str, _Out]:
    """Apply ``function`` to an array, or to each array of a dict, together with the matching parts of ``others``."""
    if isinstance(first, dict):
        return {key: function(part, *(other[key] for other in others)) for key, part in first.items()}
    return function(first, *others)


def named_parts(observations: _In | dict[str, _In]) -> list[tuple[str | None, _In]]:
    """Return each array with its key. The key of an array that is not in a dict is ``None``."""
    return list(observations.items()) if isinstance(observations, dict) else [(None, observations)]


def put(observations: Any, index: Any, values: Any) -> None:
    """Write into an array, or into each array of a dict."""
    for key, part in named_parts(observations):
        part[index] = values if key is None else values[key]


def refuse_reset_result(observation: Any) -> None:
    if isinstance(observation, tuple) and len(observation) == 2 and isinstance(observation[1], dict):
        raise ValueError("predict() takes an observation, and this is the (observation, info) of env.reset().")
