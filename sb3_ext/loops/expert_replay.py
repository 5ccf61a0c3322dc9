"""Keeping a buffer of demonstrations beside the model's own, in step with ``model.demonstrations``."""

import os
import warnings
from typing import Any

import numpy as np
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.vec_env import VecFrameStack, unwrap_vec_wrapper

from sb3_ext._errors import OptionError
from sb3_ext.buffers import adapter
from sb3_ext.buffers.frame_stacks import frame_stacks
from sb3_ext.buffers.replay import ExtReplayBuffer
from sb3_ext.demonstrations.checking import as_buffer
from sb3_ext.loops.replay_setup import ReplaySetup


class ExpertReplay(ReplaySetup):
    """The expert's buffer is an attribute of the agent's, so that saving the one saves both, with their priorities."""

    _source: Any = None
    """The value of ``model.demonstrations`` that the expert's buffer stands for."""
    _were_left_out = False
    """Whether the model was loaded from a zip that could not hold its demonstrations, and has been given none since."""

    def has_demonstrations(self) -> bool:
        return self.model.demonstrations is not None or self._were_left_out

    def _needs_our_buffer(self) -> bool:
        return super()._needs_our_buffer() or self.has_demonstrations()

    def check_options(self) -> None:
        self.keep_path_as_text()
        if self.model.demonstrations is not None and self.model.optimize_memory_usage:
            raise OptionError("optimize_memory_usage=True cannot be combined with demonstrations.")

    def keep_path_as_text(self) -> None:
        if isinstance(self.model.demonstrations, os.PathLike):
            self.model.demonstrations = os.fspath(self.model.demonstrations)

    def unsaved_options(self) -> list[str]:
        """A path is saved but data is not, so that a shared model does not take the demonstrations with it."""
        return [] if isinstance(self.model.demonstrations, str) else ["demonstrations"]

    def set_up_demonstrations(self) -> None:
        """A new model reads them now, to report a mistake now. One that is loaded may only be meant to predict."""
        self._source = self.model.demonstrations
        if self.model._set_up_by_constructor:
            self.expert_buffer()

    def after_loading(self, had_demonstrations: bool, changes: dict[str, Any]) -> None:
        if "demonstrations" in changes:  # They take the place of those in a replay buffer that is loaded next.
            self._source = None
        else:
            self._were_left_out = had_demonstrations and self.model.demonstrations is None

    def _warn_of_ignored_options(self, loaded: ReplayBuffer, earlier: ReplayBuffer | None) -> None:
        super()._warn_of_ignored_options(loaded, earlier)
        theirs, ours = (getattr(buffer, "_expert", None) for buffer in (loaded, earlier))
        if ours is not None and theirs is not None and not np.array_equal(ours.actions, theirs.actions):
            warnings.warn("The saved replay buffer has other demonstrations, and so now has this model.", stacklevel=4)

    def sources(self) -> list[ReplayBuffer]:
        """Return the buffers that batches are drawn from."""
        return [self.buffer()] if (expert := self.expert_buffer()) is None else [expert, self.buffer()]

    def expert_buffer(self) -> Any:
        """Return it, set to the model's options, or ``None`` if the model has no demonstrations."""
        if not self.has_demonstrations():
            return None
        model = self.model
        own: Any = self.buffer()
        self._require_mixable(own)
        if (given := model.demonstrations) is not None:
            if own._expert is None or not self._is_source(given):
                own._expert = self._read_demonstrations()
            self._were_left_out = False
        elif own._expert is None:
            self._go_on_without_demonstrations()
            return None
        self._source = given
        if model.use_action_masks and own._expert._masks is None:
            raise OptionError("use_action_masks=True cannot train on demonstrations that were read without masks.")
        self._configure_expert(own._expert)
        return own._expert

    def _is_source(self, given: Any) -> bool:
        is_same_name = isinstance(given, str) and isinstance(self._source, str) and given == self._source
        return given is self._source or is_same_name

    def _go_on_without_demonstrations(self) -> None:
        self._were_left_out = False
        warnings.warn(
            "This model was trained with demonstrations that its zip does not hold, and now trains without them. "
            "To keep them, pass demonstrations= to load(), or load its replay buffer.",
            stacklevel=2,
        )

    def _require_mixable(self, own: Any) -> None:
        if not (isinstance(own, ExtReplayBuffer) and adapter.is_plain(own)):
            raise OptionError(
                f"Demonstrations cannot be mixed with this {type(own).__name__}, which may do its own sampling. "
                "Leave replay_buffer_class out."
            )

    def _read_demonstrations(self) -> Any:
        model = self.model
        stacks = frame_stacks(model.env and unwrap_vec_wrapper(model.env, VecFrameStack))
        expert = as_buffer(
            model.demonstrations, model.observation_space, model.action_space, model.use_action_masks, stacks
        )
        if model.normalize_returns:  # The statistics may have started long ago, with returns that are far smaller.
            normalizer, rewards = model._vec_normalize_env, expert.rewards[:, 0]
            rewards = rewards if normalizer is None else normalizer.normalize_reward(rewards)
            model._reward_scaling.cover(rewards, expert.dones[:, 0], expert.timeouts[:, 0], model._largest_value())
        return expert

    def _configure_expert(self, expert: Any) -> None:
        model, own = self.model, self.model.replay_buffer
        alpha = model.prioritized_replay_alpha
        expert._configure(model.n_steps, model.gamma, own._prioritized, alpha, own.beta, self._expert_eps())

    def _expert_eps(self) -> float:
        return self._eps()
