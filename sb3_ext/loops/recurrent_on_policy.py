"""Acting with LSTMs on-policy, and training on a rollout's sequences from their stored states."""

from collections.abc import Callable, Iterator
from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.type_aliases import PyTorchObs
from torch import Tensor

from sb3_ext._errors import OptionError
from sb3_ext._patches import any_foreign
from sb3_ext.buffers import ring, rollout_sequences, rollouts
from sb3_ext.buffers.batches import Minibatch, map_arrays
from sb3_ext.buffers.rollout_sequences import RolloutSequences
from sb3_ext.features.recurrence import Recurrence
from sb3_ext.functional.observations import Observations, map_parts
from sb3_ext.loops.torch_engine import TorchOnPolicyEngine
from sb3_ext.policies.recurrent_ppo import SequenceInputs


class OnPolicyRecurrence(Recurrence):
    """The critic runs while acting too. A state is its hidden and cell states, followed by the policy's state."""

    _stored: tuple[np.ndarray, ...] = ()
    """The state before each step of the rollout. Each part is ``(step, env, rows, width)``."""

    def _shapes(self) -> list[tuple[int, int]]:
        return [*(shapes := super()._shapes())[:2], *shapes]

    def _starting_state(self, earlier: Any, starts: np.ndarray) -> tuple[np.ndarray, ...]:
        if earlier is None:
            return tuple(np.zeros((rows, len(starts), width), np.float32) for rows, width in self._shapes())
        return tuple(np.where(starts[:, None], np.float32(0), part) for part in earlier)

    def check_buffer(self, buffer: RolloutBuffer) -> None:
        if any_foreign(type(buffer).get, type(buffer)._get_samples):
            raise OptionError(
                f"{type(self.model).__name__} draws whole sequences itself, and so cannot use the get() or "
                f"_get_samples() of {type(buffer).__name__}."
            )

    def start_step(self) -> tuple[np.ndarray, ...]:
        """Return the state to act from, and store it for the rollout buffer's next row."""
        state, buffer = self._present_state(), self.model.rollout_buffer
        size = buffer.buffer_size, buffer.n_envs
        if not self._stored or self._stored[0].shape[:2] != size:
            self._stored = tuple(np.zeros((*size, *shape), np.float32) for shape in self._shapes())
        for stored, part in zip(self._stored, state, strict=True):
            stored[buffer.pos % buffer.buffer_size] = part.swapaxes(0, 1)
        return state

    def end_step(self, lstm_states: list[np.ndarray], actions: np.ndarray) -> None:
        """:param lstm_states: the critic's two, and then the actor's"""
        model, state = self.model, lstm_states[2:]
        if model.previous_action:
            state = model.policy._with_action(state, model._action_translator()(actions))
        self._state = *lstm_states[:2], *state

    def step_inputs(self, observations: Observations, env: int | None) -> SequenceInputs:
        """Return the inputs for ``_last_obs``, or for the final observation of the episode that this env has ended."""
        state = self._present_state() if env is None else [part[:, env : env + 1] for part in self._state]
        return as_inputs(observations, state)

    def sequence_inputs(self, observations: Any, sequences: RolloutSequences) -> SequenceInputs:
        firsts = as_inputs(
            observations, [ring.take(part, sequences.first_slots).swapaxes(0, 1) for part in self._stored]
        )
        actions = ring.take(self._stored[-1], sequences.slots)[:, 0] if self.model.previous_action else None
        return firsts._replace(previous_actions=actions, is_real=sequences.is_real)

    def cut(self, buffer: RolloutBuffer) -> RolloutSequences:
        return rollout_sequences.cut(buffer, self.model.sequence_length)

    def evaluate_rollout(self, buffer: RolloutBuffer, critic: Callable[[Any], np.ndarray]) -> np.ndarray:
        """Return the value of each step as training would compute it, ``(step, env)``. A reset step gets 0."""
        values = np.zeros((buffer.buffer_size, buffer.n_envs), np.float32)
        observations = rollouts.flattened_array(buffer, "observations")
        for chunk in self.cut(buffer).split(rollouts.CHUNK_SIZE):
            steps = map_parts(itemgetter(rollouts.flattened_order(buffer, chunk.slots)), observations)
            values.put(chunk.slots, critic(self.sequence_inputs(steps, chunk)))
        return values


def as_inputs(observations: Any, state: Any) -> SequenceInputs:
    critic_hidden, critic_cell, hidden, cell, *action = state
    return SequenceInputs(
        observations, action[0][0] if action else None, None, (hidden, cell), (critic_hidden, critic_cell)
    )


class RecurrentEngine(TorchOnPolicyEngine):
    """Its ``values`` takes ``SequenceInputs``, and its minibatches have ``sequences``."""

    def _tensors(self, observations: Observations | SequenceInputs) -> Any:
        if not isinstance(observations, SequenceInputs):
            return super()._tensors(observations)
        return self._on_device(observations._replace(observations=super()._tensors(observations.observations)))

    def _on_device(self, inputs: SequenceInputs) -> SequenceInputs:
        tensor = partial(torch.as_tensor, device=self._model.device)
        actions, is_real = (
            None if each is None else tensor(each) for each in (inputs.previous_actions, inputs.is_real)
        )
        actor, critic = (
            tuple(tensor(part).contiguous() for part in state) for state in (inputs.actor_state, inputs.critic_state)
        )
        return SequenceInputs(inputs.observations, actions, is_real, actor, critic)

    def act(
        self, observations: Observations, value_scale: float, mask_bias: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        recurrence: OnPolicyRecurrence = self._model._recurrence
        inputs: Any = as_inputs(observations, recurrence.start_step())
        actions, values, log_probs = super().act(inputs, value_scale, mask_bias)
        recurrence.end_step([part.cpu().numpy() for part in self._next_states], actions)
        return actions, values, log_probs

    def _forward(self, observations: PyTorchObs) -> Any:
        *outputs, actor_state, critic_state = self._policy._act(observations)
        self._next_states = *critic_state, *actor_state
        return outputs

    def _draw(
        self, buffer: RolloutBuffer, size: int, value_scale: float, extras: dict[str, np.ndarray]
    ) -> Iterator[Minibatch[Tensor]]:
        recurrence: OnPolicyRecurrence = self._model._recurrence
        sequences, start = recurrence.cut(buffer).shuffled(), 0
        steps = rollouts.read_steps(buffer, sequences.slots, value_scale, extras)
        for part in sequences.split(size):
            rows = slice(start, start := start + len(part.slots))
            minibatch = map_arrays(steps, lambda array, rows=rows: buffer.to_torch(array[rows]))  # type: ignore[misc]
            yield minibatch._replace(sequences=self._on_device(recurrence.sequence_inputs(None, part)))
