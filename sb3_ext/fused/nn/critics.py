"""Critics that share a features extractor, and their fit to one target by ``functional.critics.critic_loss``."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from sb3_ext.buffers.batches import EncodedBatch
from sb3_ext.functional.critics import LOSS_ADJUSTED
from sb3_ext.fused.graph.capture import Graph, Scalar
from sb3_ext.fused.guards.watch import Watch
from sb3_ext.fused.kernels import critics as kernels
from sb3_ext.fused.nn import operations
from sb3_ext.fused.nn.network import Network, parameters_of
from sb3_ext.fused.nn.operations import NO_VECTOR
from sb3_ext.fused.nn.optimizer import Optimizer


class Regression:
    """Sums the losses of ``count`` critics, and combines each sample's absolute errors as its priority needs."""

    def __init__(
        self, graph: Graph, model: Any, batch: EncodedBatch, targets: np.ndarray, squared_scale: float, count: int = 1
    ) -> None:
        squared = math.inf, 2 * squared_scale

        def settings() -> tuple[float, ...]:
            huber = squared if model.huber_delta is None else (model.huber_delta, 1)
            return *huber, model.prioritized_replay == LOSS_ADJUSTED

        self._huber = graph.read(3, settings)
        self._graph, self._given, self._count, self._index = graph, (batch.actions, targets, batch.weights), count, 0
        self.loss, self.errors = np.zeros(1), np.zeros(len(targets))

    def gradient(self, outputs: np.ndarray) -> np.ndarray:
        """Add the next critic's loss, and return the gradient of its outputs."""
        gradient, totals = self._graph.empty(*outputs.shape), (self._index, self._count, self.loss, self.errors)
        self.loss = self._graph.add(kernels.regression_loss, outputs, *self._given, *self._huber, *totals, gradient)
        self._index += 1
        return gradient


def td_targets(graph: Graph, batch: EncodedBatch, next_values: np.ndarray, reward_scale: Scalar | float = 1) -> Any:
    targets = graph.empty(len(batch.rewards))
    graph.add(kernels.bootstrap, batch.rewards, reward_scale, batch.discounts, next_values.reshape(-1), targets)
    return targets


class SoftValues(NamedTuple):
    values: np.ndarray
    loss: Scalar
    """It is minus their mean, and the other two fields are its gradients."""
    q_grads: np.ndarray
    log_prob_grads: np.ndarray


def soft_values(
    graph: Graph, q_values: Sequence[np.ndarray], log_probs: np.ndarray = NO_VECTOR, temperature: Scalar | float = 0
) -> SoftValues:
    """Return the smallest of the critics' values, less the temperature times any log-probabilities."""
    stacked = stack(graph, q_values)
    values, grads = graph.empty(stacked.shape[1]), (graph.empty(*stacked.shape), graph.empty(len(log_probs)))
    return SoftValues(values, graph.add(kernels.soft_values, stacked, log_probs, temperature, values, *grads), *grads)


def stack(graph: Graph, outputs: Sequence[np.ndarray]) -> np.ndarray:
    """Return a matrix with a row for all the outputs of each critic."""
    return operations.concatenate(graph, *(each.reshape(1, -1) for each in outputs)).reshape(len(outputs), -1)


class Critics:
    """A critic of continuous actions takes them beside the features. Any other is given ``None`` for the actions."""

    def __init__(self, extractor: Network, heads: Sequence[Any], n_actions: int, n_out: int, watch: Watch) -> None:
        self._extractor, self._width = extractor, extractor.n_out
        self._heads = [Network([head], self._width + n_actions, n_out, watch) for head in heads]

    def bind_optimizer(self, module: Any, trains_extractor: bool, watch: Watch) -> None:
        watch.entries(vars(module), "optimizer", "share_features_extractor", "trains_extractor", "shares_extractor")
        own, extractors = parameters_of(self._heads), self._extractor.parameters
        self._trains_extractor = trains_extractor and bool(extractors)
        trained, idle = ([*extractors, *own], []) if trains_extractor else (own, extractors)
        self._optimizer = Optimizer(vars(module)["optimizer"], trained, watch, idle)

    def _inputs(self, graph: Graph, features: np.ndarray, actions: np.ndarray | None) -> np.ndarray:
        return features if actions is None else operations.concatenate(graph, features, actions)

    def __call__(self, graph: Graph, observations: np.ndarray, actions: np.ndarray | None = None) -> list[np.ndarray]:
        inputs = self._inputs(graph, self._extractor(graph, observations), actions)
        return [head(graph, inputs) for head in self._heads]

    def fit(
        self,
        graph: Graph,
        model: Any,
        batch: EncodedBatch,
        actions: np.ndarray | None,
        targets: np.ndarray,
        *,
        squared_scale: float,
        name: str = "the critic loss",
    ) -> tuple[Scalar, np.ndarray]:
        """Take one gradient step. Return the loss, and each sample's absolute error."""
        regression = Regression(graph, model, batch, targets, squared_scale, len(self._heads))
        features = self._extractor.forward(graph, batch.observations)
        inputs, grads = self._inputs(graph, features.outputs, actions), None
        columns = slice(self._width) if self._trains_extractor else None
        for head in self._heads:
            fitted = head.forward(graph, inputs)
            grads = fitted.backward(regression.gradient(fitted.outputs), to_inputs=columns, add_to=grads)
            del fitted  # The next critic then uses the same memory.
        if grads is not None:
            features.backward(grads)
        graph.require_finite(regression.loss, name)
        self._optimizer.step(graph, name)
        return regression.loss, regression.errors

    def actor_loss(
        self, graph: Graph, observations: np.ndarray, actions: np.ndarray, *soft: Any, n_critics: int | None = None
    ) -> tuple[SoftValues, np.ndarray]:
        """Return the soft values of an actor's actions, and the gradient of its loss by those actions.

        :param soft: the actions' log-probabilities and the temperature, if there are any
        """
        inputs, grads = self._inputs(graph, self._extractor(graph, observations), actions), None
        passes = [head.forward(graph, inputs) for head in self._heads[:n_critics]]
        values = soft_values(graph, [each.outputs for each in passes], *soft)
        graph.require_finite(values.loss, "the actor loss")
        for each, q_grads in zip(passes[::-1], values.q_grads[::-1], strict=True):
            grads = each.backward(q_grads[:, None], to_weights=False, to_inputs=slice(self._width, None), add_to=grads)
        assert grads is not None
        return values, grads
