"""The update of ``algorithms/sac.py``."""

from stable_baselines3.sac.policies import MultiInputPolicy, SACPolicy

from sb3_ext.buffers.batches import EncodedBatch
from sb3_ext.fused.algorithms.off_policy import Update
from sb3_ext.fused.algorithms.sac_base import FusedContinuousSAC
from sb3_ext.fused.graph.capture import Graph
from sb3_ext.fused.nn import critics
from sb3_ext.fused.nn.optimizer import PolyakUpdate


class FusedSAC(FusedContinuousSAC):
    _policies = (SACPolicy, MultiInputPolicy)

    def _bind(self) -> None:
        super()._bind()
        self._critic_targets = self._continuous_critics("critic_target")
        self._polyak_update = PolyakUpdate(self._model.critic, self._model.critic_target)

    def _settings(self) -> tuple[bool, ...]:
        return *super()._settings(), self._model._n_updates % self._model.policy_delay == 0

    def _update(
        self, graph: Graph, batch: EncodedBatch, learns_temperature: bool, updates_target: bool, updates_actor: bool
    ) -> Update:
        logs = self._start_update(graph, learns_temperature)
        temperature = logs["ent_coef"]
        if updates_actor:
            sample = self._sample_and_adjust(graph, batch.observations, learns_temperature, logs)

        next_actions, next_log_probs = self._actor.sample(graph, batch.next_observations)[:2]
        next_q_values = self._critic_targets(graph, batch.next_observations, next_actions)
        next_values = critics.soft_values(graph, next_q_values, next_log_probs, temperature).values
        targets = critics.td_targets(graph, batch, next_values)
        logs["critic_loss"], errors = self._critics.fit(
            graph, self._model, batch, batch.actions, targets, squared_scale=0.5
        )

        if updates_actor:
            soft, grads = self._critics.actor_loss(graph, batch.observations, *sample[:2], temperature)
            logs["actor_loss"] = soft.loss
            sample.backward(grads, soft.log_prob_grads)
            self._actor_optimizer.step(graph, "the actor loss")
        if updates_target:
            self._update_target(graph)
        return logs, errors
