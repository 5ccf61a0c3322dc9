"""Playing whole episodes, and scoring them by the env's own rewards."""

import logging
import math
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass
from statistics import fmean, pstdev, stdev
from typing import Any, SupportsFloat

import gymnasium
import numpy as np
from stable_baselines3.common.utils import check_for_correct_spaces, set_random_seed

from sb3_ext._errors import NonFiniteError, as_usage_error
from sb3_ext._options import COUNT, Number, Rule, check_values
from sb3_ext.config import env_ids
from sb3_ext.config.config import Config
from sb3_ext.config.settings import LARGEST_SEED
from sb3_ext.loops.base import Loop
from sb3_ext.loops.rng import RngState
from sb3_ext.runs.environments import Env, make_vec_env
from sb3_ext.runs.normalization import Statistics, apply_statistics
from sb3_ext.runs.video import VideoWriter

_RULES: dict[str, Rule] = {"episodes": COUNT, "seed": Number(at_least=0, at_most=LARGEST_SEED, whole=True)}

logger = logging.getLogger("sb3_ext")


@dataclass(frozen=True)
class Score:
    """The episodes of one evaluation."""

    returns: tuple[float, ...]
    """Each episode's sum of rewards."""
    lengths: tuple[int, ...]
    """Each episode's steps."""
    cut_short: int
    """The number of episodes that reached ``eval_max_steps``."""

    @property
    def episodes(self) -> int:
        """The number of episodes."""
        return len(self.returns)

    @property
    def mean_reward(self) -> float:
        """The mean of the returns."""
        return fmean(self.returns)

    @property
    def std_reward(self) -> float:
        """The standard deviation of the returns, as SB3 reports it."""
        return pstdev(self.returns)

    @property
    def confidence_interval(self) -> tuple[float, float] | None:
        """Student's 95% interval for this one model's mean return; ``None`` after a single episode."""
        from scipy.special import stdtrit

        if self.episodes < 2:
            return None
        margin = float(stdtrit(self.episodes - 1, 0.975)) * stdev(self.returns) / math.sqrt(self.episodes)
        return self.mean_reward - margin, self.mean_reward + margin

    def as_dict(self) -> dict[str, Any]:
        """Return the fields and the properties, ready for JSON."""
        names = ("mean_reward", "std_reward", "episodes", "confidence_interval", "returns", "lengths", "cut_short")
        return {name: getattr(self, name) for name in names}


class _EpisodeMonitor(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Scores and records episodes from inside every wrapper, so that clipped rewards and lost lives change nothing."""

    def __init__(self, env: Env, episodes: int, max_steps: int | None, video: VideoWriter | None) -> None:
        super().__init__(env)
        self.finished: list[tuple[float, int, bool]] = []
        self._episodes, self._max_steps, self._video = episodes, max_steps, video
        self._return, self._length = 0.0, 0

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        if self._length:  # A wrapper ended the episode.
            self._finish(cut_short=False)
        observation, info = self.env.reset(seed=seed, options=options)
        self._capture_frame()
        return observation, info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._return, self._length = self._return + float(reward), self._length + 1
        self._capture_frame()
        cut_short = self._length == self._max_steps and not (terminated or truncated)
        if terminated or truncated or cut_short:
            self._finish(cut_short)
        return observation, reward, terminated, truncated or cut_short, info

    def _capture_frame(self) -> None:
        if self._video is not None and len(self.finished) < self._episodes:
            self._video.capture(self.env, self._length)

    def _finish(self, cut_short: bool) -> None:
        if not math.isfinite(self._return):
            raise NonFiniteError(f"in evaluation, the return of episode {len(self.finished) + 1} is {self._return}")
        self.finished.append((self._return, self._length, cut_short))
        self._return, self._length = 0.0, 0


def evaluate_model(
    config: Config,
    model: Any,
    statistics: Statistics | None,
    episodes: int,
    seed: int,
    deterministic: bool = True,
    video: VideoWriter | None = None,
) -> Score:
    """Play episodes in a new env. The same arguments give the same score, and training in progress is not affected."""
    episodes, seed = checked_episodes_and_seed(episodes, seed)
    monitors: list[_EpisodeMonitor] = []

    def add_monitor(env: Env) -> Env:
        monitors.append(_EpisodeMonitor(env, episodes, step_limit(config, env), video))
        return monitors[0]

    with (
        isolated_rng(model, seed),
        model._without_callbacks() if isinstance(model, Loop) else nullcontext(),
        closing(make_vec_env(config, 1, seed, "rgb_array" if video else None, add_monitor)) as env,
    ):
        with as_usage_error(lambda _: f"The model does not fit {config.env_id} as its config builds it", ValueError):
            check_for_correct_spaces(env, model.observation_space, model.action_space)
        apply_statistics(env, statistics, training=False)
        observations, state, starts = env.reset(), None, np.ones(1, dtype=bool)
        is_masked = uses_action_masks(model)
        while len(monitors[0].finished) < episodes:
            masks = {"action_masks": np.stack(env.env_method("action_masks"))} if is_masked else {}
            actions, state = model.predict(observations, state, starts, deterministic, **masks)
            observations, _, starts, _ = env.step(actions)

    returns, lengths, cut_short = zip(*monitors[0].finished[:episodes], strict=True)
    if any(cut_short):
        message = "%d of %d episodes had not ended at eval_max_steps=%d, and were scored up to there."
        logger.warning(message, sum(cut_short), episodes, config.settings.eval_max_steps)
    return Score(returns, lengths, sum(cut_short))


def checked_episodes_and_seed(episodes: int, seed: int) -> tuple[int, int]:
    """Return them as Python's integers, since neither Gymnasium nor ``random`` takes one of NumPy's as a seed."""
    check_values(_RULES, {"episodes": episodes, "seed": seed})
    return int(episodes), int(seed)


def step_limit(config: Config, env: Env) -> int | None:
    """Return the length at which to truncate an episode, or ``None`` if the env has a limit of its own."""
    has_limit = env.spec is not None and (env.spec.max_episode_steps or env_ids.is_atari(env.spec))
    return None if has_limit else config.settings.eval_max_steps


def uses_action_masks(model: Any) -> bool:
    is_maskable_ppo = any(cls.__name__ == "MaskablePPO" for cls in type(model).__mro__)
    return is_maskable_ppo or getattr(model, "use_action_masks", False)


@contextmanager
def isolated_rng(model: Any, seed: int) -> Iterator[None]:
    """Seed the global generators and the action space's for the block, and restore them after it."""
    rng_state, action_rng = RngState.capture(), model.action_space.np_random
    set_random_seed(seed)
    model.action_space._np_random = np.random.default_rng(seed)
    try:
        yield
    finally:
        rng_state.restore()
        model.action_space._np_random = action_rng
