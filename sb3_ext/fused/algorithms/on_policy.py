"""The fused backend of the on-policy loop. An algorithm adds its losses and their gradients."""

import math
from abc import abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common import distributions as stock
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.policies import ActorCriticPolicy, MultiInputActorCriticPolicy
from stable_baselines3.common.torch_layers import MlpExtractor

from sb3_ext._errors import NonFiniteError
from sb3_ext.buffers import rollouts
from sb3_ext.buffers.batches import Minibatch
from sb3_ext.functional.masks import masked
from sb3_ext.functional.observations import Observations
from sb3_ext.fused.algorithms.base import FusedEngine, all_finite
from sb3_ext.fused.errors import Unsupported
from sb3_ext.fused.guards import allowlist
from sb3_ext.fused.kernels import advantages, rollout_step
from sb3_ext.fused.nn.distributions import Bernoulli, Categorical, Distribution, Gaussian
from sb3_ext.fused.nn.network import Network
from sb3_ext.fused.nn.rnd import TwoHeadCritic

_DISTRIBUTIONS = (
    stock.DiagGaussianDistribution,
    stock.CategoricalDistribution,
    stock.MultiCategoricalDistribution,
    stock.BernoulliDistribution,
)
_INVALID = "the policy's output is not a valid distribution"


