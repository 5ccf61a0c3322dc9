"""Random numbers from torch's generator, drawn as torch draws them, so that a seed means the same on both backends.

Each function returns memory that the next call for the same shape overwrites.
"""

from collections.abc import Callable
from functools import lru_cache, partial

import numpy as np
import torch


@lru_cache(maxsize=16)
def _buffer(shape: tuple[int, ...]) -> tuple[torch.Tensor, np.ndarray]:
    array = np.empty(shape, np.float32)
    with torch.inference_mode(False):
        return torch.from_numpy(array), array


def _draw(fill: Callable[[torch.Tensor], object], shape: tuple[int, ...]) -> np.ndarray:
    tensor, array = _buffer(shape)
    fill(tensor)
    return array


normal = partial(_draw, torch.Tensor.normal_)
uniform = partial(_draw, torch.Tensor.uniform_)
exponential = partial(_draw, torch.Tensor.exponential_)
