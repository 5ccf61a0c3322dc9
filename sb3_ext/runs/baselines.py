"""Scoring random actions, or the user's own rule, on the episodes that a model played."""

import inspect
import logging
from collections.abc import Callable
from contextlib import closing
from copy import deepcopy
from typing import Any, TypeAlias

import numpy as np
from gymnasium import spaces
from gymnasium.utils.env_checker import data_equivalence
from stable_baselines3.common.utils import set_random_seed

from sb3_ext._errors import UsageError
from sb3_ext.config.config import Config
from sb3_ext.config.imports import find_callable
from sb3_ext.loops.rng import RngState
from sb3_ext.resuming import env_memory
from sb3_ext.runs.environments import Env
from sb3_ext.runs.episode_monitor import EPISODES, Episode, Monitoring, Reset, score_of
from sb3_ext.runs.score import Score

Baseline: TypeAlias = str | Callable[..., Any]
"""``"random"``, or a function from an observation to an action, which may be named as ``"module:function"``."""

logger = logging.getLogger("sb3_ext")


def find_rule(baseline: Baseline) -> Callable[..., Any] | None:
    """Return the user's function, or ``None`` for random actions."""
    if callable(baseline):
        return baseline
    if baseline != "random" and ":" not in str(baseline):
        raise UsageError(f"A baseline is 'random', or your own rule as module:function; got {baseline!r}.")
    return None if baseline == "random" else find_callable(baseline)


class SharedEpisodes:
    """Starts each of a baseline's episodes with the env's generators and memory as they were for the model's.

    One seed for both would not do, since an episode of another length leaves those in another state.
    """

    def __init__(self) -> None:
        self._starts: list[tuple[Any, RngState, Any]] = []
        self.n_different = 0

    def record(self, env: Env, _: int, reset: Callable[[], Any]) -> Any:
        before = env_memory.capture(env), RngState.capture()
        result = reset()
        self._starts.append((*before, deepcopy(result[0])))
        return result

    def repeat(self, env: Env, index: int, reset: Callable[[], Any]) -> Any:
        memory, rng_state, observation = self._starts[index]
        env_memory.restore(env, memory)
        rng_state.restore()
        result = reset()
        self.n_different += not data_equivalence(result[0], observation, exact=True)
        return result


def score_baseline(
    config: Config, rule: Callable[..., Any] | None, episodes: int, seed: int, shared: SharedEpisodes | None = None
) -> Score:
    rng_state = RngState.capture()
    set_random_seed(seed)
    try:
        score = score_of(config, _play(config, rule, episodes, seed, shared.repeat if shared else None))
    finally:
        rng_state.restore()
    if shared is not None and shared.n_different:
        logger.warning(
            "%d of the baseline's %d episodes began otherwise than the model's, since the env's reset depends on what "
            "cannot be put back. The interval for the difference is the wider for it.",
            shared.n_different,
            episodes,
        )
    return score


def _play(config: Config, rule: Any, episodes: int, seed: int, around_reset: Reset | None) -> list[Episode]:
    with closing(Monitoring(config, [episodes], around_reset=around_reset).make_env(0)) as env:
        finished, played, space = getattr(env, EPISODES), list[Episode](), deepcopy(env.action_space)
        space.seed(seed + 1)  # With the env's own seed, it would draw the env's own numbers.
        takes_masks = rule is None or "action_masks" in inspect.signature(rule).parameters
        observation, _ = env.reset(seed=seed)
        while len(played) < episodes:
            masks = {"action_masks": _masks_of(env)} if takes_masks else {}
            if rule is None:
                action = _random_action(space, **masks)
            else:
                action = fitted_action(rule(observation, **masks), space, "The baseline")
            observation, _, terminated, truncated, info = env.step(action)
            if terminated or truncated:
                info = deepcopy(info)
                observation, _ = env.reset()
            played += [episode.with_info(info) for episode in finished[len(played) :]]
    return played[:episodes]


def _masks_of(env: Env) -> np.ndarray | None:
    return np.array(env.get_wrapper_attr("action_masks")(), bool) if env.has_wrapper_attr("action_masks") else None


def _random_action(space: spaces.Space[Any], action_masks: np.ndarray | None = None) -> Any:
    if action_masks is None:
        return space.sample()
    flags = action_masks.ravel().astype(np.int8)
    if isinstance(space, spaces.MultiDiscrete):
        return space.sample(tuple(np.split(flags, np.cumsum(space.nvec)[:-1])))
    if isinstance(space, spaces.MultiBinary):  # Gymnasium's mask is the value to take, or 2 for either.
        return space.sample(np.where(flags[::2] & flags[1::2], 2, flags[1::2]).astype(np.int8).reshape(space.shape))
    return space.sample(flags)


def fitted_action(action: Any, space: Any, source: str) -> Any:
    """Give a rule's action the shape and the type of a model's, and clip it as that one is."""
    try:
        values = np.asarray(action, np.float64).reshape(space.shape)
    except (TypeError, ValueError):
        values = np.array(np.nan)
    if np.isfinite(values).all():
        if isinstance(space, spaces.Box):
            return np.clip(values, space.low, space.high).astype(space.dtype)
        if (whole := values.astype(space.dtype)) in space and (whole == values).all():
            return whole[()]
    raise UsageError(f"{source} must return an action in {space}, and it returned {action!r}.")
