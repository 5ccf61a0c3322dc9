"""The observations on which an exported file is checked: real ones, wherever there are any."""

import logging
import time
from contextlib import closing
from copy import deepcopy
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import batch_space
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

from sb3_ext._errors import UsageError
from sb3_ext.buffers.frame_stacks import frame_stacks
from sb3_ext.features.action_masks import mask_layout
from sb3_ext.functional.observations import named_parts
from sb3_ext.policies.normalization import normalizer_of
from sb3_ext.policies.offsets import named_spaces
from sb3_ext.runs.agent import Agent
from sb3_ext.runs.environments import Env
from sb3_ext.runs.evaluation import EVALUATION_SEED, uses_action_masks
from sb3_ext.runs.matching import without_huge_bounds
from sb3_ext.runs.normalization import observation_moments, transposed_keys

Parts = dict[Any, np.ndarray]
"""A batch of each part of an observation, by its key. That is ``None`` unless the space is a Dict."""

_MOST, _LEAST = 256, 16
_MOST_SECONDS = 10.0

logger = logging.getLogger("sb3_ext")


def observations_for(agent: Agent) -> tuple[Parts, np.ndarray | None]:
    """Return observations as the env gives them, and action masks if the model takes those."""
    try:
        env = agent.make_env()
    except UsageError as error:
        parts = _without_env(agent, error)
        return parts, _random_masks(agent.model, len(next(iter(parts.values()))))
    with closing(env):
        return _played(agent, env)


def _played(agent: Agent, env: Env) -> tuple[Parts, np.ndarray | None]:
    seen, masks, state, deadline = list[Any](), list[Any](), None, time.monotonic() + _MOST_SECONDS
    observation, _ = env.reset(seed=EVALUATION_SEED)
    while len(seen) < _LEAST or (len(seen) < _MOST and time.monotonic() < deadline):
        seen.append(dict(named_parts(deepcopy(observation))))
        masks += (
            [np.array(env.get_wrapper_attr("action_masks")(), bool).ravel()] if uses_action_masks(agent.model) else []
        )
        legal = {"action_masks": masks[-1]} if masks else {}
        action, state = agent.predict(observation, state, state is None, **legal)
        observation, _, terminated, truncated, _ = env.step(action)
        if terminated or truncated:
            (observation, _), state = env.reset(), None
    spaces_by_key: dict[Any, Any] = dict(named_spaces(agent._pipeline.space))
    rows = {key: [each[key] for each in seen] for key in spaces_by_key}
    parts = {key: np.array(rows[key], each.dtype).reshape(-1, *each.shape) for key, each in spaces_by_key.items()}
    return parts, np.array(masks) if masks else None


def _without_env(agent: Agent, reason: UsageError) -> Parts:
    """The model's own env is not stepped, since that would disturb its training, or the machine behind it."""
    model = agent.model
    replay, rollout = vars(model).get("replay_buffer"), getattr(model, "rollout_buffer", None)
    if is_replayed := isinstance(replay, ReplayBuffer) and replay.size() * replay.n_envs >= _LEAST:
        rows = np.linspace(0, replay.size() - 1, min(replay.size(), _MOST)).astype(int)
        stored = {key: part[rows] for key, part in named_parts(replay.observations)}
    elif rollout is not None and rollout.full and rollout.buffer_size * rollout.n_envs >= _LEAST:
        stored = dict(named_parts(rollout.observations))
    else:
        logger.warning(
            "With no env, the file is checked on observations that are drawn from the model's statistics or its space, "
            "and not on real ones. %s",
            reason,
        )
        stored = _drawn(agent)
    batches = {key: stored[key].reshape(-1, *space.shape or ()) for key, space in named_spaces(model.observation_space)}
    return _as_from_env(agent, {key: part[:: -(-len(part) // _MOST)] for key, part in batches.items()}, is_replayed)


def _drawn(agent: Agent) -> Parts:
    """Return observations as the model takes them."""
    (space := batch_space(without_huge_bounds(agent.model.observation_space), _MOST)).seed(0)
    parts, rng = dict(named_parts(space.sample())), np.random.default_rng(0)
    if (normalizer := normalizer_of(agent.model.policy)) is not None and normalizer.count.all():
        for key, shape in normalizer.shapes.items():
            _, mean, variance = normalizer.statistics(key)
            parts[key] = rng.normal(mean, np.sqrt(variance), (_MOST, len(mean))).reshape(_MOST, *shape)
    for wrapper in agent._pipeline.wrappers:
        if isinstance(wrapper, VecNormalize):
            parts |= {key: rng.normal(size=parts[key].shape) for key in observation_moments(wrapper)}
    return parts


def _as_from_env(agent: Agent, parts: Parts, is_replayed: bool) -> Parts:
    """Undo the ``VecEnv``'s wrappers. Replay holds the observations from before ``VecNormalize``."""
    for wrapper in reversed(agent._pipeline.wrappers):
        if isinstance(wrapper, VecNormalize):
            for key, moments in {}.items() if is_replayed else observation_moments(wrapper).items():
                parts[key] = wrapper._unnormalize_obs(parts[key], moments)
        elif isinstance(wrapper, VecFrameStack):
            for key, stack in frame_stacks(wrapper).items():
                parts[key] = np.split(parts[key], stack.n_stack, stack.stack_dimension)[-1]
        else:
            parts |= {key: parts[key].transpose(0, 2, 3, 1) for key in transposed_keys(wrapper)}
    for key, space in named_spaces(agent._pipeline.space):
        inside = np.clip(parts[key], space.low, space.high) if isinstance(space, spaces.Box) else parts[key]
        parts[key] = inside.astype(space.dtype)
    return parts


def _random_masks(model: Any, count: int) -> np.ndarray | None:
    if not uses_action_masks(model):
        return None
    width, starts = mask_layout(model.action_space)
    masks = np.random.default_rng(0).random((count, width)) < 0.5
    masks[:, starts] |= ~np.logical_or.reduceat(masks, starts, axis=1)
    return masks
