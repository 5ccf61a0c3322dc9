"""TD3 with a Huber loss on the critics."""

from typing import Annotated, ClassVar

import torch
from stable_baselines3 import TD3
from stable_baselines3.common.type_aliases import Schedule
from stable_baselines3.td3.policies import TD3Policy
from torch import Tensor
from typing_extensions import Unpack

from sb3_ext._options import ADDITION, NON_NEGATIVE, POSITIVE
from sb3_ext.algorithms.kwargs import TD3Kwargs
from sb3_ext.buffers.batches import Batch, UpdateResult
from sb3_ext.functional.critics import bootstrapped_target, smallest, stacked
from sb3_ext.functional.optimization import optimizer_step, polyak_update
from sb3_ext.loops.backend import Backend
from sb3_ext.loops.off_policy import OffPolicyLoop
from sb3_ext.loops.vector_env import AnyEnv


class HuberTD3(OffPolicyLoop, TD3):
    """TD3 (Fujimoto et al., 2018, https://arxiv.org/abs/1802.09477) whose critics are robust to large TD errors.

    Takes all of ``stable_baselines3.TD3``'s arguments as keywords, with its defaults, ``rnd_coef`` and the
    ``prioritized_replay`` options.
    It also takes ``normalize_observations``, ``normalize_returns``, ``layer_norm``, ``demonstrations`` and
    ``demo_ratio``.

    :param huber_delta: the error beyond which the critics' loss grows linearly; ``None`` for the squared error.
        A Huber loss does not estimate the mean: it underweights rare large rewards.
    :param critic_learning_rate: a number or a schedule for the critics alone; ``None`` for ``learning_rate``
    :param backend: ``"torch"``, ``"fused"``, or ``"auto"`` for the fused one wherever it gives the same algorithm
    """

    _loads: ClassVar[tuple[str, ...]] = ("HuberTD3", "HuberDDPG", "TD3", "DDPG")
    _squared_error_scale = 1.0

    def __init__(
        self,
        policy: str | type[TD3Policy],
        env: AnyEnv | str,
        *,
        huber_delta: Annotated[float | None, POSITIVE, ADDITION] = 10.0,
        critic_learning_rate: Annotated[float | Schedule | None, NON_NEGATIVE, ADDITION] = None,
        backend: Backend = "auto",
        **kwargs: Unpack[TD3Kwargs],
    ) -> None:
        self.huber_delta = huber_delta
        self.critic_learning_rate = critic_learning_rate
        self.backend = backend
        super().__init__(policy, env, **self._sb3_kwargs(kwargs))

    def compute_actor_loss(self, batch: Batch[Tensor], actions: Tensor, q_values: Tensor) -> Tensor:
        """Return the actor's loss. Override this to change it.

        :param actions: the actor's for ``batch.observations``, ``(batch, action size)``, in [-1, 1]
        :param q_values: the first critic's values of those, ``(batch,)``
        """
        return -q_values.mean()

    def _update(self, batch: Batch[Tensor]) -> UpdateResult:
        with torch.no_grad():
            noise = torch.empty_like(batch.actions).normal_(0, self.target_policy_noise)
            noise = noise.clamp(-self.target_noise_clip, self.target_noise_clip)
            next_actions = (self.actor_target(batch.next_observations) + noise).clamp(-1, 1)
            next_values = smallest(self.critic_target(batch.next_observations, next_actions))
            targets = bootstrapped_target(batch.rewards, batch.discounts, next_values)

        q_values = stacked(self.critic(batch.observations, batch.actions))
        loss = self.compute_critic_loss(batch, q_values, targets)
        logs = {"critic_loss": optimizer_step(self.critic.optimizer, loss, "critic loss")}

        if self._n_updates % self.policy_delay == 0:
            actions = self.actor(batch.observations)
            loss = self.compute_actor_loss(
                batch, actions, self.critic.q1_forward(batch.observations, actions).flatten()
            )
            logs["actor_loss"] = optimizer_step(self.actor.optimizer, loss, "actor loss")
            polyak_update(self.critic, self.critic_target, self.tau)
            polyak_update(self.actor, self.actor_target, self.tau)
        return UpdateResult(logs, q_values - targets)
