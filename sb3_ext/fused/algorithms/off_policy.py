"""What the twins of the off-policy algorithms share."""

from abc import abstractmethod
from typing import Any, ClassVar

import numpy as np
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.policies import ContinuousCritic

from sb3_ext.buffers import adapter
from sb3_ext.buffers.batches import Batch, converted
from sb3_ext.fused import replay
from sb3_ext.fused.algorithms.base import Twin
from sb3_ext.fused.guards import allowlist
from sb3_ext.fused.guards.watch import Watch
from sb3_ext.fused.interface import Unsupported
from sb3_ext.fused.nn.network import Network
from sb3_ext.fused.replay import Encoded


class FusedOffPolicy(Twin):
    _replaces: ClassVar[tuple[str, ...]] = ("_update", "_update_on_torch")
    _reading: tuple[ReplayBuffer, int] | None = None

    @abstractmethod
    def _update(self, batch: Encoded) -> tuple[dict[str, float], np.ndarray]:
        """One gradient step. Returns the logs, and each sample's error as the mean size over the critics."""

    def _member(self, name: str, classes: tuple[type, ...], watch: Watch) -> Any:
        """One of the policy's models, once it and its extractor have passed the allow-list."""
        member = getattr(self._model.policy, name)
        if getattr(self._model, name) is not member:
            raise Unsupported(f"model.{name} is not model.policy.{name}")
        self._training.entries(vars(self._model), name)
        allowlist.module(member, classes, f"the {name}", watch)
        self._encode.stands_for(member.features_extractor, watch)
        return member

    def _continuous_critics(self, name: str) -> list[Network]:
        critic, watch = self._member(name, (ContinuousCritic,), self._training), self._training
        watch.entries(vars(critic), "q_networks")
        watch.contents(critic.q_networks)
        # torch evaluates the list, but moves the targets in the order of the submodules.
        if list(critic.q_networks) != [child for child in critic.children() if child is not critic.features_extractor]:
            raise Unsupported(f"the {name}'s q_networks are not its submodules in their order")
        return [Network([layers], self._encode.width + self._action_width, 1, watch) for layers in critic.q_networks]

    def update(self, buffer: ReplayBuffer, batch_size: int) -> tuple[dict[str, float], Any, np.ndarray | None]:
        batch, indices = self._draw(buffer, batch_size)
        if self._model._uses_curiosity():
            batch = batch._replace(rewards=self._model._with_bonus(batch.rewards, batch.next_inputs))
        logs, errors = self._update(batch)
        return logs, indices, errors

    def _draw(self, buffer: ReplayBuffer, size: int) -> tuple[Encoded, Any]:
        gamma, normalizer = self._model.gamma, self._model._vec_normalize_env
        if self._reading != (buffer, size):
            self._reading, width = (buffer, size), self._encode.width
            readable = self._encode.is_identity and replay.Reader.can_read(buffer, width, self._action_width)
            self._reader = replay.Reader(buffer, size, width) if readable else None
            self._training.length(vars(buffer))
        masked = self._model.use_action_masks
        if self._reader is not None and normalizer is None and not masked:
            return self._reader.draw(gamma)
        drawn, indices = adapter.draw_batch(buffer, size, gamma, normalizer, masked=masked)
        return self._encoded(converted(drawn, adapter.as_array)), indices

    def _encoded(self, batch: Batch[np.ndarray]) -> Encoded:
        inputs, next_inputs = self._encode(batch.observations), self._encode(batch.next_observations)
        rows, weights = len(inputs), replay.UNWEIGHTED if batch.weights is None else batch.weights
        actions, rewards, discounts, weights = (
            np.array(part, np.float32, order="C") for part in (*batch[1:4], weights)
        )
        shapes = [part.shape for part in (actions, rewards, discounts, next_inputs)]
        expected = [(rows, self._action_width), (rows,), (rows,), inputs.shape]
        if shapes != expected or weights.shape not in ((0,), (rows,)):
            raise ValueError(f"With {rows} observations, the replay buffer gave parts of the shapes {shapes}.")
        return Encoded(inputs, actions, rewards, discounts, next_inputs, weights, batch.mask_bias, batch.next_mask_bias)
