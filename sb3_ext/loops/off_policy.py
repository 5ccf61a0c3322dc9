"""The off-policy loop: act and store, then sample, update and log."""

import io
import warnings
from abc import abstractmethod
from copy import deepcopy
from functools import cached_property, partial
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.noise import ActionNoise, VectorizedActionNoise
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.type_aliases import RolloutReturn, TrainFreq, TrainFrequencyUnit
from stable_baselines3.common.utils import should_collect_more_steps, update_learning_rate
from stable_baselines3.common.vec_env import VecEnv
from torch import Tensor

from sb3_ext._errors import OptionError, reporting_nan_outputs
from sb3_ext.buffers import adapter, reset_steps, ring
from sb3_ext.buffers.batches import Batch, UpdateResult
from sb3_ext.buffers.replay import ExtReplayBuffer
from sb3_ext.features.reward_scaling import RewardScaling
from sb3_ext.features.rnd import OffPolicyRND
from sb3_ext.functional.critics import LOSS_ADJUSTED, critic_loss
from sb3_ext.functional.observations import put
from sb3_ext.loops import random_actions, raw_steps, steady_state
from sb3_ext.loops.base import Loop
from sb3_ext.loops.callbacks import may_read_locals
from sb3_ext.loops.env_step import EnvStepper, final_observations
from sb3_ext.loops.model_zip import ModelZip
from sb3_ext.loops.recommended import BudgetWarmUp
from sb3_ext.loops.recording import averages, record_training
from sb3_ext.loops.recurrent_off_policy import OffPolicyRecurrence
from sb3_ext.loops.replay_setup import stock_n_step_corrections
from sb3_ext.loops.samplers import Sampler
from sb3_ext.loops.save_load import writing
from sb3_ext.loops.torch_engine import TorchOffPolicyEngine, detach_distributions
from sb3_ext.loops.vector_env import AnyEnv

_OUR_PREDICT = Loop.predict


