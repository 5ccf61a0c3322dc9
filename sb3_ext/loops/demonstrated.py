"""What demonstrations change in the off-policy loop: a second, permanent buffer, and training before the first step."""

import os
from abc import abstractmethod
from functools import partial
from typing import Any, ClassVar

import numpy as np
import torch
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.type_aliases import RolloutReturn, TrainFreq
from torch import Tensor

from sb3_ext._errors import OptionError
from sb3_ext._options import Number, Rule
from sb3_ext.algorithms.dqn_base import QLearningLoop
from sb3_ext.buffers import adapter, ring
from sb3_ext.buffers.batches import UpdateResult, converted
from sb3_ext.buffers.replay import ExtReplayBuffer
from sb3_ext.demonstrations import batches
from sb3_ext.demonstrations.batches import DemoBatch
from sb3_ext.demonstrations.checking import as_buffer
from sb3_ext.functional.observations import named_parts
from sb3_ext.loops.save_load import ModelZip
from sb3_ext.loops.torch_engine import polyak_update


class DemonstratedLoop(QLearningLoop):
    """The expert's buffer hangs on the agent's, so that whatever saves the one saves both, with their priorities."""

    _rules: ClassVar[dict[str, Rule]] = {
        **QLearningLoop._rules,
        "pretrain_steps": Number(at_least=0, whole=True),
        "demo_ratio": Number(at_least=0, at_most=1, optional=True),
        "demo_priority_bonus": Number(above=0, below=1e100),
    }

    demonstrations: Any = None
    pretrain_steps: int
    demo_ratio: float | None
    demo_priority_bonus: float
    _n_pretrained = 0
    _last_demonstrations: Any = None

    @abstractmethod
    def _learn_lesson(self, lesson: DemoBatch[Tensor]) -> UpdateResult[Tensor]:
        """One gradient step."""

    def _check_options(self) -> None:
        super()._check_options()
        if isinstance(self.demonstrations, os.PathLike):
            self.demonstrations = os.fspath(self.demonstrations)
        if self.replay_buffer_class not in (None, ExtReplayBuffer) or self.replay_buffer_kwargs:
            raise OptionError("replay_buffer_class and replay_buffer_kwargs cannot be used with demonstrations.")

    def _excluded_save_params(self) -> list[str]:
        """A name is saved, and data is not: a model that is shared must not take the demonstrations with it."""
        data = [] if isinstance(self.demonstrations, str) else ["demonstrations"]
        return [*super()._excluded_save_params(), "_last_demonstrations", *data]

    def _setup_model(self) -> None:
        super()._setup_model()
        self._last_demonstrations = self.demonstrations

    def _apply_changes(self, archive: ModelZip, changes: dict[str, Any]) -> None:
        super()._apply_changes(archive, changes)
        if "demonstrations" in changes:  # They take the place of those in a replay buffer that is loaded next.
            self._last_demonstrations = None

    def _needs_our_buffer(self) -> bool:
        return True

    def _expert_buffer(self) -> ExtReplayBuffer:
        own = self._buffer_as_configured()
        if not isinstance(own, ExtReplayBuffer) or own._hindsight is not None:
            raise OptionError("Demonstrations cannot be mixed with a custom or a hindsight replay buffer.")
        if own._expert is None or self._has_other_demonstrations():
            if self.demonstrations is None:
                raise OptionError(
                    f"{type(self).__name__} needs demonstrations. Pass demonstrations= to it or to load(), set "
                    "model.demonstrations, or give a command --set demonstrations=FILE."
                )
            own._expert = as_buffer(
                self.demonstrations, self.observation_space, self.action_space, self.use_action_masks
            )
        self._last_demonstrations = self.demonstrations
        if self.use_action_masks and own._expert._masks is None:
            raise OptionError("use_action_masks=True cannot train on demonstrations that were read without masks.")
        alpha, bonus = self.prioritized_replay_alpha, self.demo_priority_bonus
        own._expert._configure(self.n_steps, self.gamma, self.prioritized_replay, alpha, own.beta, bonus)
        return own._expert

    def _has_other_demonstrations(self) -> bool:
        """Whether others were assigned since the expert's buffer was last used."""
        now, last = self.demonstrations, self._last_demonstrations
        if now is last or now is None:
            return False
        return not (isinstance(now, str) and isinstance(last, str) and now == last)

    def _before_learning(self, resets_envs: bool) -> None:
        super()._before_learning(resets_envs)
        self._expert_buffer()

    def collect_rollouts(self, *args: Any, **kwargs: Any) -> RolloutReturn:
        # Here and not in `learn`, since only now has a resumed training been told how far it had come.
        if self._n_pretrained < self.pretrain_steps:
            self._pretrain()
        return super().collect_rollouts(*args, **kwargs)

    def _pretrain(self) -> None:
        expert, normalizer = self._expert_buffer(), self._vec_normalize_env
        if not self._n_pretrained and normalizer is not None and normalizer.training and normalizer.norm_obs:
            # Otherwise its statistics would be those of the first observation alone.
            seen = dict(named_parts(ring.take(expert.observations, np.arange(expert.buffer_size))))
            statistics: Any = normalizer.obs_rms
            for key, moments in named_parts(statistics):
                moments.update(seen[key])
            self._last_obs = normalizer.normalize_obs(normalizer.get_original_obs())
        assert isinstance(self.train_freq, TrainFreq)
        interval = max(self.target_update_interval // self.train_freq.frequency, 1)
        while self._n_pretrained < self.pretrain_steps:
            self.train(1)
            self._n_pretrained += 1
            if self._n_pretrained % interval == 0 or self._n_pretrained == self.pretrain_steps:
                polyak_update(self.q_net, self.q_net_target, self.tau)

    def _update_on_torch(self, buffer: ReplayBuffer, size: int) -> tuple[dict[str, float], Any, np.ndarray | None]:
        return self._teach(size, self._learn_lesson_on_torch), None, None

    def _learn_lesson_on_torch(self, lesson: DemoBatch[np.ndarray]) -> tuple[dict[str, float], np.ndarray]:
        translate = self._offsets.observations_to_network
        one_step, n_step = (
            batch._replace(
                observations=translate(batch.observations), next_observations=translate(batch.next_observations)
            )
            for batch in (converted(each, partial(torch.as_tensor, device=self.device)) for each in lesson[:2])
        )
        logs, errors = self._learn_lesson(DemoBatch(one_step, n_step, lesson.n_expert))
        return logs, abs(adapter.as_array(errors[0]))

    def _teach(self, size: int, learn: Any) -> dict[str, float]:
        """Draw a lesson, have either backend ``learn`` from it, and set the priorities."""
        buffers: list[Any] = [self._expert_buffer(), self.replay_buffer]
        ratio = 1 if self._n_pretrained < self.pretrain_steps else self.demo_ratio
        slots, weights = batches.draw(buffers[0], buffers[1], size, ratio)
        lesson = batches.read(buffers, slots, weights, self._vec_normalize_env, self.use_action_masks)
        if self._uses_curiosity():
            following = self._curiosity.flatten(lesson.one_step.next_observations)
            bonuses = self._with_bonus(np.zeros(size, np.float32), following)
            one_step, n_step = (batch._replace(rewards=batch.rewards + bonuses) for batch in lesson[:2])
            lesson = DemoBatch(one_step, n_step, lesson.n_expert)
        logs, errors = learn(lesson)
        for buffer, chosen, sizes in zip(buffers, slots, np.split(errors, [lesson.n_expert]), strict=True):
            buffer.update_priorities(chosen, sizes)
        return {**logs, "demo_share": lesson.n_expert / size}
