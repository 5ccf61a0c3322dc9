"""SAC's and TD3's networks with LSTMs. Saved models name these classes and this module, so neither may move.

As in Ni et al. (2022), the actor has one LSTM and the critics share another. The present features go both through it
and around it, and a critic's action only around it.
"""

from typing import Any

from stable_baselines3.common.policies import ContinuousCritic
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.type_aliases import PyTorchObs
from stable_baselines3.sac import policies as sac
from stable_baselines3.td3 import policies as td3
from torch import Tensor

from sb3_ext._errors import OptionError
from sb3_ext.policies.lstm import RecurrentNetwork, RecurrentPolicy, State, initialize_lstm, make_lstm


class _WithLSTM(RecurrentNetwork):
    def __init__(
        self, *, features_dim: int, lstm_hidden_size: int, n_lstm_layers: int, action_width: int, **kwargs: Any
    ) -> None:
        super().__init__(features_dim=features_dim + lstm_hidden_size, **kwargs)  # type: ignore[call-arg]
        self.lstm = make_lstm(features_dim, lstm_hidden_size, n_lstm_layers, action_width)
        initialize_lstm(self.lstm)
        self._sizes = {"lstm_hidden_size": lstm_hidden_size, "n_lstm_layers": n_lstm_layers}
        self._sizes |= {"features_dim": features_dim, "action_width": action_width}

    def _get_constructor_parameters(self) -> dict[str, Any]:
        return super()._get_constructor_parameters() | self._sizes


class RecurrentCritic(_WithLSTM, ContinuousCritic):
    """The Q-networks, behind one LSTM."""


class RecurrentSACActor(_WithLSTM, sac.Actor):
    """A squashed Gaussian actor behind an LSTM."""


class RecurrentTD3Actor(_WithLSTM, td3.Actor):
    """A deterministic actor behind an LSTM."""


class _ActorCriticPolicy(RecurrentPolicy):
    _actor_class: type[_WithLSTM]
    actor: Any
    actor_kwargs: dict[str, Any]
    critic_kwargs: dict[str, Any]

    def make_actor(self, features_extractor: BaseFeaturesExtractor | None = None) -> Any:
        return self._make(self._actor_class, self.actor_kwargs, features_extractor)

    def make_critic(self, features_extractor: BaseFeaturesExtractor | None = None) -> Any:
        if self.critic_kwargs["share_features_extractor"]:
            raise OptionError("A recurrent actor and its critics cannot have share_features_extractor=True.")
        return self._make(RecurrentCritic, self.critic_kwargs, features_extractor)

    def _make(self, cls: type[_WithLSTM], kwargs: dict[str, Any], extractor: BaseFeaturesExtractor | None) -> Any:
        return cls(**self._lstm_kwargs(), **self._update_features_extractor(kwargs, extractor)).to(self.device)

    def _step(
        self, observations: PyTorchObs, state: State, previous_actions: Tensor | None, deterministic: bool
    ) -> tuple[Tensor, State]:
        latents, state = self.actor.encode_step(observations, state, previous_actions)
        return self._predict(latents, deterministic), state


class RecurrentSACPolicy(_ActorCriticPolicy, sac.SACPolicy):
    """Takes ``SACPolicy``'s arguments, and ``RecurrentDQNPolicy``'s ``lstm_hidden_size`` and ``n_lstm_layers``."""

    _actor_class = RecurrentSACActor


class RecurrentSACCnnPolicy(RecurrentSACPolicy, sac.CnnPolicy):
    """``RecurrentSACPolicy`` for images."""


class RecurrentSACMultiInputPolicy(RecurrentSACPolicy, sac.MultiInputPolicy):
    """``RecurrentSACPolicy`` for Dict observations."""


class RecurrentTD3Policy(_ActorCriticPolicy, td3.TD3Policy):
    """Takes ``TD3Policy``'s arguments, and ``RecurrentDQNPolicy``'s ``lstm_hidden_size`` and ``n_lstm_layers``."""

    _actor_class = RecurrentTD3Actor


class RecurrentTD3CnnPolicy(RecurrentTD3Policy, td3.CnnPolicy):
    """``RecurrentTD3Policy`` for images."""


class RecurrentTD3MultiInputPolicy(RecurrentTD3Policy, td3.MultiInputPolicy):
    """``RecurrentTD3Policy`` for Dict observations."""
