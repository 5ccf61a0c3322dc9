"""A2C with return normalisation."""

from typing import Annotated

from stable_baselines3 import A2C
from stable_baselines3.common.policies import ActorCriticPolicy
from torch import Tensor
from typing_extensions import Unpack

from sb3_ext._options import ADDITION, FLAG
from sb3_ext.algorithms.kwargs import A2CKwargs
from sb3_ext.buffers.batches import Minibatch
from sb3_ext.functional.policy_gradient import squared_error
from sb3_ext.loops.backend import Backend
from sb3_ext.loops.on_policy import OnPolicyLoop
from sb3_ext.loops.vector_env import AnyEnv


class ReturnNormA2C(OnPolicyLoop, A2C):
    """A2C whose critic learns returns of about unit size, whatever the scale of the rewards.

    Takes all of ``stable_baselines3.A2C``'s arguments as keywords, with its defaults, and ``use_action_masks``.
    It also takes ``normalize_observations``, ``normalize_actions`` and ``layer_norm``.

    :param normalize_returns: divide the critic's targets by the running standard deviation of the returns
    :param backend: ``"torch"``, ``"fused"``, or ``"auto"`` for the fused one wherever it gives the same algorithm
    """

    _loads = ("ReturnNormA2C", "A2C")
    _log_interval = 100

    def __init__(
        self,
        policy: str | type[ActorCriticPolicy],
        env: AnyEnv | str,
        *,
        normalize_returns: Annotated[bool, FLAG, ADDITION] = True,
        backend: Backend = "auto",
        **kwargs: Unpack[A2CKwargs],
    ) -> None:
        self.normalize_returns = normalize_returns
        self.backend = backend
        super().__init__(policy, env, **self._sb3_kwargs(kwargs))

    def compute_policy_loss(self, batch: Minibatch[Tensor], log_probs: Tensor, advantages: Tensor) -> Tensor:
        """Return the policy's loss, without the entropy bonus. Override this to change it.

        :param log_probs: those of ``batch.actions`` under the present policy, ``(batch,)``
        :param advantages: ``(batch,)``, standardised if ``normalize_advantage`` is on
        """
        return -(advantages * log_probs).mean()

    def compute_value_loss(self, batch: Minibatch[Tensor], values: Tensor) -> Tensor:
        """Return the critic's loss, before ``vf_coef``. Override this to change it.

        :param values: the critic's outputs, ``(batch,)``, to be fitted to ``batch.targets``
        """
        return squared_error(values, batch.targets).mean()

    def _losses(self, minibatch: Minibatch[Tensor], _: None) -> dict[str, Tensor]:
        values, log_probs, entropy = self._evaluate(minibatch)
        policy_loss = self.compute_policy_loss(minibatch, log_probs, self._advantages(minibatch))
        value_loss = self.compute_value_loss(minibatch, values)
        entropy_loss = -entropy.mean()
        return {
            "policy_loss": policy_loss,
            "value_loss": value_loss,
            "entropy_loss": entropy_loss,
            "loss": policy_loss + self.ent_coef * entropy_loss + self.vf_coef * value_loss,
        }

    def _log_losses(self, epochs: list[list[dict[str, float]]], _: None) -> None:
        for name, value in epochs[-1][-1].items():
            self.logger.record(f"train/{name}", value)
