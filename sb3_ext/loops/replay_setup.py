"""Choosing, building, configuring and loading an off-policy model's replay buffer."""

import io
import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from gymnasium import spaces
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.buffers import DictReplayBuffer, NStepReplayBuffer, ReplayBuffer
from stable_baselines3.common.save_util import load_from_pkl
from stable_baselines3.common.vec_env import VecEnv

from sb3_ext._errors import OptionError
from sb3_ext.buffers import adapter
from sb3_ext.buffers.memory import require_memory
from sb3_ext.buffers.replay import ExtReplayBuffer
from sb3_ext.features.part import Part
from sb3_ext.functional.critics import LOSS_ADJUSTED
from sb3_ext.loops.model_zip import ModelZip, existing_file
from sb3_ext.loops.vector_env import has_reset_steps, refusal
from sb3_ext.policies.offsets import stored_action_space

_DEFAULT_CLASSES = (None, ReplayBuffer, DictReplayBuffer)
# These are ExtReplayBuffer's arguments, with the model's options that set them.
_SETTINGS = {
    "n_steps": "n_steps",
    "gamma": "gamma",
    "prioritized": "prioritized_replay",
    "alpha": "prioritized_replay_alpha",
    "beta": "prioritized_replay_beta0",
    "eps": "prioritized_replay_eps",
}


