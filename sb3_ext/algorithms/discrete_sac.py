"""Soft actor-critic for discrete actions."""

import math
from typing import Annotated, Any, ClassVar, Literal

import torch
from gymnasium import spaces
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import Schedule
from torch import Tensor
from typing_extensions import Unpack

from sb3_ext._errors import OptionError
from sb3_ext._options import COUNT, FLAG, FRACTION, NON_NEGATIVE, POSITIVE, Number
from sb3_ext.algorithms.kwargs import ENT_COEF, GRADIENT_STEPS, LEARNING_STARTS, DiscreteSACKwargs
from sb3_ext.algorithms.sac_base import SACBase
from sb3_ext.buffers.batches import Batch, UpdateResult
from sb3_ext.functional.critics import bootstrapped_target
from sb3_ext.functional.masks import entropy_share, masked
from sb3_ext.functional.optimization import optimizer_step, polyak_update
from sb3_ext.functional.soft_values import entropy, soft_value
from sb3_ext.loops.backend import Backend
from sb3_ext.loops.vector_env import AnyEnv
from sb3_ext.policies import DiscreteSACCnnPolicy, DiscreteSACMultiInputPolicy, DiscreteSACPolicy
from sb3_ext.policies.discrete_sac import DiscreteActor, DiscreteCritic


