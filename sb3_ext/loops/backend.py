"""Choosing between the torch backend and the fused one, and choosing again when the model changes."""

from collections.abc import Callable
from typing import Any, Generic, Literal, TypeAlias, TypeVar

import torch

from sb3_ext._errors import OptionError
from sb3_ext.fused import FusedTwin, Unsupported

Backend: TypeAlias = Literal["auto", "torch", "fused"]

_Twin = TypeVar("_Twin", bound=FusedTwin)
_UNATTENDED_INTERVAL = 32


def device_for(backend: Backend, asked: torch.device | str) -> torch.device | str:
    """To SB3, ``"auto"`` means a GPU if there is one, where the fused backend cannot run."""
    return "cpu" if backend == "fused" and asked == "auto" else asked


class BackendChoice(Generic[_Twin]):
    """Holds a model's fused twin while that still matches the model, or else the reason for having none."""

    def __init__(self) -> None:
        self.twin: _Twin | None = None
        self.reason = ""
        self._asked: Backend | None = None
        self.unattended = False
        """Set while the model runs with no callback and no subclass, when only an env could change the model."""
        self._calls = 0

    def __reduce__(self) -> tuple[Any, ...]:
        # A twin holds the addresses of the original's weights, so a copied model must make its own.
        return type(self), ()

    def reconsider(self) -> None:
        """Have the next ``resolve`` examine the model in full: for obstacles that are gone, and for patched classes."""
        self._asked = None

    def resolve(self, asked: Backend, build: Callable[[], _Twin], *, acting: bool = False) -> _Twin | None:
        """The twin to use, or ``None`` for torch.

        :param acting: look only for the changes that bear on choosing actions, which is quicker
        """
        if asked == self._asked:
            if self.unattended:
                self._calls, acting = self._calls + 1, False
                if self._calls % _UNATTENDED_INTERVAL:
                    return self.twin
            if self.twin is None or self.twin.is_current(acting):
                return self.twin
        self.twin, self._asked, self.reason = None, None, "backend='torch' was asked for"
        if asked != "torch":
            try:
                self.twin, self.reason = build(), "the policy is made of plain MLPs on the CPU"
            except Unsupported as obstacle:
                self.reason = str(obstacle)
                if asked == "fused":
                    raise OptionError(f"backend='fused' cannot be used: {obstacle}. Use 'auto' or 'torch'.") from None
        self._asked = asked
        return self.twin
