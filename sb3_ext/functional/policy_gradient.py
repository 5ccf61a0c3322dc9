"""The per-sample terms of the on-policy losses."""

from typing import NamedTuple

import torch
from torch import Tensor

from sb3_ext.functional.shapes import require_same_shape


class Clips(NamedTuple):
    """PPO's clips at one moment of training."""

    ratio: float
    dual: float | None = None
    value: float | None = None
    pessimistic: bool = False
    """It is true if ``value`` is ``value_clip``, and false if it is SB3's ``clip_range_vf``."""


def standardize(advantage: Tensor) -> Tensor:
    """Scale to zero mean and unit standard deviation. A single advantage is returned unchanged."""
    if len(advantage) < 2:
        return advantage
    return (advantage - advantage.mean()) / (advantage.std() + 1e-8)


def dual_clip_objective(ratio: Tensor, advantage: Tensor, clip_range: float, dual_clip: float | None) -> Tensor:
    """Return PPO's surrogate per sample, bounded below where the advantage is negative (Ye et al., 2020)."""
    require_same_shape(ratio, advantage)
    clipped = torch.min(ratio * advantage, ratio.clamp(1 - clip_range, 1 + clip_range) * advantage)
    if dual_clip is None:
        return clipped
    # On a positive advantage the bound would always win, and erase the gradient.
    return torch.where(advantage < 0, torch.max(clipped, dual_clip * advantage), clipped)


def squared_error(value: Tensor, target: Tensor) -> Tensor:
    """Return the unclipped value loss per sample. As in SB3, there is no factor of one half."""
    require_same_shape(value, target)
    return torch.nn.functional.mse_loss(value, target, reduction="none")


def value_error(value: Tensor, old_value: Tensor, target: Tensor, clips: Clips) -> Tensor:
    """Return PPO's value loss per sample: unclipped, clipped as in SB3, or the larger of the two."""
    if clips.value is None:
        return squared_error(value, target)
    require_same_shape(value, old_value)
    clipped = squared_error(old_value + (value - old_value).clamp(-clips.value, clips.value), target)
    # With the clipped term alone, a value that has strayed the wrong way gets no gradient to bring it back.
    return torch.max(squared_error(value, target), clipped) if clips.pessimistic else clipped
