"""Batches that mix an expert's transitions with the agent's own."""

from typing import Generic

import numpy as np
from stable_baselines3.common.vec_env import VecNormalize
from typing_extensions import NamedTuple

from sb3_ext.buffers import masks, reset_steps, ring
from sb3_ext.buffers.batches import Array, Batch
from sb3_ext.buffers.replay import ExtReplayBuffer
from sb3_ext.functional.observations import map_parts


class DemoBatch(NamedTuple, Generic[Array]):
    """The same samples with one-step and with n-step returns. The first ``n_expert`` rows are the expert's."""

    one_step: Batch[Array]
    n_step: Batch[Array]
    n_expert: int

    @property
    def next_observations(self) -> Array | dict[str, Array]:
        return self.one_step.next_observations


def draw(
    expert: ExtReplayBuffer, own: ExtReplayBuffer, size: int, ratio: float | None
) -> tuple[list[np.ndarray], np.ndarray]:
    """Return the slots drawn from each buffer, and the importance weights of all of them.

    :param ratio: the expert's share of the batch; ``None`` for the share that one buffer holding both would give
    """
    totals = [
        each._priorities.total if each._prioritized else reset_steps.count_transitions(each) for each in (expert, own)
    ]
    if ratio is None or not totals[1]:
        count = int(np.random.binomial(size, totals[0] / sum(totals)))
    else:
        count = int(size * ratio + np.random.random())  # Rounding at random keeps a small share from becoming zero.
    slots, weights = [], []
    for buffer, number in ((expert, count), (own, size - count)):
        slots.append(buffer._sample_slots(number)[0] if number else np.empty(0, np.int64))
        weight = buffer._priorities.values[slots[-1]] ** -buffer.beta if buffer._prioritized else np.ones(number)
        # With a fixed share, each buffer's weights are normalised separately, or they would undo that share.
        weights.append(weight if ratio is None else weight / weight.max(initial=0))
    joined = np.concatenate(weights)
    return slots, (joined / joined.max()).astype(np.float32)


def read(
    buffers: list[ExtReplayBuffer],
    slots: list[np.ndarray],
    weights: np.ndarray,
    normalizer: VecNormalize | None,
    masked: bool,
) -> DemoBatch[np.ndarray]:
    def batch(n_steps: int) -> Batch[np.ndarray]:
        parts = []
        for buffer, chosen, weight in zip(buffers, slots, np.split(weights, [len(slots[0])]), strict=True):
            if len(chosen):
                windows = ring.gather_windows(buffer, chosen, n_steps)
                part = ring.to_transitions(buffer, windows, buffer.gamma, normalizer).as_batch(weight)
                parts.append(masks.attach(part, buffer, chosen, n_steps) if masked else part)
        fields = zip(*parts, strict=True)
        return Batch._make(None if each[0] is None else map_parts(_concatenate, *each) for each in fields)

    return DemoBatch(batch(1), batch(buffers[1].n_steps), len(slots[0]))


def _concatenate(*arrays: np.ndarray) -> np.ndarray:
    return np.concatenate(arrays)
