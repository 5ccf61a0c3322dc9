"""Distributions of the return on a fixed support (Bellemare et al., 2017)."""

import math

import torch
from torch import Tensor

from sb3_ext.functional.shapes import require_same_shape

EDGE_TOLERANCE = 1e-3
"""A return that passes the support's edge by at most this many atoms is rounding, and does not count as clipped."""


def project(rewards: Tensor, discounts: Tensor, next_probs: Tensor, support: Tensor) -> tuple[Tensor, Tensor]:
    """Project the distribution of ``reward + discount * Z`` on the support. Also return the mass clipped at its edges.

    :param next_probs: the distribution of Z, ``(batch, atoms)``
    """
    require_same_shape(rewards, discounts)
    top = len(support) - 1
    positions = (rewards[:, None] + discounts[:, None] * support - support[0]) * (top / (support[-1] - support[0]))
    inside = positions.clamp(0, top)
    # The last interval is closed, so that mass which lands on an atom, the top one too, is neither lost nor doubled.
    below = inside.nan_to_num().floor().clamp(max=top - 1)
    upper_share, index = inside - below, below.long()
    projected = torch.zeros_like(next_probs).scatter_add_(1, index, next_probs * (1 - upper_share))
    clipped = (next_probs * ((positions - inside).abs() > EDGE_TOLERANCE)).sum(dim=1)
    return projected.scatter_add_(1, index + 1, next_probs * upper_share), clipped


def cross_entropy(logits: Tensor, target_probs: Tensor, floor: float = 0.0) -> tuple[Tensor, Tensor]:
    """Return the loss per sample, and the KL divergence, which is its reducible part and Rainbow's priority.

    :param floor: predicted probabilities are clamped to at least this, so smaller ones get no gradient
    """
    require_same_shape(logits, target_probs)
    log_probs = logits.log_softmax(dim=1)
    losses = -(target_probs * (log_probs.clamp(min=math.log(floor)) if floor else log_probs)).sum(dim=1)
    return losses, losses.detach() - torch.special.entr(target_probs).sum(dim=1)
