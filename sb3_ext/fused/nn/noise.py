"""Random numbers from torch's generator, drawn as torch draws them, so that a seed means the same on both backends.

Each function returns memory that the next call for the same shape overwrites.
"""

from functools import lru_cache

import numpy as np
import torch


@lru_cache(maxsize=16)
def _room(shape: tuple[int, ...]) -> tuple[torch.Tensor, np.ndarray]:
    array = np.empty(shape, np.float32)
    with torch.inference_mode(False):
        return torch.from_numpy(array), array


def normal(shape: tuple[int, ...]) -> np.ndarray:
    tensor, array = _room(shape)
    tensor.normal_()
    return array


def uniform(shape: tuple[int, ...]) -> np.ndarray:
    tensor, array = _room(shape)
    tensor.uniform_()
    return array


def exponential(shape: tuple[int, ...]) -> np.ndarray:
    tensor, array = _room(shape)
    tensor.exponential_()
    return array
