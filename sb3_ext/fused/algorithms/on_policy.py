"""The fused backend of the on-policy loop. An algorithm adds its policy loss."""

import math
from abc import abstractmethod
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.policies import ActorCriticPolicy, MultiInputActorCriticPolicy
from torch import nn

from sb3_ext._errors import require_finite
from sb3_ext.buffers import rollouts
from sb3_ext.buffers.batches import Minibatch
from sb3_ext.functional.masks import masked
from sb3_ext.functional.observations import Observations
from sb3_ext.fused.algorithms.base import FusedEngine, all_finite
from sb3_ext.fused.errors import Unsupported
from sb3_ext.fused.graph.capture import Graph, Scalar
from sb3_ext.fused.graph.entry import graph_kernel
from sb3_ext.fused.kernels import advantages, arrays, policy_gradient
from sb3_ext.fused.nn import operations
from sb3_ext.fused.nn.actor_critic import ActorCritic
from sb3_ext.fused.nn.distributions import Categorical, require_valid
from sb3_ext.fused.nn.gsde import StateDependentNoise
from sb3_ext.fused.nn.optimizer import Optimizer

# One call trains on so many minibatches that their inputs fit in the caches, and that Ctrl-C takes effect promptly.
_MAX_INPUTS_PER_CALL = 1 << 18
_MAX_WEIGHT_USES_PER_CALL = 1 << 30


class Objective(NamedTuple):
    """An algorithm's policy loss with its gradient by the log-probabilities, and how the algorithm clips values."""

    name: str
    loss: Scalar
    grads: np.ndarray
    logs: dict[str, Scalar]
    value_clip: Scalar | float = math.inf
    is_pessimistic: Scalar | bool = False


@graph_kernel("b1(f8, i8, f8[:])")
def _log(value: float, minibatch: int, column: np.ndarray) -> bool:
    column[minibatch] = value
    return math.isfinite(value)


