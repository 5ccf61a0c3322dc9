"""Building a model without allocating what a bundle only claims to need."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from sb3_ext._errors import UsageError

_FROM_SHAPE = (torch.empty, torch.zeros, torch.ones, torch.rand, torch.randn)
_LEAST_COST = 2048  # So that very many small layers run out too.


class TensorBudget(TorchFunctionMode):
    """Refuses new tensors far beyond those that were saved, whichever option it is that asks for them."""

    def __init__(self, saved: dict[str, torch.Tensor], n_envs: int, source: str) -> None:
        super().__init__()
        self._source = source
        self._left = 4 * sum(max(each.numel(), _LEAST_COST) for each in saved.values()) + 2**13 * (n_envs + 128)

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if (shape := _shape_asked(func, args, kwargs or {})) is not None:
            self._left -= max(math.prod(shape), _LEAST_COST)
            if self._left < 0:
                raise UsageError(f"{self._source} is refused: it describes networks far larger than its weights.")
        return func(*args, **kwargs or {})


def _shape_asked(func: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if func is torch.linspace:
        return args[2:3] or [kwargs["steps"]]
    if func is torch.full or func in _FROM_SHAPE:
        first = args[0] if args else kwargs["size"]
        return first if isinstance(first, tuple | list) else args
    return None
