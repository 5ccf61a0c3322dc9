"""The engines of the torch backend, which is the specification. The fused engines offer the same methods."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common import distributions
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.type_aliases import PyTorchObs
from stable_baselines3.common.utils import obs_as_tensor
from torch import Tensor
from torch.distributions import Distribution

from sb3_ext._errors import reporting_nan_outputs, require_finite
from sb3_ext.buffers import adapter, rollouts
from sb3_ext.buffers.batches import Batch, Minibatch, map_arrays, map_transitions
from sb3_ext.functional.critics import LOSS_ADJUSTED
from sb3_ext.functional.observations import Observations
from sb3_ext.functional.optimization import clip_gradients, take_step


class TorchOffPolicyEngine:
    def __init__(self, model: Any) -> None:
        self._model = model

    def update(self, drawn: Any) -> tuple[dict[str, float], np.ndarray]:
        """Take one gradient step. Return the logs, and each sample's absolute TD error, as its priority needs it."""
        with reporting_nan_outputs(), self._model._observation_norm.requiring_use():
            logs, errors = self._model._update(map_transitions(drawn, self._tensors))
        reduce: Any = Tensor.amax if self._model.prioritized_replay == LOSS_ADJUSTED else Tensor.mean
        return logs, adapter.as_array(reduce(errors.detach().abs(), dim=0))

    def _tensors(self, arrays: Batch[Any]) -> Batch[Tensor]:
        batch: Batch[Tensor] = map_arrays(arrays, partial(torch.as_tensor, device=self._model.device))
        shift = self._model._offsets.observations_to_network
        return batch._replace(observations=shift(batch.observations), next_observations=shift(batch.next_observations))


class TorchOnPolicyEngine:
    def __init__(self, model: Any) -> None:
        self._model, self._policy = model, model.policy

    def set_training_mode(self, mode: bool) -> None:
        self._policy.set_training_mode(mode)

    def _tensors(self, observations: Observations) -> Any:
        return self._model._offsets.observations_to_network(obs_as_tensor(observations, self._model.device))

    @torch.no_grad()
    def act(
        self, observations: Observations, value_scale: float, mask_bias: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return sampled actions, values in units of reward, and the actions' log-probabilities."""
        with reporting_nan_outputs(), self._model._masks.applied(mask_bias):
            actions, values, log_probs = self._sample(self._tensors(observations))
        return actions.cpu().numpy(), values.cpu().numpy().ravel() * value_scale, log_probs.cpu().numpy().ravel()

    def _sample(self, observations: PyTorchObs) -> Any:
        """The distributions' own checks are slow, so they run only after a failure, to name its cause."""
        if self._model.device.type == "cpu":  # On a GPU, sampling from NaN is an error that ends the process.
            with suppress(RuntimeError), without_validation():
                actions, values, log_probs = self._forward(observations)
                if math.isfinite(log_probs.sum()):
                    return actions, values, log_probs
        return self._forward(observations)

    def _forward(self, observations: PyTorchObs) -> Any:
        return self._policy(observations)

    @torch.no_grad()
    def values(self, observations: Observations) -> np.ndarray:
        return adapter.as_array(self._policy.predict_values(self._tensors(observations))).ravel()

    def estimate_advantages(self, buffer: RolloutBuffer, last_values: np.ndarray, dones: np.ndarray) -> None:
        buffer.compute_returns_and_advantage(torch.as_tensor(last_values[:, None], device=buffer.device), dones)

    def minibatches(
        self, buffer: RolloutBuffer, size: int, value_scale: float, extras: dict[str, np.ndarray]
    ) -> Iterator[Minibatch[Tensor]]:
        """Yield one epoch's minibatches, in a new random order."""
        is_discrete = isinstance(self._policy.action_space, spaces.Discrete)
        for minibatch in self._draw(buffer, size, value_scale, extras):
            yield minibatch._replace(
                observations=self._model._offsets.observations_to_network(minibatch.observations),
                actions=minibatch.actions.long().flatten() if is_discrete else minibatch.actions,
            )

    def _draw(
        self, buffer: RolloutBuffer, size: int, value_scale: float, extras: dict[str, np.ndarray]
    ) -> Iterator[Minibatch[Tensor]]:
        # `get` does not say which samples it drew, and would draw reset steps.
        if extras or rollouts.reset_flags(buffer) is not None:
            for minibatch in rollouts.minibatches(buffer, size, value_scale, extras):
                yield map_arrays(minibatch, buffer.to_torch)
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

    def divide_values(self, divisor: float) -> None:
        """Divide the weights of the critic's last layer, if that is linear."""
        if isinstance(layer := getattr(self._policy, "value_net", None), torch.nn.Linear):
            for weight in (layer.weight, layer.bias):
                if weight is not None:
                    weight.detach().div_(divisor)

    def moments(self, columns: list[np.ndarray]) -> Any:
        """Return a list of the means of these equally large arrays, and one of their variances."""
        table = np.array(columns, np.float64).reshape(len(columns), -1)
        return table.mean(axis=1).tolist(), table.var(axis=1).tolist()

    def mean_std(self) -> float | None:
        return self._policy.log_std.detach().exp().mean().item() if hasattr(self._policy, "log_std") else None

    def samples_per_update(self, batch_size: int) -> int:
        """Return how many samples ``update`` takes at once. A fused engine takes many minibatches."""
        return batch_size

    def update(self, minibatch: Minibatch[Tensor], size: int, settings: Any, epoch: int) -> tuple[list[Any], bool]:
        """Train on minibatches of ``size`` samples. Return each one's losses, and whether training stops early."""
        model = self._model
        with (
            reporting_nan_outputs(),
            model._masks.applied(minibatch.mask_bias),
            model._observation_norm.requiring_use(),
        ):
            losses = model._rnd.add_value_loss(minibatch, partial(model._losses, minibatch, settings))
        with torch.no_grad():  # All the parts are read from the device at once.
            logs = dict(zip(losses, torch.stack(list(losses.values())).tolist(), strict=True))
        for name, value in logs.items():
            require_finite(value, f"train/{name}")
        if not (stops := model._stops_early(logs, epoch)):
            self._optimizer_step(losses["loss"])
        return [logs], stops

    def _optimizer_step(self, loss: Tensor) -> None:
        optimizers = [self._policy.optimizer, *self._model._rnd.head_optimizers()]
        for optimizer in optimizers:
            optimizer.zero_grad()
        loss.backward()
        clip_gradients(list(self._policy.parameters()), self._model.max_grad_norm, "train/loss")
        for optimizer in optimizers:
            take_step(optimizer)


def detach_distributions(policy: Any) -> None:
    """Cut the policy's last action distribution from the autograd graph, with which it could not be deep-copied."""
    for owner in (policy, getattr(policy, "actor", None)):
        _detach(getattr(owner, "action_dist", None))


def _detach(value: Any) -> Any:
    if isinstance(value, Tensor):
        return value if value.grad_fn is None else value.detach()
    if isinstance(value, list):
        return list(map(_detach, value))
    if isinstance(value, Distribution | distributions.Distribution):
        vars(value).update({name: _detach(member) for name, member in vars(value).items()})
    return value


@contextmanager
def without_validation() -> Iterator[None]:
    before, Distribution._validate_args = Distribution._validate_args, False
    try:
        yield
    finally:
        if before:  # Otherwise another thread may have switched it off, and that thread will restore it.
            Distribution._validate_args = True
