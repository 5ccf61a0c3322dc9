"""One way to use any replay buffer: ours, SB3's, or a user's."""

import warnings
from typing import Any

import numpy as np
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.buffers import DictReplayBuffer, NStepReplayBuffer, ReplayBuffer
from stable_baselines3.common.vec_env import VecNormalize
from torch import Tensor

from sb3_ext.buffers import ring
from sb3_ext.buffers.batches import Batch
from sb3_ext.buffers.replay import ExtReplayBuffer
from sb3_ext.functional.observations import map_parts

_PLAIN_CLASSES = (ReplayBuffer, DictReplayBuffer, ExtReplayBuffer)
_OVERRIDABLE = frozenset({"add", "sample", "_get_samples"})


def is_plain(buffer: ReplayBuffer) -> bool:
    """Whether the buffer's arrays may be used directly, because its methods are known to do nothing more."""
    return (
        type(buffer) in _PLAIN_CLASSES
        and not buffer.optimize_memory_usage
        and vars(buffer).keys().isdisjoint(_OVERRIDABLE)
    )


def draw_batch(buffer: ReplayBuffer, size: int, gamma: float, normalizer: VecNormalize | None) -> Batch[Any]:
    """Sample a batch: of arrays from a plain buffer, and of tensors from any other."""
    if not is_plain(buffer):
        return _from_samples(buffer.sample(size, env=normalizer), gamma)
    return ring.read(
        buffer, ring.uniform_slots(buffer, size), getattr(buffer, "n_steps", 1), gamma, normalizer
    ).as_batch()


def _from_samples(samples: Any, gamma: float) -> Batch[Tensor]:
    discounts = getattr(samples, "discounts", None)
    discounts = (1 - samples.dones.flatten()) * (gamma if discounts is None else discounts.flatten())
    return Batch(samples.observations, samples.actions, samples.rewards.flatten(), discounts, samples.next_observations)


def as_arrays(batch: Batch[Any]) -> Batch[np.ndarray]:
    """The batch as arrays, whichever kind ``draw_batch`` gave."""
    if isinstance(batch.rewards, np.ndarray):
        return batch
    parts: list[Any] = [map_parts(lambda tensor: tensor.detach().cpu().numpy(), field) for field in batch]
    return Batch(*parts)


def end_episodes(buffer: ReplayBuffer) -> None:
    """Tell a buffer that looks along episodes that the envs were reset in the middle of one."""
    if isinstance(buffer, HerReplayBuffer):
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The last trajectory")
            buffer.truncate_last_trajectory()
    elif is_plain(buffer) or (isinstance(buffer, NStepReplayBuffer) and buffer.handle_timeout_termination):
        ring.cut_episodes(buffer)
