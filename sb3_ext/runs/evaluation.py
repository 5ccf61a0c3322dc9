"""Playing whole episodes, and scoring them by the env's own rewards."""

import logging
import math
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass
from statistics import fmean, pstdev, stdev
from typing import Any, SupportsFloat

import gymnasium
import numpy as np
from stable_baselines3.common.utils import check_for_correct_spaces, set_random_seed

from sb3_ext._errors import NonFiniteError, blaming_input
from sb3_ext._options import COUNT, Number, Rule, check_values
from sb3_ext.config import env_ids
from sb3_ext.config.config import Config
from sb3_ext.config.settings import LARGEST_SEED
from sb3_ext.loops.base import Loop
from sb3_ext.loops.rng import RngState
from sb3_ext.runs.environments import Env, make_vec_env
from sb3_ext.runs.normalization import Statistics, apply_statistics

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
    """How many of them reached ``eval_max_steps``."""

    @property
    def episodes(self) -> int:
        """How many were played."""
        return len(self.returns)

    @property
    def mean_reward(self) -> float:
        """The mean of the returns."""
        return fmean(self.returns)

    @property
    def std_reward(self) -> float:
        """The spread of the returns, as SB3 reports it."""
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
        """The fields and the properties, for JSON."""
        names = ("mean_reward", "std_reward", "episodes", "confidence_interval", "returns", "lengths", "cut_short")
        return {name: getattr(self, name) for name in names}


class _Tally(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Lies inside every wrapper, so that a clipped reward or a lost life does not change the score."""

    def __init__(self, env: Env, most_steps: int | None) -> None:
        super().__init__(env)
        self.finished: list[tuple[float, int, bool]] = []
        self._most_steps, self._return, self._length = most_steps, 0.0, 0

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        if self._length:  # A wrapper ended the episode.
            self._finish(cut_short=False)
        return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._return, self._length = self._return + float(reward), self._length + 1
        cut_short = self._length == self._most_steps and not (terminated or truncated)
        if terminated or truncated or cut_short:
            self._finish(cut_short)
        return observation, reward, terminated, truncated or cut_short, info

    def _finish(self, cut_short: bool) -> None:
        if not math.isfinite(self._return):
            raise NonFiniteError(f"in evaluation, the return of episode {len(self.finished) + 1} is {self._return}")
        self.finished.append((self._return, self._length, cut_short))
        self._return, self._length = 0.0, 0


def play(
    config: Config,
    model: Any,
    statistics: Statistics | None,
    episodes: int,
    seed: int,
    *,
    deterministic: bool = True,
    camera: Callable[[Env, Callable[[], bool]], Env] | None = None,
) -> Score:
    """The same arguments give the same score, and a training that is under way is not disturbed.

    :param camera: wraps the env to film it, and is given a way to ask whether the last episode has ended
    """
    check_request(episodes, seed)
    tallies: list[_Tally] = []

    def is_over() -> bool:
        return len(tallies[0].finished) >= episodes

    def tallied(env: Env) -> Env:
        filmed = env if camera is None else camera(env, is_over)
        tallies.append(_Tally(filmed, most_steps(config, env)))
        return tallies[0]

    render_mode = None if camera is None else "rgb_array"
    with (
        own_randomness(model, seed),
        model._without_callbacks() if isinstance(model, Loop) else nullcontext(),
        closing(make_vec_env(config, 1, seed, render_mode, tallied)) as env,
    ):
        with blaming_input(lambda _: f"The model does not fit {config.env_id} as its config builds it", ValueError):
            check_for_correct_spaces(env, model.observation_space, model.action_space)
        apply_statistics(env, statistics, training=False)
        observations, state, starts = env.reset(), None, np.ones(1, dtype=bool)
        is_masked = takes_masks(model)
        while not is_over():
            masks = {"action_masks": np.stack(env.env_method("action_masks"))} if is_masked else {}
            actions, state = model.predict(observations, state, starts, deterministic, **masks)
            observations, _, starts, _ = env.step(actions)

    returns, lengths, cuts = zip(*tallies[0].finished[:episodes], strict=True)
    if any(cuts):
        limit = f"eval_max_steps={config.settings.eval_max_steps}"
        logger.warning(
            "%d of %d episodes had not ended at %s, and were scored up to there.", sum(cuts), episodes, limit
        )
    return Score(returns, lengths, sum(cuts))


def check_request(episodes: int, seed: int) -> None:
    check_values(_RULES, {"episodes": episodes, "seed": seed})


def most_steps(config: Config, env: Env) -> int | None:
    """Where to cut an episode, unless the env has a limit of its own."""
    has_limit = env.spec is not None and (env.spec.max_episode_steps or env_ids.is_atari(env.spec))
    return None if has_limit else config.settings.eval_max_steps


def takes_masks(model: Any) -> bool:
    return getattr(model, "use_action_masks", False) or any(
        cls.__name__ == "MaskablePPO" for cls in type(model).__mro__
    )


@contextmanager
def own_randomness(model: Any, seed: int) -> Iterator[None]:
    generators, sampler = RngState.capture(), model.action_space.np_random
    set_random_seed(seed)
    model.action_space._np_random = np.random.default_rng(seed)
    try:
        yield
    finally:
        generators.restore()
        model.action_space._np_random = sampler
