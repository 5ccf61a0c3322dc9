"""The update of ``algorithms/sac.py``."""

import numpy as np
from stable_baselines3.sac.policies import MultiInputPolicy, SACPolicy

from sb3_ext.buffers.batches import EncodedBatch
from sb3_ext.fused.algorithms.sac_base import FusedContinuousSAC
from sb3_ext.fused.nn import critics
from sb3_ext.fused.nn.network import PolyakUpdate


class FusedSAC(FusedContinuousSAC):
    _policies = (SACPolicy, MultiInputPolicy)

    def _bind(self) -> None:
        super()._bind()
        self._critic_targets = self._continuous_critics("critic_target")
        self._polyak_update = PolyakUpdate(self._critics, self._critic_targets)

    def _update(self, batch: EncodedBatch) -> tuple[dict[str, float], np.ndarray]:
        model = self._model
        actions, log_probs, logs = self._sample_and_adjust(batch.observations)
        temperature = logs["ent_coef"]

        next_actions, next_log_probs = self._actor.sample(batch.next_observations)
        next_q_values = critics.smallest(self._critic_targets, critics.joined(batch.next_observations, next_actions))
        targets = critics.td_targets(batch, next_q_values.ravel() - temperature * next_log_probs)
        inputs = critics.joined(batch.observations, batch.actions)
        logs["critic_loss"], errors = critics.fit(
            self._critics, self._critic_optimizer, inputs, targets, batch, model.huber_delta, squared_scale=0.5
        )

        logs["actor_loss"], _ = self._update_actor(batch.observations, actions, log_probs, temperature)
        if model._n_updates % model.target_update_interval == 0:
            self._polyak_update(model.tau)
        return logs, errors
