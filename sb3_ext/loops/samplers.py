"""Drawing batches from replay and updating their priorities: transitions, sequences, or a mix with demonstrations."""

from typing import Any

import numpy as np
from stable_baselines3.common.buffers import ReplayBuffer

from sb3_ext._errors import OptionError
from sb3_ext.buffers import adapter
from sb3_ext.buffers.replay import ExtReplayBuffer
from sb3_ext.demonstrations import batches
from sb3_ext.functional.critics import LOSS_ADJUSTED
from sb3_ext.functional.windows import sequence_errors
from sb3_ext.loops.expert_replay import ExpertReplay
from sb3_ext.policies.offsets import stored_action_space


class Sampler(ExpertReplay):
    """Draws a ``Batch`` of transitions, uniformly or by priority, from any kind of replay buffer."""

    _mix: batches.Mix | None = None
    """The slots of the last batch, if it had demonstrations or was of sequences."""

    def draw(self, size: int) -> Any:
        model = self.model
        if (mix := self._draw_mix(size)) is not None:
            batch = batches.read_transitions(mix, model._vec_normalize_env, model.use_action_masks)
            return model._reward_scaling.applied_to(batch)
        buffer, normalizer, masked = model.replay_buffer, model._vec_normalize_env, model.use_action_masks
        engine = model._backend_choice.engine
        # Where the stored arrays need no processing, the fused backend reads the same samples with a kernel.
        if engine is not None and not masked and (reader := engine.reader(buffer, size, normalizer)):
            batch, self._indices = reader.draw(model.gamma, model._reward_scaling.scale(), reads=model._is_curious)
            return batch
        batch, self._indices = adapter.draw_batch(buffer, size, model.gamma, normalizer, masked=masked)
        return model._reward_scaling.applied_to(batch)

    def _draw_mix(self, size: int) -> batches.Mix | None:
        expert = self.expert_buffer()
        self._mix = None if expert is None else batches.draw(expert, self.model.replay_buffer, size, self._share())
        return self._mix

    def _share(self) -> float | None:
        ratio: float | None = self.model.demo_ratio
        return ratio

    def update_priorities(self, errors: np.ndarray) -> None:
        """:param errors: the absolute TD error of each sample of the last batch"""
        if self._mix is not None:
            for buffer, slots, part in self._mix.parts(self._for_priorities(errors)):
                buffer.update_priorities(slots, part)
        elif self._indices is not None:
            self.model.replay_buffer.update_priorities(self._indices, self._for_priorities(errors))

    def _for_priorities(self, errors: np.ndarray) -> np.ndarray:
        """Loss-adjusted priorities are kept relative to that of ``huber_delta``, so that the smallest is always 1."""
        model = self.model
        return np.maximum(errors / model.huber_delta, 1) if model.prioritized_replay == LOSS_ADJUSTED else errors


class SequenceSampler(Sampler):
    """Draws ``Sequences``, each with its stored recurrent state and its burn-in."""

    def build_buffer(self) -> ReplayBuffer:
        from sb3_ext.buffers.sequences import SequenceReplayBuffer  # It imports Numba, which is slow to load.

        model = self.model
        spaces = model.observation_space, stored_action_space(model.action_space)
        shape = model._recurrence.stored_shape()
        return SequenceReplayBuffer(model.buffer_size, *spaces, model.device, model.n_envs, shape)

    def buffer(self) -> Any:
        model, buffer = self.model, self.model.replay_buffer
        if not hasattr(buffer, "_holds_sequences") or buffer.states.shape[2:] != model._recurrence.stored_shape():
            raise OptionError("The replay buffer does not hold sequences with the states of an LSTM of this size.")
        if buffer.buffer_size < model.sequence_length:
            raise OptionError(f"buffer_size must hold sequence_length={model.sequence_length} steps for each env.")
        model._masks.allocate(buffer)
        self._configure(buffer)
        return buffer

    def _configure(self, buffer: Any) -> None:
        model = self.model
        alpha = model.prioritized_replay_alpha if model.prioritized_replay else 0.0
        buffer.configure(model.sequence_length, model.n_steps, alpha, self._beta())

    def _configure_expert(self, expert: Any) -> None:
        self._configure(expert)

    def _require_mixable(self, own: Any) -> None:
        """A recurrent class takes no other buffer than its own."""

    def _read_demonstrations(self) -> Any:
        return self.buffer().of_episodes(super()._read_demonstrations())

    def draw(self, size: int) -> Any:
        model, own = self.model, self.model.replay_buffer
        if (mix := self._draw_mix(size)) is None:
            starts, weights = own._sample_slots(size)
            mix = self._mix = batches.Mix([own], [starts], weights)
        parts = []
        for buffer, starts, weights in mix.parts(mix.weights):
            # Where no state is stored, any burn-in is better than none.
            shortens = buffer is not own or model._recurrence.has_critics
            reading = model.burn_in, model.gamma, model._vec_normalize_env
            part = buffer.read(starts, weights, *reading, shortens_burn_in=shortens)
            parts.append(part if buffer is own else batches.as_demonstrations(part, own.states.shape[2:]))
        sequences = batches.joined_sequences(parts)
        self._is_real = sequences.is_real
        return model._reward_scaling.applied_to(sequences)

    def update_priorities(self, errors: np.ndarray) -> None:
        if self.model.prioritized_replay and self._mix is not None:
            for buffer, starts, part in self._mix.parts(sequence_errors(self._for_priorities(errors), self._is_real)):
                buffer.update_priorities(starts, part, self._eps())


class DQfDSampler(Sampler):
    """Draws a ``DemoBatch``. It always needs demonstrations, and keeps them if the option is set to ``None``."""

    def has_demonstrations(self) -> bool:
        return True

    def _go_on_without_demonstrations(self) -> None:
        raise OptionError(
            f"{type(self.model).__name__} needs demonstrations. Pass demonstrations= to it or to load(), set "
            "model.demonstrations, or give a command --set demonstrations=FILE."
        )

    def _require_mixable(self, own: Any) -> None:
        if not isinstance(own, ExtReplayBuffer) or own._hindsight is not None:
            raise OptionError("Demonstrations cannot be mixed with a custom or a hindsight replay buffer.")

    def _expert_eps(self) -> float:
        return float(self.model.demo_priority_bonus)

    def _share(self) -> float | None:
        return 1 if self.model._n_pretrained < self.model.pretrain_steps else super()._share()

    def draw(self, size: int) -> Any:
        model, mix = self.model, self._draw_mix(size)
        assert mix is not None
        reading = model._vec_normalize_env, model.use_action_masks
        one_step, n_step = (batches.read_transitions(mix, *reading, n_steps) for n_steps in (1, model.n_steps))
        return model._reward_scaling.applied_to(batches.DemoBatch(one_step, n_step, len(mix.slots[0])))
