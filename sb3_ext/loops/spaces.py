"""Refusing the spaces on which SB3's networks would fail later and less clearly, with the wrapper that cures each."""

from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.torch_layers import CombinedExtractor, FlattenExtractor, NatureCNN

from sb3_ext._errors import OptionError
from sb3_ext.policies.curiosity import SMALLEST_FOR_CONVOLUTIONS
from sb3_ext.policies.offsets import named_spaces

SUPPORTED = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)

_FLATTEN = "Wrap the env in gymnasium.wrappers.FlattenObservation."
_TRANSFORM_ACTION = "with gymnasium.wrappers.TransformAction."
_LARGEST_FLOAT_BOUND = float(np.finfo(np.float32).max) / 2  # Beyond this, the distance between bounds can overflow.
_LARGEST_WHOLE_BOUND = 2.0**53  # Beyond this, floats skip whole numbers.


def check_spaces(observation_space: spaces.Space[Any], action_space: spaces.Space[Any]) -> None:
    """Refuse what no algorithm can train on."""
    parts = named_spaces(observation_space)
    for key, part in parts:
        if fault := _observation_fault(part, is_part=isinstance(observation_space, spaces.Dict)):
            raise NotImplementedError(f"{_observation(key)} is {part}, which is not supported. {fault}")
    if not parts:
        raise NotImplementedError(
            "The observation is an empty Dict, which is not supported. "
            "Give the env a constant observation with gymnasium.wrappers.TransformObservation."
        )
    if isinstance(action_space, spaces.MultiDiscrete) and action_space.nvec.ndim != 1:
        raise NotImplementedError(
            f"The action space is a MultiDiscrete of the shape {action_space.shape}, and only one-dimensional ones are "
            f"supported. Flatten it {_TRANSFORM_ACTION}"
        )


def _observation(key: Any) -> str:
    return "The observation" if key is None else f"The part {key!r} of the observation"


def _observation_fault(space: spaces.Space[Any], *, is_part: bool) -> str | None:
    leave_out = ", or leave it out with gymnasium.wrappers.FilterObservation" if is_part else ""
    encode = f"Turn it into a Box with gymnasium.wrappers.TransformObservation{leave_out}."
    if not isinstance(space, SUPPORTED):
        cure = _FLATTEN if _is_numeric(space) else encode
        return f"Observations must be Box, Discrete, MultiDiscrete, MultiBinary, or one Dict of those. {cure}"
    if isinstance(space, spaces.MultiDiscrete) and space.nvec.ndim != 1:
        return f"A MultiDiscrete must be one-dimensional. {_FLATTEN}"
    if 0 in (space.shape or ()):
        return f"It holds no number. {encode}"
    if np.dtype(space.dtype).itemsize > 8:
        return f"torch has no such dtype. {encode}"
    return None


def _is_numeric(space: spaces.Space[Any]) -> bool:
    """Return whether flattening gives useful numbers. It would turn a ``Text`` into indices of characters."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        members = space.values() if isinstance(space, spaces.Dict) else space
        return len(space) > 0 and all(map(_is_numeric, members))
    return isinstance(space, SUPPORTED)


def check_action_kind(space: spaces.Space[Any], kinds: tuple[type, ...], algorithm: str) -> None:
    """Refuse actions that this algorithm cannot choose."""
    if not isinstance(space, kinds):
        names = " or ".join(kind.__name__ for kind in kinds)
        if isinstance(space, spaces.Box):
            cure = "Wrap the env in gymnasium.wrappers.DiscretizeAction, or use HuberSAC or DualClipPPO."
        else:
            other = ", or use DualClipPPO." if isinstance(space, SUPPORTED) else "."
            cure = f"Give the env such actions {_TRANSFORM_ACTION[:-1]}{other}"
        raise OptionError(f"{algorithm} only supports {names} actions, and the action space is {space}. {cure}")
    assert isinstance(space, SUPPORTED)
    if 0 in (space.shape or ()) or np.dtype(space.dtype).itemsize > 8:
        raise OptionError(f"The action space {space} is not supported. Make it a float32 Box {_TRANSFORM_ACTION}")
    if isinstance(space, spaces.MultiBinary) and not isinstance(space.n, int):
        raise OptionError(
            f"The action space {space} must be a MultiBinary(n) with one number. Flatten it {_TRANSFORM_ACTION}"
        )
    if isinstance(space, spaces.Box):
        _require_bounds(space, np.inf, "Continuous actions must have a finite lower and upper bound")


def check_squashed_actions(space: spaces.Box) -> None:
    """A policy that scales its output to the bounds cannot use bounds that only stand for "no limit"."""
    largest = _LARGEST_FLOAT_BOUND if np.dtype(space.dtype).kind == "f" else _LARGEST_WHOLE_BOUND
    _require_bounds(space, largest, "This policy scales its actions to their bounds")


def _require_bounds(space: spaces.Box, largest: float, reason: str) -> None:
    is_bounded = (np.abs(np.array([space.low, space.high], np.float64)) < largest).all(axis=0)
    if not is_bounded.all():
        where = f" at index {np.argwhere(~is_bounded)[0].tolist()}" if space.shape else ""
        raise OptionError(
            f"{reason}, and the action space {space} is unbounded{where}. "
            f"Declare the bounds that the env really has, or set them {_TRANSFORM_ACTION}"
        )


def check_extractor(extractor: Any, space: spaces.Space[Any], normalize_images: bool) -> None:
    """Refuse observations that one of SB3's extractors cannot take. Any other extractor is trusted."""
    if extractor is FlattenExtractor and isinstance(space, spaces.Dict):
        raise OptionError(f"The observation is a Dict, so use MultiInputPolicy. Otherwise: {_FLATTEN}")
    if extractor is CombinedExtractor and not isinstance(space, spaces.Dict):
        raise OptionError(f"MultiInputPolicy needs a Dict observation; got {space}. Use MlpPolicy or CnnPolicy.")
    for key, part in named_spaces(space) if extractor in (NatureCNN, CombinedExtractor) else ():
        is_image = is_image_space(part, normalized_image=not normalize_images)
        if is_image and min(part.shape[1:]) < SMALLEST_FOR_CONVOLUTIONS:  # type: ignore[index]
            raise NotImplementedError(
                f"{_observation(key)} is an image that is too small for SB3's convolutions, which need "
                f"{SMALLEST_FOR_CONVOLUTIONS} pixels each way after the channels. Enlarge it, or give the policy a "
                f"features_extractor_class. To train on its pixels with MlpPolicy: {_FLATTEN}"
            )
