"""Batches that mix an expert's transitions with the agent's own."""

from typing import Any, Generic

import numpy as np
from stable_baselines3.common.vec_env import VecNormalize
from typing_extensions import NamedTuple

from sb3_ext.buffers import masks, ring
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
    """The slots drawn from each, and all their importance weights.

    :param ratio: the expert's share of the batch; ``None`` for the share that one buffer holding both would give
    """
    totals = [each._priorities.total if each._prioritized else each.size() * each.n_envs for each in (expert, own)]
    if ratio is None or not own.size():
        count = int(np.random.binomial(size, totals[0] / sum(totals)))
    else:
        count = int(size * ratio + np.random.random())  # Rounded at random, so that a small share is not none.
    slots, weights = [], []
    for buffer, number in ((expert, count), (own, size - count)):
        slots.append(buffer._choose(number)[0] if number else np.empty(0, np.int64))
        weight = buffer._priorities.values[slots[-1]] ** -buffer.beta if buffer._prioritized else np.ones(number)
        # Weights taken across both would undo a fixed share.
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
                part = ring.fold(buffer, ring.gather(buffer, chosen, n_steps), buffer.gamma, normalizer).as_batch(
                    weight
                )
                parts.append(masks.attach(part, buffer, chosen, n_steps) if masked else part)
        fields: list[Any] = [
            None if each[0] is None else map_parts(_joined, *each) for each in zip(*parts, strict=True)
        ]
        return Batch(*fields)

    return DemoBatch(batch(1), batch(buffers[1].n_steps), len(slots[0]))


def _joined(*arrays: np.ndarray) -> np.ndarray:
    return np.concatenate(arrays)
