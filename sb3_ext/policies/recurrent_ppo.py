"""SB3's actor-critic policy with LSTMs. Saved models name these classes and this module, so neither may move."""

from typing import Any, NamedTuple, TypeAlias

from stable_baselines3.common.distributions import Distribution
from stable_baselines3.common.policies import ActorCriticCnnPolicy, ActorCriticPolicy, MultiInputActorCriticPolicy
from stable_baselines3.common.torch_layers import MlpExtractor
from stable_baselines3.common.type_aliases import PyTorchObs
from torch import Tensor, nn

from sb3_ext.policies.lstm import RecurrentPolicy, State, initialize_lstm, make_lstm, run_lstm


class SequenceInputs(NamedTuple):
    """The steps of some sequences, one sequence after another and with no padding, and the states before them."""

    observations: Any
    previous_actions: Any = None
    is_real: Any = None
    """It is ``(sequences, time)``, and true where a sequence has a step. ``None`` stands for one step each."""
    actor_state: Any = None
    critic_state: Any = None


Inputs: TypeAlias = PyTorchObs | SequenceInputs


class RecurrentPPOPolicy(RecurrentPolicy, ActorCriticPolicy):
    """Takes ``ActorCriticPolicy``'s arguments, and ``lstm_hidden_size`` and ``n_lstm_layers``.

    The actor and the critic each have an LSTM. The layers of ``net_arch`` follow it, and see the features too. Given
    plain observations, any method but ``predict`` treats each as an episode's first.
    """

    def _build_mlp_extractor(self) -> None:
        self.lstm_actor, self.lstm_critic = (make_lstm(self.features_dim, **self._lstm_kwargs()) for _ in range(2))
        for lstm in (self.lstm_actor, self.lstm_critic):
            initialize_lstm(lstm)
        width = self.features_dim + self.lstm_actor.hidden_size
        self.mlp_extractor = MlpExtractor(width, self.net_arch, self.activation_fn, self.device)

    def _encode(self, lstm: nn.LSTM, features: Tensor, inputs: SequenceInputs, state: Any) -> tuple[Tensor, State]:
        """Padding exists only within this method. It follows a sequence's steps, so it cannot affect them."""
        is_real = inputs.is_real

        def padded(steps: Tensor) -> Tensor:
            if is_real is None:
                return steps[:, None]
            return steps.new_zeros(*is_real.shape, steps.shape[1]).index_put_((is_real,), steps)

        actions = None if inputs.previous_actions is None else padded(inputs.previous_actions)
        latents, state = run_lstm(lstm, padded(features), state, actions)
        return latents[:, 0] if is_real is None else latents[is_real], state

    def _features(self, inputs: SequenceInputs, extractor: Any) -> Tensor:
        return super(ActorCriticPolicy, self).extract_features(inputs.observations, extractor)

    def _run_actor(self, inputs: SequenceInputs, features: Tensor) -> tuple[Distribution, State]:
        latents, state = self._encode(self.lstm_actor, features, inputs, inputs.actor_state)
        return self._get_action_dist_from_latent(self.mlp_extractor.forward_actor(latents)), state

    def _run_critic(self, inputs: SequenceInputs, features: Tensor) -> tuple[Tensor, State]:
        latents, state = self._encode(self.lstm_critic, features, inputs, inputs.critic_state)
        return self.value_net(self.mlp_extractor.forward_critic(latents)), state

    def _run_both(self, inputs: SequenceInputs) -> tuple[Distribution, State, Tensor, State]:
        features: Any = self.extract_features(inputs.observations)
        for_actor, for_critic = (features, features) if self.share_features_extractor else features
        return *self._run_actor(inputs, for_actor), *self._run_critic(inputs, for_critic)

    def _act(self, obs: Inputs, deterministic: bool = False) -> tuple[Tensor, Tensor, Tensor, State, State]:
        """Return what ``forward`` does, and then the actor's and the critic's next states."""
        distribution, actor_state, values, critic_state = self._run_both(_as_sequences(obs))
        actions = distribution.get_actions(deterministic)
        shaped = actions.reshape(-1, *self.action_space.shape or ())
        return shaped, values, distribution.log_prob(actions), actor_state, critic_state

    def forward(self, obs: Inputs, deterministic: bool = False) -> tuple[Tensor, Tensor, Tensor]:
        return self._act(obs, deterministic)[:3]

    def evaluate_actions(self, obs: Inputs, actions: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
        distribution, _, values, _ = self._run_both(_as_sequences(obs))
        return values, distribution.log_prob(actions), distribution.entropy()

    def get_distribution(self, obs: Inputs) -> Distribution:
        inputs = _as_sequences(obs)
        return self._run_actor(inputs, self._features(inputs, self.pi_features_extractor))[0]

    def predict_values(self, obs: Inputs) -> Tensor:
        inputs = _as_sequences(obs)
        return self._run_critic(inputs, self._features(inputs, self.vf_features_extractor))[0]

    def _step(
        self, observations: PyTorchObs, state: State, previous_actions: Tensor | None, deterministic: bool
    ) -> tuple[Tensor, State]:
        inputs = SequenceInputs(observations, previous_actions, actor_state=state)
        distribution, state = self._run_actor(inputs, self._features(inputs, self.pi_features_extractor))
        return distribution.get_actions(deterministic), state


def _as_sequences(inputs: Inputs) -> SequenceInputs:
    return inputs if isinstance(inputs, SequenceInputs) else SequenceInputs(inputs)


class RecurrentPPOCnnPolicy(RecurrentPPOPolicy, ActorCriticCnnPolicy):
    """``RecurrentPPOPolicy`` for images."""


class RecurrentPPOMultiInputPolicy(RecurrentPPOPolicy, MultiInputActorCriticPolicy):
    """``RecurrentPPOPolicy`` for Dict observations."""
