"""SAC with LSTMs, trained on replayed sequences."""

from functools import partial
from typing import Annotated, Any, ClassVar

import torch
from stable_baselines3 import SAC
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import Schedule
from typing_extensions import Unpack

from sb3_ext._options import COUNT, NON_NEGATIVE, POSITIVE
from sb3_ext.algorithms.kwargs import BurnIn, PreviousAction, SACKwargs
from sb3_ext.algorithms.sac_base import ContinuousSACBase
from sb3_ext.buffers.batches import Sequences, UpdateResult
from sb3_ext.features.recurrence import lstm_policy_aliases
from sb3_ext.functional.critics import bootstrapped_target, smallest, stacked
from sb3_ext.functional.optimization import optimizer_step, polyak_update
from sb3_ext.loops.backend import Backend
from sb3_ext.loops.recurrent_off_policy import OffPolicyRecurrence
from sb3_ext.loops.samplers import SequenceSampler
from sb3_ext.loops.vector_env import AnyEnv
from sb3_ext.policies import RecurrentSACCnnPolicy, RecurrentSACMultiInputPolicy, RecurrentSACPolicy


class RecurrentSAC(ContinuousSACBase, SAC):
    """``HuberSAC`` whose actor and critics have LSTMs (Ni et al., 2022, https://arxiv.org/abs/2110.05038).

    Takes ``HuberSAC``'s arguments, other than those that choose a replay buffer. ``batch_size`` counts sequences. Two
    defaults differ: ``batch_size=16`` and ``buffer_size=100_000``. ``policy``, ``sequence_length``, ``burn_in``,
    ``previous_action`` and ``backend`` are as in ``RecurrentDQN``.
    """

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = lstm_policy_aliases(
        RecurrentSACPolicy, RecurrentSACCnnPolicy, RecurrentSACMultiInputPolicy
    )
    _loads = ("RecurrentSAC",)
    _sampler_class = SequenceSampler
    _changed_defaults: ClassVar[SACKwargs] = {"batch_size": 16, "buffer_size": 100_000}

    actor: Any
    critic_target: Any
    _recurrence: OffPolicyRecurrence

    def __init__(
        self,
        policy: str | type[RecurrentSACPolicy],
        env: AnyEnv | str,
        *,
        sequence_length: Annotated[int, COUNT] = 16,
        burn_in: BurnIn = 8,
        previous_action: PreviousAction = False,
        huber_delta: Annotated[float | None, POSITIVE] = 10.0,
        critic_learning_rate: Annotated[float | Schedule | None, NON_NEGATIVE] = None,
        policy_delay: Annotated[int, COUNT] = 1,
        backend: Backend = "auto",
        **kwargs: Unpack[SACKwargs],
    ) -> None:
        self.sequence_length = sequence_length
        self.burn_in = burn_in
        self.previous_action = previous_action
        self.huber_delta = huber_delta
        self.critic_learning_rate = critic_learning_rate
        self.policy_delay = policy_delay
        self.backend = backend
        self._recurrence = OffPolicyRecurrence(self, RecurrentSACPolicy)
        super().__init__(policy, env, **self._sb3_kwargs(self._changed_defaults | kwargs))

    def _update(self, sequences: Sequences) -> UpdateResult:
        batch, temperature = sequences.steps, self._temperature()
        critic_latents = partial(self._recurrence.latents, sequences=sequences, from_zeros=True)
        logs = {"ent_coef": temperature}
        if self.use_sde:
            self.actor.reset_noise()
        with torch.set_grad_enabled(updates_actor := self._n_updates % self.policy_delay == 0):
            latents, next_latents = self._recurrence.latents(self.actor, sequences)
        if updates_actor:
            actions, log_probs = self.actor.action_log_prob(latents)
            logs |= self._adjust_temperature(-log_probs, self._entropy_target())

        with torch.no_grad():
            next_actions, next_log_probs = self.actor.action_log_prob(next_latents)
            next_q_values = smallest(self.critic_target(critic_latents(self.critic_target)[1], next_actions))
            targets = bootstrapped_target(batch.rewards, batch.discounts, next_q_values - temperature * next_log_probs)
        q_values = stacked(self.critic(critic_latents(self.critic)[0], batch.actions))
        loss = self.compute_critic_loss(batch, q_values, targets)
        logs["critic_loss"] = optimizer_step(self.critic.optimizer, loss, "critic loss")

        if updates_actor:
            with torch.no_grad():  # The critics' LSTM sees the stored actions, so the actor's gradient skips it.
                fixed, _ = critic_latents(self.critic)
            loss = self.compute_actor_loss(
                batch, actions, smallest(self.critic(fixed, actions)), log_probs, temperature
            )
            logs["actor_loss"] = optimizer_step(self.actor.optimizer, loss, "actor loss")
        if self._n_updates % self.target_update_interval == 0:
            polyak_update(self.critic, self.critic_target, self.tau)
        return UpdateResult(logs, q_values - targets)
