"""SAC's actor, whose actions are tanh of a Gaussian sample or of gSDE's."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from stable_baselines3.common.distributions import SquashedDiagGaussianDistribution, StateDependentNoiseDistribution
from stable_baselines3.sac import policies as stock
from torch import Tensor

from sb3_ext.fused.errors import Unsupported
from sb3_ext.fused.graph.capture import Graph
from sb3_ext.fused.graph.entry import graph_kernel
from sb3_ext.fused.guards import allowlist
from sb3_ext.fused.guards.watch import Watch
from sb3_ext.fused.nn import operations
from sb3_ext.fused.nn.distributions import require_valid
from sb3_ext.fused.nn.gsde import StateDependentNoise
from sb3_ext.fused.nn.network import ALL, Network, parameters_of

_Backward = Callable[[np.ndarray, np.ndarray], Any]


@graph_kernel("void(f4[:, ::1], f4[:, ::1], f4[:, ::1], f8, f8, f8, f4[:, ::1], f4[::1])")
def _sample(
    means: np.ndarray,
    log_stds: np.ndarray,
    normal: np.ndarray,
    eps: float,
    low: float,
    high: float,
    actions: np.ndarray,
    log_probs: np.ndarray,
) -> None:
    for row in range(len(means)):
        total = 0.0
        for column in range(means.shape[1]):
            log_std, score = np.float64(log_stds[row, column]), np.float64(normal[row, column])
            log_std = low if log_std < low else high if log_std > high else log_std  # type: ignore[assignment]
            actions[row, column] = action = math.tanh(means[row, column] + score * math.exp(log_std))
            total -= score * score / 2 + log_std + math.log(2 * math.pi) / 2 + math.log(1 - action * action + eps)
        log_probs[row] = total


@graph_kernel("void(f4[:, ::1], f4[:, ::1], f4[:, ::1], f8, f8, f8, f4[:, ::1], f4[::1], f4[:, ::1], f4[:, ::1])")
def _backward(
    log_stds: np.ndarray,
    normal: np.ndarray,
    actions: np.ndarray,
    eps: float,
    low: float,
    high: float,
    action_grads: np.ndarray,
    log_prob_grads: np.ndarray,
    mean_grads: np.ndarray,
    log_std_grads: np.ndarray,
) -> None:
    for row in range(len(actions)):
        for column in range(actions.shape[1]):
            action, log_std = np.float64(actions[row, column]), np.float64(log_stds[row, column])
            tanh_grad = 1 - action * action
            grad = (action_grads[row, column] + log_prob_grads[row] * 2 * action / (tanh_grad + eps)) * tanh_grad
            mean_grads[row, column] = grad
            via_std = grad * normal[row, column] * math.exp(log_std) - log_prob_grads[row]
            log_std_grads[row, column] = via_std if low <= log_std <= high else 0


class Sample(NamedTuple):
    actions: np.ndarray
    log_probs: np.ndarray
    backward: _Backward
    """It takes the gradients of those two, and sets the actor's."""


class SquashedActor:
    def __init__(self, actor: Any, extractor: Network, n_actions: int, watch: Watch) -> None:
        kind = StateDependentNoiseDistribution if actor.use_sde else SquashedDiagGaussianDistribution
        allowlist.require_stock(actor.action_dist, [kind], "the action distribution", watch)
        watch.entries(vars(actor), "action_dist", "use_sde")
        self._distribution, self._extractor = actor.action_dist, extractor
        self._body = Network([actor.latent_pi], extractor.n_out, None, watch)
        self._mean = Network([actor.mu], self._body.n_out, n_actions, watch)
        self.gsde = None
        if actor.use_sde:
            if actor.action_dist.bijector is None:
                raise Unsupported("the actor's distribution does not squash its actions")
            self.gsde = StateDependentNoise(actor.action_dist, actor.log_std, self._body.n_out, n_actions, watch)
        else:
            self._log_std = Network([actor.log_std], self._body.n_out, n_actions, watch)
        self.parameters = [
            *parameters_of([extractor, self._body, self._mean]),
            *(self.gsde or self._log_std).parameters,
        ]

    def means(self, graph: Graph, inputs: np.ndarray) -> np.ndarray:
        return self._mean(graph, self._body(graph, self._extractor(graph, inputs)))

    def sample(self, graph: Graph, inputs: np.ndarray) -> Sample:
        features = self._extractor.forward(graph, inputs)
        latent = self._body.forward(graph, features.outputs)
        means = self._mean.forward(graph, latent.outputs)
        draw = self._sample_gaussian if self.gsde is None else self._sample_gsde
        actions, log_probs, to_means = draw(graph, means.outputs, latent.outputs)
        require_valid(graph, log_probs)

        def backward(action_grads: np.ndarray, log_prob_grads: np.ndarray) -> None:
            mean_grads, latent_grads = to_means(operations.contiguous(graph, action_grads), log_prob_grads)
            features.backward_through(latent, means.backward(mean_grads, to_inputs=ALL, add_to=latent_grads))

        return Sample(actions, log_probs, backward)

    def _sample_gaussian(self, graph: Graph, means: np.ndarray, latent: np.ndarray) -> Sample:
        # Users change SB3's bounds on the logarithm.
        limits = graph.read(3, lambda: (self._distribution.epsilon, stock.LOG_STD_MIN, stock.LOG_STD_MAX))
        log_stds, normal = self._log_std.forward(graph, latent), graph.random(Tensor.normal_, *means.shape)
        actions, log_probs = graph.empty(*means.shape), graph.empty(len(means))
        graph.add(_sample, means, log_stds.outputs, normal, *limits, actions, log_probs)

        def backward(action_grads: np.ndarray, log_prob_grads: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            grads = graph.empty(*means.shape), graph.empty(*means.shape)
            graph.add(_backward, log_stds.outputs, normal, actions, *limits, action_grads, log_prob_grads, *grads)
            return grads[0], log_stds.backward(grads[1], to_inputs=ALL)

        return Sample(actions, log_probs, backward)

    def _sample_gsde(self, graph: Graph, means: np.ndarray, latent: np.ndarray) -> Sample:
        assert self.gsde is not None
        actions = self.gsde.sample(graph, means, latent)
        log_probs, _, backward = self.gsde.evaluate(graph, means, latent, actions)
        return Sample(actions, log_probs, lambda action_grads, grads: backward(grads, 0, action_grads))