class FusedOnPolicy(FusedEngine):
    _policies = (ActorCriticPolicy, MultiInputActorCriticPolicy)
    _mirrored_methods = ("_losses", "_minibatches", "_stops_early", "_engine", "_masked_module")
    _mirrored_code = (
        *FusedEngine._mirrored_code,
        "buffers.rollouts:_write",
        "features.rnd:OnPolicyRND._values",
        "features.rnd:OnPolicyRND.head_optimizers",
        "features.rnd:OnPolicyRND.add_value_loss",
    )

    @abstractmethod
    def _objective(
        self, graph: Graph, minibatch: Minibatch[np.ndarray], log_probs: np.ndarray, numbers: Any
    ) -> Objective:
        """:param numbers: the scalars that hold the result of ``_numbers``"""

    def _numbers(self, settings: Any, /) -> tuple[float, ...]:
        """Return the result of the model's ``_loss_settings`` as numbers."""
        return ()

    def _unlogged(self, settings: Any, /) -> tuple[str, ...]:
        """Return the names of the objective's logs that do not apply under these settings."""
        return ()

    def _stop_early(self, graph: Graph, logs: dict[str, Scalar]) -> None:
        """Add the calls that end a run where the model's ``_stops_early`` would."""

    def _bind(self) -> None:
        model, watch = self._model, self._acting
        if not rollouts.is_plain(model.rollout_buffer):
            kind = type(model.rollout_buffer).__name__
            raise Unsupported(f"the rollout buffer is a custom {kind}", "leave rollout_buffer_class out")
        watch.entries(vars(model), "rollout_buffer")
        watch.length(vars(model.rollout_buffer))
        bonus_head = model._curiosity.value_head if self.rnd else None
        self._networks = ActorCritic(model.policy, bonus_head, self._encode, model.action_space, watch)
        self._distribution = self._networks.distribution
        self.gsde = self._distribution if isinstance(self._distribution, StateDependentNoise) else None
        self._optimizers = [self._optimizer(model.policy, self._networks.parameters)]
        if self.rnd:
            self._training.entries(vars(model), "_head_optimizer")
            self._optimizers.append(
                Optimizer(model._head_optimizer, self._networks.value_heads[1].parameters, self._training)
            )
        self._action_shape = (-1, *model.action_space.shape)
        self._action_type = np.int64 if isinstance(self._distribution, Categorical) else np.float32
        n_weights = sum(each.weight.numel() for each in self._networks.parameters)
        self._max_rows = min(_MAX_INPUTS_PER_CALL // self._encode.width, _MAX_WEIGHT_USES_PER_CALL // n_weights)
        self._settings: list[float] = []
        rescaled = self._networks.value_heads[0].parameters if isinstance(model.policy.value_net, nn.Linear) else []
        self._value_weights = [each.weight.detach().numpy() for each in rescaled]

    def set_training_mode(self, mode: bool) -> None:
        vars(self._model.policy)["training"] = mode  # No layer on the allowlist has a mode.

    def _sample(self, graph: Graph, inputs: np.ndarray, bias: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        logits, latent = self._networks.actor(graph, inputs)
        return logits, self._distribution.sample(graph, operations.add(graph, logits, bias), latent)

    def _choose(self, inputs: np.ndarray, deterministic: bool, bias: np.ndarray | None = None) -> Any:
        if deterministic:
            logits = self._graphs.run(self._networks.actor, inputs)[0]
        else:
            logits, chosen = self._graphs.run_on_all(self._sample, [inputs, bias])
        # The standard deviation is not among the outputs, and may be NaN even when they are finite.
        if not all_finite(logits) or not (deterministic or all_finite(chosen)):
            return None
        chosen = self._distribution.mode(masked(logits, bias)) if deterministic else chosen
        actions, space = chosen.reshape(self._action_shape).astype(self._action_type), self._model.action_space
        if not isinstance(space, spaces.Box):
            return actions
        if self._model.policy.squash_output:
            return self._model.policy.unscale_action(actions)
        return np.minimum(np.maximum(actions, space.low), space.high)

    def _act(self, graph: Graph, inputs: np.ndarray, bias: np.ndarray | None = None) -> tuple[np.ndarray, ...]:
        latent, logits, (values,), _ = self._networks.forward(graph, inputs)
        logits = operations.add(graph, logits, bias)
        actions = self._distribution.sample(graph, logits, latent)
        log_probs, entropies, _ = self._distribution.evaluate(graph, logits, latent, actions)
        require_valid(graph, log_probs, entropies)
        return actions.reshape(self._action_shape), values, log_probs

    def act(
        self, observations: Observations, value_scale: float, mask_bias: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        if mask_bias is None:
            actions, values, log_probs = self._graphs.run(self._act, self._encode(observations))
        else:
            actions, values, log_probs = self._graphs.run_on_all(self._act, (self._encode(observations), mask_bias))
        scaled = values.copy() if value_scale == 1 else values * float(value_scale)
        return actions.astype(self._action_type), scaled, log_probs.copy()

    def values(self, observations: Observations, head: int = 0) -> Any:
        return self._graphs.run(self._networks.values, self._encode(observations), head).copy()

    def bonus_values(self, observations: Observations) -> Any:
        return self.values(observations, 1)

    def estimate_advantages(self, buffer: RolloutBuffer, last_values: np.ndarray, dones: np.ndarray) -> None:
        # A callback may have put arrays of another type in the buffer.
        rewards, values, starts = map(rollouts.as_floats, (buffer.rewards, buffer.values, buffer.episode_starts))
        buffer.advantages = np.empty(rewards.shape, np.float32)
        discounts = float(buffer.gamma), float(buffer.gae_lambda)
        advantages.generalized_advantages(
            rewards, values, starts, rollouts.as_floats(last_values), dones.astype(bool), *discounts, buffer.advantages
        )
        buffer.returns = buffer.advantages + values

    def minibatches(
        self, buffer: RolloutBuffer, size: int, value_scale: float, extras: dict[str, np.ndarray]
    ) -> Iterator[Minibatch[np.ndarray]]:
        return rollouts.minibatches(buffer, size, value_scale, extras)

    def divide_values(self, divisor: float) -> None:
        for weight in self._value_weights:
            weight /= divisor

    def moments(self, columns: list[np.ndarray]) -> Any:
        results = np.empty((2, len(columns)))
        advantages.moments(np.array(columns, np.float64).reshape(len(columns), -1), results)
        return results.tolist()

    def mean_std(self) -> float | None:
        if (log_std := self._distribution.log_std) is None:
            return None
        with np.errstate(over="ignore"):  # The next step reports a policy that has diverged.
            return float(np.exp(log_std).sum()) / log_std.size

    def samples_per_update(self, batch_size: int) -> int:
        return batch_size * max(self._max_rows // batch_size, 1)

    def update(self, samples: Minibatch[np.ndarray], size: int, settings: Any, epoch: int) -> tuple[list[Any], bool]:
        model, fields = self._model, (self._encode(samples.observations), *samples[1:])
        count, left_over = divmod(len(samples.actions), size)
        self._settings[:] = model.ent_coef, model.vf_coef, model.max_grad_norm, *self._numbers(settings)
        variant, losses = (bool(model.normalize_advantage), self._unlogged(settings)), []
        for rows, repeats in ((slice(count * size), count), (slice(count * size, None), int(left_over > 0))):
            if repeats:
                part = [each if each is None else each[rows] for each in fields] if count and left_over else fields
                names, table, last = self._update_graphs.run_on_all(
                    self._capture_update, part, (repeats, *variant), repeats=repeats
                )
                losses += [dict(zip(names, row, strict=True)) for row in table[: int(last[0]) + 1].tolist()]
                if model._stops_early(losses[-1], epoch):
                    return losses, True
        return losses, False

    def _capture_update(self, graph: Graph, *given: Any) -> tuple[list[str], np.ndarray, Scalar]:
        """Each repeat trains on the next minibatch. Return the logs' names, their table, and the last row filled."""
        *fields, (count, normalizes, unlogged) = given
        if len({len(each) for each in fields if each is not None}) > 1:
            raise ValueError("the parts of a minibatch differ in length")
        parts: Any = (each if each is None else _nth_part(graph, each, count) for each in fields)
        minibatch: Any = Minibatch(*parts)
        ent_coef, vf_coef, max_grad_norm, *numbers = graph.read(len(self._settings), self._settings.copy)
        size, targets = len(minibatch.actions), [minibatch.targets, minibatch.bonus_targets]

        n_heads = 1 if minibatch.bonus_targets is None else 2
        latent, logits, values, backward = self._networks.forward(graph, minibatch.observations, n_heads)
        logits = operations.add(graph, logits, minibatch.mask_bias)
        evaluation = self._distribution.evaluate(graph, logits, latent, minibatch.actions)
        require_valid(graph, evaluation.entropies)
        if normalizes:
            graph.add(advantages.standardize, minibatch.advantages)
        objective = self._objective(graph, minibatch, evaluation.log_probs, numbers)
        logs = {objective.name: objective.loss}
        loss, value_grads = objective.loss, [graph.empty(size) for _ in values]
        clips = [(objective.value_clip, objective.is_pessimistic), (math.inf, False)]
        for head, name in enumerate(["value_loss", "rnd_value_loss"][:n_heads]):
            fitted = values[head], minibatch.old_values, targets[head], *clips[head]
            logs[name] = graph.add(policy_gradient.value_loss, *fitted, vf_coef, value_grads[head])
            loss = graph.add(arrays.add_scaled, loss, vf_coef, logs[name])
        logs |= {name: value for name, value in objective.logs.items() if name not in unlogged}
        logs["entropy_loss"] = graph.add(arrays.negative_mean, evaluation.entropies)
        logs["loss"] = graph.add(arrays.add_scaled, loss, ent_coef, logs["entropy_loss"])

        table = np.zeros((count, len(logs)))
        for column, (name, value) in zip(table.T, logs.items(), strict=True):
            graph.add(_log, value, graph.iteration, column, on_stop=partial(_refuse, value, f"train/{name}"))
        self._stop_early(graph, logs)
        entropy_grad = graph.add(arrays.add_scaled, 0, -1 / size, ent_coef)
        backward(*evaluation.backward(objective.grads, entropy_grad), value_grads)
        for optimizer, limit in zip(self._optimizers[:n_heads], (max_grad_norm, math.inf), strict=False):
            optimizer.step(graph, "train/loss", limit)
        return list(logs), table, graph.iteration


def _refuse(value: Scalar, name: str) -> None:
    require_finite(value.item(), name)


def _nth_part(graph: Graph, samples: np.ndarray, count: int) -> np.ndarray:
    """Return one of ``count`` equal parts of the samples, which is the next one at each repeat."""
    if count == 1:
        return samples
    part = graph.empty(len(samples) // count, *samples.shape[1:])
    graph.add(arrays.select_row, samples.reshape(count, -1), graph.iteration, part.reshape(-1))
    return part
