"""Finding an algorithm by its name in any spelling, or as the user's own subclass."""

import re
from importlib import import_module
from importlib.util import find_spec
from typing import Any, NamedTuple, TypeAlias

from sb3_ext._errors import UsageError, suggestion
from sb3_ext.config.imports import find_callable
from sb3_ext.config.user_code import path_of

AlgorithmSource: TypeAlias = str | type
"""A name in any spelling, ``"module:Class"``, or the class itself."""


class Algorithm(NamedTuple):
    name: str
    """The spelling that the command line uses. For a subclass it is ``module:Class``, and the rest is its base's."""
    package: str
    class_name: str
    rules_from: str | None = None
    """For a baseline, the algorithm of this package whose rules for options apply to it too."""

    @property
    def is_subclass(self) -> bool:
        return ":" in self.name

    @property
    def base(self) -> "Algorithm":
        """The algorithm itself, or the one that it subclasses. Shipped configs and search spaces are that one's."""
        return library_algorithm(self.class_name) if self.is_subclass else self

    @property
    def label(self) -> str:
        """The name for folders and studies."""
        return self.name.rpartition(":")[2]

    def load_class(self) -> Any:
        if self.is_subclass:
            return find_callable(self.name)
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
    Algorithm("recurrent-dual-clip-ppo", "sb3_ext", "RecurrentDualClipPPO"),
    Algorithm("recurrent-sac", "sb3_ext", "RecurrentSAC"),
    Algorithm("recurrent-td3", "sb3_ext", "RecurrentTD3"),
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


def find_algorithm(source: AlgorithmSource) -> Algorithm:
    """This imports the module of a ``module:Class``, so it must not be given a name that a stranger chose."""
    if isinstance(source, str) and ":" not in source:
        return library_algorithm(source)
    cls = find_callable(source) if isinstance(source, str) else source
    known = {(each.package, each.class_name): each for each in ALGORITHMS}
    for base in cls.__mro__ if isinstance(cls, type) else ():
        if algorithm := known.get((base.__module__.partition(".")[0], base.__name__)):
            return algorithm if base is cls else algorithm._replace(name=path_of(cls))
    name = getattr(cls, "__name__", f"A {type(cls).__name__} object")
    raise UsageError(f"{name} is not one of the algorithms that `sb3-ext list` shows, nor a subclass of one.")


def library_algorithm(spelling: str) -> Algorithm:
    letters = re.sub(r"[-_ ]", "", spelling).lower()
    for algorithm in ALGORITHMS:
        if _ZOO_NAMES.get(letters, letters) == algorithm.class_name.lower():
            return algorithm
    names = [algorithm.name for algorithm in ALGORITHMS]
    raise UsageError(
        f"There is no algorithm {spelling!r}.{suggestion(spelling.lower(), names)} Choose from: {', '.join(names)}."
    )
