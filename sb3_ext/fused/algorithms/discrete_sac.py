"""The update of ``algorithms/discrete_sac.py``."""

from functools import reduce

import numpy as np
from torch import nn

from sb3_ext._errors import NonFiniteError, require_finite
from sb3_ext._jit import kernel
from sb3_ext.buffers.batches import EncodedBatch
from sb3_ext.functional.masks import entropy_share, masked
from sb3_ext.functional.observations import Observations
from sb3_ext.fused.algorithms.base import all_finite
from sb3_ext.fused.algorithms.off_policy import FusedOffPolicy
from sb3_ext.fused.guards import allowlist
from sb3_ext.fused.guards.watch import Watch
from sb3_ext.fused.kernels.distributions import softmax
from sb3_ext.fused.nn import critics
from sb3_ext.fused.nn.distributions import Categorical
from sb3_ext.fused.nn.network import Network, PolyakUpdate, parameters_of
from sb3_ext.fused.nn.temperature import Temperature
from sb3_ext.policies import DiscreteSACMultiInputPolicy, DiscreteSACPolicy
from sb3_ext.policies.discrete_sac import DiscreteActor, DiscreteCritic


@kernel("f8(f4[:, ::1], f4[:, ::1], f8, f4[::1], f4[:, ::1])", checked=True)
def _soft_values(
    logits: np.ndarray, q_values: np.ndarray, temperature: float, values: np.ndarray, gradient: np.ndarray
) -> float:
    rows, width = logits.shape
    probs, log_probs, entropies = np.empty(width), np.empty(width), 0.0
    for row in range(rows):
        entropy = softmax(logits, row, 0, width, probs, log_probs)
        value = temperature * entropy
        for action in range(width):
            value += probs[action] * q_values[row, action]
        for action in range(width):
            gain = q_values[row, action] - temperature * log_probs[action] - value
            gradient[row, action] = -probs[action] * gain / rows
        values[row] = value
        entropies += entropy
    return entropies / rows  # type: ignore[no-any-return]


def soft_values(logits: np.ndarray, q_values: np.ndarray, temperature: float) -> tuple[np.ndarray, np.ndarray, float]:
    """Return each row's soft value, the gradient of minus their mean by the logits, and the mean entropy."""
    values, gradient = np.empty(len(logits), np.float32), np.empty_like(logits)
    return values, gradient, _soft_values(logits, q_values, temperature, values, gradient)


class FusedDiscreteSAC(FusedOffPolicy):
    _policies = (DiscreteSACPolicy, DiscreteSACMultiInputPolicy)

    def _bind(self) -> None:
        model = self._model
        self._distribution = Categorical([model.action_space.n])
        self._actor = self._bind_heads("actor", DiscreteActor, self._acting)[0]
        self._critics = self._bind_heads("critic", DiscreteCritic, self._training)
        self._critic_targets = self._bind_heads("critic_target", DiscreteCritic, self._training)
        self._actor_optimizer = self._optimizer(model.actor, self._actor.parameters)
        self._critic_optimizer = self._optimizer(model.critic, parameters_of(self._critics))
        self._temperature = Temperature(model, self._training)
        self._polyak_update = PolyakUpdate(self._critics, self._critic_targets)

    def _bind_heads(self, name: str, cls: type, watch: Watch) -> list[Network]:
        heads = self._member(name, (cls,), watch).heads
        allowlist.require_module(heads, [nn.ModuleList], f"the {name}'s heads", watch)
        return [Network([head], self._encode.width, self._distribution.output_width, watch) for head in heads]

    def _choose(self, inputs: np.ndarray, deterministic: bool, bias: np.ndarray | None = None) -> np.ndarray | None:
        if not all_finite(logits := self._actor(inputs)):
            return None
        choose = self._distribution.mode if deterministic else self._distribution.sample
        return choose(masked(logits, bias)).astype(np.int64)

    def explore(self, observations: Observations) -> np.ndarray:
        logits = self._actor(self._encode(observations))
        if not all_finite(np.maximum(logits, 0)):  # Minus infinity marks an impossible action, and is valid.
            raise NonFiniteError("the policy's output is nan")
        return self._distribution.sample(logits).astype(np.int64).ravel()

    def _reduced(self, networks: list[Network], inputs: np.ndarray) -> np.ndarray:
        if self._model.critic_reduction == "min":
            return critics.smallest(networks, inputs)
        mean: np.ndarray = reduce(np.add, [network(inputs) for network in networks]) / len(networks)
        return mean

    def _update(self, batch: EncodedBatch) -> tuple[dict[str, float], np.ndarray]:
        model, temperature = self._model, self._temperature.value()
        next_q_values = self._reduced(self._critic_targets, batch.next_observations)
        next_logits = masked(self._actor(batch.next_observations), batch.next_mask_bias)
        next_values, _, _ = soft_values(next_logits, next_q_values, temperature)
        targets = critics.td_targets(batch, next_values)
        critic_loss, errors = critics.fit(
            self._critics,
            self._critic_optimizer,
            batch.observations,
            targets,
            batch,
            model.huber_delta,
            squared_scale=0.5,
        )

        q_values = self._reduced(self._critics, batch.observations)
        logits = masked(self._actor.forward(batch.observations), batch.mask_bias)
        values, gradient, entropy = soft_values(logits, q_values, temperature)
        actor_loss = require_finite(-critics.mean(values), "the actor loss")
        self._actor.backward(gradient)
        self._actor_optimizer.step("the actor loss")

        logs = {"ent_coef": temperature, "critic_loss": critic_loss, "actor_loss": actor_loss, "entropy": entropy}
        logs |= self._temperature.adjust(entropy, model._entropy_target() * entropy_share(batch.mask_bias))
        if model._n_updates % model.target_update_interval == 0:
            self._polyak_update(model.tau)
        return logs, errors
