"""The on-policy loop: collect a rollout, estimate advantages, and train on minibatches."""

import warnings
from abc import abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, TypeAlias

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.utils import obs_as_tensor
from stable_baselines3.common.vec_env import VecEnv
from torch import Tensor

from sb3_ext._errors import OptionError, require_finite
from sb3_ext._options import COUNT, FRACTION, Flag, Number, Rule
from sb3_ext.buffers import rollouts
from sb3_ext.buffers.batches import Minibatch
from sb3_ext.features.return_norm import ReturnScale
from sb3_ext.functional.moments import Moments
from sb3_ext.functional.observations import Observations, map_parts
from sb3_ext.functional.policy_gradient import standardize
from sb3_ext.fused import ActorCriticTwin
from sb3_ext.loops.base import Loop, has_user_callback, progress_remaining
from sb3_ext.loops.env_step import final_observations
from sb3_ext.loops.save_load import ModelZip
from sb3_ext.loops.torch_engine import TorchActorCritic

VALUE_CHUNK = 512  # Observations per forward pass when recomputing, which bounds the memory that images take.
Ending: TypeAlias = tuple[int, int, Observations]
"""The step and the env at which an episode ended, and its final observation."""


class _TimeLimit(NamedTuple):
    """An episode that was cut short, and what has been added to its last reward in place of the rest."""

    step: int
    env: int
    final_observation: Observations
    bootstrap: np.float32


