"""A tighter loop for the steady state of off-policy training, in which nothing but steps and updates happens.

With small networks, entering ``collect_rollouts`` and ``train`` for every step takes a fifth of the time. This does
what they do, with the same results bit for bit, for the plainest case only. Any other option leaves it out.
"""

from functools import partial
from typing import Any

from stable_baselines3.common.callbacks import BaseCallback, ConvertCallback
from stable_baselines3.common.type_aliases import TrainFrequencyUnit

from sb3_ext.buffers import ring
from sb3_ext.buffers.replay import ExtReplayBuffer
from sb3_ext.loops.backend import RARE_CHECK_INTERVAL
from sb3_ext.loops.recording import averages, record_training
from sb3_ext.loops.samplers import Sampler


def _applies(model: Any, callback: ConvertCallback) -> bool:
    extras = model.use_action_masks or model.rnd_coef or model._is_curious or model.use_sde or model.prioritized_replay
    return (
        callback.callback is None
        and model._backend_choice.engine is not None
        and model._backend_choice.checks_rarely
        and model.num_timesteps > model.learning_starts
        and model.train_freq.unit is TrainFrequencyUnit.STEP
        and model.gradient_steps > 0
        and type(model._sampler) is Sampler
        and not model._sampler.has_demonstrations()
        and model.critic_learning_rate is None
        and not (extras or model._offsets.is_irregular_box or model._has_vector_env())
    )


def run(model: Any, callback: BaseCallback, log_interval: int | None) -> None:
    """Alternate rollouts and updates until the model is due to be examined, or one rollout of ``learn`` is left."""
    if type(callback) is not ConvertCallback or not _applies(model, callback):
        return
    n_steps, n_updates, n_envs = model.train_freq.frequency, model.gradient_steps, model.n_envs
    n_left = (min(model._total_timesteps, 2**53) - model.num_timesteps - 1) // (n_steps * n_envs)
    if (count := int(min(n_left, RARE_CHECK_INTERVAL // max(n_steps, n_updates) - 1))) < 1:
        return
    engine, buffer, normalizer = model._backend_choice.examine(model), model._sampler.buffer(), model._vec_normalize_env
    if engine is None or (reader := engine.reader(buffer, model.batch_size, normalizer)) is None:
        return
    add = buffer.add if type(buffer) is ExtReplayBuffer else partial(ring.append, buffer)
    step, noise, optimizers = model._stepper.step, model.action_noise, model._optimizers()
    observes = model.normalize_observations or model.normalize_returns or model._scale_check.remaining_steps
    for _ in range(count):
        for _ in range(n_steps):
            actions, stored = model._with_noise(model._explore(engine), noise)
            new_obs, rewards, dones, infos = step(actions)
            model.num_timesteps += n_envs
            model._update_info_buffer(infos, dones)
            if observes:
                model._observe_step(rewards, dones, infos)
            if (has_ended := True in dones.tolist()) or normalizer is not None:
                model._store_transition(buffer, stored, new_obs, rewards, dones, infos)
            else:
                add(model._last_obs, new_obs, stored, rewards, dones, infos)
                model._last_original_obs, model._last_obs = model._last_obs, new_obs
            model._update_current_progress_remaining(model.num_timesteps, model._total_timesteps)
            model._on_step()
            for index in dones.nonzero()[0].tolist() if has_ended else ():
                model._end_episode(index, noise, log_interval)

        model._update_learning_rate(optimizers)
        history, return_scale = [], 1.0
        if model.normalize_returns:
            model.logger.record("train/return_scale", return_scale := model._reward_scaling.scale())
        for _ in range(n_updates):
            model._n_updates += 1
            batch, _ = reader.draw(model.gamma, return_scale, False)
            history.append(engine.update(batch)[0])
            model._after_update(batch, history[-1])
        record_training(model.logger, model._n_updates, averages(history) if n_updates > 1 else history[0])
