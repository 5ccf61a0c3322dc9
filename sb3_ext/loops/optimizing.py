"""Moving weights on the torch backend."""

import torch
from stable_baselines3.common.utils import polyak_update
from torch import Tensor, nn

from sb3_ext._errors import require_finite


def descend(optimizer: torch.optim.Optimizer, loss: Tensor, name: str, max_grad_norm: float | None = None) -> float:
    """Take one step down ``loss``, unless it or its gradient is not finite. Returns the loss."""
    trained = [weight for group in optimizer.param_groups for weight in group["params"] if weight.requires_grad]
    optimizer.zero_grad()
    if trained:
        # Naming the inputs spares the gradients of networks that the loss only passes through.
        loss.backward(inputs=trained)
    if max_grad_norm is None:
        sums = [weight.grad.sum() for weight in trained if weight.grad is not None]
    else:
        sums = [nn.utils.clip_grad_norm_(trained, max_grad_norm).to(loss.device)]
    value, *gradient_sums = torch.stack([loss.detach(), *sums]).tolist()
    require_finite(value, f"the {name}")
    require_finite(sum(gradient_sums), f"the gradient of the {name}")
    optimizer.step()
    return float(value)


def follow(source: nn.Module, target: nn.Module, tau: float) -> None:
    """Move a target network towards its source by the fraction ``tau``, and copy the batch-norm statistics."""
    polyak_update(source.parameters(), target.parameters(), tau)
    for name, statistic in source.named_buffers():
        if "running_" in name:
            target.get_buffer(name).copy_(statistic)
