"""Q-networks that may be dueling, noisy or categorical. Saved models name these classes, so they may not move."""

from typing import Any

import torch
from stable_baselines3.common.torch_layers import create_mlp
from stable_baselines3.common.type_aliases import PyTorchObs
from stable_baselines3.dqn.policies import CnnPolicy, DQNPolicy, MultiInputPolicy, QNetwork
from torch import Tensor, nn

from sb3_ext.policies.noisy import NoisyLinear, set_noise


class ExtQNetwork(QNetwork):
    """``q_net`` is the stream with outputs for each action; a dueling network has a ``value_net`` beside it."""

    support: Tensor

    def __init__(self, *, dueling: bool, noisy: bool, support: tuple[float, float, int] | None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.dueling, self.noisy, self.support_range = dueling, noisy, support
        self.n_atoms = 1 if support is None else support[2]
        self.q_net = self._stream(int(self.action_space.n))
        if dueling:
            self.value_net = self._stream(1)
        if support is not None:
            self.register_buffer("support", torch.linspace(*support), persistent=False)

    def _stream(self, outputs: int) -> nn.Sequential:
        layers = create_mlp(self.features_dim, outputs * self.n_atoms, self.net_arch, self.activation_fn)
        if self.noisy:
            layers = [NoisyLinear(*each.weight.shape[::-1]) if isinstance(each, nn.Linear) else each for each in layers]
        return nn.Sequential(*layers)

    def atoms(self, obs: PyTorchObs) -> Tensor:
        """Return a categorical network's logits, ``(batch, actions, atoms)``. Any other has its values as one atom."""
        features = self.extract_features(obs, self.features_extractor)
        outputs: Tensor = self.q_net(features).unflatten(1, (-1, self.n_atoms))
        if self.dueling:  # Wang et al. (2016)
            outputs = self.value_net(features)[:, None] + outputs - outputs.mean(dim=1, keepdim=True)
        return outputs

    def forward(self, obs: PyTorchObs) -> Tensor:
        """Return the action values, ``(batch, actions)``."""
        atoms = self.atoms(obs)
        return atoms.squeeze(2) if self.support_range is None else atoms.softmax(dim=2) @ self.support

    def _predict(self, observation: PyTorchObs, deterministic: bool = True) -> Tensor:
        set_noise(self, on=not deterministic)
        actions = super()._predict(observation, deterministic)
        if not deterministic:
            set_noise(self, on=False)  # The next caller of the network expects its mean weights.
        return actions

    def _get_constructor_parameters(self) -> dict[str, Any]:
        own = {"dueling": self.dueling, "noisy": self.noisy, "support": self.support_range}
        return {**super()._get_constructor_parameters(), **own}


class ExtDQNPolicy(DQNPolicy):
    """SB3's ``DQNPolicy``, whose networks take the shape that the algorithm's options ask for.

    The algorithm supplies ``dueling``, ``noisy`` and ``support`` (lowest value, highest value, atoms).
    """

    def __init__(
        self,
        *args: Any,
        dueling: bool = False,
        noisy: bool = False,
        support: tuple[float, float, int] | None = None,
        **kwargs: Any,
    ) -> None:
        self._heads: dict[str, Any] = {"dueling": dueling, "noisy": noisy, "support": support}
        super().__init__(*args, **kwargs)

    def make_q_net(self) -> QNetwork:
        if not any(self._heads.values()):
            return super().make_q_net()
        return ExtQNetwork(**self._heads, **self._update_features_extractor(self.net_args)).to(self.device)

    def _get_constructor_parameters(self) -> dict[str, Any]:
        return {**super()._get_constructor_parameters(), **self._heads}


class ExtDQNCnnPolicy(ExtDQNPolicy, CnnPolicy):
    """``ExtDQNPolicy`` for images."""


class ExtDQNMultiInputPolicy(ExtDQNPolicy, MultiInputPolicy):
    """``ExtDQNPolicy`` for Dict observations."""
