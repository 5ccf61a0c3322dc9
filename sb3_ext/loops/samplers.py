"""Drawing batches from replay and updating their priorities: transitions, sequences, or a mix with demonstrations."""

from typing import Any

import numpy as np
from stable_baselines3.common.buffers import ReplayBuffer

from sb3_ext._errors import OptionError
from sb3_ext.buffers import adapter
from sb3_ext.buffers.replay import ExtReplayBuffer
from sb3_ext.demonstrations import batches
from sb3_ext.demonstrations.checking import as_buffer
from sb3_ext.functional.critics import LOSS_ADJUSTED
from sb3_ext.functional.windows import sequence_errors
from sb3_ext.loops.replay_setup import ReplaySetup


class Sampler(ReplaySetup):
    """Draws a ``Batch`` of transitions, uniformly or by priority, from any kind of replay buffer."""

    def sources(self) -> list[ReplayBuffer]:
        """Return the buffers that batches are drawn from."""
        return [self.buffer()]

    def draw(self, size: int) -> Any:
        model = self.model
        buffer, normalizer, masked = model.replay_buffer, model._vec_normalize_env, model.use_action_masks
        engine = model._backend_choice.engine
        # Where the stored arrays need no processing, the fused backend reads the same samples with a kernel.
        if engine is not None and not masked and (reader := engine.reader(buffer, size, normalizer)):
            batch, self._indices = reader.draw(model.gamma, model._reward_scaling.scale(), reads=model._is_curious)
            return batch
        batch, self._indices = adapter.draw_batch(buffer, size, model.gamma, normalizer, masked=masked)
        return model._reward_scaling.applied_to(batch)

    def update_priorities(self, errors: np.ndarray) -> None:
        """:param errors: the absolute TD error of each sample of the last batch"""
        if self._indices is not None:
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
        spaces = model.observation_space, model.action_space
        return SequenceReplayBuffer(model.buffer_size, *spaces, model.device, model.n_envs, model._state_shape())

    def buffer(self) -> Any:
        model, buffer = self.model, self.model.replay_buffer
        if not hasattr(buffer, "_holds_sequences") or buffer.states.shape[2:] != model._state_shape():
            raise OptionError("The replay buffer does not hold sequences with the states of an LSTM of this size.")
        if buffer.buffer_size < model.sequence_length:
            raise OptionError(f"buffer_size must hold sequence_length={model.sequence_length} steps for each env.")
        model._masks.allocate(buffer)
        alpha = model.prioritized_replay_alpha if model.prioritized_replay else 0.0
        buffer.configure(model.sequence_length, model.n_steps, alpha, self._beta())
        return buffer

    def draw(self, size: int) -> Any:
        model, buffer = self.model, self.model.replay_buffer
        self._indices, weights = buffer.draw(size)
        sequences = buffer.read(self._indices, weights, model.burn_in, model.gamma, model._vec_normalize_env)
        self._is_real = sequences.is_real
        return model._reward_scaling.applied_to(sequences)

    def update_priorities(self, errors: np.ndarray) -> None:
        if self.model.prioritized_replay:
            per_sequence = sequence_errors(self._for_priorities(errors), self._is_real)
            self.model.replay_buffer.update_priorities(self._indices, per_sequence, self._eps())


class DemonstrationSampler(Sampler):
    """Draws a ``DemoBatch`` from the expert's buffer and the agent's own.

    The expert's buffer is an attribute of the agent's, so that saving the one saves both, with their priorities.
    """

    source: Any = None
    """The value of ``model.demonstrations`` that the expert's buffer stands for."""

    def _needs_our_buffer(self) -> bool:
        return True

    def expert_buffer(self) -> ExtReplayBuffer:
        model, own = self.model, self.buffer()
        if not isinstance(own, ExtReplayBuffer) or own._hindsight is not None:
            raise OptionError("Demonstrations cannot be mixed with a custom or a hindsight replay buffer.")
        given, masked = model.demonstrations, model.use_action_masks
        if own._expert is None or self._is_new(given):
            if given is None:
                raise OptionError(
                    f"{type(model).__name__} needs demonstrations. Pass demonstrations= to it or to load(), set "
                    "model.demonstrations, or give a command --set demonstrations=FILE."
                )
            own._expert = as_buffer(given, model.observation_space, model.action_space, masked)
        self.source = given
        if masked and own._expert._masks is None:
            raise OptionError("use_action_masks=True cannot train on demonstrations that were read without masks.")
        alpha, bonus = model.prioritized_replay_alpha, model.demo_priority_bonus
        own._expert._configure(model.n_steps, model.gamma, own._prioritized, alpha, own.beta, bonus)
        return own._expert

    def sources(self) -> list[ReplayBuffer]:
        return [self.expert_buffer(), self.buffer()]

    def _is_new(self, given: Any) -> bool:
        is_same_name = isinstance(given, str) and isinstance(self.source, str) and given == self.source
        return not (given is None or given is self.source or is_same_name)

    def draw(self, size: int) -> Any:
        model = self.model
        self._buffers = [self.expert_buffer(), model.replay_buffer]
        self._slots, weights = batches.draw(self._buffers[0], self._buffers[1], size, model._expert_share())
        drawn = batches.read(self._buffers, self._slots, weights, model._vec_normalize_env, model.use_action_masks)
        return model._reward_scaling.applied_to(drawn)

    def update_priorities(self, errors: np.ndarray) -> None:
        parts = np.split(self._for_priorities(errors), [len(self._slots[0])])
        for buffer, slots, part in zip(self._buffers, self._slots, parts, strict=True):
            buffer.update_priorities(slots, part)
