"""Choosing between the torch backend and the fused one, and choosing again when the model changes."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal, TypeAlias

import torch

from sb3_ext._errors import OptionError
from sb3_ext.fused import NoGain, Unsupported, build_engine

Backend: TypeAlias = Literal["auto", "torch", "fused"]

RARE_CHECK_INTERVAL = 32
_NOTICE = (
    "%s uses the torch backend, because %s. To use the faster fused backend, %s. To hide this notice, pass "
    "backend='torch'."
)

logger = logging.getLogger("sb3_ext")


def device_for(backend: Backend, asked: torch.device | str) -> torch.device | str:
    """To SB3, ``"auto"`` means a GPU if there is one, but the fused backend runs only on the CPU."""
    return "cpu" if backend == "fused" and asked == "auto" else asked


class BackendChoice:
    """Holds a model's fused engine for as long as that matches the model, or else the reason for using torch."""

    def __init__(self) -> None:
        self.engine: Any = None
        self.reason = ""
        self._asked: Backend | None = None
        self.checks_rarely = False
        self._unchecked_calls = 0
        self._logged_reasons: set[str] = set()

    def __reduce__(self) -> tuple[Any, ...]:
        # An engine holds the addresses of the original's weights, so a copied model must build its own.
        return type(self), ()

    def reconsider(self) -> None:
        """Make the next ``resolve`` examine the model in full, to find removed obstacles and patched classes."""
        self._asked = None

    @contextmanager
    def checking_rarely(self, rarely: bool) -> Iterator[None]:
        """While no user's callback or subclass runs, only an env could change the model, so it is seldom examined."""
        before, self.checks_rarely, self._unchecked_calls = self.checks_rarely, rarely, 0
        try:
            yield
        finally:
            self.checks_rarely, self._unchecked_calls = before, 0

    def examine(self, model: Any) -> Any:
        """Do what ``resolve`` does, and look for changes even if that is not due."""
        self._unchecked_calls = 0
        return self.resolve(model, acting=False)

    def resolve(self, model: Any, acting: bool) -> Any:
        """Return the fused engine to use, or ``None`` for torch.

        :param acting: look only for the changes that affect choosing actions, which is quicker
        """
        if (asked := model.backend) == self._asked:
            if self._unchecked_calls:
                self._unchecked_calls -= 1
                return self.engine
            if self.checks_rarely:
                self._unchecked_calls, acting = RARE_CHECK_INTERVAL - 1, False
            if self.engine is None or self.engine.is_current(acting):
                return self.engine
        earlier = self.engine
        self.engine, self._asked, self.reason = None, None, "backend='torch' was asked for"
        if asked != "torch":
            try:
                self.engine, self.reason = build_engine(model), "the policy is made of plain MLPs on the CPU"
            except Unsupported as obstacle:
                self.reason = str(obstacle)
                if asked == "fused":
                    message = f"backend='fused' cannot be used: {obstacle}. Use 'auto' or 'torch'."
                    raise OptionError(message) from obstacle.__cause__
                if not isinstance(obstacle, NoGain) and self.reason not in self._logged_reasons:
                    self._logged_reasons.add(self.reason)
                    logger.warning(_NOTICE, type(model).__name__, obstacle, obstacle.cure)
        if earlier is not None and self.engine is not None and earlier.can_replace(self.engine):
            self.engine = earlier
        self._asked = asked
        return self.engine
