"""The update of ``algorithms/discrete_sac.py``."""

from typing import Any

import numpy as np
from torch import nn

from sb3_ext._errors import NonFiniteError
from sb3_ext.buffers.batches import EncodedBatch
from sb3_ext.functional.masks import entropy_share, masked
from sb3_ext.functional.observations import Observations
from sb3_ext.fused.algorithms.base import all_finite
from sb3_ext.fused.algorithms.off_policy import Update
from sb3_ext.fused.algorithms.sac_base import FusedSACBase
from sb3_ext.fused.graph.capture import Graph, Scalar
from sb3_ext.fused.graph.entry import graph_kernel
from sb3_ext.fused.guards import allowlist
from sb3_ext.fused.guards.watch import Watch
from sb3_ext.fused.kernels.distributions import softmax
from sb3_ext.fused.nn import critics, operations
from sb3_ext.fused.nn.critics import Critics
from sb3_ext.fused.nn.distributions import Categorical
from sb3_ext.fused.nn.network import Network, parameters_of
from sb3_ext.fused.nn.optimizer import PolyakUpdate
from sb3_ext.policies import DiscreteSACMultiInputPolicy, DiscreteSACPolicy
from sb3_ext.policies.discrete_sac import DiscreteActor, DiscreteCritic


@graph_kernel("void(f4[:, ::1], b1, f4[::1])", checked=True)
def _reduce(q_values: np.ndarray, takes_min: bool, reduced: np.ndarray) -> None:
    """``q_values`` has a row for each critic."""
    for index in range(len(reduced)):
        total = lowest = q_values[0, index]
        for critic in range(1, len(q_values)):
            total, lowest = total + q_values[critic, index], np.minimum(lowest, q_values[critic, index])
        reduced[index] = lowest if takes_min else total / len(q_values)


@graph_kernel("UniTuple(f8, 2)(f4[:, ::1], f4[:, ::1], f8, f4[::1], f4[:, ::1])", checked=True)
def _soft_values(
    logits: np.ndarray, q_values: np.ndarray, temperature: float, values: np.ndarray, gradient: np.ndarray
) -> tuple[float, float]:
    rows, width = logits.shape
    probs, log_probs, total, entropies = np.empty(width), np.empty(width), 0.0, 0.0
    for row in range(rows):
        entropy = softmax(logits, row, 0, width, probs, log_probs)
        value = temperature * entropy
        for action in range(width):
            value += probs[action] * q_values[row, action]
        for action in range(width):
            gain = q_values[row, action] - temperature * log_probs[action] - value
            gradient[row, action] = -probs[action] * gain / rows
        values[row], total, entropies = value, total + value, entropies + entropy
    return -total / rows, entropies / rows


def soft_values(
    graph: Graph, logits: np.ndarray, q_values: np.ndarray, temperature: Scalar
) -> tuple[np.ndarray, Scalar, np.ndarray, Scalar]:
    """Return each row's soft value, minus their mean, its gradient by the logits, and the mean entropy."""
    values, gradient = graph.empty(len(logits)), graph.empty(*logits.shape)
    loss, entropy = graph.add(_soft_values, logits, q_values, temperature, values, gradient)
    return values, loss, gradient, entropy


class FusedDiscreteSAC(FusedSACBase):
    _policies = (DiscreteSACPolicy, DiscreteSACMultiInputPolicy)

    def _bind(self) -> None:
        super()._bind()
        model, width = self._model, int(self._model.action_space.n)
        self._distribution = Categorical([width])
        self._extractor, heads = self._heads("actor", DiscreteActor, self._acting)
        self._actor = Network([heads[0]], self._extractor.n_out, width, self._acting)
        self._actor_optimizer = self._optimizer(model.actor, parameters_of([self._extractor, self._actor]))
        self._critics, self._critic_targets = (
            Critics(*self._heads(name, DiscreteCritic, self._training), 0, width, self._training)
            for name in ("critic", "critic_target")
        )
        self._critics.bind_optimizer(model.critic, model.critic.trains_extractor, self._training)
        self._polyak_update = PolyakUpdate(model.critic, model.critic_target)

    def _heads(self, name: str, cls: type, watch: Watch) -> tuple[Network, Any]:
        member, extractor = self._member(name, (cls,), watch)
        allowlist.require_module(member.heads, [nn.ModuleList], f"the {name}'s heads", watch)
        return extractor, member.heads

    def _logits(self, graph: Graph, inputs: np.ndarray) -> np.ndarray:
        return self._actor(graph, self._extractor(graph, inputs))

    def _sample(self, graph: Graph, inputs: np.ndarray, bias: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        logits = self._logits(graph, inputs)
        return logits, self._distribution.sample(graph, operations.add(graph, logits, bias))

    def _choose(self, inputs: np.ndarray, deterministic: bool, bias: np.ndarray | None = None) -> np.ndarray | None:
        if deterministic:
            logits = self._graphs.run(self._logits, inputs)
            return self._distribution.mode(masked(logits, bias)) if all_finite(logits) else None
        logits, actions = self._graphs.run_on_all(self._sample, [inputs, bias])
        return actions.astype(np.int64) if all_finite(logits) else None

    def explore(self, observations: Observations) -> Any:
        logits, actions = self._graphs.run_on_all(self._sample, [self._encode(observations), None])
        if not all_finite(np.maximum(logits, 0)):  # Minus infinity marks an impossible action, and is valid.
            raise NonFiniteError("the policy's output is nan")
        return actions.astype(np.int64).ravel()

    def _reduced(self, graph: Graph, networks: Critics, inputs: np.ndarray) -> np.ndarray:
        model, q_values = self._model, networks(graph, inputs)
        takes_min, reduced = graph.read(1, lambda: model.critic_reduction == "min"), graph.empty(*q_values[0].shape)
        graph.add(_reduce, critics.stack(graph, q_values), takes_min, reduced.reshape(-1))
        return reduced

    def _update(self, graph: Graph, batch: EncodedBatch, learns_temperature: bool, updates_target: bool) -> Update:
        model, temperature = self._model, self._temperature.value(graph, learns_temperature)
        next_q_values = self._reduced(graph, self._critic_targets, batch.next_observations)
        next_logits = operations.add(graph, self._logits(graph, batch.next_observations), batch.next_mask_bias)
        targets = critics.td_targets(graph, batch, soft_values(graph, next_logits, next_q_values, temperature)[0])
        critic_loss, errors = self._critics.fit(graph, model, batch, None, targets, squared_scale=0.5)

        q_values = self._reduced(graph, self._critics, batch.observations)
        features = self._extractor.forward(graph, batch.observations)
        logits = self._actor.forward(graph, features.outputs)
        legal_logits = operations.add(graph, logits.outputs, batch.mask_bias)
        _, actor_loss, gradient, entropy = soft_values(graph, legal_logits, q_values, temperature)
        graph.require_finite(actor_loss, "the actor loss")
        features.backward_through(logits, gradient)
        self._actor_optimizer.step(graph, "the actor loss")

        logs = {"ent_coef": temperature, "critic_loss": critic_loss, "actor_loss": actor_loss, "entropy": entropy}
        if learns_temperature:
            bias = batch.mask_bias
            logs |= self._temperature.adjust(graph, entropy, lambda: model._entropy_target() * entropy_share(bias))
        if updates_target:
            self._update_target(graph)
        return logs, errors
