"""Refusing the spaces on which SB3's networks would fail later and less clearly."""

from typing import Any

from gymnasium import spaces

from sb3_ext.policies.offsets import named_spaces

_SUPPORTED = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)


def check_spaces(observation_space: spaces.Space[Any], action_space: spaces.Space[Any]) -> None:
    """SB3's constructor has already checked the kind of the action space."""
    parts = named_spaces(observation_space)
    for _, part in parts:
        if not isinstance(part, _SUPPORTED):
            raise NotImplementedError(
                f"env has the observation space {observation_space}, which is not supported. "
                "Use Box, Discrete, MultiDiscrete, MultiBinary, or a Dict of those."
            )
    for _, space in [*parts, (None, action_space)]:
        if isinstance(space, spaces.MultiDiscrete) and space.nvec.ndim != 1:
            raise NotImplementedError(
                f"env has a MultiDiscrete space of shape {space.shape}, and only one-dimensional ones are supported. "
                "Flatten it with a wrapper."
            )
