"""Checking that a model fits an env, or acts as another model does."""

from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import batch_space
from stable_baselines3.common.vec_env import VecEnv

from sb3_ext._errors import UsageError
from sb3_ext.config.config import Config
from sb3_ext.loops.rng import RngState
from sb3_ext.policies.offsets import named_spaces

_N_TEST_OBSERVATIONS, _HUGE = 32, 1e6


def space_difference(model: Any, env: VecEnv, *, ignores_bounds: bool = False) -> str | None:
    """Name the first space in which the env differs from the model.

    :param ignores_bounds: the bounds of observations may differ, since no network reads those
    """
    if model.action_space != env.action_space:
        return f"its action space is {env.action_space}, and the model's is {model.action_space}"
    ours, theirs = dict(named_spaces(model.observation_space)), dict(named_spaces(env.observation_space))
    if ours.keys() != theirs.keys():
        return f"its observation space is {env.observation_space}, and the model's is {model.observation_space}"
    for key, part in ours.items():
        is_box = isinstance(part, spaces.Box) and isinstance(theirs[key], spaces.Box)
        if part != theirs[key] and not (ignores_bounds and is_box and part.shape == theirs[key].shape):
            where = "" if key is None else f" under {key!r}"
            frames, rest = divmod(spaces.flatdim(part), max(spaces.flatdim(theirs[key]), 1))
            hint = f". If it was trained on stacked frames, set frame_stack={frames}" * (frames > 1 and not rest)
            return f"its observation space{where} is {theirs[key]}, and the model's is {part}{hint * is_box}"
    return None


def require_fitting_env(config: Config, model: Any, env: VecEnv) -> None:
    """An env that takes the bounds of its observations from its data has others when it is evaluated on other data."""
    is_its_env = config.built_the_model or bool(config.settings.eval_env_kwargs)
    if difference := space_difference(model, env, ignores_bounds=is_its_env):
        raise UsageError(f"The model does not fit {config.env_id} as its config builds it: {difference}.")


def actions_match(original: Any, other: Any) -> bool:
    """Compare actions on random observations, to catch changes that no option records, such as a swapped layer."""
    (space := batch_space(without_huge_bounds(other.observation_space), _N_TEST_OBSERVATIONS)).seed(0)
    observations, rng_state, actions = space.sample(), RngState.capture(), []
    for policy in (original.policy, other.policy):
        was_training = policy.training
        actions.append(policy.predict(observations, deterministic=True)[0])
        policy.set_training_mode(was_training)
        rng_state.restore()
    return bool(np.allclose(actions[0], actions[1], rtol=1e-4, atol=1e-5, equal_nan=True))


def without_huge_bounds(space: spaces.Space[Any]) -> spaces.Space[Any]:
    """Make huge bounds infinite. Many envs use the largest float to mean no bound, and such samples overflow."""
    if isinstance(space, spaces.Dict):
        return spaces.Dict([(key, without_huge_bounds(part)) for key, part in space.items()])
    if not isinstance(space, spaces.Box) or space.dtype not in (np.float32, np.float64):
        return space
    low, high = np.where(space.low < -_HUGE, -np.inf, space.low), np.where(space.high > _HUGE, np.inf, space.high)
    return spaces.Box(low, high, space.shape, low.dtype.type)
