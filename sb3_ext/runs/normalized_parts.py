"""Choosing the parts of an observation that ``normalize`` applies to."""

import logging
from typing import Any

from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space

from sb3_ext.config.config import Config
from sb3_ext.config.settings import Normalize
from sb3_ext.policies.offsets import named_spaces

logger = logging.getLogger("sb3_ext")


def is_normalized(normalize: Normalize, key: str | None) -> bool:
    """Whether the part of an observation under this key is normalised. A whole observation has the key ``None``."""
    return normalize.norm_obs and (normalize.norm_obs_keys is None or key in normalize.norm_obs_keys)


def with_normalized_parts(config: Config, space: spaces.Space[Any]) -> Config:
    """Leave images and discrete parts out of the normalisation, unless the config chooses otherwise.

    SB3 no longer takes a normalised image for an image, and so gives it no CNN. The choice is written into the config,
    so that evaluation and resuming need not make it again.
    """
    if (normalize := config.settings.normalize) is None:
        return config
    parts = {key: part for key, part in named_spaces(space) if is_normalized(normalize, key)}
    images = [key for key, part in parts.items() if is_image_space(part)]
    discrete = [key for key, part in parts.items() if not isinstance(part, spaces.Box)]
    policy, policy_kwargs = config.settings.policy, config.options.get("policy_kwargs") or {}
    takes_floats = policy_kwargs.get("normalize_images") is False or "features_extractor_class" in policy_kwargs
    # A config that names MlpPolicy or MultiInputPolicy, and that SB3 accepts, means what it does in RL Zoo.
    wants_cnn = policy is None or policy.rpartition(".")[2].startswith("Cnn") or bool(discrete)
    may_choose = normalize.norm_obs_keys is None
    left_out: list[str | None] = [key for key in discrete if key is not None] if may_choose else []
    if may_choose and wants_cnn and not takes_floats:
        left_out += images
    elif images and not (takes_floats and policy):
        logger.warning(
            "normalize turns the images into floats, which SB3 does not give to a CNN. For a CNN, %s.",
            "set normalize.norm_obs=false" if images == [None] else "list only other parts in normalize.norm_obs_keys",
        )
    if not left_out:
        return config
    kept = [key for key in parts if key not in left_out]
    names = "images" if left_out == [None] else ", ".join(repr(key) for key in parts if key in left_out)
    logger.warning("normalize leaves out %s: the policy itself scales images and encodes discrete values.", names)
    changes = {"norm_obs_keys": kept} if kept else {"norm_obs": False}
    return config.with_settings(normalize=normalize.model_copy(update=changes))
