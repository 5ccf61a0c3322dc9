"""TD3 with LSTMs, trained on replayed sequences."""

from functools import partial
from typing import Annotated, Any, ClassVar

import torch
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import Schedule
from typing_extensions import Unpack

from sb3_ext._options import COUNT
from sb3_ext.algorithms.kwargs import BurnIn, PreviousAction, TD3Kwargs
from sb3_ext.algorithms.td3 import HuberTD3
from sb3_ext.buffers.batches import Sequences, UpdateResult
from sb3_ext.features.recurrence import lstm_policy_aliases
from sb3_ext.functional.critics import bootstrapped_target, smallest, stacked
from sb3_ext.functional.optimization import optimizer_step, polyak_update
from sb3_ext.loops.backend import Backend
from sb3_ext.loops.recurrent_off_policy import OffPolicyRecurrence
from sb3_ext.loops.samplers import SequenceSampler
from sb3_ext.loops.vector_env import AnyEnv
from sb3_ext.policies import RecurrentTD3CnnPolicy, RecurrentTD3MultiInputPolicy, RecurrentTD3Policy


class RecurrentTD3(HuberTD3):
    """``HuberTD3`` whose actor and critics have LSTMs (Ni et al., 2022, https://arxiv.org/abs/2110.05038).

    Takes ``HuberTD3``'s arguments, other than those that choose a replay buffer. ``batch_size`` counts sequences. Two
    defaults differ: ``batch_size=16`` and ``buffer_size=100_000``. ``policy``, ``sequence_length``, ``burn_in``,
    ``previous_action`` and ``backend`` are as in ``RecurrentDQN``.

    For recurrent DDPG, pass ``policy_delay=1``, ``target_policy_noise=0`` and ``policy_kwargs={"n_critics": 1}``.
    """

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = lstm_policy_aliases(
        RecurrentTD3Policy, RecurrentTD3CnnPolicy, RecurrentTD3MultiInputPolicy
    )
    _loads = ("RecurrentTD3",)
    _sampler_class = SequenceSampler
    _changed_defaults: ClassVar[TD3Kwargs] = {"batch_size": 16, "buffer_size": 100_000}

    actor: Any
    actor_target: Any
    critic_target: Any
    _recurrence: OffPolicyRecurrence

    def __init__(
        self,
        policy: str | type[RecurrentTD3Policy],
        env: AnyEnv | str,
        *,
        sequence_length: Annotated[int, COUNT] = 16,
        burn_in: BurnIn = 8,
        previous_action: PreviousAction = False,
        huber_delta: float | None = 10.0,
        critic_learning_rate: float | Schedule | None = None,
        backend: Backend = "auto",
        **kwargs: Unpack[TD3Kwargs],
    ) -> None:
        self.sequence_length = sequence_length
        self.burn_in = burn_in
        self.previous_action = previous_action
        self._recurrence = OffPolicyRecurrence(self, RecurrentTD3Policy)
        super().__init__(
            policy,
            env,
            huber_delta=huber_delta,
            critic_learning_rate=critic_learning_rate,
            backend=backend,
            **self._changed_defaults | kwargs,
        )

    def _update(self, sequences: Sequences) -> UpdateResult:  # type: ignore[override]
        batch, actor_latents = sequences.steps, partial(self._recurrence.latents, sequences=sequences)
        critic_latents = partial(actor_latents, from_zeros=True)
        with torch.no_grad():
            noise = torch.empty_like(batch.actions).normal_(0, self.target_policy_noise)
            noise = noise.clamp(-self.target_noise_clip, self.target_noise_clip)
            next_actions = (self.actor_target(actor_latents(self.actor_target)[1]) + noise).clamp(-1, 1)
            next_values = smallest(self.critic_target(critic_latents(self.critic_target)[1], next_actions))
            targets = bootstrapped_target(batch.rewards, batch.discounts, next_values)

        q_values = stacked(self.critic(critic_latents(self.critic)[0], batch.actions))
        loss = self.compute_critic_loss(batch, q_values, targets)
        logs = {"critic_loss": optimizer_step(self.critic.optimizer, loss, "critic loss")}

        if self._n_updates % self.policy_delay == 0:
            actions = self.actor(actor_latents(self.actor)[0])
            with torch.no_grad():  # The critics' LSTM sees the stored actions, so the actor's gradient skips it.
                fixed, _ = critic_latents(self.critic)
            loss = self.compute_actor_loss(batch, actions, self.critic.q1_forward(fixed, actions).flatten())
            logs["actor_loss"] = optimizer_step(self.actor.optimizer, loss, "actor loss")
            polyak_update(self.critic, self.critic_target, self.tau)
            polyak_update(self.actor, self.actor_target, self.tau)
        return UpdateResult(logs, q_values - targets)
