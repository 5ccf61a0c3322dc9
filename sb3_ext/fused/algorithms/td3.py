"""The update of ``algorithms/td3.py``."""

import math

import numpy as np
from stable_baselines3.td3.policies import Actor, MultiInputPolicy, TD3Policy

from sb3_ext._errors import require_finite
from sb3_ext._jit import kernel
from sb3_ext.buffers.batches import EncodedBatch
from sb3_ext.functional.observations import Observations
from sb3_ext.fused.algorithms.off_policy import FusedOffPolicy
from sb3_ext.fused.guards.watch import Watch
from sb3_ext.fused.nn import critics, noise
from sb3_ext.fused.nn.network import Network, PolyakUpdate, parameters_of


@kernel("void(f4[:, ::1], f4[:, ::1], f8, f8)", checked=True)
def _add_target_noise(actions: np.ndarray, normal: np.ndarray, std: float, limit: float) -> None:
    for row in range(len(actions)):
        for column in range(actions.shape[1]):
            action = actions[row, column] + min(max(std * normal[row, column], -limit), limit)
            actions[row, column] = math.copysign(1, action) if abs(action) > 1 else action


class FusedTD3(FusedOffPolicy):
    _policies = (TD3Policy, MultiInputPolicy)

    def _bind(self) -> None:
        self._actor = self._bind_actor("actor", self._acting)
        self._actor_target = self._bind_actor("actor_target", self._training)
        self._critics = self._continuous_critics("critic")
        self._critic_targets = self._continuous_critics("critic_target")
        self._actor_optimizer = self._optimizer(self._model.actor, self._actor.parameters)
        self._critic_optimizer = self._optimizer(self._model.critic, parameters_of(self._critics))
        self._polyak_update = PolyakUpdate([self._actor, *self._critics], [self._actor_target, *self._critic_targets])

    def _bind_actor(self, name: str, watch: Watch) -> Network:
        layers = [self._member(name, (Actor,), watch).mu]
        return Network(layers, self._encode.width, self._action_width, watch)

    def _choose(self, inputs: np.ndarray, deterministic: bool, bias: np.ndarray | None = None) -> np.ndarray:
        actions = self._actor(inputs).reshape(-1, *self._model.action_space.shape)
        return self._model.policy.unscale_action(actions)  # type: ignore[no-any-return]

    def explore(self, observations: Observations) -> np.ndarray:
        return self._actor(self._encode(observations)).reshape(-1, *self._model.action_space.shape)

    def _update(self, batch: EncodedBatch) -> tuple[dict[str, float], np.ndarray]:
        model = self._model
        std, limit = float(model.target_policy_noise), float(model.target_noise_clip)
        next_actions = self._actor_target(batch.next_observations)
        _add_target_noise(next_actions, noise.normal(next_actions.shape), std, limit)
        next_values = critics.smallest(self._critic_targets, critics.joined(batch.next_observations, next_actions))
        targets = critics.td_targets(batch, next_values)

        inputs = critics.joined(batch.observations, batch.actions)
        loss, errors = critics.fit(
            self._critics, self._critic_optimizer, inputs, targets, batch, model.huber_delta, squared_scale=1.0
        )
        logs = {"critic_loss": loss}

        if model._n_updates % model.policy_delay == 0:
            actions = self._actor.forward(batch.observations)
            values = self._critics[0].forward(critics.joined(batch.observations, actions))
            logs["actor_loss"] = require_finite(-critics.mean(values), "the actor loss")
            grads = self._critics[0].backward(np.full_like(values, -1 / len(values)), to_weights=False, to_inputs=True)
            self._actor.backward(grads[:, self._encode.width :].copy())
            self._actor_optimizer.step("the actor loss")
            self._polyak_update(model.tau)
        return logs, errors