class OffPolicyLoop(Loop, OffPolicyAlgorithm):
    """An algorithm supplies ``_update``, and chooses the sampler that draws its batches."""

    _log_interval = 4
    _action_kinds: ClassVar[tuple[type, ...]] = (spaces.Box,)
    _sampler_class: ClassVar[type[Sampler]] = Sampler
    _squared_error_scale: ClassVar[float] = 0.5

    _per_env_options = ("train_freq", "gradient_steps")

    critic: Any
    huber_delta: float | None
    critic_learning_rate: Any = None
    prioritized_replay: bool | str
    _is_curious: bool
    _starts_trained = False
    """Whether the policy acts, and not chance, until ``learning_starts``."""
    demonstrations: Any
    demo_ratio: float | None
    _rnd: OffPolicyRND
    _recurrence: OffPolicyRecurrence | None

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self._rnd, self._sampler = OffPolicyRND(self), self._sampler_class(self)
        self._reward_scaling, self._warm_up = RewardScaling(self), BudgetWarmUp(self)
        super().__init__(*args, **kwargs)

    def compute_critic_loss(self, batch: Batch[Tensor], q_values: Tensor, targets: Tensor) -> Tensor:
        """Return the loss of the critics, or of the Q-network. Override this to change it.

        :param q_values: the values of ``batch.actions``, ``(critics, batch)``
        :param targets: the TD targets, ``(batch,)``, which have no gradient
        """
        return critic_loss(q_values - targets, batch.weights, self.huber_delta, squared_scale=self._squared_error_scale)

    @abstractmethod
    def _update(self, batch: Any, /) -> UpdateResult:
        """Take one gradient step on what the sampler drew, as tensors. ``_n_updates`` already counts this step."""

    def _after_update(self, batch: Any, logs: dict[str, float], /) -> None:
        """Do what must follow each update on either backend, such as adding to the logs."""

    def _optimizers(self) -> list[torch.optim.Optimizer]:
        """Return the optimisers that follow ``learning_rate``."""
        return [self.actor.optimizer, *self._critic_optimizers()]  # type: ignore[list-item]

    def _critic_optimizers(self) -> list[torch.optim.Optimizer]:
        """Return those that follow ``critic_learning_rate`` instead, if it is set."""
        return [self.critic.optimizer]

    def _check_options(self) -> None:
        super()._check_options()
        self._check_schedule("critic_learning_rate")
        self._sampler.check_options()
        if self.prioritized_replay == LOSS_ADJUSTED and getattr(self, "huber_delta", None) is None:
            lack = "Set huber_delta" if hasattr(self, "huber_delta") else f"{type(self).__name__} has none"
            raise OptionError(
                f"prioritized_replay={LOSS_ADJUSTED!r} needs a Huber loss, which replaces importance weights. "
                f"{lack}. Otherwise pass prioritized_replay=True."
            )
        if isinstance(self.train_freq, list):  # JSON and YAML have no tuples.
            self.train_freq = tuple(self.train_freq)
        self._convert_train_freq()
        assert isinstance(self.train_freq, TrainFreq)
        if self.train_freq.frequency < 1:
            raise OptionError(f"train_freq must be at least 1; got {self.train_freq.frequency}.")

    def _setup_model(self) -> None:
        super()._setup_model()
        self._apply_critic_rate(1.0)
        self._sampler.set_up_demonstrations()

    def _setup_networks(self) -> None:
        with self._sampler.skipping_sb3_buffer_setup():
            super()._setup_networks()
        if isinstance(self.action_noise, VectorizedActionNoise) and self.action_noise.n_envs != self.n_envs:
            self.action_noise = self.action_noise.base_noise  # It was saved with another number of envs.
        self._is_continuous = isinstance(self.action_space, spaces.Box)
        detach_distributions(self.policy)
        if self.env is not None:
            self._sampler.note_env()
            self._sampler.buffer()  # Building it now reports a mistake in its options now.

    @cached_property
    def replay_buffer(self) -> ReplayBuffer:  # type: ignore[override]
        """The buffer is built on first use, so that a model loaded only to predict allocates none."""
        return self._sampler.build_buffer()

    def set_env(self, env: AnyEnv, force_reset: bool = True) -> None:
        """Train on this env from now on. It also computes the rewards of hindsight goals."""
        super().set_env(env, force_reset)
        self._sampler.set_hindsight_env(vars(self).get("replay_buffer"))

    def save_replay_buffer(self, path: str | Path | io.BufferedIOBase) -> None:
        """Pickle the replay buffer. An earlier file at ``path`` stays whole until the new one is complete."""
        with writing(path, ".pkl") as stream:
            super().save_replay_buffer(stream)

    def load_replay_buffer(self, path: str | Path | io.BufferedIOBase, truncate_last_traj: bool = True) -> None:
        """Replace the replay buffer with a saved one. This unpickles: load only files you trust.

        :param truncate_last_traj: end the episodes that were in flight, since the envs will not continue them
        """
        self._sampler.load_buffer(path, truncate_last_traj)

    def _header(self) -> dict[str, Any]:
        self._sampler.keep_path_as_text()
        return super()._header() | ({"had_demonstrations": True} if self._sampler.has_demonstrations() else {})

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_is_continuous", "_starts_trained", *self._sampler.unsaved_options()]

    def _apply_changes(self, saved_zip: ModelZip, changes: dict[str, Any]) -> None:
        super()._apply_changes(saved_zip, changes)
        self._sampler.after_loading(saved_zip.had_demonstrations, changes)
        if self._n_updates and bool(self.normalize_returns) != bool(saved_zip.entries.get("normalize_returns")):
            warnings.warn(
                f"With normalize_returns={self.normalize_returns}, values are in other units than those that this "
                "model learned, until it has relearned them.",
                stacklevel=3,
            )

    @classmethod
    def _corrections(cls, saved_zip: ModelZip) -> dict[str, Any]:
        return stock_n_step_corrections(saved_zip) if saved_zip.is_stock else {}

    def _before_learning(self, resets_envs: bool) -> None:
        assert isinstance(self.train_freq, TrainFreq)
        if self.n_envs > 1 and self.train_freq.unit is TrainFrequencyUnit.EPISODE:
            raise OptionError(f"train_freq can count episodes only with one env, and there are {self.n_envs}.")
        if self._vec_normalize_env is not None:
            raw_steps.check_wrapper_order(self._vec_normalize_env, self.observation_space)
        self._sampler.note_env()
        buffer = self._sampler.buffer()
        if buffer.n_envs != self.n_envs:
            raise ValueError(f"The replay buffer was filled by {buffer.n_envs} envs, and this model has {self.n_envs}.")
        if resets_envs:
            adapter.end_episodes(buffer)
            self._reward_scaling.end_episodes()
        self._start_statistics()

    def _fit_to_envs(self, earlier: int) -> None:
        saved: Any = self.train_freq
        if saved.unit is TrainFrequencyUnit.STEP and self.gradient_steps > 0:
            transitions = saved.frequency * earlier
            self.train_freq = saved._replace(frequency=(frequency := max(transitions // self.n_envs, 1)))
            self.gradient_steps = max(round(self.gradient_steps * frequency * self.n_envs / transitions), 1)

    def _fit_to_budget(self, total_timesteps: int) -> None:
        self._warm_up.start(total_timesteps)

    def _start_statistics(self) -> None:
        """Statistics that are still empty take in what was stored before: demonstrations, or a loaded buffer."""
        self._observation_norm.pools_goals = adapter.has_hindsight(self._sampler.buffer())
        observes, scales = self._observation_norm.lacks_samples(), self._reward_scaling.lacks_samples()
        sources = self._sampler.sources()  # It reads any demonstrations that are new.
        for buffer in sources if observes or scales else ():
            for observations, *steps in adapter.stored_steps(buffer, self._vec_normalize_env):
                if observes:
                    self._observation_norm.observe(observations, steps[2])
                for step in zip(*steps, strict=True) if scales else ():
                    self._reward_scaling.observe(*step)
            if scales:
                self._reward_scaling.end_episodes()

    def _observe_step(
        self, rewards: np.ndarray, dones: np.ndarray, infos: Any, resets: np.ndarray | None = None
    ) -> None:
        """Add the step that is about to be stored to the statistics."""
        if self.normalize_observations:
            self._observation_norm.observe(self._last_obs, resets)  # type: ignore[arg-type]
        if self.normalize_returns:
            if (bound := self._largest_value()) is not None:
                self._reward_scaling.fit_support(bound, rewards, dones, infos, resets)
            self._reward_scaling.observe(rewards, dones, resets)
        if self._scale_check.remaining_steps:
            self._scale_check.observe(self._last_obs, rewards, dones)  # type: ignore[arg-type]

    def _largest_value(self) -> float | None:
        """Return the largest absolute value that the critic can represent, if there is a limit."""
        return None

    def _new_stepper(self, env: VecEnv, *, for_replay: bool = True) -> EnvStepper:
        return super()._new_stepper(env, for_replay=for_replay)

    def _step_size_schedules(self) -> dict[str, Any]:
        return {**super()._step_size_schedules(), "critic_learning_rate": self.critic_learning_rate}

    def _update_steps(self, total_timesteps: int) -> range:
        assert isinstance(self.train_freq, TrainFreq)
        size = self.n_envs * (self.train_freq.frequency if self.train_freq.unit is TrainFrequencyUnit.STEP else 1)
        rollouts = max(0, int(min(self.learning_starts, total_timesteps + size) - self.num_timesteps) // size) + 1
        return range(self.num_timesteps + rollouts * size, int(total_timesteps) + size, size)

    def collect_rollouts(
        self,
        env: VecEnv,
        callback: BaseCallback,
        train_freq: TrainFreq,
        replay_buffer: ReplayBuffer,
        action_noise: ActionNoise | None = None,
        learning_starts: int = 0,
        log_interval: int | None = None,
    ) -> RolloutReturn:
        # Callbacks read the local variables, so these keep the names that SB3 gives them.
        if self.policy.training:
            self.policy.set_training_mode(False)
        steady_state.run(self, callback, log_interval)
        if self.use_sde:
            self._reset_noise(env.num_envs)
        callback.on_rollout_start()

        stepper, calls_back = self._stepper_for(env), may_read_locals(callback)
        num_collected_steps = num_collected_episodes = 0
        continue_training, random_steps = True, 0 if self._starts_trained else learning_starts
        while continue_training and should_collect_more_steps(train_freq, num_collected_steps, num_collected_episodes):
            if self.use_sde and self.sde_sample_freq > 0 and num_collected_steps % self.sde_sample_freq == 0:
                self._reset_noise(env.num_envs)
            if (action_masks := self._masks.read(env) if self.use_action_masks else None) is not None:
                actions, buffer_actions = self._sample_legal_action(random_steps, action_masks)
            else:
                actions, buffer_actions = self._sample_action(random_steps, action_noise, env.num_envs)
            new_obs, rewards, dones, infos = stepper.step(actions)
            self.num_timesteps += env.num_envs
            num_collected_steps += 1

            if calls_back:
                callback.update_locals(locals())
                # Even if it stops training, the envs have taken this step, so it is stored.
                continue_training = bool(callback.on_step())
            self._update_info_buffer(infos, dones)
            self._observe_step(rewards, dones, infos, resets := stepper.resets)
            if resets is None:
                self._store_transition(replay_buffer, buffer_actions, new_obs, rewards, dones, infos)
            else:
                with reset_steps.marking(replay_buffer, resets):
                    self._store_transition(replay_buffer, buffer_actions, new_obs, rewards, dones | resets, infos)
                _reset_action_noise(action_noise, resets.nonzero()[0].tolist())
            if action_masks is not None:
                self._masks.store(action_masks, env, dones, infos)
            if self.rnd_coef and self._rnd.enabled:
                self._rnd.observe_step(new_obs, final_observations(dones, infos), resets)
            self._update_current_progress_remaining(self.num_timesteps, self._total_timesteps)
            self._on_step()
            for index in dones.nonzero()[0].tolist():
                num_collected_episodes += 1
                self._end_episode(index, action_noise, log_interval)

        if continue_training:
            callback.on_rollout_end()
        return RolloutReturn(num_collected_steps * env.num_envs, num_collected_episodes, continue_training)

    def _end_episode(self, env_index: int, action_noise: ActionNoise | None, log_interval: int | None) -> None:
        self._episode_num += 1
        _reset_action_noise(action_noise, [env_index])
        if log_interval is not None and self._episode_num % log_interval == 0:
            self.dump_logs()

    def _sample_action(
        self, learning_starts: int, action_noise: ActionNoise | None = None, n_envs: int = 1
    ) -> tuple[np.ndarray, np.ndarray]:
        if self._recurrence is not None:
            return self._recurrence.sample_action(learning_starts, action_noise, None)
        if self._offsets.is_irregular_box:
            with reporting_nan_outputs():
                return self._rounded(super()._sample_action(learning_starts, action_noise, n_envs)[0])
        engine = self._backend_choice.resolve(self, True)
        is_warming_up = self.num_timesteps < learning_starts
        if is_warming_up and self._has_vector_env() and not (self.use_sde and self.use_sde_at_warmup):
            to_network = self.policy.scale_action if self._is_continuous else self._offsets.actions_to_network
            stored = to_network(self._random_actions(n_envs))
        # SB3 explores through `predict`, so an override of it must be obeyed.
        elif engine is None or is_warming_up or self._overrides_predict():
            with reporting_nan_outputs():
                actions, stored = super()._sample_action(learning_starts, action_noise, n_envs)
            return actions, stored if self._is_continuous else self._offsets.actions_to_network(stored)
        else:
            stored = self._explore(engine)
        return self._with_noise(stored, action_noise)

    def _with_noise(self, stored: np.ndarray, action_noise: ActionNoise | None) -> tuple[np.ndarray, np.ndarray]:
        """Return the actions for the env, and those for the replay buffer."""
        if not self._is_continuous:
            return self._offsets.actions_to_env(stored), stored
        if action_noise is not None:
            stored = np.minimum(np.maximum(stored + random_actions.noise(action_noise), -1), 1)
        return self.policy.unscale_action(stored), stored

    def _rounded(self, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Round the actions for the env, and store them as they were rounded."""
        actions = self._offsets.actions_to_env(actions)
        stored, is_constant = self.policy.scale_action(actions), self._offsets.is_constant
        if is_constant.any():  # The actor still has an output for such an entry, which the critic must learn to ignore.
            stored = np.where(is_constant, np.random.uniform(-1, 1, stored.shape), stored)
        return actions, stored

    def _sample_legal_action(self, learning_starts: int, masks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        assert self._last_obs is not None
        if self._recurrence is not None:
            return self._recurrence.sample_action(learning_starts, None, masks)
        if self.num_timesteps < learning_starts:
            actions = self._random_actions(len(masks), masks)
        else:
            with reporting_nan_outputs():
                actions, _ = self.predict(self._last_obs, deterministic=False, action_masks=masks)
        return actions, self._offsets.actions_to_network(actions)

    def _has_vector_env(self) -> bool:
        return self._stepper is not None and self._stepper.vector is not None

    def _random_actions(self, count: int, masks: np.ndarray | None = None) -> np.ndarray:
        if self._has_vector_env():  # With any other env, a seed must give the draws that it gives in SB3.
            return random_actions.draw(self.action_space, count, masks)
        sample = self.action_space.sample
        return np.array([sample() for _ in range(count)] if masks is None else [*map(sample, masks.astype(np.int8))])

    def _explore(self, engine: Any) -> np.ndarray:
        """Sample actions on the fused backend, in the form that the replay buffer holds."""
        actions: np.ndarray = engine.explore(self._last_obs)
        return actions

    def _overrides_predict(self) -> bool:
        return "predict" in vars(self) or type(self).predict is not _OUR_PREDICT

    def _is_customised(self) -> bool:
        return super()._is_customised() or self._overrides_predict()

    def _store_transition(
        self,
        replay_buffer: ReplayBuffer,
        buffer_action: np.ndarray,
        new_obs: Any,
        reward: np.ndarray,
        dones: np.ndarray,
        infos: list[dict[str, Any]],
    ) -> None:
        if self._recurrence is not None:
            self._recurrence.store_state(replay_buffer, dones)
        is_plain = adapter.is_plain(replay_buffer)
        add: Any = (
            partial(ring.append, replay_buffer)
            if is_plain and type(replay_buffer) is not ExtReplayBuffer
            else replay_buffer.add
        )
        if (normalizer := self._vec_normalize_env) is not None:
            before = raw_steps.unnormalized(normalizer, self._last_obs, self._last_original_obs)
            self._last_obs, self._last_original_obs = new_obs, normalizer.get_original_obs()
            after = raw_steps.next_observations(normalizer, new_obs, dones, infos)
            add(before, after, buffer_action, normalizer.get_original_reward(), dones, infos)
            return
        after = new_obs
        if True in dones.tolist() or not is_plain:  # A user's buffer may keep or change what it is given.
            after = deepcopy(new_obs)
            for index, final in final_observations(dones, infos):
                put(after, index, final)
        add(self._last_obs, after, buffer_action, reward, dones, infos)
        self._last_original_obs, self._last_obs = self._last_obs, new_obs

    def train(self, gradient_steps: int, batch_size: int | None = None) -> None:
        """Take gradient steps on batches from the replay buffer."""
        engine, buffer = self._backend_choice.resolve(self, False), self._sampler.buffer()
        if adapter.has_nothing_to_sample(buffer):
            return
        if not self._n_updates:
            self._start_statistics()
        if engine is None:
            engine = TorchOffPolicyEngine(self)
            self.policy.set_training_mode(True)
        self._update_learning_rate(
            self._optimizers() + self._rnd.optimizers() if self._is_curious else self._optimizers()
        )
        if self.critic_learning_rate is not None:
            self.logger.record("train/critic_learning_rate", self._apply_critic_rate())

        size, history = batch_size or self.batch_size, []
        for _ in range(gradient_steps):
            self._n_updates += 1
            batch = self._sampler.draw(size)
            if self.rnd_coef and self._rnd.enabled:
                batch = self._rnd.add_bonus(batch)
            logs, errors = engine.update(batch)
            self._sampler.update_priorities(errors)
            self._after_update(batch, logs)
            history.append(logs)

        if self._backend_choice.engine is None:
            detach_distributions(self.policy)
        if self.prioritized_replay and self.prioritized_replay != LOSS_ADJUSTED:
            self.logger.record("train/prioritized_replay_beta", buffer.beta)  # type: ignore[attr-defined]
        if self.normalize_returns:
            self.logger.record("train/return_scale", self._reward_scaling.scale())
        record_training(self.logger, self._n_updates, history[0] if len(history) == 1 else averages(history))

    def _apply_critic_rate(self, progress_remaining: float | None = None) -> float | None:
        if self.critic_learning_rate is None:
            return None
        rate = self._scheduled("critic_learning_rate", progress_remaining)
        for optimizer in self._critic_optimizers():
            update_learning_rate(optimizer, rate)
        return rate


def _reset_action_noise(noise: ActionNoise | None, env_indices: list[int]) -> None:
    if isinstance(noise, VectorizedActionNoise):
        noise.reset(indices=env_indices)
    elif noise is not None:
        noise.reset()
