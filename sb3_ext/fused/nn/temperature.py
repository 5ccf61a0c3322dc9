"""The learned temperature of ``algorithms/sac_base.py``."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from sb3_ext.fused.graph.capture import Graph, Scalar
from sb3_ext.fused.graph.entry import graph_kernel
from sb3_ext.fused.guards.watch import Watch
from sb3_ext.fused.nn.layers import Trainable, bind
from sb3_ext.fused.nn.optimizer import Optimizer


@graph_kernel("f8(f4[::1], f8, f8, f4[::1])")
def _loss(logarithm: np.ndarray, entropy: float, target: float, gradient: np.ndarray) -> float:
    gradient[0] = entropy - target
    return logarithm[0] * (entropy - target)  # type: ignore[no-any-return]


class Temperature:
    """A graph is captured either for a learned temperature or for a fixed one."""

    def __init__(self, model: Any, watch: Watch) -> None:
        self._model, parameters = model, list[Trainable]()
        watch.entries(vars(model), "log_ent_coef", "ent_coef_optimizer")
        self._logarithm, self._gradient = bind(model.log_ent_coef, (1,), parameters, watch)
        if parameters:
            self._optimizer = Optimizer(model.ent_coef_optimizer, parameters, watch)

    def value(self, graph: Graph, is_learned: bool) -> Any:
        """Return the temperature as it is when a run starts."""
        return graph.read(1, lambda: math.exp(self._logarithm.item()) if is_learned else float(self._model.ent_coef))

    def adjust(self, graph: Graph, entropy: Scalar, target: Callable[[], float]) -> dict[str, Scalar]:
        loss = graph.add(_loss, self._logarithm, entropy, graph.read(1, target), self._gradient)
        graph.require_finite(loss, "the temperature loss")
        self._optimizer.step(graph, "the temperature loss")
        return {"ent_coef_loss": loss}
