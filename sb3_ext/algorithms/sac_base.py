"""The entropy temperature of the soft actor-critics: fixed, or learned as in Haarnoja et al. (2018)."""

import math
from typing import Any, ClassVar

import torch
from stable_baselines3.common.type_aliases import PyTorchObs
from stable_baselines3.sac.policies import Actor
from torch import Tensor

from sb3_ext._errors import OptionError
from sb3_ext._options import COUNT, Number, Rule
from sb3_ext.functional.soft_values import temperature_loss
from sb3_ext.loops.off_policy import OffPolicyLoop
from sb3_ext.loops.save_load import ModelZip
from sb3_ext.loops.torch_engine import optimizer_step


class EntropyCoefficient:
    """The rule for ``ent_coef``."""

    def allows(self, value: Any) -> bool:
        if not isinstance(value, str):
            return Number(at_least=0).allows(value)
        try:
            if not value.startswith("auto"):
                return self.allows(float(value))
            return value == "auto" or (value.startswith("auto_") and 0 < float(value.removeprefix("auto_")) < math.inf)
        except ValueError:
            return False

    def __str__(self) -> str:
        return "a number of at least 0, or 'auto', or 'auto_X' to learn it starting from X above 0"


class TemperatureLoop(OffPolicyLoop):
    """Keeps the temperature under the names that SB3's SAC uses.

    Without an SB3 parent to build it, the learned temperature exists even while ``ent_coef`` is a number, so that
    ``load`` can switch. SB3's SAC saves the one or the other.
    """

    _rules: ClassVar[dict[str, Rule]] = {
        **OffPolicyLoop._rules,
        "ent_coef": EntropyCoefficient(),
        "target_update_interval": COUNT,
    }
    _members: ClassVar[tuple[str, ...]] = ()
    """The policy's networks that become attributes of a model with no SB3 parent to see to that."""

    ent_coef: str | float
    target_update_interval: int
    log_ent_coef: Any
    ent_coef_optimizer: Any

    def _setup_parts(self) -> None:
        super()._setup_parts()
        if self._members:
            vars(self).update({name: getattr(self.policy, name) for name in self._members})
            start = float(str(self.ent_coef).removeprefix("auto").removeprefix("_") or 1) or 1
            self.log_ent_coef = torch.full((1,), math.log(start), device=self.device, requires_grad=True)
            self.ent_coef_optimizer = torch.optim.Adam([self.log_ent_coef], lr=self.lr_schedule(1))

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), *self._members]

    @classmethod
    def _check_changes(cls, archive: ModelZip, changes: dict[str, Any]) -> None:
        super()._check_changes(archive, changes)
        saved = archive.entries.get("ent_coef")
        if not cls._members and _is_learned(saved) != _is_learned(changes.get("ent_coef", saved)):
            raise OptionError(f"ent_coef was saved as {saved!r}, and cannot change between learned and fixed.")

    def _apply_changes(self, archive: ModelZip, changes: dict[str, Any]) -> None:
        super()._apply_changes(archive, changes)
        # The saved "auto_X" given again, as from a config, must not undo what has been learned.
        asked = str(changes.get("ent_coef"))
        if asked.startswith("auto_") and asked != archive.entries.get("ent_coef"):
            self.log_ent_coef.detach().fill_(math.log(float(asked.removeprefix("auto_"))))

    def _optimizers(self) -> list[torch.optim.Optimizer]:
        optimizers: list[Any] = [self.actor.optimizer, *self._critic_optimizers(), self.ent_coef_optimizer]
        return [optimizer for optimizer in optimizers if optimizer is not None]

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


class SquashedActorLoop(TemperatureLoop):
    actor: Actor
    target_entropy: str | float

    def _check_options(self) -> None:
        super()._check_options()
        if self.target_entropy != "auto" and not Number().allows(self.target_entropy):
            raise OptionError(f"target_entropy must be 'auto' or a number; got {self.target_entropy!r}.")

    def _entropy_target(self) -> float:
        if self.target_entropy == "auto":
            return -float(math.prod(self.action_space.shape or ()))
        return float(self.target_entropy)

    def _sample_with_fresh_noise(self, observations: PyTorchObs) -> tuple[Tensor, Tensor]:
        """Actions and their log-probabilities, both with gradients."""
        if self.use_sde:
            self.actor.reset_noise()
        return self.actor.action_log_prob(observations)
