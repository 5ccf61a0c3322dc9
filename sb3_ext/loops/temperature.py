"""The entropy temperature of the soft actor-critics: fixed, or learned as in Haarnoja et al. (2018)."""

import math
from typing import Any, ClassVar

import torch
from torch import Tensor

from sb3_ext.functional.soft_values import temperature_loss
from sb3_ext.loops.off_policy import OffPolicyLoop
from sb3_ext.loops.optimizing import descend
from sb3_ext.loops.options import COUNT, Number, Rule


class EntropyCoefficient:
    """The rule for ``ent_coef``."""

    def allows(self, value: Any) -> bool:
        if not isinstance(value, str):
            return Number(at_least=0).allows(value)
        try:
            return value == "auto" or (value.startswith("auto_") and 0 < float(value.removeprefix("auto_")) < math.inf)
        except ValueError:
            return False

    def __str__(self) -> str:
        return "a number of at least 0, or 'auto', or 'auto_X' to learn it starting from X above 0"


class TemperatureLoop(OffPolicyLoop):
    """Keeps the temperature under the names that SB3's SAC uses.

    The learned temperature and its optimiser exist even while ``ent_coef`` is a number, so that ``load`` can switch.
    """

    _rules: ClassVar[dict[str, Rule]] = {
        **OffPolicyLoop._rules,
        "ent_coef": EntropyCoefficient(),
        "target_update_interval": COUNT,
    }

    ent_coef: str | float

    def _setup_parts(self) -> None:
        super()._setup_parts()
        start = float(self.ent_coef.partition("_")[2] or 1) if isinstance(self.ent_coef, str) else self.ent_coef or 1
        self.log_ent_coef = torch.full((1,), math.log(start), device=self.device, requires_grad=True)
        self.ent_coef_optimizer = torch.optim.Adam([self.log_ent_coef], lr=self.lr_schedule(1))

    def _learns_temperature(self) -> bool:
        return isinstance(self.ent_coef, str)

    def _temperature(self) -> float:
        return math.exp(self.log_ent_coef.item()) if self._learns_temperature() else float(self.ent_coef)

    def _adjust_temperature(self, entropies: Tensor, target: float) -> dict[str, float]:
        if not self._learns_temperature():
            return {}
        loss = temperature_loss(self.log_ent_coef, entropies.detach().mean(), target)
        return {"ent_coef_loss": descend(self.ent_coef_optimizer, loss, "temperature loss")}
