"""Q-networks with an LSTM. Saved models name these classes and this module, so neither may move."""

from typing import Any, TypeAlias

import numpy as np
import torch
from stable_baselines3.common.torch_layers import create_mlp
from stable_baselines3.common.type_aliases import PyTorchObs
from stable_baselines3.dqn.policies import CnnPolicy, DQNPolicy, MultiInputPolicy, QNetwork
from torch import Tensor, nn

from sb3_ext._options import COUNT, check_values
from sb3_ext.functional.observations import Observations, map_parts, named_parts

State: TypeAlias = tuple[Tensor, Tensor]
"""An LSTM's hidden and cell states, each ``(layers, batch, width)``."""


class RecurrentQNetwork(QNetwork):
    """A features extractor, an LSTM, and ``q_net``, which takes both the features and the LSTM's output."""

    def __init__(self, *, lstm_hidden_size: int, n_lstm_layers: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.lstm = nn.LSTM(*map(int, (self.features_dim, lstm_hidden_size, n_lstm_layers)), batch_first=True)
        width, actions = self.features_dim + lstm_hidden_size, int(self.action_space.n)
        self.q_net = nn.Sequential(*create_mlp(width, actions, self.net_arch, self.activation_fn))

    def encode(self, observations: PyTorchObs, state: State | None) -> tuple[Tensor, State]:
        """Return the inputs of ``q_net`` for ``(batch, time, ...)`` observations, and the LSTM's final state."""
        shape = named_parts(observations)[0][1].shape[:2]
        flat: Any = map_parts(lambda part: part.flatten(0, 1), observations)
        features = self.extract_features(flat, self.features_extractor).unflatten(0, shape)
        outputs, next_state = self.lstm(features, state)
        return torch.cat([features, outputs], dim=2), next_state

    def unroll(self, observations: PyTorchObs, state: State | None) -> Tensor:
        """Return the action values along sequences, ``(batch, time, actions)``."""
        values: Tensor = self.q_net(self.encode(observations, state)[0])
        return values

    def step(self, observations: PyTorchObs, state: State | None) -> tuple[Tensor, State]:
        """Return the action values for one observation per row, ``(batch, actions)``, and the next state."""
        inputs, state = self.encode(map_parts(lambda part: part[:, None], observations), state)
        return self.q_net(inputs[:, 0]), state

    def forward(self, obs: PyTorchObs) -> Tensor:
        """Return the action values at an episode's first step."""
        return self.step(obs, None)[0]


class RecurrentDQNPolicy(DQNPolicy):
    """Takes ``DQNPolicy``'s arguments. ``net_arch`` shapes the layers after the LSTM.

    :param lstm_hidden_size: the width of the LSTM
    :param n_lstm_layers: the number of stacked LSTM layers
    """

    q_net: RecurrentQNetwork
    q_net_target: RecurrentQNetwork

    def __init__(self, *args: Any, lstm_hidden_size: int = 64, n_lstm_layers: int = 1, **kwargs: Any) -> None:
        self._lstm_shape = {"lstm_hidden_size": lstm_hidden_size, "n_lstm_layers": n_lstm_layers}
        check_values(dict.fromkeys(self._lstm_shape, COUNT), self._lstm_shape)
        super().__init__(*args, **kwargs)

    def make_q_net(self) -> RecurrentQNetwork:
        return RecurrentQNetwork(**self._lstm_shape, **self._update_features_extractor(self.net_args)).to(self.device)

    def starting_state(self, state: Any, episode_start: np.ndarray | None, count: int) -> np.ndarray:
        """Return the given state as ``(2, layers, count, width)``, with zeros for each episode that starts."""
        shape = (2, self.q_net.lstm.num_layers, count, self.q_net.lstm.hidden_size)
        fresh = np.zeros(shape, np.float32) if state is None else np.array(state, np.float32)
        starts = np.zeros(count, bool) if episode_start is None else np.atleast_1d(episode_start).astype(bool)
        if fresh.shape != shape or starts.shape != (count,):
            raise ValueError(
                f"For {count} observation(s), state must be a pair of arrays of the shape {shape[1:]} and "
                f"episode_start must hold {count} flag(s); got {fresh.shape[1:]} and {starts.size}."
            )
        fresh[:, :, starts] = 0
        return fresh

    def predict(
        self,
        observation: Observations,
        state: tuple[np.ndarray, ...] | None = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool = False,
    ) -> tuple[np.ndarray, tuple[np.ndarray, ...]]:
        """Return the greedy actions, and the state to pass to the next call."""
        if self.training:
            self.set_training_mode(False)
        observations, is_batch = self.obs_to_tensor(observation)
        start = self.starting_state(state, episode_start, len(named_parts(observations)[0][1]))
        hidden, cell = torch.as_tensor(start, device=self.q_net.lstm.weight_ih_l0.device)  # type: ignore[arg-type]
        with torch.no_grad():
            values, next_state = self.q_net.step(observations, (hidden, cell))
        actions = values.argmax(dim=1).cpu().numpy()
        return actions if is_batch else actions.squeeze(0), tuple(part.cpu().numpy() for part in next_state)

    def _get_constructor_parameters(self) -> dict[str, Any]:
        return {**super()._get_constructor_parameters(), **self._lstm_shape}


class RecurrentDQNCnnPolicy(RecurrentDQNPolicy, CnnPolicy):
    """``RecurrentDQNPolicy`` for images."""


class RecurrentDQNMultiInputPolicy(RecurrentDQNPolicy, MultiInputPolicy):
    """``RecurrentDQNPolicy`` for Dict observations."""
