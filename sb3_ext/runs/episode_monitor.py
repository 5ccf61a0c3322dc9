"""Scoring episodes by the env's own rewards, from inside all of its wrappers."""

import logging
import math
from collections.abc import Callable, Mapping, Sequence
from numbers import Real
from typing import Any, NamedTuple, Protocol, SupportsFloat

import gymnasium
import numpy as np
from gymnasium.wrappers import TimeLimit
from stable_baselines3.common.env_util import is_wrapped

from sb3_ext._errors import NonFiniteError
from sb3_ext.config import env_ids
from sb3_ext.config.config import Config
from sb3_ext.runs.environments import Env, make_env
from sb3_ext.runs.score import Score

EPISODES = "_scored_episodes"
"""The attribute of a monitored env that lists its finished episodes."""

logger = logging.getLogger("sb3_ext")


class Viewer(Protocol):
    """A video or a window."""

    render_mode: str

    def capture(self, env: Env, step: int) -> None: ...


class Episode(NamedTuple):
    total_reward: float
    length: int
    cut_short: bool
    info: dict[str, float]

    def with_info(self, info: Mapping[Any, Any]) -> "Episode":
        """Add the numbers in the ``info`` that came out of the wrappers."""
        values = {key: np.ravel(each)[0] if _is_one_number(each) else each for key, each in info.items()}
        numbers = {key: float(each) for key, each in values.items() if isinstance(each, Real | np.bool_)}
        numbers.pop("TimeLimit.truncated", None)
        return self._replace(info=self.info | numbers)


def _is_one_number(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.size == 1


Reset = Callable[[Env, int, Callable[[], Any]], Any]
"""It is given the env, an episode's index and the env's reset, which it must call and return the result of."""


class _EpisodeMonitor(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Clipped rewards and lost lives, which come from wrappers further out, change nothing here."""

    def __init__(
        self, env: Env, finished: list[Episode], episodes: int, max_steps: int | None, options: "Monitoring"
    ) -> None:
        super().__init__(env)
        self._finished, self._episodes, self._max_steps, self._options = finished, episodes, max_steps, options
        self._return, self._length, self._n_started = 0.0, 0, 0

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        if self._length:  # A wrapper ended the episode.
            self._finish({}, cut_short=False)

        def reset() -> Any:
            return self.env.reset(seed=seed, options=options)

        index, around = len(self._finished), self._options.around_reset
        is_new, self._n_started = self._n_started <= index < self._episodes, index + 1
        observation, info = around(self.env, index, reset) if around and is_new else reset()
        self._capture_frame()
        return observation, info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._return, self._length = self._return + float(reward), self._length + 1
        self._capture_frame()
        cut_short = self._length == self._max_steps and not (terminated or truncated)
        if terminated or truncated or cut_short:
            self._finish(info, cut_short)
        return observation, reward, terminated, truncated or cut_short, info

    def _capture_frame(self) -> None:
        if self._options.viewer is not None and len(self._finished) < self._episodes:
            self._options.viewer.capture(self.env, self._length)

    def _finish(self, info: dict[str, Any], cut_short: bool) -> None:
        if not math.isfinite(self._return):
            raise NonFiniteError(f"in evaluation, the return of episode {len(self._finished) + 1} is {self._return}")
        self._finished.append(Episode(self._return, self._length, cut_short, {}).with_info(info))
        self._return, self._length = 0.0, 0


class Monitoring(NamedTuple):
    """How the envs of an evaluation are made. It can be sent to their processes."""

    config: Config
    episodes: Sequence[int]
    """The number of episodes for each env."""
    viewer: Viewer | None = None
    around_reset: Reset | None = None

    def make_env(self, index: int) -> Env:
        finished: list[Episode] = []

        def add_monitor(env: Env) -> Env:
            return _EpisodeMonitor(env, finished, self.episodes[index], step_limit(self.config, env), self)

        env = make_env(self.config.for_evaluation(), self.viewer.render_mode if self.viewer else None, add_monitor)
        setattr(env, EPISODES, finished)
        return env


def step_limit(config: Config, env: Env) -> int | None:
    """Return the length at which to truncate an episode, or ``None`` if the env has a limit of its own."""
    if env.spec is None:
        return None if is_wrapped(env, TimeLimit) else config.settings.eval_max_steps
    return None if env.spec.max_episode_steps or env_ids.is_atari(env.spec) else config.settings.eval_max_steps


def score_of(config: Config, episodes: Sequence[Episode]) -> Score:
    returns, lengths, cut_short, infos = zip(*episodes, strict=True)
    if any(cut_short):
        message = "%d of %d episodes had not ended at eval_max_steps=%d, and were scored up to there."
        logger.warning(message, sum(cut_short), len(episodes), config.settings.eval_max_steps)
    return Score(returns, lengths, sum(cut_short), infos)
