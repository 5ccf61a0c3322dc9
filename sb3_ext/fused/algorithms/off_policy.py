"""What the engines of the off-policy algorithms share."""

from abc import abstractmethod
from collections.abc import Hashable
from typing import Any

import numpy as np
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.policies import ContinuousCritic
from stable_baselines3.common.vec_env import VecNormalize

from sb3_ext.buffers import adapter
from sb3_ext.buffers.batches import Batch, EncodedBatch, map_arrays
from sb3_ext.functional.observations import Observations
from sb3_ext.fused import replay, slots
from sb3_ext.fused.algorithms.base import FusedEngine
from sb3_ext.fused.errors import Unsupported
from sb3_ext.fused.graph.capture import Graph, Scalar
from sb3_ext.fused.guards import allowlist
from sb3_ext.fused.guards.watch import Watch
from sb3_ext.fused.nn.critics import Critics
from sb3_ext.fused.nn.network import Network
from sb3_ext.policies.normalization import normalizer_of

Update = tuple[dict[str, Scalar], np.ndarray]
"""The logs, and each sample's absolute TD error, as its priority needs it."""


class FusedOffPolicy(FusedEngine):
    _mirrored_methods = ("_update", "_predict", "_masked_module")
    _mirrored_code = (
        *FusedEngine._mirrored_code,
        "loops.off_policy:TorchOffPolicyEngine",
        "loops.off_policy:_OUR_PREDICT",
        "buffers.adapter:draw_batch",
        "features.reward_scaling:RewardScaling.applied_to",
        "buffers.replay:ExtReplayBuffer._sample_slots",
        "buffers.replay:ExtReplayBuffer._read_transitions",
    )
    _reading: tuple[ReplayBuffer, int, VecNormalize | None] | None = None
    _reader: replay.Reader | None = None

    def __init__(self, model: Any, algorithm: type) -> None:
        super().__init__(model, algorithm)
        slots.require_numpys_draws()

    @abstractmethod
    def _settings(self) -> tuple[Hashable, ...]:
        """Return all that decides which kernels the next update calls. Each value has a graph of its own."""

    @abstractmethod
    def _update(self, graph: Graph, batch: EncodedBatch, /, *settings: Any) -> Update:
        """Add one gradient step to the graph."""

    @abstractmethod
    def explore(self, observations: Observations) -> np.ndarray:
        """Sample actions, in the form that the replay buffer holds."""

    def _member(self, name: str, classes: tuple[type, ...], watch: Watch) -> tuple[Any, Network]:
        """Return one of the policy's networks once it has passed the allowlist, and its fused features extractor."""
        member = getattr(self._model.policy, name)
        if getattr(self._model, name) is not member:
            raise Unsupported(f"model.{name} is not model.policy.{name}")
        self._training.entries(vars(self._model), name)
        allowlist.require_module(member, classes, f"the {name}", watch)
        self.normalizer.require_shared(member, name)
        return member, self._encode.extractor(member.features_extractor, watch)

    def _continuous_critics(self, name: str, *, is_trained: bool = False) -> Critics:
        (critic, extractor), watch = self._member(name, (ContinuousCritic,), self._training), self._training
        watch.entries(vars(critic), "q_networks")
        watch.contents(critic.q_networks)
        # torch evaluates the list, but moves the targets in the order of the submodules.
        others = critic.features_extractor, normalizer_of(critic)
        if list(critic.q_networks) != [child for child in critic.children() if child not in others]:
            raise Unsupported(f"the {name}'s q_networks are not its submodules in their order")
        critics = Critics(extractor, critic.q_networks, self._action_width, 1, watch)
        if is_trained:
            critics.bind_optimizer(critic, not critic.share_features_extractor, watch)
        return critics

    def update(self, drawn: Any) -> tuple[dict[str, float], np.ndarray]:
        if self._reader is not None and drawn is self._reader.unread:
            logs, errors = self._update_graphs.run_in_place(self._read_and_update, drawn, self._settings())
        else:
            logs, errors = self._update_graphs.run_on_all(self._capture_update, self._arrays(drawn), self._settings())
        return dict(zip(logs, map(np.ndarray.item, logs.values()))), errors  # noqa: B905

    def _read_and_update(self, graph: Graph, *given: Any) -> Update:
        assert self._reader is not None
        self._reader.read(graph)
        return self._capture_update(graph, *given)

    def _arrays(self, drawn: Any) -> tuple[Any, ...]:
        return drawn if type(drawn) is EncodedBatch else self._encoded(drawn)

    def _capture_update(self, graph: Graph, *given: Any) -> Update:
        *arrays, settings = given
        return self._update(graph, EncodedBatch(*arrays), *settings)

    def reader(self, buffer: ReplayBuffer, size: int, normalizer: VecNormalize | None) -> replay.Reader | None:
        """Return the kernels' reader for this buffer, or ``None`` if its arrays need more than they do."""
        if self._reading != (buffer, size, normalizer):
            if self._reading is None or self._reading[::2] != (buffer, normalizer):
                self._training.entries(vars(buffer), *replay.ARRAY_NAMES)
                self._training.length(*(vars(each) for each in (buffer, normalizer) if each is not None))
            self._reading = buffer, size, normalizer
            self._reader, statistics = None, self.normalizer.parts.get(None)
            if self._can_read(buffer, normalizer):
                self._reader = replay.Reader(buffer, size, normalizer, statistics and statistics[1:])
        return self._reader

    def _can_read(self, buffer: ReplayBuffer, normalizer: VecNormalize | None) -> bool:
        widths = self._encode.width, self._action_width
        if normalizer is not None and self.normalizer.parts:  # The reader normalises only once.
            return False
        return self._encode.is_vector and replay.Reader.can_read(buffer, normalizer, *widths)

    def can_replace(self, newer: FusedEngine) -> bool:
        reads_alike = self._reading is None or self._can_read(*self._reading[::2]) == (self._reader is not None)
        return reads_alike and super().can_replace(newer)

    def _encoded(self, drawn: Batch[Any]) -> EncodedBatch:
        batch = map_arrays(drawn, adapter.as_array)
        inputs, next_inputs = self._encode(batch.observations), self._encode(batch.next_observations)
        rows, weights = len(inputs), replay.UNWEIGHTED if batch.weights is None else batch.weights
        actions, rewards, discounts = batch[1:4]
        shapes = [part.shape for part in (actions, rewards, discounts, next_inputs)]
        expected = [(rows, self._action_width), (rows,), (rows,), inputs.shape]
        if shapes != expected or weights.shape not in ((0,), (rows,)):
            raise ValueError(f"With {rows} observations, the replay buffer gave parts of the shapes {shapes}.")
        return EncodedBatch(inputs, actions, rewards, discounts, next_inputs, weights, *batch[6:])
