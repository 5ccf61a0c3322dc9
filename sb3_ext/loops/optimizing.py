"""Moving weights on the torch backend."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from sb3_ext._errors import require_finite

_SAME_IN_BULK = (torch.optim.Adam, torch.optim.AdamW, torch.optim.RMSprop)


def descend(optimizer: torch.optim.Optimizer, loss: Tensor, name: str, max_grad_norm: float = math.inf) -> float:
    """Take one step down ``loss``, unless it or its gradient is not finite. Returns the loss."""
    trained = [weight for group in optimizer.param_groups for weight in group["params"] if weight.requires_grad]
    optimizer.zero_grad()
    if trained:
        # Naming the inputs spares the gradients of networks that the loss only passes through.
        loss.backward(inputs=trained)
    value = require_finite(loss.item(), f"the {name}")
    clip_gradients(trained, max_grad_norm, f"the {name}")
    take_step(optimizer)
    return value


def take_step(optimizer: torch.optim.Optimizer) -> None:
    """``optimizer.step()``. On a CPU torch loops over the weights in Python; its loop in C++ gives the same bits."""
    groups = optimizer.param_groups if type(optimizer) in _SAME_IN_BULK else []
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
    """``clip_grad_norm_``, which also refuses a norm that is not finite, and skips multiplying by one."""
    if gradients := [weight.grad for weight in weights if weight.grad is not None]:
        # A sparse gradient, as from an embedding, has no norm of its own.
        gradients = [each.coalesce().values() if each.is_sparse else each for each in gradients]
        norm = torch.linalg.vector_norm(torch.stack(torch._foreach_norm(gradients)))
        if require_finite(norm.item(), f"the gradient of {loss_name}") + 1e-6 > 0.999 * max_norm:
            nn.utils.clip_grads_with_norm_(weights, max_norm, norm)


def follow(source: nn.Module, target: nn.Module, tau: float) -> None:
    """Move a target network towards its source by the fraction ``tau``, and copy the batch-norm statistics."""
    weights: list[Tensor] = [*target.parameters()]
    if weights:
        with torch.no_grad():
            torch._foreach_mul_(weights, 1 - tau)
            torch._foreach_add_(weights, [*source.parameters()], alpha=tau)
    for name, statistic in source.named_buffers():
        if "running_" in name:
            target.get_buffer(name).copy_(statistic)
