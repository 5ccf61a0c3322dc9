"""Algorithms that Stable-Baselines3 users have long asked for, behind the API they know.

The names in ``__all__``, and those in ``sb3_ext.policies.__all__``, are the public interface. Everything else is
private, and may change in any release.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from sb3_ext._errors import NonFiniteError
from sb3_ext._version import __version__

if TYPE_CHECKING:
    from sb3_ext.algorithms.a2c import ReturnNormA2C
    from sb3_ext.algorithms.discrete_sac import DiscreteSAC
    from sb3_ext.algorithms.ppo import DualClipPPO, ValueClipPPO
    from sb3_ext.algorithms.td3 import HuberTD3

__all__ = ["DiscreteSAC", "DualClipPPO", "HuberTD3", "NonFiniteError", "ReturnNormA2C", "ValueClipPPO", "__version__"]

# Resolved on first use, so that `sb3-ext --help` does not import torch.
_ALGORITHM_MODULES = {
    "DualClipPPO": "ppo",
    "ValueClipPPO": "ppo",
    "ReturnNormA2C": "a2c",
    "HuberTD3": "td3",
    "DiscreteSAC": "discrete_sac",
}

if not TYPE_CHECKING:  # Hidden from type checkers, which would otherwise accept any misspelt name.

    def __getattr__(name: str) -> type:
        if name not in _ALGORITHM_MODULES:
            raise AttributeError(f"module 'sb3_ext' has no attribute {name!r}")
        return getattr(import_module(f"sb3_ext.algorithms.{_ALGORITHM_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
