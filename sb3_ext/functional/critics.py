"""The loss that fits a set of critics to one target."""

from collections.abc import Sequence

import torch
from torch import Tensor

from sb3_ext.functional.shapes import require_same_shape

LOSS_ADJUSTED = "loss-adjusted"
"""The value of ``prioritized_replay`` for the priorities of Fujimoto, Meger and Precup (2020)."""


def huber(error: Tensor, delta: float) -> Tensor:
    """Return ``error² / 2`` up to ``delta``, and a straight line of slope ``delta`` beyond it (Huber, 1964)."""
    return torch.nn.functional.huber_loss(error, torch.zeros_like(error), reduction="none", delta=delta)


def weighted_mean(losses: Tensor, weights: Tensor | None) -> Tensor:
    """Return the weighted mean over the last axis, which is the batch."""
    if weights is None:
        return losses.mean(dim=-1)
    if weights.shape != losses.shape[-1:]:
        raise ValueError(f"expected one weight per sample, got {tuple(weights.shape)} for {tuple(losses.shape)}")
    return (weights * losses).mean(dim=-1)


def stacked(columns: Sequence[Tensor]) -> Tensor:
    """Stack the ``(batch, 1)`` columns that SB3's critics return into one ``(critics, batch)`` tensor."""
    return torch.stack(tuple(columns)).squeeze(2)


def smallest(columns: Sequence[Tensor]) -> Tensor:
    """Return the minimum over the critics for each sample. At a tie, the first critic gets the gradient."""
    return stacked(columns).min(dim=0).values


def critic_loss(errors: Tensor, weights: Tensor | None, huber_delta: float | None, *, squared_scale: float) -> Tensor:
    """Average each critic's loss over the batch, and add the critics up.

    :param errors: predictions minus targets, ``(critics, batch)``
    :param weights: one importance weight per sample, if any
    :param huber_delta: where the loss turns linear; ``None`` for the squared error
    :param squared_scale: the factor on the squared error, which in SB3 is 1 for TD3 and 0.5 for SAC
    """
    losses = squared_scale * errors.square() if huber_delta is None else huber(errors, huber_delta)
    return weighted_mean(losses, weights).sum()


def bootstrapped_target(reward: Tensor, discount: Tensor, next_value: Tensor) -> Tensor:
    """Return the TD target. A sample's discount is zero at a termination, and otherwise gamma to its step count."""
    require_same_shape(reward, discount, next_value)
    return reward + discount * next_value
