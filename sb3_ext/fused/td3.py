"""The update of ``algorithms/td3.py``."""

import numpy as np
from stable_baselines3.common.policies import ContinuousCritic
from stable_baselines3.td3.policies import Actor, MultiInputPolicy, TD3Policy

from sb3_ext._errors import require_finite
from sb3_ext.fused import critics, noise
from sb3_ext.fused.network import Follower, Network, parameters_of
from sb3_ext.fused.off_policy import Encoded, FusedOffPolicy
from sb3_ext.fused.twin import action_width
from sb3_ext.fused.watch import Watch


class FusedTD3(FusedOffPolicy):
    _policies = (TD3Policy, MultiInputPolicy)

    def _bind(self) -> None:
        self._actor = self._bind_actor("actor", self._acting)
        self._actor_target = self._bind_actor("actor_target", self._training)
        self._critics, self._critic_targets = self._bind_critics("critic"), self._bind_critics("critic_target")
        self._actor_optimizer = self._optimizer(self._model.actor, self._actor.parameters)
        self._critic_optimizer = self._optimizer(self._model.critic, parameters_of(self._critics))
        self._follow = Follower([self._actor, *self._critics], [self._actor_target, *self._critic_targets])

    def _bind_actor(self, name: str, watch: Watch) -> Network:
        layers = [self._member(name, Actor, watch).mu]
        return Network(layers, self._encode.width, action_width(self._model.action_space), watch)

    def _bind_critics(self, name: str) -> list[Network]:
        critic, watch = self._member(name, ContinuousCritic, self._training), self._training
        watch.entries(vars(critic), "q_networks")
        watch.length(critic.q_networks)
        return [Network([layers], self._encode.width + self._actor.n_out, 1, watch) for layers in critic.q_networks]

    def _choose(self, inputs: np.ndarray, deterministic: bool) -> np.ndarray:
        actions = self._actor(inputs).reshape(-1, *self._model.action_space.shape)
        return self._model.policy.unscale_action(actions)  # type: ignore[no-any-return]

    def _update(self, batch: Encoded) -> dict[str, float]:
        model = self._model
        smoothing = _clamp(
            noise.normal(batch.actions.shape) * float(model.target_policy_noise), model.target_noise_clip
        )
        next_actions = _clamp(self._actor_target(batch.next_inputs) + smoothing, 1.0)
        targets = batch.targets(critics.smallest(self._critic_targets, _joined(batch.next_inputs, next_actions)))

        inputs = _joined(batch.inputs, batch.actions)
        loss = critics.fit(
            self._critics, self._critic_optimizer, inputs, targets, huber_delta=model.huber_delta, squared_scale=1.0
        )
        logs = {"critic_loss": loss}

        if model._n_updates % model.policy_delay == 0:
            values = self._critics[0].forward(_joined(batch.inputs, self._actor.forward(batch.inputs)))
            logs["actor_loss"] = require_finite(-float(values.sum()) / len(values), "the actor loss")
            slopes = self._critics[0].backward(np.full_like(values, -1 / len(values)), to_weights=False, to_inputs=True)
            self._actor.backward(slopes[:, self._encode.width :].copy())
            self._actor_optimizer.step("the actor loss")
            self._follow(model.tau)
        return logs


def _joined(inputs: np.ndarray, actions: np.ndarray) -> np.ndarray:
    return np.concatenate((inputs, actions), axis=1)


def _clamp(values: np.ndarray, limit: float) -> np.ndarray:
    clamped: np.ndarray = np.minimum(np.maximum(values, -float(limit)), float(limit))  # Quicker than `np.clip`.
    return clamped
