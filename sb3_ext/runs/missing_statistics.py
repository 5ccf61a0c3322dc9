"""Telling whether a model that has no ``VecNormalize`` statistics was trained with some."""

import logging
from pathlib import Path
from typing import Any
from weakref import WeakSet

from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm

HOW_TO_GIVE = (
    "Give a zip's statistics with --vec-normalize FILE, or from Python with Agent.load(path, vec_normalize=FILE)."
)
normalized_models = WeakSet[Any]()
"""The models that were opened together with statistics of their observations."""

logger = logging.getLogger("sb3_ext")


def needs_statistics(model: Any) -> bool | None:
    """Return ``None`` for an off-policy model, which sets ``_last_original_obs`` even without ``VecNormalize``."""
    if model in normalized_models:
        return True
    return model._last_original_obs is not None if isinstance(model, OnPolicyAlgorithm) else None


def warn_of_missing_statistics(model: Any, path: Path) -> None:
    beside = sorted(path.parent.glob("*[vV]ec*[nN]orm*.pkl"))
    if (needs := needs_statistics(model)) or (needs is None and beside):
        message = "%s %s trained with VecNormalize, and then acts wrongly without its statistics. %s"
        advice = HOW_TO_GIVE.replace("FILE", str(beside[0]), 1) if beside else HOW_TO_GIVE
        logger.warning(message, path, "was" if needs else "may have been", advice)
