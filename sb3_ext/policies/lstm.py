"""What all recurrent networks and policies share."""

import math
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.policies import BaseModel, BasePolicy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.type_aliases import PyTorchObs
from torch import Tensor, nn

from sb3_ext._options import COUNT, FLAG, check_values
from sb3_ext.functional.observations import Observations, map_parts, named_parts, refuse_reset_result
from sb3_ext.policies.offsets import Offsets
from sb3_ext.policies.previous_action import ActionEncoder

State: TypeAlias = tuple[Tensor, Tensor]
"""An LSTM's hidden and cell states, each ``(layers, batch, width)``."""


class Latents(NamedTuple):
    """What ``encode`` gave for some steps. A recurrent network takes this wherever SB3's takes observations."""

    values: Tensor


def make_lstm(features_dim: int, lstm_hidden_size: int, n_lstm_layers: int, action_width: int) -> nn.LSTM:
    return nn.LSTM(int(features_dim + action_width), int(lstm_hidden_size), int(n_lstm_layers), batch_first=True)


@torch.no_grad()
def initialize_lstm(lstm: nn.LSTM) -> None:
    """Scale the input weights by their fan-in. torch goes by the width, so that a few inputs hardly move the state."""
    for name, weight in lstm.named_parameters():
        if name.startswith("weight_ih"):
            weight.normal_(0, 1 / math.sqrt(weight.shape[1]))
        elif name.startswith("weight_hh"):
            for gate in weight.chunk(4):
                nn.init.orthogonal_(gate)
        else:
            weight.zero_()


def run_lstm(
    lstm: nn.LSTM, features: Tensor, state: State | None, previous_actions: Tensor | None
) -> tuple[Tensor, State]:
    """Return ``(batch, time, ...)`` features with the LSTM's outputs beside them, and the LSTM's final state."""
    inputs = features
    if action_width := lstm.input_size - features.shape[2]:
        if previous_actions is None:
            previous_actions = features.new_zeros(*features.shape[:2], action_width)
        inputs = torch.cat([features, previous_actions], dim=2)
    outputs, next_state = lstm(inputs, state)
    return torch.cat([features, outputs], dim=2), next_state


class RecurrentNetwork(BaseModel):
    """It comes before one of SB3's networks, and puts an LSTM between its features extractor and its layers.

    The network's own methods take ``Latents``. Given observations, they treat each as an episode's first.
    """

    lstm: nn.LSTM
    features_extractor: BaseFeaturesExtractor

    def encode(
        self, observations: PyTorchObs, state: State | None, previous_actions: Tensor | None = None
    ) -> tuple[Tensor, State]:
        """Return the layers' inputs for ``(batch, time, ...)`` observations, and the LSTM's final state."""
        shape = named_parts(observations)[0][1].shape[:2]
        flat: Any = map_parts(lambda part: part.flatten(0, 1), observations)
        features = super().extract_features(flat, self.features_extractor).unflatten(0, shape)
        return run_lstm(self.lstm, features, state, previous_actions)

    def encode_step(
        self, observations: PyTorchObs, state: State | None, previous_actions: Tensor | None = None
    ) -> tuple[Latents, State]:
        """Do the same for one step of each row."""
        previous_actions = None if previous_actions is None else previous_actions[:, None]
        latents, state = self.encode(map_parts(lambda part: part[:, None], observations), state, previous_actions)
        return Latents(latents[:, 0]), state

    def extract_features(self, obs: PyTorchObs | Latents, features_extractor: BaseFeaturesExtractor) -> Tensor:
        return (obs if isinstance(obs, Latents) else self.encode_step(obs, None)[0]).values


