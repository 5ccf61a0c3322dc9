"""Optimiser steps, gradient clipping and Polyak updates on the torch backend."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from sb3_ext._errors import require_finite

_SAME_WITH_FOREACH = (torch.optim.Adam, torch.optim.AdamW, torch.optim.RMSprop)


def optimizer_step(optimizer: torch.optim.Optimizer, loss: Tensor, name: str, max_grad_norm: float = math.inf) -> float:
    """Take one step to minimise ``loss``, and return its value. A loss or gradient that is not finite is refused."""
    trained = [weight for group in optimizer.param_groups for weight in group["params"] if weight.requires_grad]
    optimizer.zero_grad()
    if trained:
        # Naming the inputs avoids computing gradients for networks that the loss only passes through.
        loss.backward(inputs=trained)
    value = require_finite(loss.item(), f"the {name}")
    clip_gradients(trained, max_grad_norm, f"the {name}")
    take_step(optimizer)
    return value


def take_step(optimizer: torch.optim.Optimizer) -> None:
    """Step with ``foreach=True``, which gives the same bits as torch's Python loop on a CPU, and is faster."""
    groups = optimizer.param_groups if type(optimizer) in _SAME_WITH_FOREACH else []
    undecided = [group for group in groups if group["foreach"] is None and _is_ordinary(group)]
    for group in undecided:
        group["foreach"] = True
    try:
        optimizer.step()
    finally:
        for group in undecided:
            group["foreach"] = None


def _is_ordinary(group: dict[str, Any]) -> bool:
    is_special = group.get("fused") or group["differentiable"] or group["capturable"]
    return not is_special and not any(isinstance(each, Tensor) for each in (group["lr"], *group.get("betas", ())))


def clip_gradients(weights: list[Tensor], max_norm: float, loss_name: str) -> None:
    """Do what ``clip_grad_norm_`` does, but refuse a norm that is not finite, and skip multiplying by one."""
    if gradients := [weight.grad for weight in weights if weight.grad is not None]:
        # A sparse gradient, as from an embedding, has no norm of its own.
        gradients = [each.coalesce().values() if each.is_sparse else each for each in gradients]
        norm = torch.linalg.vector_norm(torch.stack(torch._foreach_norm(gradients)))
        if require_finite(norm.item(), f"the gradient of {loss_name}") + 1e-6 > 0.999 * max_norm:
            nn.utils.clip_grads_with_norm_(weights, max_norm, norm)


def polyak_update(source: nn.Module, target: nn.Module, tau: float) -> None:
    """Move a target network towards its source by the fraction ``tau``, and copy the batch-norm statistics."""
    weights: list[Tensor] = [*target.parameters()]
    if weights:
        with torch.no_grad():
            torch._foreach_mul_(weights, 1 - tau)
            torch._foreach_add_(weights, [*source.parameters()], alpha=tau)
    for name, statistic in source.named_buffers():
        if "running_" in name:
            target.get_buffer(name).copy_(statistic)
