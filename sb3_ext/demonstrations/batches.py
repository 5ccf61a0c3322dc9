"""Batches that mix an expert's transitions or sequences with the agent's own."""

from collections.abc import Iterator
from typing import Any, Generic

import numpy as np
from stable_baselines3.common.vec_env import VecNormalize
from typing_extensions import NamedTuple

from sb3_ext.buffers import masks, reset_steps
from sb3_ext.buffers.batches import Array, Batch, History, Sequences
from sb3_ext.functional.observations import map_parts


class DemoBatch(NamedTuple, Generic[Array]):
    """The same samples with one-step and with n-step returns. The first ``n_expert`` rows are the expert's."""

    one_step: Batch[Array]
    n_step: Batch[Array]
    n_expert: int

    @property
    def next_observations(self) -> Array | dict[str, Array]:
        return self.one_step.next_observations


class Mix(NamedTuple):
    """The slots that were drawn from each buffer, the expert's first, and the importance weights of all of them."""

    buffers: list[Any]
    slots: list[np.ndarray]
    weights: np.ndarray

    def parts(self, values: np.ndarray) -> Iterator[tuple[Any, np.ndarray, np.ndarray]]:
        """Yield each buffer that gave any slots, those slots, and its share of one value for each sample."""
        start = 0
        for buffer, slots in zip(self.buffers, self.slots, strict=True):
            if len(slots):
                yield buffer, slots, values[start : (start := start + len(slots))]


def draw(expert: Any, own: Any, size: int, ratio: float | None) -> Mix:
    """Draw transitions, or the starts of sequences, from both buffers.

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
    return Mix([expert, own], slots, (joined / joined.max()).astype(np.float32))


def read_transitions(
    mix: Mix, normalizer: VecNormalize | None, masked: bool, n_steps: int | None = None
) -> Batch[np.ndarray]:
    """:param n_steps: in place of the buffers' own"""
    parts = []
    for buffer, slots, weights in mix.parts(mix.weights):
        part = buffer._read_transitions(slots, normalizer, n_steps).as_batch(weights)
        parts.append(masks.attach(part, buffer, slots, n_steps) if masked else part)
    return _joined(parts)  # type: ignore[no-any-return]


def as_demonstrations(sequences: Sequences, state_shape: tuple[int, ...]) -> Sequences:
    """Mark the steps as the expert's. No LSTM chose them, so their states are zeros."""
    zeros = np.zeros((len(sequences.is_real), *state_shape), np.float32)
    history, burn_in = (each._replace(states=zeros) for each in (sequences.history, sequences.burn_in))
    return sequences._replace(history=history, burn_in=burn_in, n_expert=len(sequences.bootstrap_times))


def joined_sequences(parts: list[Sequences]) -> Sequences:
    if len(parts) == 1:
        return parts[0]
    histories, burn_ins, is_real, bootstrap_times, steps, n_expert = zip(*parts, strict=True)
    lengths = np.concatenate([each.sum(axis=1) for each in is_real])
    return Sequences(
        history=_joined_histories(histories),
        burn_in=_joined_histories(burn_ins),
        is_real=np.arange(lengths.max()) < lengths[:, None],
        bootstrap_times=np.concatenate(bootstrap_times),
        steps=_joined(steps),
        n_expert=sum(n_expert),
    )


def _joined(parts: Any) -> Any:
    """A loaded buffer may have masks that the model does not use, and that the demonstrations then lack."""
    fields = zip(*parts, strict=True)
    return Batch._make(
        None if any(part is None for part in each) else map_parts(_concatenate, *each) for each in fields
    )


def _joined_histories(parts: tuple[History, ...]) -> History:
    *in_time, states, lengths = zip(*parts, strict=True)
    padded: Any = (map_parts(_concatenate_padded, *each) for each in in_time)
    return History._make([*padded, np.concatenate(states), np.concatenate(lengths)])


def _concatenate(*arrays: np.ndarray) -> np.ndarray:
    return np.concatenate(arrays)


def _concatenate_padded(*arrays: np.ndarray) -> np.ndarray:
    """The last entry in time is repeated, since zeros may be no valid observation."""
    times = np.arange(max(array.shape[1] for array in arrays))
    return np.concatenate([array.take(times, axis=1, mode="clip") for array in arrays])