class OnPolicyLoop(Loop[ActorCriticTwin], ReturnScale):
    """The rollout buffer holds everything in units of reward; the critic's own units appear only in minibatches."""

    _rules: ClassVar[dict[str, Rule]] = {
        **Loop._rules,
        "n_steps": COUNT,
        "gae_lambda": FRACTION,
        "ent_coef": Number(),
        "vf_coef": Number(at_least=0),
        "max_grad_norm": Number(at_least=0, infinite=True),
        "normalize_advantage": Flag(),
        "normalize_returns": Flag(),
    }

    normalize_advantage: bool
    recompute_advantage = False
    schedule_per_minibatch = False

    def __init__(self, *args: Any, use_action_masks: bool = False, **kwargs: Any) -> None:
        self.use_action_masks = use_action_masks
        super().__init__(*args, **kwargs)

    @abstractmethod
    def _losses(self, minibatch: Minibatch[Tensor], settings: Any, /) -> dict[str, Tensor]:
        """``"loss"`` to optimizer_step, and any other scalars to log."""

    def _all_losses(self, minibatch: Minibatch[Tensor], settings: Any) -> dict[str, Tensor]:
        """The algorithm's, and those of what the loop trains beside the policy."""
        return self._losses(minibatch, settings)

    def _side_optimizers(self) -> list[torch.optim.Optimizer]:
        """For weights that the loss reaches and the policy does not hold."""
        return []

    def _after_rollout(self, buffer: RolloutBuffer, endings: list[Ending]) -> None:
        """Called before advantages are estimated."""

    def _loss_settings(self) -> Any:
        """What the loss needs from schedules, evaluated once for as long as progress stands still."""

    def _passes(self) -> tuple[int, int]:
        """How many epochs to train on each rollout, and the size of a minibatch."""
        return 1, self.n_steps * self.n_envs

    def _stops_early(self, losses: dict[str, float], epoch: int) -> bool:
        """Whether to drop this minibatch and the rest of the rollout's training."""
        return False

    @abstractmethod
    def _log_losses(self, epochs: list[list[dict[str, float]]], settings: Any, /) -> None:
        """Record the losses of every minibatch of every epoch."""

    def _evaluate(self, minibatch: Minibatch[Tensor]) -> tuple[Tensor, Tensor, Tensor]:
        """Values, log-probabilities and entropies under the policy as it now is."""
        values, log_probs, entropy = self.policy.evaluate_actions(minibatch.observations, minibatch.actions)
        # A squashed distribution has no closed form, so its entropy is estimated from the sample.
        return values.flatten(), log_probs, -log_probs if entropy is None else entropy

    def _advantages(self, minibatch: Minibatch[Tensor]) -> Tensor:
        return standardize(minibatch.advantages) if self.normalize_advantage else minibatch.advantages

    def _setup_parts(self) -> None:
        super()._setup_parts()
        self._buffer_discounts = (self.gamma, self.gae_lambda)
        self._time_limits: list[_TimeLimit] = []
        self._extras: dict[str, np.ndarray] = {}
        """The fields of a minibatch that SB3's rollout buffer has no room for, each ``(step, env, ...)``."""

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_buffer_discounts", "_time_limits", "_extras"]

    def _apply_changes(self, archive: ModelZip, changes: dict[str, Any]) -> None:
        super()._apply_changes(archive, changes)
        if not self.normalize_returns and archive.entries.get("normalize_returns") is True and self.num_timesteps:
            warnings.warn(
                f"This critic learned returns divided by {Moments(*self._return_moments).scale:.3g}. With "
                "normalize_returns=False its values are off by that factor until it has relearned them.",
                stacklevel=3,
            )

    def _before_learning(self, resets_envs: bool) -> None:
        if self.use_action_masks and not rollouts.is_plain(self.rollout_buffer):
            raise OptionError(f"use_action_masks=True cannot work with a custom {type(self.rollout_buffer).__name__}.")
        if self.normalize_returns and self._vec_normalize_env is not None and self._vec_normalize_env.norm_reward:
            warnings.warn(
                "normalize_returns=True scales the critic's targets, and VecNormalize(norm_reward=True) scales the "
                "rewards as well. One is enough: pass norm_reward=False, or normalize_returns=False.",
                stacklevel=6,
            )

    def _action_scorer(self) -> torch.nn.Module:
        return self.policy.action_net

    def _engine(self, *, acting: bool = False) -> ActorCriticTwin | TorchActorCritic:
        return self._fused_engine(acting=acting) or TorchActorCritic(
            self.policy, self.device, self._offsets, self._all_losses, self._side_optimizers()
        )

    def collect_rollouts(
        self, env: VecEnv, callback: BaseCallback, rollout_buffer: RolloutBuffer, n_rollout_steps: int
    ) -> bool:
        # Callbacks read the local variables, so these keep the names that SB3 gives them.
        assert self._last_obs is not None
        assert self._last_episode_starts is not None
        self._engine(acting=True).set_training_mode(False)
        rollout_buffer.reset()
        if self.use_sde:
            self.policy.reset_noise(env.num_envs)
        callback.on_rollout_start()

        stepper, listening = self._stepper_for(env), has_user_callback(callback)
        self._time_limits, self._value_scale = [], self._current_scale()
        for_env, store = self._action_translator(), rollouts.writer(rollout_buffer)
        n_steps, biases, endings = 0, [], []
        while n_steps < n_rollout_steps:
            if self.use_sde and self.sde_sample_freq > 0 and n_steps % self.sde_sample_freq == 0:
                self.policy.reset_noise(env.num_envs)
            action_masks = bias = None
            if self.use_action_masks:
                biases.append(bias := self._masks.bias(action_masks := self._masks.of(env)))
            actions, values, log_probs = self._engine(acting=True).act(self._last_obs, self._value_scale, bias)
            if action_masks is not None and self._backend_choice.twin is None:
                self._masks.require_obeyed(action_masks, actions)
            clipped_actions = for_env(actions)
            new_obs, rewards, dones, infos = stepper.step(clipped_actions)
            self.num_timesteps += env.num_envs

            if listening:
                callback.update_locals(self._with_tensors(locals()))
                if not callback.on_step():
                    self._last_obs, self._last_episode_starts = new_obs, dones
                    return False
            self._update_info_buffer(infos, dones)
            stored = rewards
            if True in dones.tolist():
                endings += (ended := [(n_steps, index, final) for index, final in final_observations(dones, infos)])
                stored = self._bootstrap_time_limits(ended, rewards, infos)
            store(self._last_obs, actions, stored, self._last_episode_starts, values, log_probs)
            self._last_obs, self._last_episode_starts = new_obs, dones
            n_steps += 1

        self._extras = {"mask_bias": np.array(biases)} if self.use_action_masks else {}
        self._after_rollout(rollout_buffer, endings)
        values = self._estimate_advantages(rollout_buffer)
        if listening:
            callback.update_locals(self._with_tensors(locals()))
        callback.on_rollout_end()
        return True

    def _action_translator(self) -> Callable[[np.ndarray], np.ndarray]:
        """From the policy's actions to those that the env takes."""
        if not isinstance(space := self.action_space, spaces.Box):
            return self._offsets.actions_to_env
        if self.policy.squash_output:
            return self.policy.unscale_action
        return lambda actions: np.minimum(np.maximum(actions, space.low), space.high)

    def _with_tensors(self, variables: dict[str, Any]) -> dict[str, Any]:
        """The collector's variables, with tensors where SB3's collector has them."""
        assert self._last_obs is not None
        return {
            **variables,
            "obs_tensor": self._offsets.observations_to_network(obs_as_tensor(self._last_obs, self.device)),
            "values": torch.from_numpy(variables["values"][:, None]).to(self.device),
            "log_probs": torch.from_numpy(variables["log_probs"]).to(self.device),
        }

    def _bootstrap_time_limits(
        self, endings: list[Ending], rewards: np.ndarray, infos: list[dict[str, Any]]
    ) -> np.ndarray:
        """The rewards, plus the discounted value of the final observation wherever a time limit ended the episode."""
        for step, index, final in endings:
            if infos[index].get("TimeLimit.truncated", False):
                final = map_parts(lambda part: np.array(part)[None], final)
                self._time_limits.append(_TimeLimit(step, index, final, self._bootstrap(final)))
                rewards = rewards.astype(np.float32)
                rewards[index] += self._time_limits[-1].bootstrap
        return rewards

    def _bootstrap(self, final_observation: Observations) -> np.float32:
        return np.float32(self._values(final_observation)[0] * float(self.gamma))

    def _values(self, observations: Observations) -> np.ndarray:
        values: np.ndarray = self._engine(acting=True).values(observations) * self._value_scale
        return values

    def _estimate_advantages(self, buffer: RolloutBuffer) -> np.ndarray:
        """Fill in advantages and returns, and add those to the statistics. Returns the last observations' values."""
        assert self._last_obs is not None
        assert self._last_episode_starts is not None
        # Only on a change, so that setting the buffer's own attributes works as it does in SB3.
        if (self.gamma, self.gae_lambda) != self._buffer_discounts:
            buffer.gamma, buffer.gae_lambda = self._buffer_discounts = self.gamma, self.gae_lambda
        last_values = self._values(self._last_obs)
        self._engine(acting=True).estimate_advantages(buffer, last_values, self._last_episode_starts)
        if self.normalize_returns:
            rewards = buffer.rewards.copy()
            for limit in self._time_limits:
                rewards[limit.step, limit.env] -= limit.bootstrap
            self._observe_returns(buffer.returns, rewards)
        return last_values

    def _recompute_advantages(self, buffer: RolloutBuffer) -> None:
        """Value the rollout again with the critic as it now is (Andrychowicz et al., 2020)."""
        self._engine().set_training_mode(False)
        self._adopt_scale(buffer.values)
        for position, limit in enumerate(self._time_limits):
            self._time_limits[position] = limit._replace(bootstrap=self._bootstrap(limit.final_observation))
            # The difference alone, so that what a callback did to the rewards stays.
            buffer.rewards[limit.step, limit.env] += self._time_limits[position].bootstrap - limit.bootstrap
        values = np.concatenate([self._values(chunk) for chunk in rollouts.observation_chunks(buffer, VALUE_CHUNK)])
        with rollouts.estimates_by_step(buffer):
            buffer.values = rollouts.by_step(buffer, values)
            self._estimate_advantages(buffer)
        self._engine().set_training_mode(True)

    def train(self) -> None:
        """Update the policy on the rollout just collected."""
        engine, buffer = self._engine(), self.rollout_buffer
        engine.set_training_mode(True)
        n_epochs, batch_size = self._passes()
        progress = iter(self._minibatch_progress(n_epochs * -(-buffer.buffer_size * buffer.n_envs // batch_size)))
        settings = None if self.schedule_per_minibatch else self._apply_schedules()

        epochs: list[list[dict[str, float]]] = []
        stopped = False
        while len(epochs) < n_epochs and not stopped:
            if epochs and self.recompute_advantage:
                self._recompute_advantages(buffer)
            epochs.append([])
            for minibatch in engine.minibatches(buffer, batch_size, self._value_scale, self._extras):
                if self.schedule_per_minibatch:
                    self._current_progress_remaining = next(progress, self._current_progress_remaining)
                    settings = self._apply_schedules()
                losses = engine.losses(minibatch, settings)  # type: ignore[arg-type]  # The engine made it.
                for name, value in losses.items():
                    require_finite(value, f"train/{name}")
                epochs[-1].append(losses)
                if stopped := self._stops_early(losses, len(epochs) - 1):
                    break
                engine.optimizer_step(self.max_grad_norm)
            self._n_updates += 1

        self._log_losses(epochs, settings)
        self._log_rollout(buffer)
        self._adopt_scale(buffer.values)

    def _minibatch_progress(self, count: int) -> list[float]:
        """Even steps from where the last rollout's training ended to the progress that SB3 would use throughout."""
        if not self.schedule_per_minibatch:
            return []
        before = progress_remaining(self.num_timesteps - self.n_steps * self.n_envs, self._total_timesteps)
        return list(np.linspace(before, self._current_progress_remaining, count + 1)[1:].tolist())

    def _apply_schedules(self) -> Any:
        self._update_learning_rate(self.policy.optimizer)
        return self._loss_settings()

    def _log_rollout(self, buffer: RolloutBuffer) -> None:
        # One matrix and two passes over it: A2C does this every five steps, where each NumPy call counts.
        columns = (buffer.returns, buffer.advantages, buffer.returns - buffer.values, buffer.values, buffer.log_probs)
        table = np.array(columns, dtype=np.float64).reshape(len(columns), -1)
        means = table.sum(axis=1, keepdims=True) / table.shape[1]
        table -= means
        returns, advantages, _, values, log_probs = means.ravel().tolist()
        return_variance, advantage_variance, unexplained, *_ = ((table * table).sum(axis=1) / table.shape[1]).tolist()

        record = self.logger.record
        record("train/n_updates", self._n_updates, exclude="tensorboard")
        record("train/explained_variance", 1 - unexplained / return_variance if return_variance else np.nan)
        record("train/log_prob_mean", log_probs)
        record("train/value_mean", values)
        record("train/return_mean", returns)
        record("train/return_std", return_variance**0.5)
        record("train/advantage_mean", advantages)
        record("train/advantage_std", advantage_variance**0.5)
        if self.normalize_returns:
            record("train/return_scale", self._value_scale)
        if hasattr(self.policy, "log_std"):
            record("train/std", self.policy.log_std.detach().exp().mean().item())
