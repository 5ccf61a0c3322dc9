"""What the engines of the off-policy algorithms share."""

from abc import abstractmethod
from typing import Any

import numpy as np
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.policies import ContinuousCritic

from sb3_ext.buffers import adapter
from sb3_ext.buffers.batches import Batch, EncodedBatch, map_arrays, map_transitions
from sb3_ext.functional.observations import Observations
from sb3_ext.fused import replay, slots
from sb3_ext.fused.algorithms.base import FusedEngine
from sb3_ext.fused.errors import Unsupported
from sb3_ext.fused.guards import allowlist
from sb3_ext.fused.guards.watch import Watch
from sb3_ext.fused.nn.network import Network


class FusedOffPolicy(FusedEngine):
    _mirrored_methods = ("_update", "_predict", "_masked_module")
    _mirrored_code = (
        *FusedEngine._mirrored_code,
        "loops.off_policy:TorchOffPolicyEngine",
        "loops.off_policy:_OUR_PREDICT",
        "buffers.adapter:draw_batch",
        "buffers.replay:ExtReplayBuffer._sample_slots",
        "buffers.replay:ExtReplayBuffer._read_transitions",
    )
    _reading: tuple[ReplayBuffer, int] | None = None

    def __init__(self, model: Any, algorithm: type) -> None:
        super().__init__(model, algorithm)
        slots.require_numpys_draws()

    @abstractmethod
    def _update(self, batch: Any, /) -> tuple[dict[str, float], np.ndarray]:
        """Take one gradient step. Return the logs, and each sample's absolute TD error, averaged over the critics."""

    @abstractmethod
    def explore(self, observations: Observations) -> np.ndarray:
        """Sample actions, in the form that the replay buffer holds."""

    def _member(self, name: str, classes: tuple[type, ...], watch: Watch) -> Any:
        """Return one of the policy's networks, once it and its extractor have passed the allowlist."""
        member = getattr(self._model.policy, name)
        if getattr(self._model, name) is not member:
            raise Unsupported(f"model.{name} is not model.policy.{name}")
        self._training.entries(vars(self._model), name)
        allowlist.require_module(member, classes, f"the {name}", watch)
        self._encode.require_flattening(member.features_extractor, watch)
        return member

    def _continuous_critics(self, name: str) -> list[Network]:
        critic, watch = self._member(name, (ContinuousCritic,), self._training), self._training
        watch.entries(vars(critic), "q_networks")
        watch.contents(critic.q_networks)
        # torch evaluates the list, but moves the targets in the order of the submodules.
        if list(critic.q_networks) != [child for child in critic.children() if child is not critic.features_extractor]:
            raise Unsupported(f"the {name}'s q_networks are not its submodules in their order")
        return [Network([layers], self._encode.width + self._action_width, 1, watch) for layers in critic.q_networks]

    def update(self, drawn: Any) -> tuple[dict[str, float], np.ndarray]:
        return self._update(drawn if type(drawn) is EncodedBatch else map_transitions(drawn, self._encoded))

    def reader(self, buffer: ReplayBuffer, size: int) -> replay.Reader | None:
        """Return the kernel's reader for this buffer, or ``None`` if its arrays need more than copying."""
        if self._reading != (buffer, size):
            self._reading, width = (buffer, size), self._encode.width
            readable = self._encode.is_identity and replay.Reader.can_read(buffer, width, self._action_width)
            self._reader = replay.Reader(buffer, size, width) if readable else None
            self._training.length(vars(buffer))
        return self._reader

    def _encoded(self, drawn: Batch[Any]) -> EncodedBatch:
        batch = map_arrays(drawn, adapter.as_array)
        inputs, next_inputs = self._encode(batch.observations), self._encode(batch.next_observations)
        rows, weights = len(inputs), replay.UNWEIGHTED if batch.weights is None else batch.weights
        actions, rewards, discounts, weights = (
            np.array(part, np.float32, order="C") for part in (*batch[1:4], weights)
        )
        shapes = [part.shape for part in (actions, rewards, discounts, next_inputs)]
        expected = [(rows, self._action_width), (rows,), (rows,), inputs.shape]
        if shapes != expected or weights.shape not in ((0,), (rows,)):
            raise ValueError(f"With {rows} observations, the replay buffer gave parts of the shapes {shapes}.")
        return EncodedBatch(inputs, actions, rewards, discounts, next_inputs, weights, *batch[6:])
