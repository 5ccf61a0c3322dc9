"""Action masks. ``True`` marks a legal action; a mask reaches a network as a *bias* that is added to its outputs."""

import math
from typing import TypeVar

import numpy as np
from torch import Tensor

_Scores = TypeVar("_Scores", np.ndarray, Tensor)
_LARGE_LOGIT = np.float32(1e8)  # A Bernoulli's log-probability is NaN at an infinite logit.


def categorical_bias(masks: np.ndarray) -> np.ndarray:
    """Return the bias for logits or action values, which have one column per action."""
    return np.where(masks, np.float32(0), np.float32(-np.inf))


def bernoulli_bias(masks: np.ndarray) -> np.ndarray:
    """Return the bias for Bernoulli logits. Each binary action has two flags: whether 0 is legal, and whether 1 is."""
    return np.asarray(np.subtract(masks[:, 1::2], masks[:, ::2], dtype=np.float32) * _LARGE_LOGIT)


def masked(scores: _Scores, bias: _Scores | None) -> _Scores:
    return scores if bias is None else scores + bias


def entropy_share(bias: np.ndarray | Tensor | None) -> float:
    """Return the mean of the largest entropy that each row's mask allows, as a fraction of that without masks."""
    if bias is None:
        return 1.0
    return float(np.log((bias == 0).sum(1).tolist()).mean()) / math.log(max(bias.shape[1], 2))
