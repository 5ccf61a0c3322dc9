"""Action masks. ``True`` marks a legal action; a mask reaches a network as a *bias* that is added to its outputs."""

import math
from typing import TypeVar

import numpy as np
from torch import Tensor

_Scores = TypeVar("_Scores", np.ndarray, Tensor)
_CERTAIN = np.float32(1e8)  # A Bernoulli's log-probability is NaN at an infinite logit.


def choice_bias(masks: np.ndarray) -> np.ndarray:
    """For logits and action values, which have one column per action."""
    return np.where(masks, np.float32(0), np.float32(-np.inf))


def switch_bias(masks: np.ndarray) -> np.ndarray:
    """For a Bernoulli's logits, from masks that say for each switch whether it may be off, and whether on."""
    return np.asarray(np.subtract(masks[:, 1::2], masks[:, ::2], dtype=np.float32) * _CERTAIN)


def masked(scores: _Scores, bias: _Scores | None) -> _Scores:
    return scores if bias is None else scores + bias


def entropy_share(bias: np.ndarray | Tensor | None) -> float:
    """The largest mean entropy that these rows allow, as a share of the largest without masks."""
    if bias is None:
        return 1.0
    return float(np.log((bias == 0).sum(1).tolist()).mean()) / math.log(max(bias.shape[1], 2))