class RecurrentPolicy(BasePolicy):
    """It comes before one of SB3's policies, and gives it the ``predict`` of sb3-contrib's recurrent ones.

    A state is the acting LSTM's hidden and cell states, and with ``previous_action`` the encoded last action too.
    """

    # Only a policy with `previous_action` has these.
    _action_encoder: ActionEncoder | None = None
    _offsets: Offsets

    def __init__(
        self,
        observation_space: spaces.Space[Any],
        action_space: spaces.Space[Any],
        *args: Any,
        lstm_hidden_size: int = 64,
        n_lstm_layers: int = 1,
        previous_action: bool = False,
        **kwargs: Any,
    ) -> None:
        self._lstm_shape = {"lstm_hidden_size": lstm_hidden_size, "n_lstm_layers": n_lstm_layers}
        check_values(dict.fromkeys(self._lstm_shape, COUNT), self._lstm_shape)
        check_values({"previous_action": FLAG}, {"previous_action": previous_action})
        if previous_action:
            self._action_encoder, self._offsets = ActionEncoder(action_space), Offsets(observation_space, action_space)
        super().__init__(observation_space, action_space, *args, **kwargs)

    def _lstm_kwargs(self) -> dict[str, int]:
        """Return the arguments of ``make_lstm`` that all the policy's networks share."""
        return {**self._lstm_shape, "action_width": self._action_encoder.width if self._action_encoder else 0}

    def _step(
        self, observations: PyTorchObs, state: State, previous_actions: Tensor | None, deterministic: bool
    ) -> tuple[Tensor, State]:
        """Return what ``_predict`` does, but from this state, and the next state."""
        raise NotImplementedError

    def _state_shapes(self) -> list[tuple[int, int]]:
        """Return the shape of each part of a state, without its middle axis, which is the batch."""
        layers, width = int(self._lstm_shape["n_lstm_layers"]), int(self._lstm_shape["lstm_hidden_size"])
        return [(layers, width)] * 2 + ([(1, self._action_encoder.width)] if self._action_encoder else [])

    def _starting_state(self, state: Any, episode_start: np.ndarray | None, count: int) -> tuple[np.ndarray, ...]:
        """Return a copy of the state, with zeros for each episode that starts."""
        shapes = [(rows, count, width) for rows, width in self._state_shapes()]
        parts = [np.array(part, np.float32) for part in (map(np.zeros, shapes) if state is None else state)]
        starts = np.zeros(count, bool) if episode_start is None else np.atleast_1d(episode_start).astype(bool)
        if (found := [part.shape for part in parts]) != shapes or starts.shape != (count,):
            action = f", then the previous action of the shape {shapes[2]}," if self._action_encoder else ""
            raise ValueError(
                f"For {count} observation(s), state must be a pair of arrays of the shape {shapes[0]}{action} and "
                f"episode_start must hold {count} flag(s); got {', '.join(map(str, found))} and {starts.size}."
            )
        for part in parts:
            part[:, starts] = 0
        return tuple(parts)

    def _with_action(self, state: Any, actions: np.ndarray) -> tuple[np.ndarray, ...]:
        """Return the state after the env has taken these actions, which are in its own numbers."""
        if self._action_encoder is None:
            return tuple(state)
        encoded = self._action_encoder.from_env(np.reshape(actions, (1, state[0].shape[1], -1)))
        return state[0], state[1], encoded.astype(np.float32)

    def predict(
        self,
        observation: Observations,
        state: tuple[np.ndarray, ...] | None = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool = False,
    ) -> tuple[np.ndarray, tuple[np.ndarray, ...]]:
        """Return the actions, and the state to pass to the next call."""
        refuse_reset_result(observation)
        if self.training:
            self.set_training_mode(False)
        observations, is_batch = self.obs_to_tensor(observation)
        first = named_parts(observations)[0][1]
        start = self._starting_state(state, episode_start, len(first))
        hidden, cell, *action = (torch.as_tensor(part, device=first.device) for part in start)
        with torch.no_grad():
            outputs, end = self._step(observations, (hidden, cell), action[0][0] if action else None, deterministic)
        actions, space = outputs.cpu().numpy().reshape(-1, *self.action_space.shape or ()), self.action_space
        if isinstance(space, spaces.Box):
            actions = self.unscale_action(actions) if self.squash_output else actions.clip(space.low, space.high)
        state = tuple(part.cpu().numpy() for part in end)
        if self._action_encoder is not None:
            state = self._with_action(state, self._offsets.actions_to_env(actions))
        return actions if is_batch else actions.squeeze(0), state

    def _get_constructor_parameters(self) -> dict[str, Any]:
        previous_action = {"previous_action": True} if self._action_encoder else {}
        return {**super()._get_constructor_parameters(), **self._lstm_shape, **previous_action}
