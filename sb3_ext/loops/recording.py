"""Recording several values with SB3's logger at once, as the loops do after every update."""

from functools import lru_cache
from statistics import fmean
from typing import Any

from stable_baselines3.common.logger import Logger

from sb3_ext._patches import is_foreign


@lru_cache(maxsize=64)
def _exclusions(record: Any, *names: str) -> dict[str, tuple[str, ...]] | None:
    """Return the outputs from which each key is excluded, or ``None`` if ``record`` must be called for each."""
    excluded = {"n_updates": "tensorboard", **dict.fromkeys(names)}
    if is_foreign(record) or "n_updates" in names:
        return None
    return {f"train/{name}": Logger.to_tuple(each) for name, each in excluded.items()}


def record_training(logger: Logger, n_updates: int, values: dict[str, Any]) -> None:
    """Record the values under ``train/``, and the number of updates for every output but TensorBoard."""
    if type(logger) is Logger and "record" not in vars(logger) and (keys := _exclusions(Logger.record, *values)):
        logger.name_to_value.update(zip(keys, (n_updates, *values.values())))  # noqa: B905
        logger.name_to_excluded.update(keys)
        return
    logger.record("train/n_updates", n_updates, exclude="tensorboard")
    for name, value in values.items():
        logger.record(f"train/{name}", value)


def averages(history: list[dict[str, float]]) -> dict[str, float]:
    """Return each entry's mean over the updates that logged it."""
    names = {name: None for logs in history for name in logs}
    return {name: fmean(logs[name] for logs in history if name in logs) for name in names}
