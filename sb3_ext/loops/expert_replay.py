"""Keeping a buffer of demonstrations beside the model's own, in step with ``model.demonstrations``."""

import os
import warnings
from typing import Any

from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.vec_env import VecFrameStack, unwrap_vec_wrapper

from sb3_ext._errors import OptionError
from sb3_ext.buffers import adapter
from sb3_ext.buffers.frame_stacks import frame_stacks
from sb3_ext.buffers.replay import ExtReplayBuffer
from sb3_ext.demonstrations.checking import as_buffer
from sb3_ext.features.part import Saved
from sb3_ext.loops.replay_setup import ReplaySetup


class ExpertReplay(ReplaySetup):
    """The expert's buffer is an attribute of the agent's, so that saving the one saves both, with their priorities."""

    _source: Any = None
    """The value of ``model.demonstrations`` that the expert's buffer stands for."""
    _has_read = Saved("_has_demonstrations", False)
    """A zip holds this, even where it cannot hold the demonstrations."""

    def has_demonstrations(self) -> bool:
        return (model := self.model).demonstrations is not None or bool(model._has_demonstrations)

    def _needs_our_buffer(self) -> bool:
        return super()._needs_our_buffer() or self.has_demonstrations()

    def check_options(self) -> None:
        model = self.model
        if isinstance(model.demonstrations, os.PathLike):
            model.demonstrations = os.fspath(model.demonstrations)
        if model.demonstrations is not None and model.optimize_memory_usage:
            raise OptionError("optimize_memory_usage=True cannot be combined with demonstrations.")

    def unsaved_options(self) -> list[str]:
        """A path is saved but data is not, so that a shared model does not take the demonstrations with it."""
        return [] if isinstance(self.model.demonstrations, str) else ["demonstrations"]

    def set_up_demonstrations(self) -> None:
        """A new model reads them now, to report a mistake now. One that is loaded may only be meant to predict."""
        self._source = self.model.demonstrations
        if self.model._is_new:
            self.expert_buffer()

    def forget_demonstrations(self) -> None:
        """Let the present value of the option take the place of those in a replay buffer that is loaded next."""
        self._source, self._has_read = None, False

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
        if (given := model.demonstrations) is None:
            if self._goes_on_without(own):
                own._expert = None
                self.forget_demonstrations()
                return None
        elif own._expert is None or self._is_new(given):
            own._expert = self._read_demonstrations()
        self._source, self._has_read = given, True
        if model.use_action_masks and own._expert._masks is None:
            raise OptionError("use_action_masks=True cannot train on demonstrations that were read without masks.")
        self._configure_expert(own._expert)
        return own._expert

    def _is_new(self, given: Any) -> bool:
        is_same_name = isinstance(given, str) and isinstance(self._source, str) and given == self._source
        return not (given is self._source or is_same_name)

    def _goes_on_without(self, own: Any) -> bool:
        """The option is ``None`` since the user cleared it, or since the model was loaded and they were in memory."""
        if self._source is None and own._expert is None:
            warnings.warn(
                "This model was trained with demonstrations that its zip does not hold, and now trains without them. "
                "To keep them, pass demonstrations= to load(), or load its replay buffer.",
                stacklevel=2,
            )
        return self._source is not None or own._expert is None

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
        if model.normalize_returns and not model._reward_scaling.lacks_samples():
            # The statistics have started without them, and the expert's returns may be far larger than any so far.
            normalizer, rewards = model._vec_normalize_env, expert.rewards[:, 0]
            model._reward_scaling.cover(
                normalizer.normalize_reward(rewards) if normalizer else rewards, expert.dones[:, 0]
            )
        return expert

    def _configure_expert(self, expert: Any) -> None:
        model, own = self.model, self.model.replay_buffer
        alpha = model.prioritized_replay_alpha
        expert._configure(model.n_steps, model.gamma, own._prioritized, alpha, own.beta, self._expert_eps())

    def _expert_eps(self) -> float:
        return self._eps()
