"""The life of an off-policy model's replay buffer: choosing, building, saving and loading it."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from gymnasium import spaces
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.buffers import DictReplayBuffer, ReplayBuffer
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.save_util import load_from_pkl
from stable_baselines3.common.vec_env import VecEnv

from sb3_ext._files import replacing
from sb3_ext.buffers import adapter
from sb3_ext.buffers.replay import ExtReplayBuffer
from sb3_ext.loops.archive import Archive, destination

_DEFAULT_CLASSES = (None, ReplayBuffer, DictReplayBuffer)


class Replaying(OffPolicyAlgorithm):
    """``replay_buffer_class`` and its kwargs stay as the user gave them, so that ``load(n_steps=5)`` chooses anew."""

    @cached_property
    def replay_buffer(self) -> ReplayBuffer:  # type: ignore[override]
        """Built on first use, so that a model loaded only to predict allocates none."""
        buffer_class, kwargs = self.replay_buffer_class, dict(self.replay_buffer_kwargs or {})
        if buffer_class in _DEFAULT_CLASSES and self.n_steps > 1:
            buffer_class = ExtReplayBuffer
            kwargs.update(self._replay_settings())
        elif buffer_class is None:
            buffer_class = DictReplayBuffer if isinstance(self.observation_space, spaces.Dict) else ReplayBuffer
        elif self.n_steps > 1 and kwargs.get("n_steps") != self.n_steps:
            warnings.warn(
                f"n_steps={self.n_steps} is ignored, because replay_buffer_class={buffer_class.__name__} does its own "
                "sampling. If that class has n-step returns, set them in replay_buffer_kwargs.",
                stacklevel=2,
            )
        if issubclass(buffer_class, HerReplayBuffer):
            kwargs["env"] = self._env_for_hindsight()
        return buffer_class(
            self.buffer_size,
            self.observation_space,
            self.action_space,
            device=self.device,
            n_envs=self.n_envs,
            optimize_memory_usage=self.optimize_memory_usage,
            **kwargs,
        )

    def _replay_settings(self) -> dict[str, Any]:
        return {"n_steps": self.n_steps, "gamma": self.gamma}

    def _buffer_as_configured(self) -> ReplayBuffer:
        """The buffer, following the model's options even if they were changed, or it came from another model."""
        buffer = self.replay_buffer
        if self.n_steps > 1 and type(buffer) is not ExtReplayBuffer and adapter.is_plain(buffer):
            buffer = self.replay_buffer = ExtReplayBuffer.adopt(buffer)
        if type(buffer) is ExtReplayBuffer:
            vars(buffer).update(self._replay_settings())
        return buffer

    @contextmanager
    def _replay_hidden_from_sb3(self) -> Iterator[None]:
        """Within the block, SB3's set-up finds a buffer in place and nothing to resolve."""
        given = (vars(self).get("replay_buffer"), self.replay_buffer_class, self.n_steps)
        self.replay_buffer, self.replay_buffer_class, self.n_steps = NotImplemented, ReplayBuffer, 1
        try:
            yield
        finally:
            del self.replay_buffer
            buffer, self.replay_buffer_class, self.n_steps = given
            if buffer is not None:
                self.replay_buffer = buffer

    def _env_for_hindsight(self) -> VecEnv:
        if self.env is None:
            raise AssertionError("HerReplayBuffer needs an env. Pass one to load(), or call set_env().")
        return self.env

    def save_replay_buffer(self, path: str | Path | io.BufferedIOBase) -> None:
        """Pickle the replay buffer. An earlier file at ``path`` stays whole until the new one is complete."""
        if not isinstance(path, str | Path):
            super().save_replay_buffer(path)
            return
        with replacing(destination(path, ".pkl")) as stream:
            super().save_replay_buffer(stream)

    def load_replay_buffer(self, path: str | Path | io.BufferedIOBase, truncate_last_traj: bool = True) -> None:
        """Replace the replay buffer with a saved one. This unpickles: load only files you trust.

        :param truncate_last_traj: end the episodes that were in flight, since the envs will not continue them
        """
        buffer = load_from_pkl(path, self.verbose)
        if not isinstance(buffer, ReplayBuffer):
            raise AssertionError(f"{path} holds a {type(buffer).__name__}, not a replay buffer.")
        for name in ("observation_space", "action_space"):
            if getattr(buffer, name) != getattr(self, name):
                raise ValueError(
                    f"The saved replay buffer has the {name} {getattr(buffer, name)}, "
                    f"and this model has {getattr(self, name)}."
                )
        if isinstance(buffer, HerReplayBuffer):
            buffer.set_env(self._env_for_hindsight())
        buffer.device = self.device
        if truncate_last_traj:
            adapter.end_episodes(buffer)
        self.replay_buffer = buffer
        self._buffer_as_configured()


def stock_n_step_corrections(archive: Archive) -> dict[str, Any]:
    """SB3 saves the n-step buffer that it chose as though the user had, which would pin ``n_steps`` and ``gamma``."""
    kwargs, n_steps = archive.entries.get("replay_buffer_kwargs") or {}, archive.entries.get("n_steps", 1)
    chosen_by_sb3 = archive.entries.get("replay_buffer_class") or {}
    if n_steps > 1 and kwargs.get("n_steps") == n_steps and "NStepReplayBuffer." in chosen_by_sb3.get("__init__", ""):
        kept = {name: value for name, value in kwargs.items() if name not in ("n_steps", "gamma")}
        return {"replay_buffer_class": None, "replay_buffer_kwargs": kept}
    return {}
