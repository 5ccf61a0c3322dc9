"""The update of ``algorithms/value_sac.py``."""

from functools import partial

import numpy as np

from sb3_ext.buffers.batches import EncodedBatch
from sb3_ext.fused.algorithms.sac_base import FusedContinuousSAC
from sb3_ext.fused.nn import critics
from sb3_ext.fused.nn.network import Network, PolyakUpdate
from sb3_ext.policies import ValueSACMultiInputPolicy, ValueSACPolicy
from sb3_ext.policies.value_sac import ValueNetwork


class FusedValueSAC(FusedContinuousSAC):
    _policies = (ValueSACPolicy, ValueSACMultiInputPolicy)

    def _bind(self) -> None:
        super()._bind()
        self._value, self._value_target = (
            Network([self._member(name, (ValueNetwork,), self._training).head], self._encode.width, 1, self._training)
            for name in ("value", "value_target")
        )
        self._value_optimizer = self._optimizer(self._model.value, self._value.parameters)
        self._polyak_update = PolyakUpdate([self._value], [self._value_target])

    def _update(self, batch: EncodedBatch) -> tuple[dict[str, float], np.ndarray]:
        model = self._model
        fit = partial(critics.fit, batch=batch, huber_delta=model.huber_delta, squared_scale=0.5)
        actions, log_probs, logs = self._sample_and_adjust(batch.observations)

        scaled = batch._replace(rewards=batch.rewards * float(model.reward_scale))
        targets = critics.td_targets(scaled, self._value_target(batch.next_observations))
        inputs = critics.joined(batch.observations, batch.actions)
        logs["critic_loss"], errors = fit(self._critics, self._critic_optimizer, inputs, targets)

        logs["actor_loss"], soft_values = self._update_actor(batch.observations, actions, log_probs, logs["ent_coef"])
        logs["value_loss"], _ = fit(
            [self._value], self._value_optimizer, batch.observations, soft_values, name="the value loss"
        )
        if model._n_updates % model.target_update_interval == 0:
            self._polyak_update(model.tau)
        return logs, errors
