"""PPO with a dual clip on the policy and a pessimistic clip on the value."""

import math
from statistics import fmean
from typing import Annotated, Any, ClassVar

import torch
from stable_baselines3 import PPO
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.type_aliases import Schedule
from torch import Tensor
from typing_extensions import Unpack

from sb3_ext._errors import OptionError
from sb3_ext._options import ADDITION, FLAG, POSITIVE, Number
from sb3_ext.algorithms.kwargs import PPOKwargs
from sb3_ext.buffers.batches import Minibatch
from sb3_ext.functional import policy_gradient
from sb3_ext.functional.policy_gradient import Clips
from sb3_ext.loops.backend import Backend
from sb3_ext.loops.on_policy import OnPolicyLoop
from sb3_ext.loops.vector_env import AnyEnv


class DualClipPPO(OnPolicyLoop, PPO):
    """PPO whose surrogate is also bounded below (Ye et al., 2020, https://arxiv.org/abs/1912.09729).

    Takes all of ``stable_baselines3.PPO``'s arguments as keywords, with its defaults, and ``use_action_masks`` and
    ``rnd_coef``.
    It also takes ``normalize_observations``, ``normalize_actions`` and ``layer_norm``.

    :param dual_clip: where the advantage is negative, give no gradient once the probability ratio exceeds this;
        above 1, or ``None`` for PPO's own surrogate
    :param value_clip: train the critic on the larger of its plain error and its error when held within this distance
        of its old output; a number or a schedule, in the critic's own units. Excludes ``clip_range_vf``.
    :param normalize_returns: divide the critic's targets by the running standard deviation of the returns
    :param recompute_advantage: estimate advantages again before each epoch, with the critic as it then is
    :param schedule_per_minibatch: advance schedules at each minibatch, and not once per rollout
    :param backend: ``"torch"``, ``"fused"``, or ``"auto"`` for the fused one wherever it gives the same algorithm
    """

    _loads: ClassVar[tuple[str, ...]] = ("DualClipPPO", "ValueClipPPO", "PPO")
    _log_interval = 1

    def __init__(
        self,
        policy: str | type[ActorCriticPolicy],
        env: AnyEnv | str,
        *,
        dual_clip: Annotated[float | None, Number(above=1), ADDITION] = 3.0,
        value_clip: Annotated[float | Schedule | None, POSITIVE, ADDITION] = None,
        normalize_returns: Annotated[bool, FLAG, ADDITION] = False,
        recompute_advantage: Annotated[bool, FLAG, ADDITION] = False,
        schedule_per_minibatch: Annotated[bool, FLAG, ADDITION] = False,
        backend: Backend = "auto",
        **kwargs: Unpack[PPOKwargs],
    ) -> None:
        self.dual_clip = dual_clip
        self.value_clip = value_clip
        self.normalize_returns = normalize_returns
        self.recompute_advantage = recompute_advantage
        self.schedule_per_minibatch = schedule_per_minibatch
        self.backend = backend
        super().__init__(policy, env, **self._sb3_kwargs(kwargs))

    def _check_options(self) -> None:
        super()._check_options()
        self._check_schedule("value_clip")
        if self.value_clip is not None and self.clip_range_vf is not None:
            raise OptionError("value_clip and clip_range_vf are two ways to clip the value loss; set one to None.")

    def compute_policy_loss(
        self, batch: Minibatch[Tensor], log_probs: Tensor, advantages: Tensor, clip_range: float
    ) -> Tensor:
        """Return the policy's loss, without the entropy bonus. Override this to change it.

        :param log_probs: those of ``batch.actions`` under the present policy, ``(batch,)``
        :param advantages: ``(batch,)``, standardised if ``normalize_advantage`` is on
        :param clip_range: its present value
        """
        ratios = (log_probs - batch.old_log_probs).exp()
        return -policy_gradient.dual_clip_objective(ratios, advantages, clip_range, self.dual_clip).mean()

    def compute_value_loss(self, batch: Minibatch[Tensor], values: Tensor, clip_range: float | None) -> Tensor:
        """Return the critic's loss, before ``vf_coef``. Override this to change it.

        :param values: the critic's outputs, ``(batch,)``, to be fitted to ``batch.targets``
        :param clip_range: the present value of ``value_clip`` or ``clip_range_vf``, if either is set
        """
        clips = Clips(math.inf, value=clip_range, pessimistic=self.value_clip is not None)
        return policy_gradient.value_error(values, batch.old_values, batch.targets, clips).mean()

    def _losses(self, minibatch: Minibatch[Tensor], clips: Clips) -> dict[str, Tensor]:
        values, log_probs, entropy = self._evaluate(minibatch)
        advantages = self._advantages(minibatch)
        policy_loss = self.compute_policy_loss(minibatch, log_probs, advantages, clips.ratio)
        value_loss = self.compute_value_loss(minibatch, values, clips.value)
        entropy_loss = -entropy.mean()
        losses = {
            "policy_gradient_loss": policy_loss,
            "value_loss": value_loss,
            "entropy_loss": entropy_loss,
            "loss": policy_loss + self.ent_coef * entropy_loss + self.vf_coef * value_loss,
        }
        with torch.no_grad():
            ratios = (log_ratios := log_probs - minibatch.old_log_probs).exp()
            losses["approx_kl"] = (ratios - 1 - log_ratios).mean()
            losses["clip_fraction"] = ((ratios - 1).abs() > clips.ratio).float().mean()
            if clips.dual is not None:
                losses["dual_clip_fraction"] = ((advantages < 0) & (ratios > clips.dual)).float().mean()
        return losses

    def _loss_settings(self) -> Clips:
        value_option = "clip_range_vf" if self.value_clip is None else "value_clip"
        value = None if getattr(self, value_option) is None else self._scheduled(value_option)
        return Clips(self._scheduled("clip_range"), self.dual_clip, value, pessimistic=self.value_clip is not None)

    def _step_size_schedules(self) -> dict[str, Any]:
        return {**super()._step_size_schedules(), "clip_range": self.clip_range}

    def _epochs_and_batch_size(self) -> tuple[int, int]:
        return self.n_epochs, self.batch_size

    def _stops_early(self, losses: dict[str, float], epoch: int) -> bool:
        stops = self.target_kl is not None and losses["approx_kl"] > 1.5 * self.target_kl
        if stops and self.verbose >= 1:
            print(f"Stopping this update in epoch {epoch}: the KL divergence reached {losses['approx_kl']:.3g}")
        return stops

    def _log_losses(self, epochs: list[list[dict[str, float]]], clips: Clips) -> None:
        # As in SB3, the loss is the last minibatch's, the KL is the last epoch's, and the rest are means over all.
        everything = [losses for epoch in epochs for losses in epoch]
        spans = {"loss": everything[-1:], "approx_kl": epochs[-1]}
        for name in everything[-1]:
            self.logger.record(f"train/{name}", fmean(losses[name] for losses in spans.get(name, everything)))
        self.logger.record("train/clip_range", clips.ratio)
        if clips.value is not None:
            self.logger.record("train/value_clip" if clips.pessimistic else "train/clip_range_vf", clips.value)


class ValueClipPPO(DualClipPPO):
    """``DualClipPPO`` with other defaults: no dual clip, and the pessimistic value clip on normalised returns."""

    def __init__(
        self,
        policy: str | type[ActorCriticPolicy],
        env: AnyEnv | str,
        *,
        dual_clip: float | None = None,
        value_clip: float | Schedule | None = 0.2,
        normalize_returns: bool = True,
        recompute_advantage: bool = False,
        schedule_per_minibatch: bool = False,
        backend: Backend = "auto",
        **kwargs: Unpack[PPOKwargs],
    ) -> None:
        super().__init__(
            policy,
            env,
            dual_clip=dual_clip,
            value_clip=value_clip,
            normalize_returns=normalize_returns,
            recompute_advantage=recompute_advantage,
            schedule_per_minibatch=schedule_per_minibatch,
            backend=backend,
            **kwargs,
        )
