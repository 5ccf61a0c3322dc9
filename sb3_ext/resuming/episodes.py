"""Restoring environments to the middle of their episodes, by replaying the recorded actions."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, SupportsFloat

import gymnasium
import numpy as np
from gymnasium.utils.env_checker import data_equivalence
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

from sb3_ext.loops.rng import RngState
from sb3_ext.resuming import env_memory

_LONGEST_EPISODE = 200_000  # This bounds the memory and the replay time of an episode that never ends.


@dataclass
class _Episode:
    generator: Mapping[str, Any] | None = None
    seed: int | None = None
    options: dict[str, Any] | None = None
    actions: list[Any] | None = None
    observation: Any = None
    earned: float = 0.0


class Restorable(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Records the seed and actions of the current episode, so that resuming from a checkpoint can replay it.

    ``learn_resumably`` adds this by itself, except to the envs of a ``SubprocVecEnv``. There, make it the outermost
    wrapper: ``make_vec_env(env_id, 4, wrapper_class=Restorable, vec_env_cls=SubprocVecEnv)``.
    """

    def __init__(self, env: gymnasium.Env[Any, Any]) -> None:
        super().__init__(env)
        env_memory.note_initial_state(env)
        self._carried: list[str] = []
        self._episode = _Episode()

    # Callbacks use `set_attr` and `envs[0]` on the outermost wrapper, so attributes are forwarded to the one inside.
    def __getattr__(self, name: str) -> Any:
        if name == "env" or name.startswith("__"):
            raise AttributeError(name)
        return getattr(self.env, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if "_episode" in vars(self) and name not in vars(self):
            setattr(self.env, name, value)
        else:
            super().__setattr__(name, value)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        generator = self.np_random
        state = generator.bit_generator.state if isinstance(generator, np.random.Generator) else None
        self._episode = _Episode(state, seed, options, actions=[])
        # Older wrappers do not take `options`.
        self._episode.observation, info = self.env.reset(seed=seed, **({"options": options} if options else {}))
        return self._episode.observation, info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        episode = self._episode
        if episode.actions is None or len(episode.actions) >= _LONGEST_EPISODE:
            episode.actions = None
            return self.env.step(action)
        episode.actions.append(action.copy() if type(action) is np.ndarray else action)
        outcome = self.env.step(action)
        episode.observation = outcome[0]
        episode.earned += float(outcome[1])
        return outcome

    def _current_episode(self) -> dict[str, Any] | None:
        episode = self._episode
        if episode.actions is None:
            return None
        return {**vars(episode), "actions": np.array(episode.actions), "memory": env_memory.capture(self.env)}

    def _replay_episode(self, episode: dict[str, Any] | None) -> bool:
        """Replay the episode, and note what the env carries from one episode to the next that cannot be restored."""
        if episode is None:
            return False
        # An object that cannot be read is right only if each episode makes it anew. It may first appear in a step.
        unreadable = env_memory.unreadable(self.env)
        if not self._play(episode):
            return False
        earlier, unreadable = unreadable, env_memory.unreadable(self.env)
        self._carried = _survivors(earlier, unreadable)
        if not self._carried and (unreadable or "memory" not in episode):
            first = env_memory.capture(self.env)
            if not self._play(episode):
                return False
            self._carried = _survivors(unreadable, env_memory.unreadable(self.env))
            if "memory" not in episode:  # Release 0.1 stored none, so only the two replays can be compared.
                self._carried += env_memory.differences(self.env, first)
        return True

    def _restore_memory(self, memory: env_memory.Memory | None) -> list[str]:
        """Return the paths of the attributes that could not be brought back."""
        return self._carried + ([] if memory is None else env_memory.restore(self.env, memory))

    def _play(self, episode: dict[str, Any]) -> bool:
        """Return whether the episode's actions gave the same observation and the same total reward again."""
        if episode["generator"] is not None:
            self.np_random.bit_generator.state = episode["generator"]
        self.reset(seed=episode["seed"], options=episode["options"])
        if any(any(self.step(action)[2:4]) for action in episode["actions"]):
            return False
        same_observation = data_equivalence(self._episode.observation, episode["observation"], exact=True)
        return bool(same_observation and self._episode.earned == episode["earned"])


class RestorableInProcess(Restorable):
    """For an env with a process of its own, whose global random generators no checkpoint would otherwise hold."""

    def __init__(self, env: gymnasium.Env[Any, Any]) -> None:
        self._rng_state = RngState.capture()
        super().__init__(env)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        self._rng_state = RngState.capture()
        return super().reset(seed=seed, options=options)

    def _current_episode(self) -> dict[str, Any] | None:
        episode = super()._current_episode()
        return episode and episode | {"global_generators": tuple(self._rng_state)}

    def _play(self, episode: dict[str, Any]) -> bool:
        if "global_generators" in episode:
            RngState(*episode["global_generators"]).restore()
        return super()._play(episode)


def _survivors(before: dict[str, Any], after: dict[str, Any]) -> list[str]:
    earlier = set(map(id, before.values()))
    return [path for path, value in after.items() if id(value) in earlier]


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


def current_episodes(env: VecEnv) -> list[dict[str, Any] | None]:
    return env.env_method("_current_episode") if _is_restorable(env) else [None] * env.num_envs


def replay_episodes(env: VecEnv, episodes: list[dict[str, Any] | None]) -> bool:
    """Replay each env's episode, and return whether every env is back in its recorded state."""
    return _is_restorable(env) and all(
        env.env_method("_replay_episode", episode, indices=index)[0] for index, episode in enumerate(episodes)
    )


def restore_memories(env: VecEnv, episodes: list[Any]) -> list[str]:
    """Call this after all the replays, since envs may share data. Return the paths of what is not restored."""
    return [
        path
        for index, episode in enumerate(episodes)
        for path in env.env_method("_restore_memory", episode.get("memory"), indices=index)[0]
    ]


def _is_restorable(env: VecEnv) -> bool:
    try:
        return all(env.env_is_wrapped(Restorable))
    except NotImplementedError:  # This VecEnv is not made of Gymnasium envs.
        return False
