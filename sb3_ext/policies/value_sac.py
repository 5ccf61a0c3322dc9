"""The networks of SAC with a value network. Saved models name these classes, so they may not move."""

from stable_baselines3.common.policies import BaseModel
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, create_mlp
from stable_baselines3.common.type_aliases import PyTorchObs, Schedule
from stable_baselines3.sac.policies import CnnPolicy, MultiInputPolicy, SACPolicy
from torch import Tensor, nn


class ValueNetwork(BaseModel):
    """A state-value network with the critics' architecture. A shared extractor is trained by the actor alone."""

    features_extractor: BaseFeaturesExtractor

    def __init__(self, policy: SACPolicy, shares_extractor: bool) -> None:
        extractor = policy.actor.features_extractor if shares_extractor else policy.make_features_extractor()
        super().__init__(
            policy.observation_space,
            policy.action_space,
            features_extractor=extractor,
            normalize_images=policy.normalize_images,
        )
        self.shares_extractor = shares_extractor
        widths = policy.critic_kwargs["net_arch"]
        self.head = nn.Sequential(*create_mlp(extractor.features_dim, 1, widths, policy.activation_fn))  # type: ignore[arg-type]

    def forward(self, observations: PyTorchObs) -> Tensor:
        """Return the values, ``(batch,)``."""
        features = self.extract_features(observations, self.features_extractor)
        values: Tensor = self.head(features.detach() if self.shares_extractor else features)
        return values.squeeze(1)


class ValueSACPolicy(SACPolicy):
    """SB3's ``SACPolicy``, with a value network and its target in place of the critics' target."""

    def _build(self, lr_schedule: Schedule) -> None:
        super()._build(lr_schedule)
        del self.critic_target
        self.value = ValueNetwork(self, self.share_features_extractor)
        self.value_target = ValueNetwork(self, shares_extractor=False)
        self.value_target.load_state_dict(self.value.state_dict())
        self.value_target.set_training_mode(False)
        trained = self.value.head if self.share_features_extractor else self.value
        settings = {"lr": lr_schedule(1), **self.optimizer_kwargs}
        self.value.optimizer = self.optimizer_class(trained.parameters(), **settings)

    def set_training_mode(self, mode: bool) -> None:
        super().set_training_mode(mode)
        self.value.set_training_mode(mode)


class ValueSACCnnPolicy(ValueSACPolicy, CnnPolicy):
    """``ValueSACPolicy`` for images."""


class ValueSACMultiInputPolicy(ValueSACPolicy, MultiInputPolicy):
    """``ValueSACPolicy`` for Dict observations."""
