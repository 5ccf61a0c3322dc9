"""Algorithms that Stable-Baselines3 users have long asked for, behind the API they know.

The public interface is the names in the ``__all__`` of this module, and of its ``policies``, ``runs``, ``tuning``,
``hub`` and ``zoo``. Everything else is private, and may change in any release.
"""

from typing import TYPE_CHECKING

from sb3_ext import hub
from sb3_ext._errors import NonFiniteError, UsageError
from sb3_ext._lazy import lazy_names
from sb3_ext._version import __version__

if TYPE_CHECKING:
    from sb3_ext.algorithms.a2c import ReturnNormA2C
    from sb3_ext.algorithms.categorical_dqn import CategoricalDQN, Rainbow
    from sb3_ext.algorithms.ddpg import HuberDDPG
    from sb3_ext.algorithms.discrete_sac import DiscreteSAC
    from sb3_ext.algorithms.dqfd import DQfD
    from sb3_ext.algorithms.dqn import DoubleDQN
    from sb3_ext.algorithms.ppo import DualClipPPO, ValueClipPPO
    from sb3_ext.algorithms.recurrent_dqn import RecurrentDQN
    from sb3_ext.algorithms.recurrent_ppo import RecurrentDualClipPPO
    from sb3_ext.algorithms.recurrent_sac import RecurrentSAC
    from sb3_ext.algorithms.recurrent_td3 import RecurrentTD3
    from sb3_ext.algorithms.sac import HuberSAC
    from sb3_ext.algorithms.td3 import HuberTD3
    from sb3_ext.algorithms.value_sac import ValueSAC
    from sb3_ext.buffers.replay import ExtReplayBuffer
    from sb3_ext.deploy.exporting import export_onnx
    from sb3_ext.loops.vector_env import as_vec_env
    from sb3_ext.resuming.episodes import Restorable
    from sb3_ext.resuming.session import learn_resumably
    from sb3_ext.runs.agent import Agent

__all__ = [
    "Agent",
    "CategoricalDQN",
    "DQfD",
    "DiscreteSAC",
    "DoubleDQN",
    "DualClipPPO",
    "ExtReplayBuffer",
    "HuberDDPG",
    "HuberSAC",
    "HuberTD3",
    "NonFiniteError",
    "Rainbow",
    "RecurrentDQN",
    "RecurrentDualClipPPO",
    "RecurrentSAC",
    "RecurrentTD3",
    "Restorable",
    "ReturnNormA2C",
    "UsageError",
    "ValueClipPPO",
    "ValueSAC",
    "__version__",
    "as_vec_env",
    "export_onnx",
    "hub",
    "learn_resumably",
]

if not TYPE_CHECKING:
    __getattr__, __dir__ = lazy_names(
        globals(),
        {
            "algorithms.a2c": ["ReturnNormA2C"],
            "algorithms.categorical_dqn": ["CategoricalDQN", "Rainbow"],
            "algorithms.ddpg": ["HuberDDPG"],
            "algorithms.discrete_sac": ["DiscreteSAC"],
            "algorithms.dqfd": ["DQfD"],
            "algorithms.dqn": ["DoubleDQN"],
            "algorithms.ppo": ["DualClipPPO", "ValueClipPPO"],
            "algorithms.recurrent_dqn": ["RecurrentDQN"],
            "algorithms.recurrent_ppo": ["RecurrentDualClipPPO"],
            "algorithms.recurrent_sac": ["RecurrentSAC"],
            "algorithms.recurrent_td3": ["RecurrentTD3"],
            "algorithms.sac": ["HuberSAC"],
            "algorithms.td3": ["HuberTD3"],
            "algorithms.value_sac": ["ValueSAC"],
            "buffers.replay": ["ExtReplayBuffer"],
            "deploy.exporting": ["export_onnx"],
            "loops.vector_env": ["as_vec_env"],
            "resuming.episodes": ["Restorable"],
            "resuming.session": ["learn_resumably"],
            "runs.agent": ["Agent"],
        },
    )
