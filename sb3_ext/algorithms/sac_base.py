"""What the soft actor-critics share: an entropy temperature, fixed or learned as in Haarnoja et al. (2018)."""

import math
from typing import Any, ClassVar

import torch
from stable_baselines3.sac.policies import Actor
from torch import Tensor

from sb3_ext._errors import OptionError
from sb3_ext.buffers.batches import Batch
from sb3_ext.functional.optimization import optimizer_step
from sb3_ext.functional.soft_values import temperature_loss
from sb3_ext.loops.model_zip import ModelZip
from sb3_ext.loops.off_policy import OffPolicyLoop


class SACBase(OffPolicyLoop):
    """Keeps the temperature under the names that SB3's SAC uses.

    Without an SB3 parent to build it, the learned temperature exists even while ``ent_coef`` is a number, so that
    ``load`` can switch between them. SB3's SAC saves only the one in use.
    """

    _policy_networks: ClassVar[tuple[str, ...]] = ()
    """For a class with no SB3 parent, the policy's networks that also become attributes of the model."""

    ent_coef: str | float
    target_update_interval: int
    log_ent_coef: Any
    ent_coef_optimizer: Any

    def _setup_networks(self) -> None:
        super()._setup_networks()
        if self._policy_networks:
            vars(self).update({name: getattr(self.policy, name) for name in self._policy_networks})
            start = float(str(self.ent_coef).removeprefix("auto").removeprefix("_") or 1) or 1
            self.log_ent_coef = torch.full((1,), math.log(start), device=self.device, requires_grad=True)
            self.ent_coef_optimizer = torch.optim.Adam([self.log_ent_coef], lr=self.lr_schedule(1))

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), *self._policy_networks]

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        names, variables = super()._get_torch_save_params()
        if not self._policy_networks:
            return names, variables
        optimizers = [f"{name}.optimizer" for name in self._policy_networks if not name.endswith("_target")]
        return [*names, *optimizers, "ent_coef_optimizer"], ["log_ent_coef"]

    @classmethod
    def _check_changes(cls, saved_zip: ModelZip, changes: dict[str, Any]) -> None:
        super()._check_changes(saved_zip, changes)
        saved = saved_zip.entries.get("ent_coef")
        if not cls._policy_networks and _is_learned(saved) != _is_learned(changes.get("ent_coef", saved)):
            raise OptionError(f"ent_coef was saved as {saved!r}, and cannot change between learned and fixed.")

    def _apply_changes(self, saved_zip: ModelZip, changes: dict[str, Any]) -> None:
        super()._apply_changes(saved_zip, changes)
        # A config may give the saved "auto_X" again, which must not undo what has been learned.
        asked = str(changes.get("ent_coef"))
        if asked.startswith("auto_") and asked != saved_zip.entries.get("ent_coef"):
            self.log_ent_coef.detach().fill_(math.log(float(asked.removeprefix("auto_"))))

    def _optimizers(self) -> list[torch.optim.Optimizer]:
        return [*super()._optimizers(), *filter(None, [self.ent_coef_optimizer])]

    def _learns_temperature(self) -> bool:
        learns = _is_learned(self.ent_coef)
        if learns and self.log_ent_coef is None:
            raise OptionError(f"This model was built with a fixed ent_coef, which cannot become {self.ent_coef!r}.")
        return learns

    def _temperature(self) -> float:
        return float(self.log_ent_coef.detach().exp() if self._learns_temperature() else self.ent_coef)

    def _adjust_temperature(self, entropies: Tensor, target: float) -> dict[str, float]:
        if not self._learns_temperature():
            return {}
        loss = temperature_loss(self.log_ent_coef, entropies.detach(), target)
        return {"ent_coef_loss": optimizer_step(self.ent_coef_optimizer, loss, "temperature loss")}


def _is_learned(ent_coef: Any) -> bool:
    return isinstance(ent_coef, str) and ent_coef.startswith("auto")


class ContinuousSACBase(SACBase):
    """Adds SB3's squashed Gaussian actor."""

    actor: Actor
    target_entropy: str | float

    def compute_actor_loss(
        self, batch: Batch[Tensor], actions: Tensor, q_values: Tensor, log_probs: Tensor, ent_coef: float
    ) -> Tensor:
        """Return the actor's loss. Override this to change it.

        :param actions: the actor's samples for ``batch.observations``, ``(batch, action size)``, in [-1, 1]
        :param q_values: the smallest of the critics' values of those, ``(batch,)``
        :param log_probs: their log-probabilities, ``(batch,)``
        :param ent_coef: the present temperature
        """
        return (ent_coef * log_probs - q_values).mean()

    def _entropy_target(self) -> float:
        if self.target_entropy == "auto":
            return -float(math.prod(self.action_space.shape or ()))
        return float(self.target_entropy)
