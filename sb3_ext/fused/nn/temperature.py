"""The learned temperature of ``algorithms/sac_base.py``."""

import math
from typing import Any

from sb3_ext._errors import require_finite
from sb3_ext.fused.guards import allowlist
from sb3_ext.fused.guards.watch import Watch
from sb3_ext.fused.nn.network import Trainable
from sb3_ext.fused.nn.optimizer import Optimizer


class Temperature:
    def __init__(self, model: Any, watch: Watch) -> None:
        self._model = model
        watch.entries(vars(model), "log_ent_coef", "ent_coef_optimizer")
        if model.log_ent_coef is not None:
            allowlist.address(model.log_ent_coef, (1,), watch)
            logarithm = Trainable.of(model.log_ent_coef)
            self._optimizer = Optimizer(model.ent_coef_optimizer, [logarithm], watch)
            self._logarithm, self._gradient = logarithm.weight.detach().numpy(), logarithm.gradient.numpy()

    def value(self) -> float:
        return math.exp(self._logarithm.item()) if self._model._learns_temperature() else float(self._model.ent_coef)

    def adjust(self, entropy: float, target: float) -> dict[str, float]:
        if not self._model._learns_temperature():
            return {}
        loss = require_finite(self._logarithm.item() * (entropy - target), "the temperature loss")
        self._gradient[0] = entropy - target
        self._optimizer.step("the temperature loss")
        return {"ent_coef_loss": loss}
