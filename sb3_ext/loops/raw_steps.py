"""What replay stores under ``VecNormalize``: raw values, which are normalised when they are sampled."""

import warnings
from copy import deepcopy
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecNormalize

from sb3_ext.functional.observations import named_parts, put
from sb3_ext.loops.env_step import RAW_FINAL_OBSERVATION, final_observations
from sb3_ext.policies.offsets import named_spaces


def _normalized_keys(normalizer: VecNormalize) -> list[str | None]:
    """Return the keys of the parts that it normalises. ``None`` stands for an observation that is not a Dict."""
    if not normalizer.norm_obs:
        return []
    return list(normalizer.obs_rms) if isinstance(normalizer.obs_rms, dict) else [None]


def check_wrapper_order(normalizer: VecNormalize, observation_space: spaces.Space[Any]) -> None:
    """Refuse a wrapper that reshapes observations after they are normalised, since sampling cannot repeat that."""
    inner, outer = (dict(named_spaces(space)) for space in (normalizer.observation_space, observation_space))
    for key in _normalized_keys(normalizer):
        if key not in outer or outer[key].shape != inner[key].shape:
            raise ValueError(
                "Replay stores the observations that VecNormalize was given, and a wrapper outside it changes their "
                "shape. Make VecNormalize the outermost wrapper, as in VecNormalize(VecFrameStack(env, 4)), or for "
                "images VecNormalize(VecTransposeImage(env))."
            )


def unnormalized(normalizer: VecNormalize, seen: Any, raw: Any) -> Any:
    """Return the raw values of the parts that are normalised, and the other parts as the policy saw them."""
    keys = _normalized_keys(normalizer)
    if isinstance(seen, dict):
        return {key: raw[key] if key in keys else part for key, part in seen.items()}
    return raw if keys else seen


def next_observations(normalizer: VecNormalize, seen: Any, dones: np.ndarray, infos: list[dict[str, Any]]) -> Any:
    """Return what the last step led to, which is the final observation where an episode has ended."""
    following = deepcopy(unnormalized(normalizer, seen, normalizer.old_obs))
    for index, final in final_observations(dones, infos):
        raw = infos[index].get(RAW_FINAL_OBSERVATION)
        put(following, index, unnormalized(normalizer, final, _estimate(normalizer, final) if raw is None else raw))
    return following


def _estimate(normalizer: VecNormalize, final: Any) -> Any:
    parts = dict(named_parts(final))
    if any((np.abs(parts[key]) >= np.float32(normalizer.clip_obs)).any() for key in _normalized_keys(normalizer)):
        warnings.warn(  # Python shows a warning with the same words only once.
            "VecNormalize clipped an episode's final observation, and its raw value did not reach the model, so replay "
            f"holds the clipped one. Let wrappers pass info[{RAW_FINAL_OBSERVATION!r}] on, or raise clip_obs.",
            stacklevel=1,
        )
    return normalizer.unnormalize_obs(final)
