"""The action masks of a replay buffer's transitions."""

from typing import Any

import numpy as np

from sb3_ext.buffers import ring
from sb3_ext.buffers.batches import Batch
from sb3_ext.functional.masks import categorical_bias


def allocate(buffer: Any, width: int) -> None:
    """Allocate the buffer's array for the masks before and after each step, unless it already has one."""
    if buffer._masks is None:
        if buffer.size():
            raise ValueError("use_action_masks=True cannot train on a replay buffer that was filled without masks.")
        buffer._masks = np.zeros((buffer.buffer_size, buffer.n_envs, 2, width), bool)


def record(buffer: Any, before: np.ndarray, after: np.ndarray) -> None:
    """Store the masks of the newest row."""
    row = buffer._masks[buffer.pos - 1]
    row[:, 0], row[:, 1] = before, after


def attach(batch: Batch[Any], buffer: Any, slots: np.ndarray, n_steps: int | None = None) -> Batch[Any]:
    """Return the batch with its masks. A sample that would bootstrap from a state of unknown mask gets weight 0."""
    lasts = ring.find_windows(buffer, slots, n_steps or buffer.n_steps)[2]
    before, after = ring.take(buffer._masks, slots)[:, 0], ring.take(buffer._masks, lasts)[:, 1]
    unknown, weights = ~after.any(axis=1), batch.weights
    if (unusable := unknown & (buffer.timeouts.take(lasts) != 0)).any():
        weights = (~unusable).astype(np.float32) * (1 if weights is None else np.asarray(weights.tolist(), np.float32))
    after[unknown] = True
    return batch._replace(weights=weights, mask_bias=categorical_bias(before), next_mask_bias=categorical_bias(after))
