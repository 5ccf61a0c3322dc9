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
    from sb3_ext.algorithms.categorical_dqn import CategoricalDQN, Rainbow
    from sb3_ext.algorithms.ddpg import HuberDDPG
    from sb3_ext.algorithms.discrete_sac import DiscreteSAC
    from sb3_ext.algorithms.dqn import DoubleDQN
    from sb3_ext.algorithms.ppo import DualClipPPO, ValueClipPPO
    from sb3_ext.algorithms.sac import HuberSAC
    from sb3_ext.algorithms.td3 import HuberTD3
    from sb3_ext.algorithms.value_sac import ValueSAC
    from sb3_ext.buffers.replay import ExtReplayBuffer

__all__ = [
    "CategoricalDQN",
    "DiscreteSAC",
    "DoubleDQN",
    "DualClipPPO",
    "ExtReplayBuffer",
    "HuberDDPG",
    "HuberSAC",
    "HuberTD3",
    "NonFiniteError",
    "Rainbow",
    "ReturnNormA2C",
    "ValueClipPPO",
    "ValueSAC",
    "__version__",
]

# Resolved on first use, so that `sb3-ext --help` does not import torch.
_MODULES = {
    "DualClipPPO": "algorithms.ppo",
    "ValueClipPPO": "algorithms.ppo",
    "ReturnNormA2C": "algorithms.a2c",
    "HuberTD3": "algorithms.td3",
    "DiscreteSAC": "algorithms.discrete_sac",
    "HuberDDPG": "algorithms.ddpg",
    "HuberSAC": "algorithms.sac",
    "ValueSAC": "algorithms.value_sac",
    "DoubleDQN": "algorithms.dqn",
    "CategoricalDQN": "algorithms.categorical_dqn",
    "Rainbow": "algorithms.categorical_dqn",
    "ExtReplayBuffer": "buffers.replay",
}

if not TYPE_CHECKING:  # Hidden from type checkers, which would otherwise accept any misspelt name.

    def __getattr__(name: str) -> type:
        if name not in _MODULES:
            raise AttributeError(f"module 'sb3_ext' has no attribute {name!r}")
        return getattr(import_module(f"sb3_ext.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
