"""The batches that losses are computed on. Every per-sample scalar has the shape ``(batch,)``."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

import numpy as np
from torch import Tensor
from typing_extensions import NamedTuple

from sb3_ext.functional.observations import Observations, map_parts

Array = TypeVar("Array", np.ndarray, Tensor)


class Batch(NamedTuple, Generic[Array]):
    """Replayed transitions, each of which may span several steps."""

    observations: Array | dict[str, Array]
    actions: Array
    """It has the shape ``(batch, action size)``. Box actions are scaled to [-1, 1], and discrete ones count from 0."""
    rewards: Array
    discounts: Array
    """The factor on the value of ``next_observations``, which is zero after a termination."""
    next_observations: Array | dict[str, Array]
    weights: Array | None
    """The importance weights of a prioritized sample."""
    mask_bias: Array | None = None
    """With action masks, this ``(batch, actions)`` array is 0 for a legal action and minus infinity for any other."""
    next_mask_bias: Array | None = None


class EncodedBatch(Batch[np.ndarray]):
    """A batch as the fused kernels take it: contiguous float32 arrays, with observations flattened or one-hot."""

    observations: np.ndarray
    next_observations: np.ndarray
    weights: np.ndarray
    """It is empty unless the sample is prioritized."""


class History(NamedTuple):
    """What an LSTM reads along a batch of sequences. The first three are ``(batch, time, ...)``, padded in time."""

    observations: Observations
    previous_actions: np.ndarray
    """The action that led to each observation, as replay holds it."""
    is_first: np.ndarray
    """It is true at an episode's first observation, to which no action led."""
    states: np.ndarray
    """The acting LSTM's state before the first observation, ``(batch, 2, layers, width)``."""
    lengths: np.ndarray


class Sequences(NamedTuple):
    """Replayed sequences, none of which crosses the end of an episode."""

    history: History
    """It runs from each sequence's first step to the last observation that it bootstraps from."""
    burn_in: History
    """The steps before that, of which a row may have none."""
    is_real: np.ndarray
    """It is ``(batch, time)``, true for the steps to train on, and false for padding."""
    bootstrap_times: np.ndarray
    """For each real step, the time index in ``history`` that its target bootstraps from."""
    steps: Batch[Any]
    """The real steps in order."""
    n_expert: int = 0
    """How many of the first ``steps`` are demonstrations."""

    @property
    def next_observations(self) -> Any:
        return self.steps.next_observations


class UpdateResult(NamedTuple):
    """What ``_update`` returns for one gradient step."""

    logs: dict[str, float]
    """They are recorded under ``train/``."""
    errors: Tensor
    """The TD errors, ``(critics, batch)``, before weights and any Huber loss. They set the priorities."""


class Minibatch(NamedTuple, Generic[Array]):
    """A part of a rollout. Advantages are in units of reward; values and targets are in the critic's own."""

    observations: Array | dict[str, Array]
    actions: Array
    old_values: Array
    old_log_probs: Array
    advantages: Array
    targets: Array
    mask_bias: Array | None = None
    bonus_targets: Array | None = None
    """The returns of the RND bonus, which the critic's second head learns."""
    sequences: Any = None
    """For a recurrent class, how the steps form sequences, and the states before those."""


def map_arrays(batch: Any, convert: Callable[[Any], Any]) -> Any:
    """Return a copy of a ``Batch`` or ``Minibatch`` with each of its arrays converted."""
    return batch._make(None if field is None else map_parts(convert, field) for field in batch)


def map_transitions(drawn: Any, change: Callable[[Batch[Any]], Batch[Any]]) -> Any:
    """Change the transitions in what a sampler drew, which is a ``Batch`` or a named tuple that holds some."""
    if isinstance(drawn, Batch):
        return change(drawn)
    return drawn._make(change(field) if isinstance(field, Batch) else field for field in drawn)
