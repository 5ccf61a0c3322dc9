"""The update of ``algorithms/value_sac.py``."""

from functools import partial

from sb3_ext.buffers.batches import EncodedBatch
from sb3_ext.fused.algorithms.off_policy import Update
from sb3_ext.fused.algorithms.sac_base import FusedContinuousSAC
from sb3_ext.fused.graph.capture import Graph
from sb3_ext.fused.nn import critics
from sb3_ext.fused.nn.critics import Critics
from sb3_ext.fused.nn.optimizer import PolyakUpdate
from sb3_ext.policies import ValueSACMultiInputPolicy, ValueSACPolicy
from sb3_ext.policies.value_sac import ValueNetwork


class FusedValueSAC(FusedContinuousSAC):
    _policies = (ValueSACPolicy, ValueSACMultiInputPolicy)

    def _bind(self) -> None:
        super()._bind()
        model = self._model
        self._value, self._value_target = self._bind_value("value"), self._bind_value("value_target")
        self._value.bind_optimizer(model.value, not model.value.shares_extractor, self._training)
        self._polyak_update = PolyakUpdate(model.value, model.value_target)

    def _bind_value(self, name: str) -> Critics:
        network, extractor = self._member(name, (ValueNetwork,), self._training)
        return Critics(extractor, [network.head], 0, 1, self._training)

    def _update(self, graph: Graph, batch: EncodedBatch, learns_temperature: bool, updates_target: bool) -> Update:
        model = self._model
        fit = partial(Critics.fit, graph=graph, model=model, batch=batch, squared_scale=0.5)
        logs = self._start_update(graph, learns_temperature)
        sample = self._sample_and_adjust(graph, batch.observations, learns_temperature, logs)

        (next_values,) = self._value_target(graph, batch.next_observations)
        targets = critics.td_targets(graph, batch, next_values, graph.attributes(model, "reward_scale"))
        logs["critic_loss"], errors = fit(self._critics, actions=batch.actions, targets=targets)

        soft, grads = self._critics.actor_loss(graph, batch.observations, *sample[:2], logs["ent_coef"])
        logs["value_loss"], _ = fit(self._value, actions=None, targets=soft.values, name="the value loss")
        logs["actor_loss"] = soft.loss
        sample.backward(grads, soft.log_prob_grads)
        self._actor_optimizer.step(graph, "the actor loss")
        if updates_target:
            self._update_target(graph)
        return logs, errors
