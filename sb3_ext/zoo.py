"""The RL Zoo integration: ``python -m sb3_ext.zoo train --algo dual-clip-ppo --env CartPole-v1``."""

import argparse
import sys
from importlib import import_module
from typing import Any

from sb3_ext.config.catalogue import shipped_folder
from sb3_ext.config.registry import OURS
from sb3_ext.loops.schedules import read_schedule

__all__ = ["register"]

_ZOO_SCHEDULES = ("learning_rate", "clip_range", "clip_range_vf", "delta_std")


def register() -> None:
    """Add this package's algorithms to ``rl_zoo3``, under their command-line names. Call it before the Zoo parses.

    The Zoo tunes each with the search space of the SB3 algorithm that it extends. It has none for ``discrete-sac``.
    """
    from rl_zoo3 import ALGOS
    from rl_zoo3.exp_manager import ExperimentManager
    from rl_zoo3.hyperparams_opt import HYPERPARAMS_CONVERTER, HYPERPARAMS_SAMPLER

    for algorithm in OURS:
        ALGOS[algorithm.name] = cls = algorithm.load_class()
        parents = (base.__name__.lower() for base in cls.__mro__ if base.__module__.startswith("stable_baselines3."))
        parent = "sac" if algorithm.name == "value-sac" else next(parents)
        if parent in HYPERPARAMS_SAMPLER:
            HYPERPARAMS_SAMPLER[algorithm.name] = HYPERPARAMS_SAMPLER[parent]
            HYPERPARAMS_CONVERTER[algorithm.name] = HYPERPARAMS_CONVERTER[parent]
    read_zoo_schedules = ExperimentManager._preprocess_schedules

    def read_schedules(settings: dict[str, Any]) -> dict[str, Any]:
        """The Zoo reads only ``lin_X``, and only for the options of its own algorithms, so read the rest here."""
        ours = {
            name: read_schedule(name, text)
            for name, text in settings.items()
            if isinstance(text, str) and text.startswith("lin_") and (text.count("_") > 1 or name not in _ZOO_SCHEDULES)
        }
        return {**read_zoo_schedules({name: value for name, value in settings.items() if name not in ours}), **ours}

    ExperimentManager._preprocess_schedules = staticmethod(read_schedules)


def _main() -> None:
    """Run the Zoo's ``train`` or ``enjoy``. It would look for our configs among its own, so it is told where."""
    parser = argparse.ArgumentParser("python -m sb3_ext.zoo", add_help=False, allow_abbrev=False)
    parser.add_argument("command", choices=["train", "enjoy"])
    command = parser.parse_args(sys.argv[1:2]).command
    del sys.argv[1]
    parser.add_argument("--algo")
    given, _ = parser.parse_known_args([command, *sys.argv[1:]])
    if command == "train" and given.algo in [each.name for each in OURS]:
        # The flag goes first, so that the user's own --conf-file wins, however it is abbreviated.
        sys.argv[1:1] = ["--conf-file", str(shipped_folder("zoo_configs") / f"{given.algo}.yml")]
    register()
    # This avoids `rl_zoo3.cli`, which needs the Zoo's plotting extra.
    getattr(import_module(f"rl_zoo3.{command}"), command)()


if __name__ == "__main__":
    _main()
