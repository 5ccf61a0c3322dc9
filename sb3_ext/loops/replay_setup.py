"""The life of an off-policy model's replay buffer: choosing, building, saving and loading it."""

import io
import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from gymnasium import spaces
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.buffers import DictReplayBuffer, NStepReplayBuffer, ReplayBuffer
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.save_util import load_from_pkl
from stable_baselines3.common.type_aliases import GymEnv
from stable_baselines3.common.vec_env import VecEnv

from sb3_ext._errors import OptionError
from sb3_ext._files import replacing
from sb3_ext.buffers import adapter, masks
from sb3_ext.buffers.memory import require_room
from sb3_ext.buffers.replay import ExtReplayBuffer
from sb3_ext.loops.save_load import ModelZip, destination

_DEFAULT_CLASSES = (None, ReplayBuffer, DictReplayBuffer)
# ExtReplayBuffer's arguments, and the model's options that set them.
_SETTINGS = {
    "n_steps": "n_steps",
    "gamma": "gamma",
    "prioritized": "prioritized_replay",
    "alpha": "prioritized_replay_alpha",
    "beta": "prioritized_replay_beta0",
    "eps": "prioritized_replay_eps",
}


class Replaying(OffPolicyAlgorithm):
    """``replay_buffer_class`` and its kwargs stay as the user gave them, so that ``load(n_steps=5)`` chooses anew."""

    use_action_masks: bool
    prioritized_replay: bool
    prioritized_replay_alpha: float
    prioritized_replay_beta0: float
    prioritized_replay_eps: float

    @cached_property
    def replay_buffer(self) -> ReplayBuffer:  # type: ignore[override]
        """Built on first use, so that a model loaded only to predict allocates none."""
        buffer_class, kwargs = self._buffer_class(), dict(self.replay_buffer_kwargs or {})
        if self.replay_buffer_class is HerReplayBuffer:
            kwargs.setdefault("goal_selection_strategy", "future")
        if issubclass(buffer_class, HerReplayBuffer) or kwargs.get("goal_selection_strategy") is not None:
            kwargs["env"] = self._env_for_hindsight()
        if issubclass(buffer_class, ExtReplayBuffer):
            for name, option in _SETTINGS.items():
                if kwargs.setdefault(name, getattr(self, option)) != getattr(self, option):
                    raise OptionError(f"Give the model {option}, in place of replay_buffer_kwargs[{name!r}].")
        else:
            self._check_foreign_buffer(buffer_class, kwargs)
        return buffer_class(
            self.buffer_size,
            self.observation_space,
            self.action_space,
            device=self.device,
            n_envs=self.n_envs,
            optimize_memory_usage=self.optimize_memory_usage,
            **kwargs,
        )

    def _needs_our_buffer(self) -> bool:
        return self.n_steps > 1 or self.prioritized_replay or self.use_action_masks

    def _buffer_class(self) -> type[ReplayBuffer]:
        if self._needs_our_buffer() and self.replay_buffer_class in (*_DEFAULT_CLASSES, HerReplayBuffer):
            return ExtReplayBuffer
        is_dict = isinstance(self.observation_space, spaces.Dict)
        return self.replay_buffer_class or (DictReplayBuffer if is_dict else ReplayBuffer)

    def _check_foreign_buffer(self, buffer_class: type[ReplayBuffer], kwargs: dict[str, Any]) -> None:
        if buffer_class.__module__.startswith("stable_baselines3."):  # Another may compress, or live on disk.
            copies = 1 if self.optimize_memory_usage else 2
            require_room(self.buffer_size, self.observation_space, self.action_space, copies)
        self._refuse_options_for(buffer_class)
        if self.n_steps > 1 and kwargs.get("n_steps") != self.n_steps:
            warnings.warn(
                f"n_steps={self.n_steps} is ignored, because replay_buffer_class={buffer_class.__name__} does its own "
                "sampling. If that class has n-step returns, set them in replay_buffer_kwargs.",
                stacklevel=2,
            )

    def _refuse_options_for(self, buffer_class: type[ReplayBuffer]) -> None:
        if asked := [name for name in ("prioritized_replay", "use_action_masks") if getattr(self, name)]:
            raise OptionError(
                f"{asked[0]}=True cannot work with this {buffer_class.__name__}, which does its own sampling. "
                "Leave replay_buffer_class out, or subclass sb3_ext.ExtReplayBuffer."
            )

    def _is_stock_n_step(self, buffer: ReplayBuffer) -> bool:
        return type(buffer) is NStepReplayBuffer and self.replay_buffer_class is not NStepReplayBuffer

    def _buffer_as_configured(self) -> ReplayBuffer:
        """The buffer, following the model's options even if they were changed, or it came from another model."""
        buffer = self.replay_buffer
        if not isinstance(buffer, ExtReplayBuffer):
            if hasattr(buffer, "_holds_sequences"):
                raise OptionError("This replay buffer holds sequences, which only RecurrentDQN can train on.")
            if not self._needs_our_buffer():
                return buffer
            if not (adapter.is_plain(buffer) or type(buffer) is HerReplayBuffer or self._is_stock_n_step(buffer)):
                self._refuse_options_for(type(buffer))
                return buffer
            buffer = self.replay_buffer = ExtReplayBuffer._adopt(buffer)
        if self.use_action_masks:
            masks.keep(buffer, int(self.action_space.n))  # type: ignore[attr-defined]
        alpha, eps = self.prioritized_replay_alpha, self.prioritized_replay_eps
        buffer._configure(self.n_steps, self.gamma, self.prioritized_replay, alpha, self._beta(), eps)
        buffer._first_sampled_at = math.inf  # This model will update it, whatever a callback samples before then.
        return buffer

    def _beta(self) -> float:
        return 1 - (1 - self.prioritized_replay_beta0) * self._current_progress_remaining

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
            raise AssertionError("Hindsight replay needs an env. Pass one to load(), or call set_env().")
        return self.env

    def set_env(self, env: GymEnv, force_reset: bool = True) -> None:
        """Train on this env from now on. It also computes the rewards of hindsight goals."""
        super().set_env(env, force_reset)
        self._lend_env(vars(self).get("replay_buffer"))

    def _lend_env(self, buffer: ReplayBuffer | None) -> None:
        if isinstance(buffer, HerReplayBuffer):
            buffer.env = None  # Its `set_env` refuses a second one.
        elif not isinstance(buffer, ExtReplayBuffer) or buffer._hindsight is None:
            return
        buffer.set_env(self._env_for_hindsight())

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
        self._lend_env(buffer)
        buffer.device = self.device
        if self._is_stock_n_step(buffer):  # Even for one step: it would go on with its own n_steps and gamma.
            buffer = ExtReplayBuffer._adopt(buffer)
        if truncate_last_traj:
            adapter.end_episodes(buffer)
        earlier, self.replay_buffer = vars(self).get("replay_buffer"), buffer
        try:
            buffer = self._buffer_as_configured()
        except ValueError:
            del self.replay_buffer
            if earlier is not None:
                self.replay_buffer = earlier
            raise
        self._warn_of_ignored_options(buffer, earlier)

    def _warn_of_ignored_options(self, loaded: ReplayBuffer, earlier: ReplayBuffer | None) -> None:
        if self.n_steps > 1 and getattr(loaded, "n_steps", 1) != self.n_steps:
            warnings.warn(
                f"n_steps={self.n_steps} is ignored, because the saved {type(loaded).__name__} does its own sampling.",
                stacklevel=3,
            )
        if earlier is not None and (goals := adapter.describe_goals(loaded)) != adapter.describe_goals(earlier):
            warnings.warn(
                f"The saved replay buffer has {goals}, and so now has this model, "
                f"which had {adapter.describe_goals(earlier)}.",
                stacklevel=3,
            )


def stock_n_step_corrections(archive: ModelZip) -> dict[str, Any]:
    """SB3 saves the n-step buffer that it chose as though the user had, which would pin ``n_steps`` and ``gamma``."""
    kwargs, n_steps = archive.entries.get("replay_buffer_kwargs") or {}, archive.entries.get("n_steps", 1)
    chosen_by_sb3 = archive.entries.get("replay_buffer_class") or {}
    # A NumPy number is not JSON: alone it is pickled, and a dict that holds one is pickled too and lists it as text.
    given = kwargs.get("n_steps")
    is_the_models = isinstance(given, str) if isinstance(n_steps, dict) else n_steps > 1 and given == n_steps
    if is_the_models and "NStepReplayBuffer." in chosen_by_sb3.get("__init__", ""):
        dropped = ("n_steps", "gamma", ":type:", ":serialized:")
        kept = {name: value for name, value in kwargs.items() if name not in dropped}
        return {"replay_buffer_class": None, "replay_buffer_kwargs": kept}
    return {}
