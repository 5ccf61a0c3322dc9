"""The first form of SAC, with a value network."""

from typing import Annotated, Any, ClassVar

import torch
from gymnasium import spaces
from stable_baselines3.common.policies import BasePolicy, ContinuousCritic
from stable_baselines3.common.type_aliases import Schedule
from torch import Tensor
from typing_extensions import Unpack

from sb3_ext._errors import OptionError
from sb3_ext._options import NON_NEGATIVE, POSITIVE
from sb3_ext.algorithms.kwargs import SACKwargs
from sb3_ext.algorithms.sac_base import ContinuousSACBase
from sb3_ext.buffers.batches import Batch, UpdateResult
from sb3_ext.functional.critics import bootstrapped_target, critic_loss, smallest, stacked
from sb3_ext.functional.optimization import optimizer_step, polyak_update
from sb3_ext.loops.backend import Backend
from sb3_ext.loops.vector_env import AnyEnv
from sb3_ext.policies import ValueSACCnnPolicy, ValueSACMultiInputPolicy, ValueSACPolicy
from sb3_ext.policies.value_sac import ValueNetwork


class ValueSAC(ContinuousSACBase):
    """SAC as first published (Haarnoja et al., 2018, https://arxiv.org/abs/1801.01290): only V has a target network.

    Takes all of ``stable_baselines3.SAC``'s arguments as keywords, with its defaults, ``rnd_coef`` and the
    ``prioritized_replay`` options. ``huber_delta``, ``critic_learning_rate`` and ``backend`` are as in ``HuberTD3``,
    and cover V too.
    It also takes ``normalize_observations``, ``normalize_returns``, ``layer_norm``, ``demonstrations`` and
    ``demo_ratio``.

    :param reward_scale: the factor on rewards. The paper tunes this, with ``ent_coef=1``.
    """

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {
        "MlpPolicy": ValueSACPolicy,
        "CnnPolicy": ValueSACCnnPolicy,
        "MultiInputPolicy": ValueSACMultiInputPolicy,
    }
    _loads = ("ValueSAC",)
    _policy_networks = ("actor", "critic", "value", "value_target")

    critic: ContinuousCritic
    value: ValueNetwork
    value_target: ValueNetwork

    def __init__(
        self,
        policy: str | type[ValueSACPolicy],
        env: AnyEnv | str,
        *,
        huber_delta: Annotated[float | None, POSITIVE] = 10.0,
        critic_learning_rate: Annotated[float | Schedule | None, NON_NEGATIVE] = None,
        reward_scale: Annotated[float, POSITIVE] = 1.0,
        backend: Backend = "auto",
        **kwargs: Unpack[SACKwargs],
    ) -> None:
        self.huber_delta = huber_delta
        self.critic_learning_rate = critic_learning_rate
        self.reward_scale = reward_scale
        self.backend = backend
        options: dict[str, Any] = {"learning_rate": 3e-4, **self._sb3_kwargs(kwargs)}
        self.ent_coef = options.pop("ent_coef", "auto")
        self.target_entropy = options.pop("target_entropy", "auto")
        self.target_update_interval = options.pop("target_update_interval", 1)
        set_up = options.pop("_init_setup_model", True)
        super().__init__(policy, env, supported_action_spaces=(spaces.Box,), support_multi_env=True, **options)
        if set_up:
            self._setup_model()

    def _update(self, batch: Batch[Tensor]) -> UpdateResult:
        temperature = self._temperature()
        if self.use_sde:
            self.actor.reset_noise()
        actions, log_probs = self.actor.action_log_prob(batch.observations)
        logs = {"ent_coef": temperature, **self._adjust_temperature(-log_probs, self._entropy_target())}

        with torch.no_grad():
            next_values = self.value_target(batch.next_observations)
            targets = bootstrapped_target(self.reward_scale * batch.rewards, batch.discounts, next_values)
        q_values = stacked(self.critic(batch.observations, batch.actions))
        loss = self.compute_critic_loss(batch, q_values, targets)
        logs["critic_loss"] = optimizer_step(self.critic.optimizer, loss, "critic loss")

        values = smallest(self.critic(batch.observations, actions))
        value_errors = self.value(batch.observations) - (values - temperature * log_probs).detach()
        loss = critic_loss(value_errors[None], batch.weights, self.huber_delta, squared_scale=0.5)
        logs["value_loss"] = optimizer_step(self.value.optimizer, loss, "value loss")
        loss = self.compute_actor_loss(batch, actions, values, log_probs, temperature)
        logs["actor_loss"] = optimizer_step(self.actor.optimizer, loss, "actor loss")
        if self._n_updates % self.target_update_interval == 0:
            polyak_update(self.value, self.value_target, self.tau)
        return UpdateResult(logs, q_values - targets)  # These are Q's errors, since V's do not depend on the reward.

    def _check_options(self) -> None:
        super()._check_options()
        if not issubclass(self.policy_class, ValueSACPolicy):
            raise OptionError(
                f"ValueSAC needs a subclass of sb3_ext.policies.ValueSACPolicy; got {self.policy_class.__name__}."
            )

    def _critic_optimizers(self) -> list[torch.optim.Optimizer]:
        return [self.critic.optimizer, self.value.optimizer]
