"""The off-policy loop: act and store, then sample, update and log."""

from abc import abstractmethod
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from statistics import fmean
from typing import Any, ClassVar

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.noise import ActionNoise, VectorizedActionNoise
from stable_baselines3.common.preprocessing import get_obs_shape
from stable_baselines3.common.type_aliases import RolloutReturn, TrainFreq, TrainFrequencyUnit
from stable_baselines3.common.utils import should_collect_more_steps, update_learning_rate
from stable_baselines3.common.vec_env import VecEnv, VecTransposeImage
from torch import Tensor

from sb3_ext._errors import OptionError, reporting_nan_outputs
from sb3_ext._options import COUNT, FRACTION, Flag, Number, Rule
from sb3_ext._patches import any_foreign
from sb3_ext.buffers import adapter, ring
from sb3_ext.buffers import masks as replay_masks
from sb3_ext.buffers.batches import Batch, UpdateResult, converted
from sb3_ext.buffers.replay import ExtReplayBuffer
from sb3_ext.features.action_masks import reporting_final_masks
from sb3_ext.features.rnd import Curious
from sb3_ext.functional.observations import map_parts
from sb3_ext.fused import OffPolicyTwin
from sb3_ext.loops.base import Loop, has_user_callback
from sb3_ext.loops.replay_setup import Replaying, stock_n_step_corrections
from sb3_ext.loops.save_load import ModelZip


