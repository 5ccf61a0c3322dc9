"""Finding an algorithm by its name, in any spelling."""

import re
from importlib import import_module
from importlib.util import find_spec
from typing import Any, NamedTuple

from sb3_ext._errors import UsageError, suggestion


class Algorithm(NamedTuple):
    name: str
    """The spelling that the command line uses."""
    package: str
    class_name: str
    rules_from: str | None = None
    """For a baseline, the algorithm of this package whose rules for options apply to it too."""

    def load_class(self) -> Any:
        if find_spec(self.package) is None:
            raise UsageError(f"{self.name} needs sb3-contrib: pip install 'sb3-ext[contrib]'")
        return getattr(import_module(self.package), self.class_name)

    def require_recipe(self) -> None:
        if self.rules_from is not None:
            raise UsageError(
                f"{self.name} is not a class of sb3-ext, and so has no recommended settings. Use {self.rules_from}."
            )

    def is_off_policy(self) -> bool:
        from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm  # It imports torch.

        return issubclass(self.load_class(), OffPolicyAlgorithm)


OURS = (
    Algorithm("dual-clip-ppo", "sb3_ext", "DualClipPPO"),
    Algorithm("value-clip-ppo", "sb3_ext", "ValueClipPPO"),
    Algorithm("return-norm-a2c", "sb3_ext", "ReturnNormA2C"),
    Algorithm("huber-td3", "sb3_ext", "HuberTD3"),
    Algorithm("discrete-sac", "sb3_ext", "DiscreteSAC"),
    Algorithm("huber-ddpg", "sb3_ext", "HuberDDPG"),
    Algorithm("huber-sac", "sb3_ext", "HuberSAC"),
    Algorithm("value-sac", "sb3_ext", "ValueSAC"),
    Algorithm("double-dqn", "sb3_ext", "DoubleDQN"),
    Algorithm("categorical-dqn", "sb3_ext", "CategoricalDQN"),
    Algorithm("rainbow", "sb3_ext", "Rainbow"),
    Algorithm("recurrent-dqn", "sb3_ext", "RecurrentDQN"),
    Algorithm("dqfd", "sb3_ext", "DQfD"),
)
BASELINES = (
    Algorithm("ppo", "stable_baselines3", "PPO", "dual-clip-ppo"),
    Algorithm("a2c", "stable_baselines3", "A2C", "return-norm-a2c"),
    Algorithm("td3", "stable_baselines3", "TD3", "huber-td3"),
    Algorithm("ddpg", "stable_baselines3", "DDPG", "huber-ddpg"),
    Algorithm("sac", "stable_baselines3", "SAC", "huber-sac"),
    Algorithm("dqn", "stable_baselines3", "DQN", "double-dqn"),
    Algorithm("recurrent-ppo", "sb3_contrib", "RecurrentPPO", "dual-clip-ppo"),
    Algorithm("maskable-ppo", "sb3_contrib", "MaskablePPO", "dual-clip-ppo"),
    Algorithm("trpo", "sb3_contrib", "TRPO", "dual-clip-ppo"),
    Algorithm("ars", "sb3_contrib", "ARS", "dual-clip-ppo"),
    Algorithm("tqc", "sb3_contrib", "TQC", "huber-sac"),
    Algorithm("crossq", "sb3_contrib", "CrossQ", "huber-sac"),
    Algorithm("qrdqn", "sb3_contrib", "QRDQN", "double-dqn"),
)
ALGORITHMS = OURS + BASELINES
_ZOO_NAMES = {"ppolstm": "recurrentppo"}


def find_algorithm(spelling: str) -> Algorithm:
    letters = re.sub(r"[-_ ]", "", spelling).lower()
    for algorithm in ALGORITHMS:
        if _ZOO_NAMES.get(letters, letters) == algorithm.class_name.lower():
            return algorithm
    names = [algorithm.name for algorithm in ALGORITHMS]
    raise UsageError(
        f"There is no algorithm {spelling!r}.{suggestion(spelling.lower(), names)} Choose from: {', '.join(names)}."
    )
