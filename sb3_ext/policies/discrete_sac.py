"""The networks of discrete SAC. Saved models name these classes and this module, so neither may move."""

from typing import Any, ClassVar

import torch
from gymnasium import spaces
from stable_baselines3.common.policies import BaseModel, BasePolicy
from stable_baselines3.common.torch_layers import (
    BaseFeaturesExtractor,
    CombinedExtractor,
    FlattenExtractor,
    NatureCNN,
    create_mlp,
    get_actor_critic_arch,
)
from stable_baselines3.common.type_aliases import PyTorchObs, Schedule
from torch import Tensor, nn

from sb3_ext._errors import NonFiniteError, OptionError
from sb3_ext.policies.offsets import Offsets


class PerActionNetworks(BaseModel):
    """MLPs on one features extractor, each with one output per action."""

    features_extractor: BaseFeaturesExtractor

    def __init__(
        self, policy: "DiscreteSACPolicy", extractor: BaseFeaturesExtractor, widths: list[int], count: int
    ) -> None:
        super().__init__(
            policy.observation_space,
            policy.action_space,
            features_extractor=extractor,
            normalize_images=policy.normalize_images,
        )
        self.heads = nn.ModuleList(
            nn.Sequential(*create_mlp(extractor.features_dim, int(policy.action_space.n), widths, policy.activation_fn))
            for _ in range(count)
        )


class DiscreteActor(PerActionNetworks):
    def forward(self, observations: PyTorchObs) -> Tensor:
        """Return the logits, ``(batch, actions)``."""
        logits: Tensor = self.heads[0](self.extract_features(observations, self.features_extractor))
        return logits


class DiscreteCritic(PerActionNetworks):
    trains_extractor = True

    def forward(self, observations: PyTorchObs) -> Tensor:
        """Return the action values, ``(critics, batch, actions)``."""
        with torch.set_grad_enabled(torch.is_grad_enabled() and self.trains_extractor):
            features = self.extract_features(observations, self.features_extractor)
        return torch.stack([head(features) for head in self.heads])


class DiscreteSACPolicy(BasePolicy):
    """A categorical actor, critics with one value per action, and a target copy of the critics.

    :param net_arch: the hidden widths, or ``dict(pi=[...], qf=[...])`` to give actor and critics their own
    :param features_extractor_class: by default the one that suits the policy's name
    :param n_critics: how many critics to train
    :param share_features_extractor: give the critics the actor's extractor, which then only the actor trains
    """

    action_space: spaces.Discrete[Any]
    _default_extractor: ClassVar[type[BaseFeaturesExtractor]] = FlattenExtractor

    def __init__(
        self,
        observation_space: spaces.Space[Any],
        action_space: spaces.Discrete[Any],
        lr_schedule: Schedule,
        net_arch: list[int] | dict[str, list[int]] | None = None,
        activation_fn: type[nn.Module] = nn.ReLU,
        features_extractor_class: type[BaseFeaturesExtractor] | None = None,
        features_extractor_kwargs: dict[str, Any] | None = None,
        normalize_images: bool = True,
        optimizer_class: type[torch.optim.Optimizer] = torch.optim.Adam,
        optimizer_kwargs: dict[str, Any] | None = None,
        n_critics: int = 2,
        share_features_extractor: bool = False,
    ) -> None:
        if n_critics < 1:
            raise OptionError(f"n_critics must be at least 1, got {n_critics!r}.")
        super().__init__(
            observation_space,
            action_space,
            features_extractor_class or self._default_extractor,
            features_extractor_kwargs,
            normalize_images=normalize_images,
            optimizer_class=optimizer_class,
            optimizer_kwargs=optimizer_kwargs,
        )
        self.net_arch = [64, 64] if net_arch is None else net_arch
        self.activation_fn = activation_fn
        self.n_critics = n_critics
        self.share_features_extractor = share_features_extractor

        actor_widths, critic_widths = get_actor_critic_arch(self.net_arch)
        self.actor = DiscreteActor(self, self.make_features_extractor(), actor_widths, 1)
        extractor = self.actor.features_extractor if share_features_extractor else self.make_features_extractor()
        self.critic = DiscreteCritic(self, extractor, critic_widths, n_critics)
        self.critic.trains_extractor = not share_features_extractor
        self.critic_target = DiscreteCritic(self, self.make_features_extractor(), critic_widths, n_critics)
        self.critic_target.load_state_dict(self.critic.state_dict())
        self.critic_target.set_training_mode(False)

        # As in SB3, an `lr` in `optimizer_kwargs` is a TypeError.
        settings: dict[str, Any] = dict(lr=lr_schedule(1), **self.optimizer_kwargs)
        self.actor.optimizer = optimizer_class(self.actor.parameters(), **settings)
        trained = self.critic.heads if share_features_extractor else self.critic
        self.critic.optimizer = optimizer_class(trained.parameters(), **settings)
        Offsets(observation_space, action_space).install(self)  # A policy may be loaded without its model.

    def forward(self, observation: PyTorchObs, deterministic: bool = False) -> Tensor:
        return self._predict(observation, deterministic)

    def _predict(self, observation: PyTorchObs, deterministic: bool = False) -> Tensor:
        probs: Tensor = self.actor(observation).softmax(dim=1)
        if not torch.compiler.is_compiling() and probs.isnan().any():  # An exported graph cannot branch on its data.
            raise NonFiniteError("the policy's output is nan")
        return probs.argmax(dim=1) if deterministic else torch.multinomial(probs, 1).squeeze(1)

    def set_training_mode(self, mode: bool) -> None:
        """Set the mode of the actor and critics. The target stays in evaluation mode, with their batch statistics."""
        self.actor.set_training_mode(mode)
        self.critic.set_training_mode(mode)
        self.training = mode

    def _get_constructor_parameters(self) -> dict[str, Any]:
        names = (
            "net_arch",
            "activation_fn",
            "features_extractor_class",
            "features_extractor_kwargs",
            "optimizer_class",
            "optimizer_kwargs",
            "n_critics",
            "share_features_extractor",
        )
        own = {name: getattr(self, name) for name in names}
        return {**super()._get_constructor_parameters(), **own, "lr_schedule": self._dummy_schedule}


class DiscreteSACCnnPolicy(DiscreteSACPolicy):
    """``DiscreteSACPolicy`` for images."""

    _default_extractor = NatureCNN


class DiscreteSACMultiInputPolicy(DiscreteSACPolicy):
    """``DiscreteSACPolicy`` for Dict observations."""

    _default_extractor = CombinedExtractor
