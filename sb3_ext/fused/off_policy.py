"""What the twins of the off-policy algorithms share."""

from abc import abstractmethod
from typing import Any, ClassVar

import numpy as np
from stable_baselines3.common.buffers import ReplayBuffer

from sb3_ext.buffers import adapter, ring
from sb3_ext.buffers.batches import Batch
from sb3_ext.fused import allowed, replay
from sb3_ext.fused.interface import Unsupported
from sb3_ext.fused.replay import Encoded
from sb3_ext.fused.twin import Twin
from sb3_ext.fused.watch import Watch


class FusedOffPolicy(Twin):
    _replaces: ClassVar[tuple[str, ...]] = ("_update", "_draw")

    @abstractmethod
    def _update(self, batch: Encoded) -> dict[str, float]:
        """One gradient step."""

    def _member(self, name: str, cls: type, watch: Watch) -> Any:
        """One of the policy's models, once it and its extractor have passed the allow-list."""
        member = getattr(self._model.policy, name)
        if getattr(self._model, name) is not member:
            raise Unsupported(f"model.{name} is not model.policy.{name}")
        self._training.entries(vars(self._model), name)
        allowed.module(member, [cls], f"the {name}", watch)
        self._encode.stands_for(member.features_extractor, watch)
        return member

    def update(self, buffer: ReplayBuffer, batch_size: int) -> dict[str, float]:
        return self._update(self._draw(buffer, batch_size))

    def _draw(self, buffer: ReplayBuffer, size: int) -> Encoded:
        model, normalizer = self._model, self._model._vec_normalize_env
        if not adapter.is_plain(buffer):
            return self._encoded(adapter.as_arrays(adapter.draw_batch(buffer, size, model.gamma, normalizer)))
        slots, n_steps = ring.uniform_slots(buffer, size), getattr(buffer, "n_steps", 1)
        batch = None
        if normalizer is None and self._encode.is_identity and buffer.action_dim == self._action_width:
            batch = replay.gather(buffer, slots, n_steps, model.gamma, self._encode.width)
        return batch or self._encoded(ring.read(buffer, slots, n_steps, model.gamma, normalizer).as_batch())

    def _encoded(self, batch: Batch[np.ndarray]) -> Encoded:
        inputs, next_inputs = self._encode(batch.observations), self._encode(batch.next_observations)
        rows = len(inputs)
        actions, rewards, discounts = (np.array(part, np.float32, order="C") for part in batch[1:4])
        shapes = (actions.shape, rewards.shape, discounts.shape, next_inputs.shape[:1])
        if shapes != ((rows, self._action_width), (rows,), (rows,), (rows,)):
            raise ValueError(f"With {rows} observations, the replay buffer gave parts of the shapes {shapes}.")
        return Encoded(inputs, actions, rewards, discounts, next_inputs)
