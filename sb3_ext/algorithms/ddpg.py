"""DDPG with a Huber loss on the critic."""

from stable_baselines3 import DDPG
from stable_baselines3.common.type_aliases import Schedule
from stable_baselines3.td3.policies import TD3Policy
from typing_extensions import Unpack

from sb3_ext.algorithms.kwargs import DDPGKwargs
from sb3_ext.algorithms.td3 import HuberTD3
from sb3_ext.loops.backend import Backend
from sb3_ext.loops.vector_env import AnyEnv


class HuberDDPG(HuberTD3, DDPG):
    """DDPG (Lillicrap et al., 2016): as in SB3, TD3 with one critic, no delay and no smoothing.

    Takes all of ``stable_baselines3.DDPG``'s arguments as keywords, with its defaults, and ``HuberTD3``'s own.
    """

    _loads = ("HuberDDPG", "DDPG")

    def __init__(
        self,
        policy: str | type[TD3Policy],
        env: AnyEnv | str,
        *,
        huber_delta: float | None = 10.0,
        critic_learning_rate: float | Schedule | None = None,
        backend: Backend = "auto",
        **kwargs: Unpack[DDPGKwargs],
    ) -> None:
        super().__init__(
            policy, env, huber_delta=huber_delta, critic_learning_rate=critic_learning_rate, backend=backend, **kwargs
        )
