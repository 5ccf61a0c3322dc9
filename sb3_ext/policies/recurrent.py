"""Q-networks with an LSTM. Saved models name these classes and this module, so neither may move."""

from typing import Any

import numpy as np
from stable_baselines3.common.torch_layers import create_mlp
from stable_baselines3.common.type_aliases import PyTorchObs
from stable_baselines3.dqn.policies import CnnPolicy, DQNPolicy, MultiInputPolicy, QNetwork
from torch import Tensor, nn

from sb3_ext.policies.lstm import RecurrentNetwork, RecurrentPolicy, State, make_lstm


class RecurrentQNetwork(RecurrentNetwork, QNetwork):
    """A features extractor, an LSTM, and ``q_net``, which takes both the features and the LSTM's output."""

    def __init__(self, *, lstm_hidden_size: int, n_lstm_layers: int, action_width: int = 0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.lstm = make_lstm(self.features_dim, lstm_hidden_size, n_lstm_layers, action_width)
        width, actions = self.features_dim + lstm_hidden_size, int(self.action_space.n)
        self.q_net = nn.Sequential(*create_mlp(width, actions, self.net_arch, self.activation_fn))


class RecurrentDQNPolicy(RecurrentPolicy, DQNPolicy):
    """Takes ``DQNPolicy``'s arguments. ``net_arch`` shapes the layers after the LSTM.

    :param lstm_hidden_size: the width of the LSTM
    :param n_lstm_layers: the number of stacked LSTM layers
    """

    q_net: RecurrentQNetwork
    q_net_target: RecurrentQNetwork

    def __init__(self, *args: Any, lstm_hidden_size: int = 64, n_lstm_layers: int = 1, **kwargs: Any) -> None:
        super().__init__(*args, lstm_hidden_size=lstm_hidden_size, n_lstm_layers=n_lstm_layers, **kwargs)

    def make_q_net(self) -> RecurrentQNetwork:
        arguments = self._update_features_extractor(self.net_args)
        return RecurrentQNetwork(**self._lstm_kwargs(), **arguments).to(self.device)

    def starting_state(self, state: Any, episode_start: np.ndarray | None, count: int) -> np.ndarray:
        """Return the LSTM's state as ``(2, layers, count, width)``, with zeros for each episode that starts."""
        return np.array(super()._starting_state(state, episode_start, count)[:2])

    def _starting_state(self, state: Any, episode_start: np.ndarray | None, count: int) -> tuple[np.ndarray, ...]:
        """It goes through the public method, which a subclass may override."""
        action = super()._starting_state(state, episode_start, count)[2:] if self._action_encoder else ()
        return *self.starting_state(state, episode_start, count), *action

    def _step(
        self, observations: PyTorchObs, state: State, previous_actions: Tensor | None, deterministic: bool
    ) -> tuple[Tensor, State]:
        latents, state = self.q_net.encode_step(observations, state, previous_actions)
        return self.q_net.q_net(latents.values).argmax(dim=1), state


class RecurrentDQNCnnPolicy(RecurrentDQNPolicy, CnnPolicy):
    """``RecurrentDQNPolicy`` for images."""


class RecurrentDQNMultiInputPolicy(RecurrentDQNPolicy, MultiInputPolicy):
    """``RecurrentDQNPolicy`` for Dict observations."""
