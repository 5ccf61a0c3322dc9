"""The torch backend of the on-policy loop. ``sb3_ext.fused.algorithms.on_policy`` offers the same methods."""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.type_aliases import PyTorchObs
from stable_baselines3.common.utils import obs_as_tensor
from torch import Tensor, nn
from torch.distributions import Distribution

from sb3_ext._errors import reporting_nan_outputs, require_finite
from sb3_ext.buffers import rollouts
from sb3_ext.buffers.batches import Minibatch, converted
from sb3_ext.features.action_masks import biased
from sb3_ext.functional.observations import Observations
from sb3_ext.policies.offsets import Offsets


class TorchActorCritic:
    def __init__(
        self,
        policy: ActorCriticPolicy,
        device: torch.device,
        offsets: Offsets,
        losses: Callable[[Minibatch[Tensor], Any], dict[str, Tensor]],
        side_optimizers: list[torch.optim.Optimizer],
    ) -> None:
        self._policy = policy
        self._device = device  # `policy.device` walks the modules each time.
        self._offsets = offsets
        self._losses = losses
        self._side_optimizers = side_optimizers

    def set_training_mode(self, mode: bool) -> None:
        self._policy.set_training_mode(mode)

    def _tensors(self, observations: Observations) -> PyTorchObs:
        return self._offsets.observations_to_network(obs_as_tensor(observations, self._device))

    def _masking(self, bias: np.ndarray | Tensor | None) -> AbstractContextManager[None]:
        return nullcontext() if bias is None else biased(self._policy.action_net, bias)

    @torch.no_grad()
    def act(
        self, observations: Observations, value_scale: float, mask_bias: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Sampled actions, values in units of reward, and the actions' log-probabilities."""
        with reporting_nan_outputs(), self._masking(mask_bias):
            actions, values, log_probs = self._sampled(self._tensors(observations))
        return actions.cpu().numpy(), values.cpu().numpy().ravel() * value_scale, log_probs.cpu().numpy().ravel()

    def _sampled(self, observations: PyTorchObs) -> tuple[Tensor, Tensor, Tensor]:
        """The distributions' own checks are slow, so they run only to name what went wrong."""
        if self._device.type == "cpu":  # On a GPU, sampling from NaN is an error that the process cannot survive.
            with suppress(RuntimeError), _without_checks():
                actions, values, log_probs = self._policy(observations)
                if math.isfinite(log_probs.sum()):
                    return actions, values, log_probs
        return self._policy(observations)  # type: ignore[no-any-return]

    @torch.no_grad()
    def values(self, observations: Observations) -> np.ndarray:
        return self._policy.predict_values(self._tensors(observations)).cpu().numpy().ravel()

    def estimate_advantages(self, buffer: RolloutBuffer, last_values: np.ndarray, dones: np.ndarray) -> None:
        buffer.compute_returns_and_advantage(torch.as_tensor(last_values[:, None], device=buffer.device), dones)

    def minibatches(
        self, buffer: RolloutBuffer, size: int, value_scale: float, extras: dict[str, np.ndarray]
    ) -> Iterator[Minibatch[Tensor]]:
        """One epoch, in a fresh order."""
        is_discrete = isinstance(self._policy.action_space, spaces.Discrete)
        for minibatch in self._drawn(buffer, size, value_scale, extras):
            yield minibatch._replace(
                observations=self._offsets.observations_to_network(minibatch.observations),
                actions=minibatch.actions.long().flatten() if is_discrete else minibatch.actions,
            )

    def _drawn(
        self, buffer: RolloutBuffer, size: int, value_scale: float, extras: dict[str, np.ndarray]
    ) -> Iterator[Minibatch[Tensor]]:
        if extras:  # `get` does not say which samples it drew.
            for minibatch in rollouts.minibatches(buffer, size, value_scale, extras):
                yield converted(minibatch, buffer.to_torch)
            return
        for samples in buffer.get(size):
            yield Minibatch(
                observations=samples.observations,
                actions=samples.actions,
                old_values=samples.old_values / value_scale,
                old_log_probs=samples.old_log_prob,
                advantages=samples.advantages,
                targets=samples.returns / value_scale,
            )

    def losses(self, minibatch: Minibatch[Tensor], settings: Any) -> dict[str, float]:
        """Evaluate the loss that ``optimizer_step`` will step on, and read all its parts from the device at once."""
        with reporting_nan_outputs(), self._masking(minibatch.mask_bias):
            losses = self._losses(minibatch, settings)
        self._loss = losses["loss"]
        with torch.no_grad():
            return dict(zip(losses, torch.stack(list(losses.values())).tolist(), strict=True))

    def optimizer_step(self, max_grad_norm: float) -> None:
        optimizers = [self._policy.optimizer, *self._side_optimizers]
        for optimizer in optimizers:
            optimizer.zero_grad()
        self._loss.backward()
        clip_gradients(list(self._policy.parameters()), max_grad_norm, "train/loss")
        for optimizer in optimizers:
            take_step(optimizer)


@contextmanager
def _without_checks() -> Iterator[None]:
    before, Distribution._validate_args = Distribution._validate_args, False
    try:
        yield
    finally:
        if before:  # Otherwise another thread's block may have switched them off, and is the one to restore them.
            Distribution._validate_args = True


_SAME_IN_BULK = (torch.optim.Adam, torch.optim.AdamW, torch.optim.RMSprop)


def optimizer_step(optimizer: torch.optim.Optimizer, loss: Tensor, name: str, max_grad_norm: float = math.inf) -> float:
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
