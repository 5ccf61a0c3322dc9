"""Private. The fused backend: Numba kernels that train plain MLP policies in place, on torch's own memory.

An engine does a model's acting and updating. Numba is imported only when the first engine is built.
"""

from pkgutil import resolve_name
from typing import Any

from sb3_ext.fused.errors import NoGain, Unsupported

__all__ = ["NoGain", "Unsupported", "build_engine"]

ENGINES = {
    "a2c:ReturnNormA2C": "a2c:FusedA2C",
    "ppo:DualClipPPO": "ppo:FusedPPO",
    "td3:HuberTD3": "td3:FusedTD3",
    "sac:HuberSAC": "sac:FusedSAC",
    "value_sac:ValueSAC": "value_sac:FusedValueSAC",
    "discrete_sac:DiscreteSAC": "discrete_sac:FusedDiscreteSAC",
    "dqn:DoubleDQN": "dqn:FusedDQN",
    "dqfd:DQfD": "dqfd:FusedDQfD",
    "categorical_dqn:CategoricalDQN": "categorical_dqn:FusedCategoricalDQN",
}
"""Maps a class in ``sb3_ext.algorithms`` to its engine in ``sb3_ext.fused.algorithms``, which subclasses use too."""


def build_engine(model: Any) -> Any:
    """Return a fused engine that trains the model as the torch backend would, or raise ``Unsupported``."""
    for cls in () if model._recurrence else type(model).__mro__:
        package, _, module = cls.__module__.rpartition(".")
        if package == "sb3_ext.algorithms" and (name := ENGINES.get(f"{module}:{cls.__name__}")):
            try:
                return resolve_name(f"sb3_ext.fused.algorithms.{name}")(model, cls)
            except Unsupported:
                raise
            except Exception as error:
                # The engines use private parts of torch, NumPy and Numba, which a new release may change.
                raise Unsupported(f"building the fused engine failed with {error!r}", "upgrade sb3-ext") from error
    raise NoGain(f"{type(model).__name__} has no fused engine")
