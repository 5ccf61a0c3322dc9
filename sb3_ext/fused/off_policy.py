"""What the twins of the off-policy algorithms share."""

from abc import abstractmethod
from typing import Any, ClassVar, NamedTuple

import numpy as np

from sb3_ext.buffers.batches import Batch
from sb3_ext.fused import allowed
from sb3_ext.fused.interface import Unsupported
from sb3_ext.fused.twin import Twin, action_width
from sb3_ext.fused.watch import Watch


class Encoded(NamedTuple):
    """A ``Batch`` as contiguous float32 arrays of checked shapes, with the networks' inputs for observations."""

    inputs: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    discounts: np.ndarray
    next_inputs: np.ndarray

    def targets(self, next_values: np.ndarray) -> np.ndarray:
        targets: np.ndarray = self.rewards + self.discounts * next_values.ravel()
        return targets


class FusedOffPolicy(Twin):
    _replaces: ClassVar[tuple[str, ...]] = ("_update", "_as_tensors")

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

    def update(self, batch: Batch[np.ndarray]) -> dict[str, float]:
        inputs, next_inputs = self._encode(batch.observations), self._encode(batch.next_observations)
        rows = len(inputs)
        actions, rewards, discounts = (np.ascontiguousarray(part, np.float32) for part in batch[1:4])
        shapes = (actions.shape, rewards.shape, discounts.shape, next_inputs.shape[:1])
        if shapes != ((rows, action_width(self._model.action_space)), (rows,), (rows,), (rows,)):
            raise ValueError(f"With {rows} observations, the replay buffer gave parts of the shapes {shapes}.")
        with np.errstate(all="ignore"):  # What is not finite is reported with the loss that it reaches.
            return self._update(Encoded(inputs, actions, rewards, discounts, next_inputs))
