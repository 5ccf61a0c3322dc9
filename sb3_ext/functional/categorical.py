"""Distributions of the return on a fixed support (Bellemare et al., 2017)."""

import math

import torch
from torch import Tensor

from sb3_ext.functional.shapes import require_same_shape

EDGE_TOLERANCE = 1e-3
"""In atoms. A return that passes the edge by no more than rounding is not counted as clipped."""


def project(rewards: Tensor, discounts: Tensor, next_probs: Tensor, support: Tensor) -> tuple[Tensor, Tensor]:
    """The distribution of ``reward + discount * Z`` on the support, and the share of it clipped at the edges.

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
    """The loss per sample, and the part of it that training can remove: the KL divergence, Rainbow's priority.

    :param floor: predicted probabilities below this count as this, and so pull on nothing
    """
    require_same_shape(logits, target_probs)
    log_probs = logits.log_softmax(dim=1)
    losses = -(target_probs * (log_probs.clamp(min=math.log(floor)) if floor else log_probs)).sum(dim=1)
    return losses, losses.detach() - torch.special.entr(target_probs).sum(dim=1)
