"""Finding an algorithm by its name, in any spelling."""

import re
from importlib import import_module
from typing import TYPE_CHECKING, NamedTuple

from sb3_ext._errors import UsageError, suggestion

if TYPE_CHECKING:
    from stable_baselines3.common.base_class import BaseAlgorithm


class Algorithm(NamedTuple):
    name: str
    """As the command line spells it."""
    package: str
    class_name: str

    def load_class(self) -> "type[BaseAlgorithm]":
        return getattr(import_module(self.package), self.class_name)  # type: ignore[no-any-return]


ALGORITHMS = (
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
)


def find_algorithm(spelling: str) -> Algorithm:
    for algorithm in ALGORITHMS:
        if re.sub(r"[-_ ]", "", spelling).lower() == algorithm.class_name.lower():
            return algorithm
    names = [algorithm.name for algorithm in ALGORITHMS]
    raise UsageError(
        f"There is no algorithm {spelling!r}.{suggestion(spelling.lower(), names)} Choose from: {', '.join(names)}."
    )
