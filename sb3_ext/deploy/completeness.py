"""What the file would lack, and its check cannot see, since ``predict`` lacks it too."""

import logging
from contextlib import suppress
from typing import Any

import gymnasium
from gymnasium import wrappers
from stable_baselines3.common.vec_env import DummyVecEnv

from sb3_ext._errors import UsageError
from sb3_ext.config.imports import find_class
from sb3_ext.runs.agent import Agent
from sb3_ext.runs.live.envs import active_wrappers
from sb3_ext.runs.missing_statistics import HOW_TO_GIVE, needs_statistics

_LEAVE_OBSERVATIONS_AND_ACTIONS = (gymnasium.RewardWrapper, wrappers.TimeLimit, wrappers.NormalizeReward)

logger = logging.getLogger("sb3_ext")


def require_statistics(agent: Agent) -> None:
    model = agent.model
    if agent._statistics() is not None or agent._config.knows_normalization:
        return
    if needs_statistics(model):
        raise UsageError(
            "Nothing was written, since this model was trained with VecNormalize, and its statistics are missing. "
            f"If it is an Agent's model, export the Agent. {HOW_TO_GIVE} "
            "If only rewards were normalised, set normalize=false."
        )
    if needs_statistics(model) is None and not getattr(model, "normalize_observations", False):
        logger.warning("This model goes without VecNormalize, and does not tell whether it had one. %s", HOW_TO_GIVE)


def wrappers_left_outside(agent: Agent) -> list[str]:
    """Name the env's wrappers that may change observations or actions, innermost first, and tell the user of them."""
    names = [name for name, cls in _env_wrappers(agent) if not _changes_neither(cls)]
    if "NormalizeObservation" in names:
        raise UsageError(
            "The statistics of Gymnasium's NormalizeObservation cannot be exported. Train with "
            "normalize_observations=True in its place."
        )
    if names:
        logger.warning(
            "The file does not hold the env's wrappers %s. Its observations and actions are those of the wrapped env, "
            "so deploy it behind the same wrappers.",
            ", ".join(names),
        )
    return names


def _changes_neither(cls: Any) -> bool:
    return isinstance(cls, type) and issubclass(cls, _LEAVE_OBSERVATIONS_AND_ACTIONS)


def _env_wrappers(agent: Agent) -> list[tuple[str, Any]]:
    """Return each one's name, and its class if that is available."""
    config, live = agent._config, agent.model.env
    if config.env_refusal is not None and live is not None and isinstance(base := live.unwrapped, DummyVecEnv):
        return [(type(each).__name__, type(each)) for each in active_wrappers(base.envs[0])]
    found = []
    for path in (path for call in config.settings.env_wrapper for path in call):
        cls = None
        with suppress(UsageError, KeyError):
            cls = find_class(path, config.classes)
        found.append((ascii(path.rpartition(".")[2])[1:-1], cls))
    return found