class FusedOnPolicy(FusedEngine):
    _policies = (ActorCriticPolicy, MultiInputActorCriticPolicy)
    _mirrored_methods = ("_losses", "_minibatches", "_engine", "_masked_module")
    _mirrored_code = (
        *FusedEngine._mirrored_code,
        "features.rnd:OnPolicyRND._values",
        "features.rnd:OnPolicyRND.head_optimizers",
        "features.rnd:OnPolicyRND.add_value_loss",
    )

    @abstractmethod
    def _objective(
        self, minibatch: Minibatch[np.ndarray], values: np.ndarray, log_probs: np.ndarray, settings: Any, /
    ) -> tuple[float, dict[str, float], np.ndarray, np.ndarray]:
        """Return the policy loss, the logs with ``"value_loss"``, and the gradients of ``log_probs`` and ``values``."""

    def _bind(self) -> None:
        model, policy, watch = self._model, self._model.policy, self._acting
        if not rollouts.is_plain(model.rollout_buffer):
            raise Unsupported(f"the rollout buffer is a custom {type(model.rollout_buffer).__name__}")
        watch.entries(vars(model), "rollout_buffer")
        watch.length(vars(model.rollout_buffer))
        for extractor in {policy.features_extractor, policy.pi_features_extractor, policy.vf_features_extractor}:
            self._encode.require_flattening(extractor, watch)
        allowlist.require_module(policy.mlp_extractor, [MlpExtractor], "the policy's mlp_extractor", watch)

        self._distribution = self._bind_distribution()
        bodies, width = policy.mlp_extractor, self._encode.width
        self._actor = Network([bodies.policy_net, policy.action_net], width, self._distribution.output_width, watch)
        self._critic = Network([bodies.value_net, policy.value_net], width, 1, watch)
        self._heads = TwoHeadCritic(model, width, self._training) if self.rnd else None
        critic = self._heads or self._critic
        parameters = [*self._actor.parameters, *critic.parameters, *self._distribution.parameters]
        self._step = self._optimizer(policy, parameters).step

    def _bind_distribution(self) -> Distribution:
        policy, space = self._model.policy, self._model.action_space
        allowlist.require_stock(policy.action_dist, _DISTRIBUTIONS, "the action distribution", self._acting)
        self._acting.entries(vars(policy), "action_dist")
        self._action_shape = (-1, *space.shape)
        self._is_categorical = isinstance(space, spaces.Discrete | spaces.MultiDiscrete)
        if self._is_categorical:
            return Categorical([space.n] if isinstance(space, spaces.Discrete) else space.nvec)
        if isinstance(space, spaces.Box):
            return Gaussian(policy.log_std, self._action_width, self._acting)
        return Bernoulli(self._action_width)

    def set_training_mode(self, mode: bool) -> None:
        vars(self._model.policy)["training"] = mode  # No layer on the allowlist has a mode.

    def _as_actions(self, matrix: np.ndarray) -> np.ndarray:
        actions = matrix.reshape(self._action_shape)
        return actions.astype(np.int64) if self._is_categorical else actions

    def _choose(self, inputs: np.ndarray, deterministic: bool, bias: np.ndarray | None = None) -> np.ndarray | None:
        outputs, space = self._actor(inputs), self._model.action_space
        if not all_finite(outputs):
            return None
        outputs = masked(outputs, bias)
        actions = self._as_actions((self._distribution.mode if deterministic else self._distribution.sample)(outputs))
        if not isinstance(space, spaces.Box):
            return actions
        # The standard deviation is not among the outputs, and may be NaN even when they are finite.
        return np.minimum(np.maximum(actions, space.low), space.high) if deterministic or all_finite(actions) else None

    def act(
        self, observations: Observations, value_scale: float, mask_bias: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        inputs, distribution = self._encode(observations), self._distribution
        rows = self._actor.check(inputs)
        actions = np.empty((rows, distribution.action_width), np.float32)
        values, log_probs = np.empty(rows, np.float32), np.empty(rows, np.float32)
        networks, noise = (self._actor.layers, self._critic.layers), distribution.noise(rows)
        kind, log_std, edges = distribution.family
        if mask_bias is not None and mask_bias.shape != noise.shape:
            raise ValueError(f"masks for outputs of the shape {noise.shape} have the shape {mask_bias.shape}")
        batch = inputs, rollout_step.UNMASKED if mask_bias is None else mask_bias
        results = actions, values, log_probs
        if not rollout_step.act(*networks, *batch, kind, log_std, edges, noise, value_scale, *results):
            raise NonFiniteError(_INVALID)
        return self._as_actions(actions), values, log_probs

    def values(self, observations: Observations) -> np.ndarray:
        return self._critic(self._encode(observations)).ravel()

    def bonus_values(self, observations: Observations) -> np.ndarray:
        assert self._heads is not None
        return self._heads.bonus_values(self._encode(observations))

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

    def losses(self, minibatch: Minibatch[np.ndarray], settings: Any) -> dict[str, float]:
        model, inputs = self._model, self._encode(minibatch.observations)
        if {len(part) for part in minibatch[1:] if part is not None} != {len(inputs)}:
            raise ValueError("the parts of a minibatch differ in length")
        outputs = masked(self._actor.forward(inputs), minibatch.mask_bias)
        if self._heads is None:
            values = self._critic.forward(inputs).ravel()
        else:
            values, bonus_values = self._heads.forward(inputs)
        log_probs, entropies = self._distribution.evaluate(outputs, minibatch.actions)
        if math.isnan(entropy := sum(entropies.tolist()) / len(inputs)):
            raise NonFiniteError(_INVALID)
        if model.normalize_advantage:
            minibatch = minibatch._replace(advantages=minibatch.advantages.copy())
            advantages.standardize(minibatch.advantages)

        policy_loss, logs, log_prob_grads, value_grads = self._objective(minibatch, values, log_probs, settings)
        self._pending = (outputs, minibatch.actions, log_prob_grads, -float(model.ent_coef) / len(inputs))
        self._value_grads = value_grads
        logs["entropy_loss"] = -entropy
        logs["loss"] = policy_loss - model.ent_coef * entropy + model.vf_coef * logs["value_loss"]
        self._bonus_grads = None
        if minibatch.bonus_targets is not None:
            errors = bonus_values - minibatch.bonus_targets
            logs["rnd_value_loss"] = float(errors.dot(errors)) / len(inputs)
            logs["loss"] += model.vf_coef * logs["rnd_value_loss"]
            self._bonus_grads = errors[:, None] * (2 * float(model.vf_coef) / len(inputs))
        return logs

    def optimizer_step(self, max_grad_norm: float) -> None:
        self._actor.backward(self._distribution.backward(*self._pending))
        value_grads = self._value_grads[:, None] * float(self._model.vf_coef)
        if self._heads is None:
            self._critic.backward(value_grads)
        else:
            self._heads.backward(value_grads, self._bonus_grads)
        self._step("train/loss", max_grad_norm)
        if self._heads is not None and self._bonus_grads is not None:
            self._heads.step_bonus_head()
