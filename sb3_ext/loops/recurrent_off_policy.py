"""Acting with an LSTM off-policy, and running networks along replayed sequences."""

from functools import partial
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.noise import ActionNoise
from torch import Tensor

from sb3_ext._errors import OptionError, reporting_nan_outputs
from sb3_ext.buffers.batches import History, Sequences
from sb3_ext.features.recurrence import Recurrence
from sb3_ext.functional.observations import map_parts
from sb3_ext.policies.lstm import Latents, RecurrentNetwork, State

_BUFFER_OPTIONS = ("replay_buffer_class", "replay_buffer_kwargs", "optimize_memory_usage")


class OffPolicyRecurrence(Recurrence):
    @property
    def has_critics(self) -> bool:
        """Critics do not run while acting, so replay holds no state for them."""
        return hasattr(self.model, "critic")

    def check_options(self) -> None:
        model = self.model
        if given := [name for name in _BUFFER_OPTIONS if getattr(model, name)]:
            raise OptionError(f"{given[0]} cannot be used with {type(model).__name__}, which replays sequences.")
        super().check_options()

    def stored_shape(self) -> tuple[int, ...]:
        """Return the shape of the state that replay holds for each step."""
        return 2, *self._shapes()[0]

    def sample_action(
        self, learning_starts: int, action_noise: ActionNoise | None, masks: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the actions for the env and for replay. The policy always runs, so that its state moves on."""
        model = self.model
        self._before_step = self._present_state()
        legal = {} if masks is None else {"action_masks": masks}  # An override of `predict` may not take them.
        with reporting_nan_outputs():
            actions, state = model.predict(model._last_obs, self._before_step, **legal)
        if model.num_timesteps < learning_starts and not (model.use_sde and model.use_sde_at_warmup):
            actions = model._random_actions(model.n_envs, masks)
        if model._is_continuous:
            actions, stored = model._with_noise(model.policy.scale_action(actions), action_noise)
            actions, stored = model._rounded(actions) if model._offsets.is_irregular_box else (actions, stored)
        else:
            stored = model._offsets.actions_to_network(actions)
        if (encoder := model.policy._action_encoder) is not None:
            state = *state[:2], encoder.from_replay(stored.reshape(1, model.n_envs, -1))
        self._state = state
        return actions, stored

    def store_state(self, buffer: Any, dones: np.ndarray) -> None:
        """Give the row that is about to be added the state that its actions were chosen from."""
        buffer.states[buffer.pos] = np.moveaxis(np.array(self._before_step[:2]), 2, 0)
        self.model._last_episode_starts = dones

    def unroll(self, network: RecurrentNetwork, sequences: Sequences, *, from_zeros: bool = False) -> Tensor:
        """Return the network's latents along the sequences, after a burn-in without gradient.

        :param from_zeros: ignore the stored states, which are those of the network that acted
        """
        start = self._stored_state(sequences.history.states, from_zeros)
        lengths = sequences.burn_in.lengths
        # Only sequences near an episode's start have a shorter burn-in, so there is usually one length.
        for length in np.unique(lengths[lengths > 0]).tolist():
            rows = np.flatnonzero(lengths == length)
            state = self._stored_state(sequences.burn_in.states[rows], from_zeros)
            with torch.no_grad():
                _, refreshed = self._encode(network, sequences.burn_in, (rows, slice(length)), state)
            for part, fresh in zip(start, refreshed, strict=True):
                part[:, rows] = fresh
        return self._encode(network, sequences.history, slice(None), start)[0]

    def latents(
        self, network: RecurrentNetwork, sequences: Sequences, *, from_zeros: bool = False
    ) -> tuple[Latents, Latents]:
        """Return the network's inputs in place of the observations of ``sequences.steps``, and of the next ones."""
        latents, (rows, times) = self.unroll(network, sequences, from_zeros=from_zeros), sequences.is_real.nonzero()
        return Latents(latents[rows, times]), Latents(latents.detach()[rows, sequences.bootstrap_times])

    def _stored_state(self, stored: np.ndarray, as_zeros: bool) -> State:
        states = np.moveaxis(np.zeros_like(stored) if as_zeros else stored, 0, 2).copy()
        hidden, cell = torch.as_tensor(states, device=self.model.device)
        return hidden, cell

    def _encode(self, network: RecurrentNetwork, history: History, index: Any, state: State) -> tuple[Tensor, State]:
        model, actions = self.model, None
        tensor = partial(torch.as_tensor, device=model.device)
        observations = map_parts(lambda part: tensor(part[index]), history.observations)
        if (encoder := model.policy._action_encoder) is not None:
            actions = tensor(encoder.from_replay(history.previous_actions[index]) * ~history.is_first[index][..., None])
        return network.encode(model._offsets.observations_to_network(observations), state, actions)
