"""Features extractors for the spaces on which SB3's fail. Saved policies name these classes, so they may not move."""

from inspect import isfunction, signature
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.policies import BaseModel
from stable_baselines3.common.torch_layers import CombinedExtractor, FlattenExtractor
from torch import Tensor, nn

from sb3_ext._patches import is_foreign
from sb3_ext.policies.offsets import named_spaces


class ExtFlattenExtractor(FlattenExtractor):
    """``FlattenExtractor`` that also takes a scalar ``Box``, and discrete spaces of a narrow dtype."""

    def __init__(self, observation_space: spaces.Space[Any]) -> None:
        super().__init__(widened(observation_space))

    def forward(self, observations: Tensor) -> Tensor:
        return super().forward(_with_feature_axis(observations))


class ExtCombinedExtractor(CombinedExtractor):
    """``CombinedExtractor`` that takes those parts too, and keys that cannot name a torch module."""

    def __init__(self, observation_space: spaces.Dict, **kwargs: Any) -> None:
        # Other keys keep their names, which the saved weights of an image's network go by.
        names = {key: _module_name(key, index, observation_space) for index, key in enumerate(observation_space)}
        super().__init__(
            spaces.Dict([(names[key], widened(part)) for key, part in observation_space.items()]), **kwargs
        )
        self.names = names

    def forward(self, observations: dict[str, Tensor]) -> Tensor:
        return super().forward({name: _with_feature_axis(observations[key]) for key, name in self.names.items()})


def _with_feature_axis(batch: Tensor) -> Tensor:
    return batch[:, None] if batch.dim() == 1 else batch


def _module_name(key: Any, index: int, space: spaces.Dict) -> str:
    if _can_name_module(key):
        return str(key)
    name = f"part{index}"
    while name in space.spaces:
        name += "_"
    return name


def _can_name_module(key: Any) -> bool:
    return isinstance(key, str) and key != "" and "." not in key and not hasattr(nn.ModuleDict(), key)


def widened(space: spaces.Space[Any]) -> spaces.Space[Any]:
    """Return a discrete space as int64, since sums of its sizes overflow a narrower dtype. Others are unchanged."""
    if isinstance(space, spaces.Discrete) and space.dtype != np.int64:
        return spaces.Discrete(int(space.n), start=int(space.start))
    if isinstance(space, spaces.MultiDiscrete) and space.dtype != np.int64:
        return spaces.MultiDiscrete(space.nvec, start=space.start)
    return space


def widen_observation_space(policy: nn.Module, space: spaces.Space[Any]) -> None:
    """Keep the sum of a ``MultiDiscrete``'s sizes from overflowing when SB3's networks one-hot encode it."""
    parts = {key: widened(part) for key, part in named_spaces(space)}
    if any(isinstance(part, spaces.MultiDiscrete) and part.dtype != np.int64 for _, part in named_spaces(space)):
        wide = spaces.Dict(list(parts.items())) if isinstance(space, spaces.Dict) else parts[None]  # type: ignore[arg-type]
        for network in (module for module in policy.modules() if isinstance(module, BaseModel)):
            network.observation_space = wide


def extractor_of(policy_class: type, policy_kwargs: dict[str, Any]) -> Any:
    """Return the class of the extractor that the policy will build, or ``None`` if only the user's code knows."""
    if any(is_foreign(member) for base in policy_class.__mro__ for member in filter(isfunction, vars(base).values())):
        return None
    if (given := policy_kwargs.get("features_extractor_class")) is not None:
        return given
    for constructor in (vars(base)["__init__"] for base in policy_class.__mro__ if "__init__" in vars(base)):
        if parameter := signature(constructor).parameters.get("features_extractor_class"):
            return parameter.default or getattr(policy_class, "_default_extractor", None)
    return None


def with_fitting_extractor(policy_class: type[Any], space: spaces.Space[Any]) -> type[Any]:
    """If SB3's extractor fails on the space, return a subclass of the policy that builds ours in its place.

    An argument would not do, since the constructor of the user's own policy may or may not choose the extractor.
    """
    parts = [part for _, part in named_spaces(space)]
    is_odd = any(widened(part) is not part or (isinstance(part, spaces.Box) and not part.shape) for part in parts)
    is_dict = isinstance(space, spaces.Dict)
    if not is_odd and (not is_dict or all(_can_name_module(key) for key, _ in named_spaces(space))):
        return policy_class
    theirs, ours = (CombinedExtractor, ExtCombinedExtractor) if is_dict else (FlattenExtractor, ExtFlattenExtractor)

    def make_features_extractor(policy: BaseModel) -> Any:
        if policy.features_extractor_class is theirs:
            policy.features_extractor_class = ours
        return policy_class.make_features_extractor(policy)

    return type(policy_class.__name__, (policy_class,), {"make_features_extractor": make_features_extractor})
