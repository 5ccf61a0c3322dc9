"""A limit on the tensors that building a model may allocate, so that a bundle cannot exhaust the memory."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from sb3_ext._errors import UsageError

_FROM_SHAPE = (torch.empty, torch.zeros, torch.ones, torch.rand, torch.randn)
_MIN_COST = 2048  # Each tensor costs at least this, so that very many small layers also exceed the budget.


class TensorBudget(TorchFunctionMode):
    """Raises once the new tensors are far larger than the saved ones, whichever option asks for them."""

    def __init__(self, saved: dict[str, torch.Tensor], n_envs: int, source: str) -> None:
        super().__init__()
        self._source = source
        self._remaining = 4 * sum(max(each.numel(), _MIN_COST) for each in saved.values()) + 2**13 * (n_envs + 128)

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if (shape := _requested_shape(func, args, kwargs or {})) is not None:
            self._remaining -= max(math.prod(shape), _MIN_COST)
            if self._remaining < 0:
                raise UsageError(f"{self._source} is refused: it describes networks far larger than its weights.")
        return func(*args, **kwargs or {})


def _requested_shape(func: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if func is torch.linspace:
        return args[2:3] or [kwargs["steps"]]
    if func is torch.full or func in _FROM_SHAPE:
        first = args[0] if args else kwargs["size"]
        return first if isinstance(first, tuple | list) else args
    return None
