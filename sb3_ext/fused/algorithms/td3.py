"""The update of ``algorithms/td3.py``."""

from typing import Any

import numpy as np
from stable_baselines3.td3.policies import Actor, MultiInputPolicy, TD3Policy
from torch import Tensor

from sb3_ext.buffers.batches import EncodedBatch
from sb3_ext.functional.observations import Observations
from sb3_ext.fused.algorithms.off_policy import FusedOffPolicy, Update
from sb3_ext.fused.graph.capture import Graph
from sb3_ext.fused.graph.entry import graph_kernel
from sb3_ext.fused.guards.watch import Watch
from sb3_ext.fused.kernels.arrays import clip
from sb3_ext.fused.nn import critics
from sb3_ext.fused.nn.network import Network, parameters_of
from sb3_ext.fused.nn.optimizer import PolyakUpdate


@graph_kernel("void(f4[:, ::1], f4[:, ::1], f8, f8, f4[:, ::1])", checked=True)
def _add_target_noise(actions: np.ndarray, normal: np.ndarray, std: float, limit: float, noisy: np.ndarray) -> None:
    for row in range(len(actions)):
        for column in range(actions.shape[1]):
            noisy[row, column] = clip(actions[row, column] + clip(std * normal[row, column], limit), 1.0)


class FusedTD3(FusedOffPolicy):
    _policies = (TD3Policy, MultiInputPolicy)

    def _bind(self) -> None:
        model = self._model
        self._extractor, self._actor = self._bind_actor("actor", self._acting)
        self._target_extractor, self._actor_target = self._bind_actor("actor_target", self._training)
        self._critics = self._continuous_critics("critic", is_trained=True)
        self._critic_targets = self._continuous_critics("critic_target")
        self._actor_optimizer = self._optimizer(model.actor, parameters_of([self._extractor, self._actor]))
        pairs = (model.critic, model.critic_target), (model.actor, model.actor_target)
        self._polyak_updates = [PolyakUpdate(*pair) for pair in pairs]

    def _bind_actor(self, name: str, watch: Watch) -> tuple[Network, Network]:
        actor, extractor = self._member(name, (Actor,), watch)
        return extractor, Network([actor.mu], extractor.n_out, self._action_width, watch)

    def _act(self, graph: Graph, inputs: np.ndarray) -> np.ndarray:
        return self._actor(graph, self._extractor(graph, inputs)).reshape(-1, *self._model.action_space.shape)

    def _choose(self, inputs: np.ndarray, deterministic: bool, bias: np.ndarray | None = None) -> Any:
        return self._model.policy.unscale_action(self._graphs.run(self._act, inputs))

    def explore(self, observations: Observations) -> Any:
        return self._graphs.run(self._act, self._encode(observations)).copy()

    def _settings(self) -> tuple[bool]:
        return (self._model._n_updates % self._model.policy_delay == 0,)

    def _update(self, graph: Graph, batch: EncodedBatch, updates_actor: bool) -> Update:
        model = self._model
        *smoothing, tau = graph.attributes(model, "target_policy_noise", "target_noise_clip", "tau")
        next_actions, normal = graph.empty(*batch.actions.shape), graph.random(Tensor.normal_, *batch.actions.shape)
        chosen = self._actor_target(graph, self._target_extractor(graph, batch.next_observations))
        graph.add(_add_target_noise, chosen, normal, *smoothing, next_actions)
        next_values = critics.soft_values(graph, self._critic_targets(graph, batch.next_observations, next_actions))
        targets = critics.td_targets(graph, batch, next_values.values)
        loss, errors = self._critics.fit(graph, model, batch, batch.actions, targets, squared_scale=1.0)
        logs = {"critic_loss": loss}

        if updates_actor:
            features = self._extractor.forward(graph, batch.observations)
            actions = self._actor.forward(graph, features.outputs)
            values, grads = self._critics.actor_loss(graph, batch.observations, actions.outputs, n_critics=1)
            logs["actor_loss"] = values.loss
            features.backward_through(actions, grads)
            self._actor_optimizer.step(graph, "the actor loss")
            for polyak_update in self._polyak_updates:
                polyak_update(graph, tau)
        return logs, errors
