"""Private. The fused backend: Numba kernels that train plain MLP policies in place, on torch's own memory.

An engine does a model's acting and updating. Numba is imported only when the first engine is built.
"""

from pkgutil import resolve_name
from typing import Any

from sb3_ext.fused.errors import SourceChanged, Unsupported

__all__ = ["SourceChanged", "Unsupported", "build_engine"]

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
    for cls in type(model).__mro__:
        if name := ENGINES.get(f"{cls.__module__.removeprefix('sb3_ext.algorithms.')}:{cls.__name__}"):
            try:
                return resolve_name(f"sb3_ext.fused.algorithms.{name}")(model, cls)
            except ImportError as error:
                raise Unsupported(f"its libraries cannot be imported ({error})") from error
            except (AttributeError, KeyError, TypeError) as error:
                # The engines read private parts of torch and NumPy, which a new release may change.
                raise Unsupported(f"it does not work with the installed torch or NumPy ({error!r})") from error
    raise Unsupported(f"{type(model).__name__} has no fused engine")
