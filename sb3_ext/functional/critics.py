"""The loss that fits a set of critics to one target."""

import torch
from torch import Tensor

from sb3_ext.functional.shapes import require_same_shape


def huber(error: Tensor, delta: float) -> Tensor:
    """``error² / 2`` up to ``delta``, and a straight line of slope ``delta`` beyond it (Huber, 1964)."""
    return torch.nn.functional.huber_loss(error, torch.zeros_like(error), reduction="none", delta=delta)


def critic_loss(errors: Tensor, huber_delta: float | None, *, squared_scale: float) -> Tensor:
    """Average each critic's loss over the batch, and add the critics up.

    :param errors: predictions less targets, ``(critics, batch)``
    :param huber_delta: where the loss turns linear; ``None`` for the squared error
    :param squared_scale: the factor on the squared error, which in SB3 is 1 for TD3 and 0.5 for SAC
    """
    losses = squared_scale * errors.square() if huber_delta is None else huber(errors, huber_delta)
    return losses.mean(dim=1).sum()


def bootstrapped_target(reward: Tensor, discount: Tensor, next_value: Tensor) -> Tensor:
    """Each sample has its own discount: zero at a termination, and gamma to the length of its window elsewhere."""
    require_same_shape(reward, discount, next_value)
    return reward + discount * next_value