class ReplaySetup(Part):
    """The base of the samplers.

    ``replay_buffer_class`` and its kwargs stay as the user gave them, so that ``load(n_steps=5)`` chooses anew.
    """

    _meets_reset_steps = False

    def note_env(self) -> None:
        """Find out whether the model's env has reset steps, which only our buffers can leave out of their samples."""
        self._meets_reset_steps = has_reset_steps(self.model.env)
        if self._meets_reset_steps and self.model.optimize_memory_usage:
            raise OptionError(refusal("A buffer with optimize_memory_usage=True", "Leave that option out"))

    def build_buffer(self) -> ReplayBuffer:
        model = self.model
        buffer_class, kwargs = self._buffer_class(), dict(model.replay_buffer_kwargs or {})
        if model.replay_buffer_class is HerReplayBuffer:
            kwargs.setdefault("goal_selection_strategy", "future")
        if issubclass(buffer_class, HerReplayBuffer) or kwargs.get("goal_selection_strategy") is not None:
            kwargs["env"] = self._env_for_hindsight()
        if issubclass(buffer_class, ExtReplayBuffer):
            for name, option in _SETTINGS.items():
                value = bool(model.prioritized_replay) if name == "prioritized" else getattr(model, option)
                if kwargs.setdefault(name, value) != value:
                    raise OptionError(f"Give the model {option}, in place of replay_buffer_kwargs[{name!r}].")
        else:
            self._check_other_buffer(buffer_class, kwargs)
        return buffer_class(
            model.buffer_size,
            model.observation_space,
            stored_action_space(model.action_space),
            device=model.device,
            n_envs=model.n_envs,
            optimize_memory_usage=model.optimize_memory_usage,
            **kwargs,
        )

    def _needs_our_buffer(self) -> bool:
        model = self.model
        return bool(model.n_steps > 1 or model.prioritized_replay or model.use_action_masks or self._meets_reset_steps)

    def _buffer_class(self) -> type[ReplayBuffer]:
        given: type[ReplayBuffer] | None = self.model.replay_buffer_class
        if self._needs_our_buffer() and given in (*_DEFAULT_CLASSES, HerReplayBuffer):
            return ExtReplayBuffer
        return given or (DictReplayBuffer if isinstance(self.model.observation_space, spaces.Dict) else ReplayBuffer)

    def _check_other_buffer(self, buffer_class: type[ReplayBuffer], kwargs: dict[str, Any]) -> None:
        model = self.model
        if buffer_class.__module__.startswith("stable_baselines3."):  # A user's class may compress, or use the disk.
            copies = 1 if model.optimize_memory_usage else 2
            require_memory(model.buffer_size, model.observation_space, model.action_space, copies)
        self._refuse_options_for(buffer_class)
        if model.n_steps > 1 and kwargs.get("n_steps") != model.n_steps:
            warnings.warn(
                f"n_steps={model.n_steps} is ignored, because replay_buffer_class={buffer_class.__name__} does its own "
                "sampling. If that class has n-step returns, set them in replay_buffer_kwargs.",
                stacklevel=2,
            )

    def _refuse_options_for(self, buffer_class: type[ReplayBuffer]) -> None:
        if self._meets_reset_steps:
            subject = f"This {buffer_class.__name__} does its own sampling, and so"
            raise OptionError(refusal(subject, "Leave replay_buffer_class out, subclass sb3_ext.ExtReplayBuffer"))
        if asked := [name for name in ("prioritized_replay", "use_action_masks") if getattr(self.model, name)]:
            raise OptionError(
                f"{asked[0]}={getattr(self.model, asked[0])!r} cannot work with this {buffer_class.__name__}, which "
                "does its own sampling. Leave replay_buffer_class out, or subclass sb3_ext.ExtReplayBuffer."
            )

    def _is_stock_n_step(self, buffer: ReplayBuffer) -> bool:
        return type(buffer) is NStepReplayBuffer and self.model.replay_buffer_class is not NStepReplayBuffer

    def buffer(self) -> ReplayBuffer:
        """Return the buffer, set to the model's options even if they were changed or it came from another model."""
        model = self.model
        buffer: ReplayBuffer = model.replay_buffer
        if type(buffer) is ReplayBuffer and not self._needs_our_buffer():  # This is asked before every update.
            return buffer
        if not isinstance(buffer, ExtReplayBuffer):
            if hasattr(buffer, "_holds_sequences"):
                raise OptionError("This replay buffer holds sequences, which only the recurrent classes can train on.")
            if not self._needs_our_buffer():
                return buffer
            if not (adapter.is_plain(buffer) or type(buffer) is HerReplayBuffer or self._is_stock_n_step(buffer)):
                self._refuse_options_for(type(buffer))
                return buffer
            buffer = model.replay_buffer = ExtReplayBuffer._from_stock(buffer)
        model._masks.allocate(buffer)
        priorities = bool(model.prioritized_replay), model.prioritized_replay_alpha, self._beta(), self._eps()
        buffer._configure(model.n_steps, model.gamma, *priorities)
        buffer._first_sampled_at = math.inf  # This model will update the priorities, so the buffer need not warn.
        return buffer

    def _eps(self) -> float:
        return 0.0 if self.model.prioritized_replay == LOSS_ADJUSTED else float(self.model.prioritized_replay_eps)

    def _beta(self) -> float:
        if self.model.prioritized_replay == LOSS_ADJUSTED:  # Every importance weight is then 1.
            return 0.0
        return float(1 - (1 - self.model.prioritized_replay_beta0) * self.model._current_progress_remaining)

    @contextmanager
    def skipping_sb3_buffer_setup(self) -> Iterator[None]:
        """Within the block, SB3's set-up finds a buffer in place, and so neither chooses nor allocates one."""
        model = self.model
        given = (vars(model).get("replay_buffer"), model.replay_buffer_class, model.n_steps)
        model.replay_buffer, model.replay_buffer_class, model.n_steps = NotImplemented, ReplayBuffer, 1
        try:
            yield
        finally:
            buffer, model.replay_buffer_class, model.n_steps = given
            self._put_back(buffer)

    def _put_back(self, buffer: ReplayBuffer | None) -> None:
        """Set the model's buffer. ``None`` stands for one that is yet to be built."""
        del self.model.replay_buffer
        if buffer is not None:
            self.model.replay_buffer = buffer

    def _env_for_hindsight(self) -> VecEnv:
        env: VecEnv | None = self.model.env
        if env is None:
            raise AssertionError("Hindsight replay needs an env. Pass one to load(), or call set_env().")
        return env

    def set_hindsight_env(self, buffer: ReplayBuffer | None) -> None:
        if isinstance(buffer, HerReplayBuffer):
            buffer.env = None  # Its `set_env` refuses a second env.
        elif not isinstance(buffer, ExtReplayBuffer) or buffer._hindsight is None:
            return
        buffer.set_env(self._env_for_hindsight())

    def load_buffer(self, path: str | Path | io.BufferedIOBase, truncate_last_traj: bool) -> None:
        model = self.model
        buffer = load_from_pkl(existing_file(path, ".pkl"), model.verbose)
        if not isinstance(buffer, ReplayBuffer):
            raise AssertionError(f"{path} holds a {type(buffer).__name__}, not a replay buffer.")
        actions = stored_action_space(model.action_space)
        if buffer.action_space == model.action_space != actions:  # SB3 and 0.1.0 stored these in the env's dtype.
            buffer.action_space, buffer.actions = actions, buffer.actions.astype(actions.dtype)
        for name, space in {"observation_space": model.observation_space, "action_space": actions}.items():
            if getattr(buffer, name) != space:
                raise ValueError(
                    f"The saved replay buffer has the {name} {getattr(buffer, name)}, "
                    f"and this model has {getattr(model, name)}."
                )
        self.set_hindsight_env(buffer)
        buffer.device = model.device
        if self._is_stock_n_step(buffer):  # It would keep its own n_steps and gamma, even if the model has n_steps=1.
            buffer = ExtReplayBuffer._from_stock(buffer)
        if truncate_last_traj:
            adapter.end_episodes(buffer)
        earlier, model.replay_buffer = vars(model).get("replay_buffer"), buffer
        try:
            buffer = self.buffer()
        except ValueError:
            self._put_back(earlier)
            raise
        self._warn_of_ignored_options(buffer, earlier)

    def _warn_of_ignored_options(self, loaded: ReplayBuffer, earlier: ReplayBuffer | None) -> None:
        model = self.model
        if model.n_steps > 1 and getattr(loaded, "n_steps", 1) != model.n_steps:
            warnings.warn(
                f"n_steps={model.n_steps} is ignored, because the saved {type(loaded).__name__} does its own sampling.",
                stacklevel=4,
            )
        if earlier is not None and (goals := adapter.describe_goals(loaded)) != adapter.describe_goals(earlier):
            warnings.warn(
                f"The saved replay buffer has {goals}, and so now has this model, "
                f"which had {adapter.describe_goals(earlier)}.",
                stacklevel=4,
            )


def stock_n_step_corrections(saved_zip: ModelZip) -> dict[str, Any]:
    """SB3 saves the n-step buffer that it chose as though the user had, which would pin ``n_steps`` and ``gamma``."""
    kwargs, n_steps = saved_zip.entries.get("replay_buffer_kwargs") or {}, saved_zip.entries.get("n_steps", 1)
    chosen_by_sb3 = saved_zip.entries.get("replay_buffer_class") or {}
    # A NumPy number is not JSON: alone it is pickled, and a dict that holds one is pickled too and lists it as text.
    given = kwargs.get("n_steps")
    is_the_models = isinstance(given, str) if isinstance(n_steps, dict) else n_steps > 1 and given == n_steps
    if is_the_models and "NStepReplayBuffer." in chosen_by_sb3.get("__init__", ""):
        dropped = ("n_steps", "gamma", ":type:", ":serialized:")
        kept = {name: value for name, value in kwargs.items() if name not in dropped}
        return {"replay_buffer_class": None, "replay_buffer_kwargs": kept}
    return {}
