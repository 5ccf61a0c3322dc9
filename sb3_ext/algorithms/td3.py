"""TD3 with a Huber loss on the critics."""

from typing import ClassVar

import torch
from stable_baselines3 import TD3
from stable_baselines3.common.type_aliases import GymEnv, Schedule
from stable_baselines3.td3.policies import TD3Policy
from torch import Tensor
from typing_extensions import Unpack

from sb3_ext._options import COUNT, Number, Rule, options_of
from sb3_ext.algorithms.kwargs import TD3Kwargs
from sb3_ext.buffers.batches import Batch, UpdateResult
from sb3_ext.functional.critics import bootstrapped_target, critic_loss, smallest, stacked
from sb3_ext.fused import OffPolicyTwin
from sb3_ext.loops.backend import Backend
from sb3_ext.loops.off_policy import OffPolicyLoop
from sb3_ext.loops.torch_engine import optimizer_step, polyak_update


class HuberTD3(OffPolicyLoop, TD3):
    """TD3 (Fujimoto et al., 2018, https://arxiv.org/abs/1802.09477) whose critics are not thrown by large errors.

    Takes all of ``stable_baselines3.TD3``'s arguments as keywords, with its defaults, ``rnd_coef`` and the
    ``prioritized_replay`` options.

    :param huber_delta: the error beyond which the critics' loss grows linearly; ``None`` for the squared error.
        A Huber loss does not estimate the mean: it underweights rare large rewards.
    :param critic_learning_rate: a number or a schedule for the critics alone; ``None`` for ``learning_rate``
    :param backend: ``"torch"``, ``"fused"``, or ``"auto"`` for the fused one wherever it gives the same algorithm
    """

    _parent_options = options_of(TD3)
    _loads: ClassVar[tuple[str, ...]] = ("HuberTD3", "HuberDDPG", "TD3", "DDPG")
    _additions = ("huber_delta", "critic_learning_rate", "prioritized_replay")
    _rules: ClassVar[dict[str, Rule]] = {
        **OffPolicyLoop._rules,
        "policy_delay": COUNT,
        "target_policy_noise": Number(at_least=0),
        "target_noise_clip": Number(at_least=0, infinite=True),
    }

    def __init__(
        self,
        policy: str | type[TD3Policy],
        env: GymEnv | str,
        *,
        huber_delta: float | None = 10.0,
        critic_learning_rate: float | Schedule | None = None,
        backend: Backend = "auto",
        **kwargs: Unpack[TD3Kwargs],
    ) -> None:
        self.huber_delta = huber_delta
        self.critic_learning_rate = critic_learning_rate
        self.backend = backend
        super().__init__(policy, env, **self._forwarded(kwargs))

    def _update(self, batch: Batch[Tensor]) -> UpdateResult[Tensor]:
        with torch.no_grad():
            noise = torch.empty_like(batch.actions).normal_(0, self.target_policy_noise)
            noise = noise.clamp(-self.target_noise_clip, self.target_noise_clip)
            next_actions = (self.actor_target(batch.next_observations) + noise).clamp(-1, 1)
            next_values = smallest(self.critic_target(batch.next_observations, next_actions))
            targets = bootstrapped_target(batch.rewards, batch.discounts, next_values)

        errors = stacked(self.critic(batch.observations, batch.actions)) - targets
        loss = critic_loss(errors, batch.weights, self.huber_delta, squared_scale=1.0)
        logs = {"critic_loss": optimizer_step(self.critic.optimizer, loss, "critic loss")}

        if self._n_updates % self.policy_delay == 0:
            values = self.critic.q1_forward(batch.observations, self.actor(batch.observations))  # type: ignore[arg-type]
            logs["actor_loss"] = optimizer_step(self.actor.optimizer, -values.mean(), "actor loss")
            polyak_update(self.critic, self.critic_target, self.tau)
            polyak_update(self.actor, self.actor_target, self.tau)
        return UpdateResult(logs, errors)

    def _optimizers(self) -> list[torch.optim.Optimizer]:
        return [self.actor.optimizer, self.critic.optimizer]

    def _critic_optimizers(self) -> list[torch.optim.Optimizer]:
        return [self.critic.optimizer]

    def _build_twin(self) -> OffPolicyTwin:
        from sb3_ext.fused.algorithms.td3 import FusedTD3

        return FusedTD3(self)
