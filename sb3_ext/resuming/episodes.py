"""Bringing environments back to the middle of their episodes, by playing those again."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, SupportsFloat

import gymnasium
import numpy as np
from gymnasium.utils.env_checker import data_equivalence
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

_LONGEST_EPISODE = 200_000  # Bounds the memory that an env without an end takes, and the time to play it again.


class Restorable(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Remembers how the present episode went, so that a checkpoint can return to it.

    ``learn_resumably`` adds this by itself, except to the envs of a ``SubprocVecEnv``. There, make it the outermost
    wrapper: ``make_vec_env(env_id, 4, wrapper_class=Restorable, vec_env_cls=SubprocVecEnv)``.
    """

    def __init__(self, env: gymnasium.Env[Any, Any]) -> None:
        super().__init__(env)
        self._actions: list[Any] | None = None

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        generator = self.np_random
        state = generator.bit_generator.state if isinstance(generator, np.random.Generator) else None
        self._start = {"generator": state, "seed": seed, "options": options}
        self._actions, self._earned = [], 0.0
        # Older wrappers do not take `options`.
        self._observation, info = self.env.reset(seed=seed, **({"options": options} if options else {}))
        return self._observation, info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        if self._actions is None or len(self._actions) >= _LONGEST_EPISODE:
            self._actions = None
            return self.env.step(action)
        self._actions.append(action.copy() if type(action) is np.ndarray else action)
        outcome = self.env.step(action)
        self._observation = outcome[0]
        self._earned += float(outcome[1])
        return outcome

    def _episode_so_far(self) -> dict[str, Any] | None:
        if self._actions is None:
            return None
        played = {"actions": np.array(self._actions), "observation": self._observation, "earned": self._earned}
        return {**self._start, **played}

    def _play_again(self, episode: dict[str, Any] | None) -> bool:
        """Whether that led to the same observation, with the same rewards."""
        if episode is None:
            return False
        if episode["generator"] is not None:
            self.np_random.bit_generator.state = episode["generator"]
        self.reset(seed=episode["seed"], options=episode["options"])
        if any(any(self.step(action)[2:4]) for action in episode["actions"]):
            return False
        same_observation = data_equivalence(self._observation, episode["observation"], exact=True)
        return bool(same_observation and self._earned == episode["earned"])


@contextmanager
def recording(env: VecEnv) -> Iterator[None]:
    """Within the block, the envs that run in this process are restorable."""
    base = env.unwrapped
    singles = base.envs if isinstance(base, DummyVecEnv) else []
    originals = list(singles)
    singles[:] = [single if isinstance(single, Restorable) else Restorable(single) for single in singles]
    try:
        yield
    finally:
        singles[:] = originals


def episodes_so_far(env: VecEnv) -> list[dict[str, Any] | None]:
    return env.env_method("_episode_so_far") if _is_restorable(env) else [None] * env.num_envs


def play_again(env: VecEnv, episodes: list[dict[str, Any] | None]) -> bool:
    """Whether every env is back where it was."""
    return _is_restorable(env) and all(
        env.env_method("_play_again", episode, indices=index)[0] for index, episode in enumerate(episodes)
    )


def _is_restorable(env: VecEnv) -> bool:
    try:
        return all(env.env_is_wrapped(Restorable))
    except NotImplementedError:  # A VecEnv that is not made of Gymnasium envs.
        return False