class DiscreteSAC(SACBase):
    """SAC with exact expectations over the actions (Christodoulou, 2019, https://arxiv.org/abs/1910.07207).

    Takes ``rnd_coef``, the ``prioritized_replay`` options, and all of ``stable_baselines3.SAC``'s arguments but those
    for action noise and gSDE. The defaults named here were chosen by measurement, and some differ from SAC's.
    It also takes ``normalize_observations``, ``normalize_returns``, ``layer_norm``, ``demonstrations`` and
    ``demo_ratio``.

    :param ent_coef: the temperature: a number, ``"auto"`` to learn it, or ``"auto_X"`` to learn it starting from X
    :param target_entropy_ratio: the entropy that a learned temperature aims for, as a share of the largest possible,
        ``log(number of actions)``; a number between 0 and 1, or a schedule
    :param target_entropy: that aim in nats, in place of the ratio; ``"auto"`` to use the ratio
    :param target_update_interval: gradient steps between moves of the target; with ``tau=1`` each is a hard copy
    :param critic_reduction: combine the critics by their ``"min"`` or their ``"mean"``
    :param huber_delta: the error beyond which the critics' loss grows linearly; ``None`` for the squared error
    :param critic_learning_rate: a number or a schedule for the critics alone; ``None`` for ``learning_rate``
    :param use_action_masks: take only actions that the env's ``action_masks()`` allows
    :param backend: ``"torch"``, ``"fused"``, or ``"auto"`` for the fused one wherever it gives the same algorithm
    """

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {
        "MlpPolicy": DiscreteSACPolicy,
        "CnnPolicy": DiscreteSACCnnPolicy,
        "MultiInputPolicy": DiscreteSACMultiInputPolicy,
    }
    _loads = ("DiscreteSAC",)
    _action_kinds = (spaces.Discrete,)
    _policy_networks = ("actor", "critic", "critic_target")

    policy: DiscreteSACPolicy
    actor: DiscreteActor
    critic: DiscreteCritic
    critic_target: DiscreteCritic
    action_space: spaces.Discrete[Any]

    def __init__(
        self,
        policy: str | type[DiscreteSACPolicy],
        env: AnyEnv | str,
        *,
        learning_rate: Annotated[float | Schedule, NON_NEGATIVE] = 1e-3,
        learning_starts: Annotated[int, LEARNING_STARTS] = 1000,
        batch_size: Annotated[int, COUNT] = 64,
        tau: Annotated[float, FRACTION] = 0.01,
        train_freq: int | tuple[int, str] = 1,
        gradient_steps: Annotated[int, GRADIENT_STEPS] = 1,
        n_steps: Annotated[int, COUNT] = 1,
        ent_coef: Annotated[str | float, ENT_COEF] = "auto",
        target_entropy_ratio: Annotated[float | Schedule, Number(above=0, below=1)] = 0.2,
        target_entropy: str | float = "auto",
        target_update_interval: Annotated[int, COUNT] = 1,
        critic_reduction: Literal["min", "mean"] = "mean",
        huber_delta: Annotated[float | None, POSITIVE] = 5.0,
        critic_learning_rate: Annotated[float | Schedule | None, NON_NEGATIVE] = None,
        use_action_masks: Annotated[bool, FLAG] = False,
        backend: Backend = "auto",
        **kwargs: Unpack[DiscreteSACKwargs],
    ) -> None:
        self.ent_coef = ent_coef
        self.target_entropy_ratio = target_entropy_ratio
        self.target_entropy = target_entropy
        self.target_update_interval = target_update_interval
        self.critic_reduction = critic_reduction
        self.huber_delta = huber_delta
        self.critic_learning_rate = critic_learning_rate
        self.use_action_masks = use_action_masks
        self.backend = backend
        forwarded = self._sb3_kwargs(kwargs)
        set_up = forwarded.pop("_init_setup_model", True)
        super().__init__(
            policy,
            env,
            learning_rate,
            learning_starts=learning_starts,
            batch_size=batch_size,
            tau=tau,
            train_freq=train_freq,
            gradient_steps=gradient_steps,
            n_steps=n_steps,
            support_multi_env=True,
            sde_support=False,
            supported_action_spaces=(spaces.Discrete,),
            **forwarded,
        )
        if set_up:
            self._setup_model()

    def compute_actor_loss(self, batch: Batch[Tensor], logits: Tensor, q_values: Tensor, ent_coef: float) -> Tensor:
        """Return the actor's loss. Override this to change it.

        :param logits: the actor's for ``batch.observations``, ``(batch, actions)``; minus infinity for a masked action
        :param q_values: the critics' combined values, ``(batch, actions)``, which have no gradient
        :param ent_coef: the present temperature
        """
        return -soft_value(logits, q_values, ent_coef).mean()

    def _update(self, batch: Batch[Tensor]) -> UpdateResult:
        temperature = self._temperature()
        with torch.no_grad():
            next_q_values = self._reduce(self.critic_target(batch.next_observations))
            next_logits = masked(self.actor(batch.next_observations), batch.next_mask_bias)
            next_values = soft_value(next_logits, next_q_values, temperature)
            targets = bootstrapped_target(batch.rewards, batch.discounts, next_values)

        taken = self.critic(batch.observations).take_along_dim(batch.actions.long().view(1, -1, 1), dim=2).squeeze(2)
        loss = self.compute_critic_loss(batch, taken, targets)
        logs = {"ent_coef": temperature, "critic_loss": optimizer_step(self.critic.optimizer, loss, "critic loss")}

        with torch.no_grad():
            q_values = self._reduce(self.critic(batch.observations))
        logits = masked(self.actor(batch.observations), batch.mask_bias)
        loss = self.compute_actor_loss(batch, logits, q_values, temperature)
        logs["actor_loss"] = optimizer_step(self.actor.optimizer, loss, "actor loss")

        entropies = entropy(logits.detach())
        logs["entropy"] = entropies.mean().item()
        logs |= self._adjust_temperature(entropies, self._entropy_target() * entropy_share(batch.mask_bias))
        if self._n_updates % self.target_update_interval == 0:
            polyak_update(self.critic, self.critic_target, self.tau)
        return UpdateResult(logs, taken - targets)

    def _reduce(self, q_values: Tensor) -> Tensor:
        return q_values.amin(dim=0) if self.critic_reduction == "min" else q_values.mean(dim=0)

    def _entropy_target(self) -> float:
        if self.target_entropy != "auto":
            return float(self.target_entropy)
        return self._scheduled("target_entropy_ratio") * math.log(self.action_space.n)

    def _check_options(self) -> None:
        super()._check_options()
        self._check_schedule("target_entropy_ratio")
        if not hasattr(self, "action_space"):  # A config is being checked, with no env.
            return
        reachable = Number(above=0, below=math.log(self.action_space.n))
        if self.target_entropy != "auto" and not reachable.allows(self.target_entropy):
            raise OptionError(
                f"target_entropy must be 'auto' or, with {self.action_space.n} actions, {reachable}; "
                f"got {self.target_entropy!r}."
            )
