"""Exact expectations over discrete actions (Christodoulou, 2019). Logits and values are ``(batch, actions)``."""

from torch import Tensor

from sb3_ext.functional.shapes import require_same_shape


def entropy(logits: Tensor) -> Tensor:
    """Return the entropy of each row's policy, in nats."""
    # An impossible action must add 0, and 0 times minus infinity is NaN. The floor's exponential is already 0.
    log_probs = logits.log_softmax(dim=1).clamp(min=-1000.0)
    return -(log_probs.exp() * log_probs).sum(dim=1)


def soft_value(logits: Tensor, q_values: Tensor, temperature: float) -> Tensor:
    """Return the sum over actions of ``pi * (Q - temperature * log pi)``, for the critics' target and the actor."""
    require_same_shape(logits, q_values)
    return (logits.softmax(dim=1) * q_values).sum(dim=1) + temperature * entropy(logits)


def temperature_loss(log_temperature: Tensor, entropies: Tensor, target_entropy: float) -> Tensor:
    """Minimising this loss raises the temperature while the entropy is below its target, and otherwise lowers it."""
    return -(log_temperature * (target_entropy - entropies)).mean()
