"""The networks of SB3's ``ActorCriticPolicy``, with RND's second value head if the model has one."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from stable_baselines3.common import distributions as stock
from stable_baselines3.common.torch_layers import MlpExtractor

from sb3_ext.fused.errors import Unsupported
from sb3_ext.fused.graph.capture import Graph
from sb3_ext.fused.guards import allowlist
from sb3_ext.fused.guards.watch import Watch
from sb3_ext.fused.nn.distributions import Bernoulli, Categorical, Distribution, Gaussian
from sb3_ext.fused.nn.encoder import Encoder
from sb3_ext.fused.nn.gsde import StateDependentNoise
from sb3_ext.fused.nn.network import ALL, Network, parameters_of

_DISTRIBUTIONS = (
    stock.DiagGaussianDistribution,
    stock.StateDependentNoiseDistribution,
    stock.CategoricalDistribution,
    stock.MultiCategoricalDistribution,
    stock.BernoulliDistribution,
)


class Outputs(NamedTuple):
    latent: np.ndarray
    """The actor's last hidden layer."""
    logits: np.ndarray
    """For continuous actions, these are the means."""
    values: list[np.ndarray]
    """There is a vector for each value head."""
    backward: Callable[[np.ndarray, np.ndarray | None, list[np.ndarray]], None]
    """It takes the gradients of the logits, of the latent features if any, and of the values."""


class ActorCritic:
    def __init__(self, policy: Any, bonus_head: Any, encoder: Encoder, action_space: Any, watch: Watch) -> None:
        watch.entries(vars(policy), "share_features_extractor", "squash_output", "_squash_output", "action_dist")
        own = policy.pi_features_extractor, policy.vf_features_extractor
        if policy.share_features_extractor and any(each is not policy.features_extractor for each in own):
            raise Unsupported("the policy's shared features extractor is not that of its actor and its critic")
        self._extractors = [encoder.extractor(each, watch) for each in own[: 1 if own[0] is own[1] else 2]]
        bodies = policy.mlp_extractor
        allowlist.require_module(bodies, [MlpExtractor], "the policy's mlp_extractor", watch)
        self._actor = Network([bodies.policy_net], self._extractors[0].n_out, None, watch)
        self._critic = Network([bodies.value_net], self._extractors[-1].n_out, None, watch)
        self.distribution = _bind_distribution(policy, action_space, self._actor.n_out, watch)
        self._action_head = Network([policy.action_net], self._actor.n_out, self.distribution.output_width, watch)
        heads = [policy.value_net] if bonus_head is None else [policy.value_net, bonus_head]
        self.value_heads = [Network([head], self._critic.n_out, 1, watch) for head in heads]
        networks = *self._extractors, self._actor, self._critic, self._action_head, self.value_heads[0]
        self.parameters = [*parameters_of(networks), *self.distribution.parameters]
        """The parameters that the policy's optimiser trains."""

    def actor(self, graph: Graph, inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the logits and the latent features."""
        latent = self._actor(graph, self._extractors[0](graph, inputs))
        return self._action_head(graph, latent), latent

    def values(self, graph: Graph, inputs: np.ndarray, head: int) -> np.ndarray:
        return self.value_heads[head](graph, self._critic(graph, self._extractors[-1](graph, inputs))).reshape(-1)

    def forward(self, graph: Graph, inputs: np.ndarray, n_value_heads: int = 1) -> Outputs:
        features = [extractor.forward(graph, inputs) for extractor in self._extractors]
        actor, critic = (
            self._actor.forward(graph, features[0].outputs),
            self._critic.forward(graph, features[-1].outputs),
        )
        logits = self._action_head.forward(graph, actor.outputs)
        values = [head.forward(graph, critic.outputs) for head in self.value_heads[:n_value_heads]]

        def backward(logit_grads: np.ndarray, latent_grads: np.ndarray | None, value_grads: list[np.ndarray]) -> None:
            actor_grads, critic_grads = logits.backward(logit_grads, to_inputs=ALL, add_to=latent_grads), None
            for head, grads in zip(values, value_grads, strict=True):
                critic_grads = head.backward(grads[:, None], to_inputs=ALL, add_to=critic_grads)
            assert critic_grads is not None
            if len(features) == 1 and features[0].has_weights:
                shared = actor.backward(actor_grads, to_inputs=ALL)
                features[0].backward(critic.backward(critic_grads, to_inputs=ALL, add_to=shared))
            else:
                features[0].backward_through(actor, actor_grads)
                features[-1].backward_through(critic, critic_grads)

        return Outputs(actor.outputs, logits.outputs, [each.outputs.reshape(-1) for each in values], backward)


def _bind_distribution(policy: Any, space: Any, n_features: int, watch: Watch) -> Distribution:
    allowlist.require_stock(policy.action_dist, _DISTRIBUTIONS, "the action distribution", watch)
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        return Categorical([space.n] if isinstance(space, spaces.Discrete) else space.nvec.tolist())
    width = int(np.prod(space.shape))
    if isinstance(policy.action_dist, stock.StateDependentNoiseDistribution):
        return StateDependentNoise(policy.action_dist, policy.log_std, n_features, width, watch)
    return Gaussian(policy.log_std, width, watch) if isinstance(space, spaces.Box) else Bernoulli(width)
