"""SAC's actor, and what the engines that have one share."""

import math
from typing import Any

import numpy as np
from stable_baselines3.common.distributions import SquashedDiagGaussianDistribution
from stable_baselines3.sac import policies as stock
from stable_baselines3.sac.policies import Actor

from sb3_ext._errors import NonFiniteError, require_finite
from sb3_ext._jit import kernel
from sb3_ext.functional.observations import Observations
from sb3_ext.fused.algorithms.base import all_finite
from sb3_ext.fused.algorithms.off_policy import FusedOffPolicy
from sb3_ext.fused.guards import allowlist
from sb3_ext.fused.guards.watch import Watch
from sb3_ext.fused.nn import critics, noise
from sb3_ext.fused.nn.network import Network, parameters_of
from sb3_ext.fused.nn.temperature import Temperature


@kernel("b1(f4[:, ::1], f4[:, ::1], f4[:, ::1], f8, f8, f8, f4[:, ::1], f4[::1])", checked=True)
def squashed_sample(
    means: np.ndarray,
    log_stds: np.ndarray,
    normal: np.ndarray,
    eps: float,
    low: float,
    high: float,
    actions: np.ndarray,
    log_probs: np.ndarray,
) -> bool:
    """Compute ``tanh`` of a Gaussian sample, and its log-probability. Return whether none of those is NaN."""
    valid = True
    for row in range(len(means)):
        total = 0.0
        for column in range(means.shape[1]):
            log_std, score = np.float64(log_stds[row, column]), np.float64(normal[row, column])
            log_std = low if log_std < low else high if log_std > high else log_std  # type: ignore[assignment]
            actions[row, column] = action = math.tanh(means[row, column] + score * math.exp(log_std))
            total -= score * score / 2 + log_std + math.log(2 * math.pi) / 2 + math.log(1 - action * action + eps)
        log_probs[row] = total
        valid &= not math.isnan(total)
    return valid


@kernel("void(f4[:, ::1], f4[:, ::1], f4[:, ::1], f8, f8, f8, f8, f4[:, ::1], f4[:, ::1])", checked=True)
def squashed_backward(
    log_stds: np.ndarray,
    normal: np.ndarray,
    actions: np.ndarray,
    eps: float,
    low: float,
    high: float,
    log_prob_grad: float,
    grads: np.ndarray,
    log_std_gradient: np.ndarray,
) -> None:
    """On entry ``grads`` holds the gradient of the actions, and on return that of the means."""
    for row in range(len(actions)):
        for column in range(actions.shape[1]):
            action, log_std = np.float64(actions[row, column]), np.float64(log_stds[row, column])
            tanh_grad = 1 - action * action
            grad = (grads[row, column] + log_prob_grad * 2 * action / (tanh_grad + eps)) * tanh_grad
            grads[row, column] = grad
            via_std = grad * normal[row, column] * math.exp(log_std) - log_prob_grad
            log_std_gradient[row, column] = via_std if low <= log_std <= high else 0


class SquashedActor:
    def __init__(self, actor: Any, n_in: int, n_actions: int, watch: Watch) -> None:
        allowlist.require_stock(actor.action_dist, [SquashedDiagGaussianDistribution], "the action distribution", watch)
        watch.entries(vars(actor), "action_dist")
        watch.length(actor.latent_pi._modules)
        self._distribution = actor.action_dist
        self._body = Network([actor.latent_pi], n_in, None, watch) if len(actor.latent_pi) else None
        width = n_in if self._body is None else self._body.n_out
        self._heads = [Network([head], width, n_actions, watch) for head in (actor.mu, actor.log_std)]
        self.parameters = parameters_of(filter(None, [self._body, *self._heads]))

    def _limits(self) -> tuple[float, float, float]:
        """Users change SB3's ``LOG_STD`` bounds, so they are passed in. A kernel would freeze them into its cache."""
        return self._distribution.epsilon, float(stock.LOG_STD_MIN), float(stock.LOG_STD_MAX)

    def mode(self, inputs: np.ndarray) -> np.ndarray:
        actions: np.ndarray = np.tanh(self._heads[0](inputs if self._body is None else self._body(inputs)))
        return actions

    def sample(self, inputs: np.ndarray, *, for_gradient: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """Return actions in [-1, 1], and their log-probabilities."""
        run = Network.forward if for_gradient else Network.__call__
        latent = inputs if self._body is None else run(self._body, inputs)
        means, log_stds = run(self._heads[0], latent), run(self._heads[1], latent)
        actions, log_probs, normal = np.empty_like(means), np.empty(len(means), np.float32), noise.normal(means.shape)
        if not squashed_sample(means, log_stds, normal, *self._limits(), actions, log_probs):
            raise NonFiniteError("the policy's output is not a valid distribution")
        if for_gradient:
            self._drawn = log_stds, normal.copy(), actions
        return actions, log_probs

    def backward(self, action_grads: np.ndarray, log_prob_grad: float) -> None:
        gradients = action_grads.copy(), np.empty_like(action_grads)
        squashed_backward(*self._drawn, *self._limits(), log_prob_grad, *gradients)
        first, second = (head.backward(each, to_inputs=True) for head, each in zip(self._heads, gradients, strict=True))
        if self._body is not None:
            first += second
            self._body.backward(first)


class FusedContinuousSAC(FusedOffPolicy):
    def _bind(self) -> None:
        model, actor = self._model, self._member("actor", (Actor,), self._acting)
        self._actor = SquashedActor(actor, self._encode.width, self._action_width, self._acting)
        self._critics = self._continuous_critics("critic")
        self._actor_optimizer = self._optimizer(actor, self._actor.parameters)
        self._critic_optimizer = self._optimizer(model.critic, parameters_of(self._critics))
        self._temperature = Temperature(model, self._training)

    def _choose(self, inputs: np.ndarray, deterministic: bool, bias: np.ndarray | None = None) -> np.ndarray | None:
        actions = self._actor.mode(inputs) if deterministic else self._actor.sample(inputs)[0]
        shaped = actions.reshape(-1, *self._model.action_space.shape)
        return self._model.policy.unscale_action(shaped) if all_finite(actions) else None

    def explore(self, observations: Observations) -> np.ndarray:
        return self._actor.sample(self._encode(observations))[0].reshape(-1, *self._model.action_space.shape)

    def _sample_and_adjust(self, inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray, dict[str, float]]:
        """Sample for the actor's gradient, and update the temperature. The logs have its value before that update."""
        logs = {"ent_coef": self._temperature.value()}
        actions, log_probs = self._actor.sample(inputs, for_gradient=True)
        logs |= self._temperature.adjust(-critics.mean(log_probs), self._model._entropy_target())
        return actions, log_probs, logs

    def _update_actor(
        self, inputs: np.ndarray, actions: np.ndarray, log_probs: np.ndarray, temperature: float
    ) -> tuple[float, np.ndarray]:
        """Take a step to maximise the sample's soft values. Return the loss and those values."""
        joined, count = critics.joined(inputs, actions), len(inputs)
        q_values = np.concatenate([critic.forward(joined) for critic in self._critics], axis=1)
        soft_values, lowest = q_values.min(axis=1) - temperature * log_probs, q_values.argmin(axis=1, keepdims=True)
        loss = require_finite(-critics.mean(soft_values), "the actor loss")
        grads = np.zeros_like(joined)
        for index, critic in enumerate(self._critics):
            grads += critic.backward((lowest == index) * np.float32(-1 / count), to_weights=False, to_inputs=True)
        self._actor.backward(grads[:, self._encode.width :].copy(), temperature / count)
        self._actor_optimizer.step("the actor loss")
        return loss, soft_values
