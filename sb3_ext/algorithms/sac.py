"""SAC with a Huber loss on the critics."""

from typing import Annotated

import torch
from stable_baselines3 import SAC
from stable_baselines3.common.type_aliases import Schedule
from stable_baselines3.sac.policies import SACPolicy
from torch import Tensor
from typing_extensions import Unpack

from sb3_ext._options import ADDITION, AFTER_0_1, COUNT, NON_NEGATIVE, POSITIVE
from sb3_ext.algorithms.kwargs import SACKwargs
from sb3_ext.algorithms.sac_base import ContinuousSACBase
from sb3_ext.buffers.batches import Batch, UpdateResult
from sb3_ext.functional.critics import bootstrapped_target, smallest, stacked
from sb3_ext.functional.optimization import optimizer_step, polyak_update
from sb3_ext.loops.backend import Backend
from sb3_ext.loops.vector_env import AnyEnv


class HuberSAC(ContinuousSACBase, SAC):
    """SAC (Haarnoja et al., 2018, https://arxiv.org/abs/1812.05905) whose critics are robust to large TD errors.

    Takes all of ``stable_baselines3.SAC``'s arguments as keywords, with its defaults, ``rnd_coef`` and the
    ``prioritized_replay`` options. ``huber_delta``, ``critic_learning_rate`` and ``backend`` are as in ``HuberTD3``.
    It also takes ``normalize_observations``, ``normalize_returns``, ``layer_norm``, ``demonstrations`` and
    ``demo_ratio``.

    :param policy_delay: the critics' gradient steps for each step of the actor and the temperature
    """

    _loads = ("HuberSAC", "SAC")

    def __init__(
        self,
        policy: str | type[SACPolicy],
        env: AnyEnv | str,
        *,
        huber_delta: Annotated[float | None, POSITIVE, ADDITION] = 10.0,
        critic_learning_rate: Annotated[float | Schedule | None, NON_NEGATIVE, ADDITION] = None,
        policy_delay: Annotated[int, COUNT, AFTER_0_1] = 1,
        backend: Backend = "auto",
        **kwargs: Unpack[SACKwargs],
    ) -> None:
        self.huber_delta = huber_delta
        self.critic_learning_rate = critic_learning_rate
        self.policy_delay = policy_delay
        self.backend = backend
        super().__init__(policy, env, **self._sb3_kwargs(kwargs))

    def _update(self, batch: Batch[Tensor]) -> UpdateResult:
        temperature = self._temperature()
        logs = {"ent_coef": temperature}
        if self.use_sde:
            self.actor.reset_noise()
        if updates_actor := self._n_updates % self.policy_delay == 0:
            actions, log_probs = self.actor.action_log_prob(batch.observations)
            logs |= self._adjust_temperature(-log_probs, self._entropy_target())

        with torch.no_grad():
            next_actions, next_log_probs = self.actor.action_log_prob(batch.next_observations)
            next_q_values = smallest(self.critic_target(batch.next_observations, next_actions))
            targets = bootstrapped_target(batch.rewards, batch.discounts, next_q_values - temperature * next_log_probs)
        q_values = stacked(self.critic(batch.observations, batch.actions))
        loss = self.compute_critic_loss(batch, q_values, targets)
        logs["critic_loss"] = optimizer_step(self.critic.optimizer, loss, "critic loss")

        if updates_actor:
            values = smallest(self.critic(batch.observations, actions))
            loss = self.compute_actor_loss(batch, actions, values, log_probs, temperature)
            logs["actor_loss"] = optimizer_step(self.actor.optimizer, loss, "actor loss")
        if self._n_updates % self.target_update_interval == 0:
            polyak_update(self.critic, self.critic_target, self.tau)
        return UpdateResult(logs, q_values - targets)