class OffPolicyLoop(Loop[OffPolicyTwin], Curious, Replaying):
    """An algorithm supplies ``_update`` and ``_optimizers``."""

    _rules: ClassVar[dict[str, Rule]] = {
        **Loop._rules,
        "buffer_size": COUNT,
        "batch_size": COUNT,
        "learning_starts": Number(infinite=True),
        "tau": FRACTION,
        "gradient_steps": Number(at_least=-1, whole=True),
        "n_steps": COUNT,
        "huber_delta": Number(above=0, optional=True),
        "critic_learning_rate": Number(at_least=0, schedule=True, optional=True),
        "rnd_coef": Number(at_least=0),
        "prioritized_replay": Flag(),
        "prioritized_replay_alpha": FRACTION,
        "prioritized_replay_beta0": FRACTION,
        "prioritized_replay_eps": Number(above=0),
    }
    _log_interval = 4

    critic_learning_rate: Any = None

    def __init__(
        self,
        *args: Any,
        prioritized_replay: bool = False,
        prioritized_replay_alpha: float = 0.6,
        prioritized_replay_beta0: float = 0.4,
        prioritized_replay_eps: float = 1e-6,
        **kwargs: Any,
    ) -> None:
        self.prioritized_replay = prioritized_replay
        self.prioritized_replay_alpha = prioritized_replay_alpha
        self.prioritized_replay_beta0 = prioritized_replay_beta0
        self.prioritized_replay_eps = prioritized_replay_eps
        super().__init__(*args, **kwargs)

    @abstractmethod
    def _update(self, batch: Batch[Tensor]) -> UpdateResult[Tensor]:
        """One gradient step, which ``_n_updates`` already counts."""

    def _after_update(self, logs: dict[str, float]) -> None:
        """Called after each update, on either backend."""

    @abstractmethod
    def _optimizers(self) -> list[torch.optim.Optimizer]:
        """The optimisers that follow ``learning_rate``."""

    def _critic_optimizers(self) -> list[torch.optim.Optimizer]:
        """Those among them that follow ``critic_learning_rate`` instead, if it is set."""
        return []

    def _check_options(self) -> None:
        super()._check_options()
        self._check_schedule("critic_learning_rate")
        if isinstance(self.train_freq, list):  # As JSON and YAML give it.
            self.train_freq = tuple(self.train_freq)
        self._convert_train_freq()
        assert isinstance(self.train_freq, TrainFreq)
        if self.train_freq.frequency < 1:
            raise OptionError(f"train_freq must be at least 1; got {self.train_freq.frequency}.")

    def _setup_model(self) -> None:
        super()._setup_model()
        self._apply_critic_rate(1.0)

    def _setup_parts(self) -> None:
        with self._replay_hidden_from_sb3():
            super()._setup_parts()
        if isinstance(self.action_noise, VectorizedActionNoise) and self.action_noise.n_envs != self.n_envs:
            self.action_noise = self.action_noise.base_noise  # Saved under another number of envs.
        self._is_continuous = isinstance(self.action_space, spaces.Box)
        if self._is_curious:
            self._build_curiosity()
        if self.env is not None:
            self._buffer_as_configured()  # Now, so that a mistake in its options shows now.

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_is_continuous"]

    @classmethod
    def _corrections(cls, archive: ModelZip) -> dict[str, Any]:
        return stock_n_step_corrections(archive) if archive.is_stock else {}

    def _before_learning(self, resets_envs: bool) -> None:
        assert isinstance(self.train_freq, TrainFreq)
        if self.n_envs > 1 and self.train_freq.unit is TrainFrequencyUnit.EPISODE:
            raise OptionError(f"train_freq can count episodes only with one env, and there are {self.n_envs}.")
        if (
            self._vec_normalize_env is not None
            and isinstance(self.env, VecTransposeImage)
            and get_obs_shape(self._vec_normalize_env.observation_space) != get_obs_shape(self.observation_space)
        ):
            raise ValueError(
                "Replay stores the observations that VecNormalize was given, and these images are transposed after it. "
                "Transpose them first: VecNormalize(VecTransposeImage(env), ...)."
            )
        buffer = self._buffer_as_configured()
        if buffer.n_envs != self.n_envs:
            raise ValueError(f"The replay buffer was filled by {buffer.n_envs} envs, and this model has {self.n_envs}.")
        if resets_envs:
            adapter.end_episodes(buffer)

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
        if self.use_sde:
            self.actor.reset_noise(env.num_envs)  # type: ignore[operator]
        callback.on_rollout_start()

        stepper, listening = self._stepper_for(env), has_user_callback(callback)
        num_collected_steps = num_collected_episodes = 0
        continue_training = True
        while continue_training and should_collect_more_steps(train_freq, num_collected_steps, num_collected_episodes):
            if self.use_sde and self.sde_sample_freq > 0 and num_collected_steps % self.sde_sample_freq == 0:
                self.actor.reset_noise(env.num_envs)  # type: ignore[operator]
            if self.use_action_masks:
                action_masks = self._masks.of(env)
                actions, buffer_actions = self._sample_legal_action(learning_starts, action_masks)
            else:
                action_masks = None
                actions, buffer_actions = self._sample_action(learning_starts, action_noise, env.num_envs)
            new_obs, rewards, dones, infos = stepper.step(actions)
            self.num_timesteps += env.num_envs
            num_collected_steps += 1

            if listening:
                callback.update_locals(locals())
                # Even if it stops training, the envs have taken this step, so it is stored.
                continue_training = bool(callback.on_step())
            self._update_info_buffer(infos, dones)
            next_masks = None if action_masks is None else self._masks.after(env, dones, infos)
            self._store_transition(replay_buffer, buffer_actions, new_obs, rewards, dones, infos)
            if action_masks is not None and next_masks is not None:
                replay_masks.record(self._buffer_as_configured(), action_masks, next_masks)
            if self._uses_curiosity():
                self._meet_step(new_obs, dones, infos)
            self._update_current_progress_remaining(self.num_timesteps, self._total_timesteps)
            self._on_step()
            for index, done in enumerate(dones.tolist()):
                if done:
                    num_collected_episodes += 1
                    self._end_episode(index, action_noise, log_interval)

        if continue_training:
            callback.on_rollout_end()
        return RolloutReturn(num_collected_steps * env.num_envs, num_collected_episodes, continue_training)

    def _end_episode(self, env_index: int, action_noise: ActionNoise | None, log_interval: int | None) -> None:
        self._episode_num += 1
        if isinstance(action_noise, VectorizedActionNoise):
            action_noise.reset(indices=[env_index])
        elif action_noise is not None:
            action_noise.reset()
        if log_interval is not None and self._episode_num % log_interval == 0:
            self.dump_logs()

    def _sample_action(
        self, learning_starts: int, action_noise: ActionNoise | None = None, n_envs: int = 1
    ) -> tuple[np.ndarray, np.ndarray]:
        twin = self._fused_engine(acting=True)
        # SB3 explores through `predict`, so an override of it must be obeyed.
        if twin is None or self.num_timesteps < learning_starts or self._overrides_predict():
            with reporting_nan_outputs():
                actions, stored = super()._sample_action(learning_starts, action_noise, n_envs)
            return actions, stored if self._is_continuous else self._offsets.actions_to_network(stored)
        stored = self._explore(twin)
        if not self._is_continuous:
            return self._offsets.actions_to_env(stored), stored
        if action_noise is not None:
            stored = np.minimum(np.maximum(stored + action_noise(), -1), 1)
        return self.policy.unscale_action(stored), stored

    def _sample_legal_action(self, learning_starts: int, masks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        assert self._last_obs is not None
        if self.num_timesteps < learning_starts:
            actions = self._random_actions(len(masks), masks)
        else:
            with reporting_nan_outputs():
                actions, _ = self.predict(self._last_obs, deterministic=False, action_masks=masks)
        return actions, self._offsets.actions_to_network(actions)

    def _random_actions(self, count: int, masks: np.ndarray | None = None) -> np.ndarray:
        sample = self.action_space.sample
        return np.array([sample() for _ in range(count)] if masks is None else [*map(sample, masks.astype(np.int8))])

    def _surroundings(self) -> AbstractContextManager[Any]:
        return reporting_final_masks(self.env) if self.use_action_masks and self.env is not None else nullcontext()

    def _explore(self, twin: OffPolicyTwin) -> np.ndarray:
        assert self._last_obs is not None
        return twin.explore(self._last_obs)

    def _overrides_predict(self) -> bool:
        if self._backend_choice.unattended:
            return False
        return "predict" in vars(self) or any_foreign(type(self).predict)

    def _is_customised(self) -> bool:
        return super()._is_customised() or any_foreign(type(self).predict)

    def _store_transition(
        self,
        replay_buffer: ReplayBuffer,
        buffer_action: np.ndarray,
        new_obs: Any,
        reward: np.ndarray,
        dones: np.ndarray,
        infos: list[dict[str, Any]],
    ) -> None:
        if self._vec_normalize_env is not None or True in dones.tolist() or not adapter.is_plain(replay_buffer):
            super()._store_transition(replay_buffer, buffer_action, new_obs, reward, dones, infos)
            return
        # Most steps have nothing to unnormalise and no final observation to put in.
        add: Any = replay_buffer.add if type(replay_buffer) is ExtReplayBuffer else partial(ring.append, replay_buffer)
        add(self._last_obs, new_obs, buffer_action, reward, dones, infos)
        self._last_original_obs, self._last_obs = self._last_obs, new_obs

    def train(self, gradient_steps: int, batch_size: int | None = None) -> None:
        """Take gradient steps on batches from the replay buffer."""
        twin, buffer = self._fused_engine(), self._buffer_as_configured()
        if twin is None:
            self.policy.set_training_mode(True)
        self._update_learning_rate([*self._optimizers(), *([self._predictor_optimizer] if self._is_curious else [])])
        if (rate := self._apply_critic_rate()) is not None:
            self.logger.record("train/critic_learning_rate", rate)

        size, history = batch_size or self.batch_size, []
        for _ in range(gradient_steps):
            self._n_updates += 1
            logs, indices, errors = self._update_on_torch(buffer, size) if twin is None else twin.update(buffer, size)
            if indices is not None:
                buffer.update_priorities(indices, errors)  # type: ignore[attr-defined]
            self._after_update(logs)
            history.append(logs)

        record = self.logger.record
        record("train/n_updates", self._n_updates, exclude="tensorboard")
        if self.prioritized_replay:
            record("train/prioritized_replay_beta", buffer.beta)  # type: ignore[attr-defined]
        for name, value in (history[0] if len(history) == 1 else _averages(history)).items():
            record(f"train/{name}", value)

    def _apply_critic_rate(self, progress_remaining: float | None = None) -> float | None:
        if self.critic_learning_rate is None:
            return None
        rate = self._scheduled("critic_learning_rate", progress_remaining)
        for optimizer in self._critic_optimizers():
            update_learning_rate(optimizer, rate)
        return rate

    def _update_on_torch(self, buffer: ReplayBuffer, size: int) -> tuple[dict[str, float], Any, np.ndarray | None]:
        """The logs, and for a prioritized sample its indices and the size of its errors."""
        batch, indices = adapter.draw_batch(
            buffer, size, self.gamma, self._vec_normalize_env, masked=self.use_action_masks
        )
        if self._uses_curiosity():
            reached = self._curiosity.flatten(map_parts(adapter.as_array, batch.next_observations))
            batch = batch._replace(rewards=self._with_bonus(adapter.as_array(batch.rewards), reached))
        batch = converted(batch, partial(torch.as_tensor, device=self.device))
        batch = batch._replace(
            observations=self._offsets.observations_to_network(batch.observations),
            next_observations=self._offsets.observations_to_network(batch.next_observations),
        )
        with reporting_nan_outputs():
            logs, errors = self._update(batch)
        return logs, indices, None if indices is None else errors.detach().abs().mean(dim=0).cpu().numpy()


def _averages(history: list[dict[str, float]]) -> dict[str, float]:
    """Each entry's mean over the updates that logged it."""
    names = {name: None for logs in history for name in logs}
    return {name: fmean(logs[name] for logs in history if name in logs) for name in names}
