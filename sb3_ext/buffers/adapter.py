"""A common interface to any replay buffer: ours, SB3's or a user's."""

import warnings
from collections.abc import Iterator
from operator import attrgetter, itemgetter
from typing import Any

import numpy as np
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.buffers import DictReplayBuffer, NStepReplayBuffer, ReplayBuffer
from stable_baselines3.common.vec_env import VecNormalize
from torch import Tensor

from sb3_ext._patches import any_foreign
from sb3_ext.buffers import masks, reset_steps, ring
from sb3_ext.buffers.batches import Batch
from sb3_ext.buffers.replay import ExtReplayBuffer
from sb3_ext.functional.observations import map_parts

_PLAIN_CLASSES = (ReplayBuffer, DictReplayBuffer, ExtReplayBuffer)
_OVERRIDABLE = frozenset({"add", "sample", "_get_samples"})
_METHODS = attrgetter(*_OVERRIDABLE)
_BLOCK_ROWS = 256


def is_plain(buffer: ReplayBuffer) -> bool:
    """Return whether the buffer's methods are unmodified, so that its arrays may be used directly."""
    return (
        type(buffer) in _PLAIN_CLASSES
        and not buffer.optimize_memory_usage
        and vars(buffer).keys().isdisjoint(_OVERRIDABLE)
        and not any_foreign(*_METHODS(type(buffer)))
    )


def draw_batch(
    buffer: ReplayBuffer, size: int, gamma: float, normalizer: VecNormalize | None, *, masked: bool = False
) -> tuple[Batch[Any], Any]:
    """Return a batch, and its indices if it is prioritized. A plain buffer gives arrays, and any other tensors."""
    if is_plain(buffer) and isinstance(buffer, ExtReplayBuffer):
        slots, weights = buffer._sample_slots(size)
        batch = buffer._read_transitions(slots, normalizer).as_batch(weights)
        return masks.attach(batch, buffer, slots) if masked else batch, None if weights is None else slots
    if is_plain(buffer):
        windows = ring.gather_windows(buffer, ring.uniform_slots(buffer, size), 1)
        return ring.to_transitions(buffer, windows, gamma, normalizer).as_batch(None), None

    samples: Any = buffer.sample(size, env=normalizer)
    discounts, weights = getattr(samples, "discounts", None), getattr(samples, "weights", None)
    batch = Batch(
        observations=samples.observations,
        actions=samples.actions,
        rewards=samples.rewards.flatten(),
        discounts=(1 - samples.dones.flatten()) * (gamma if discounts is None else discounts.flatten()),
        next_observations=samples.next_observations,
        weights=None if weights is None else weights.flatten(),
    )
    if masked:
        batch = masks.attach(batch, buffer, samples.indices)
    return batch, getattr(samples, "indices", None) if hasattr(buffer, "update_priorities") else None


def has_nothing_to_sample(buffer: Any) -> bool:
    """SB3's ``HerReplayBuffer`` samples only from episodes that have ended, and ours only from what is no reset."""
    if getattr(buffer, "_n_resets", 0):
        return not (buffer._priorities.total if buffer._priorities else reset_steps.count_transitions(buffer))
    return HerReplayBuffer in type(buffer).__mro__ and not buffer.ep_length.any()  # An ABC's check is slow.


def as_array(part: np.ndarray | Tensor) -> np.ndarray:
    return part.detach().cpu().numpy() if isinstance(part, Tensor) else part


def stored_steps(buffer: ReplayBuffer, normalizer: VecNormalize | None) -> Iterator[tuple[Any, ...]]:
    """Yield observations, rewards, ends of episodes and reset flags, oldest first, in blocks of ``(row, env, ...)``."""
    rows = (np.arange(buffer.size()) + buffer.pos * buffer.full) % buffer.buffer_size
    for block in (rows[start : start + _BLOCK_ROWS] for start in range(0, len(rows), _BLOCK_ROWS)):
        observations: Any = map_parts(itemgetter(block), buffer.observations)
        rewards, dones, is_reset = buffer.rewards[block], buffer.dones[block] != 0, getattr(buffer, "_is_reset", None)
        if normalizer is not None:
            observations, rewards = normalizer.normalize_obs(observations), normalizer.normalize_reward(rewards)
        yield observations, rewards, dones, np.zeros_like(dones) if is_reset is None else is_reset[block]


def has_hindsight(buffer: ReplayBuffer) -> bool:
    return isinstance(buffer, HerReplayBuffer) or getattr(buffer, "_hindsight", None) is not None


def describe_goals(buffer: ReplayBuffer) -> str:
    """Describe how a buffer relabels goals, in the same words for ours and SB3's."""
    if isinstance(buffer, HerReplayBuffer):
        strategy, share = buffer.goal_selection_strategy.name.lower(), buffer.her_ratio
    elif isinstance(buffer, ExtReplayBuffer) and buffer._hindsight is not None:
        strategy, share = buffer._hindsight.strategy, buffer._hindsight.share
    else:
        return "no hindsight goals"
    return f"{strategy!r} hindsight goals in {share:.1%} of its samples"


def end_episodes(buffer: ReplayBuffer) -> None:
    """Tell the buffer that the envs were reset in mid-episode, so that n-step returns and hindsight stop there."""
    if hasattr(buffer, "_end_episodes"):
        buffer._end_episodes()
    elif isinstance(buffer, HerReplayBuffer):
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The last trajectory")
            buffer.truncate_last_trajectory()
    elif is_plain(buffer) or (isinstance(buffer, NStepReplayBuffer) and buffer.handle_timeout_termination):
        ring.cut_episodes(buffer)
