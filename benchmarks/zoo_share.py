"""The share of RL Zoo's non-image configs that run on the fused backend: ``python -m benchmarks.zoo_share``.

Many of the Zoo's envs need further packages, so each model is built on a stand-in with the same kind of spaces.
"""

import re
import warnings
from collections import defaultdict
from collections.abc import Iterator
from importlib.resources import files
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from stable_baselines3.common.vec_env import DummyVecEnv

from benchmarks.tables import Rows, print_table
from sb3_ext import UsageError
from sb3_ext.config.config import Config
from sb3_ext.config.loading import checked_config, entries_of
from sb3_ext.config.overrides import parse_values
from sb3_ext.config.registry import find_algorithm
from sb3_ext.config.yaml_io import Document, read_document
from sb3_ext.runs.environments import wrap_for_model
from sb3_ext.runs.model_factory import make_model

OURS = {
    "ppo": "dual-clip-ppo",
    "a2c": "return-norm-a2c",
    "dqn": "double-dqn",
    "sac": "huber-sac",
    "td3": "huber-td3",
    "ddpg": "huber-ddpg",
}
_DISCRETE = re.compile(r"(CartPole|MountainCar|Acrobot|LunarLander)-v\d")
_MUJOCO = re.compile(r"(Ant|HalfCheetah|Hopper|Humanoid(Standup)?|Inverted\w*Pendulum|Reacher|Swimmer|Walker2d)-v\d")


class StandIn(gymnasium.Env):
    """Has the kind of spaces that the entry's env has after its wrappers. It is never stepped."""

    def __init__(self, file: str, env_id: str) -> None:
        vector = spaces.Box(-np.inf, np.inf, (8,), np.float64 if _MUJOCO.fullmatch(env_id) else np.float32)
        self.observation_space, self.action_space = vector, spaces.Box(-1, 1, (2,))
        if file == "dqn" or _DISCRETE.fullmatch(env_id):
            self.action_space = spaces.Discrete(3)
        elif env_id.startswith("MiniGrid"):  # Its wrapper flattens the grid and the mission into a long row of bytes.
            self.observation_space, self.action_space = spaces.Box(0, 255, (2835,), np.uint8), spaces.Discrete(7)
        elif env_id.startswith("Fetch"):
            self.observation_space = spaces.Dict(
                dict.fromkeys(("observation", "achieved_goal", "desired_goal"), vector)
            )


def entries() -> Iterator[tuple[str, str, Document]]:
    """Every entry of the Zoo's file for each algorithm, with its ``default`` and ``atari`` entries."""
    for file, name in OURS.items():
        document = read_document(Path(str(files("rl_zoo3") / "hyperparams" / f"{file}.yml")))
        for env_id, entry in entries_of(find_algorithm(name), document).items():
            yield file, env_id, entry


def takes_images(entry: Document) -> bool:
    """The policy tells, and the env does not: SAC's CarRacing entry encodes each frame as a vector for an MLP."""
    return entry.data.get("policy") == "CnnPolicy"


def _build(file: str, config: Config) -> Any:
    envs = DummyVecEnv([lambda: StandIn(file, config.env_id)] * config.settings.n_envs)
    return make_model(config, wrap_for_model(config, envs), device="cpu")


def why_not_fused(file: str, env_id: str, entry: Document) -> str | None:
    """``None`` if ``backend="auto"`` chooses the fused backend. An entry that cannot be built counts against us."""
    try:
        parse_values(entry)
        model = _build(file, checked_config(find_algorithm(OURS[file]), env_id, entry))
    except UsageError as error:
        return f"It cannot be built: {error}"
    return None if model.active_backend == "fused" else str(model.backend_reason)


def shares(reasons: dict[tuple[str, str], str | None], images: list[tuple[str, str]]) -> Rows:
    yield ["File", "Entries", "With images", "Without", "Fused", "Share"]
    for name, included in [*((file, {file}) for file in OURS), ("All", set(OURS))]:
        own = [reason for (file, _), reason in reasons.items() if file in included]
        left_out, fused = sum(file in included for file, _ in images), own.count(None)
        yield [name, *map(str, (len(own) + left_out, left_out, len(own), fused)), f"{fused / len(own):.1%}"]


def others(reasons: dict[tuple[str, str], str | None], images: list[tuple[str, str]]) -> Rows:
    yield ["Reason", "Count", "Entries"]
    groups = defaultdict(list)
    for key, reason in reasons.items():
        if reason is not None:
            groups[reason].append(key)
    for reason, keys in [*groups.items(), ("Not counted, since its CnnPolicy takes images", images)]:
        yield [reason, str(len(keys)), ", ".join(map(" ".join, keys))]


def main() -> None:
    warnings.simplefilter("ignore")
    every = list(entries())
    images = [(file, env_id) for file, env_id, entry in every if takes_images(entry)]
    reasons = {(file, env): why_not_fused(file, env, entry) for file, env, entry in every if not takes_images(entry)}
    print_table("zoo-share", shares(reasons, images))
    print_table("not-fused", others(reasons, images))


if __name__ == "__main__":
    main()
