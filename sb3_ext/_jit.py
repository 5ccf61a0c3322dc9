"""Compiling kernels: once for all shapes, cached on disk, and only when a model turns out to need them."""

import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

import numba
from numba.core import event

_Function = TypeVar("_Function", bound=Callable[..., Any])

# `fastmath=True` would let LLVM assume that nothing is NaN, and delete the checks. These two only allow vectorising.
_VECTORISING = frozenset({"contract", "reassoc"})
_pending: list[tuple[Any, str]] = []


def _options(reorder: bool) -> dict[str, Any]:
    return {"error_model": "numpy", "fastmath": set(_VECTORISING) if reorder else {"contract"}}


def kernel(signature: str, *, reorder: bool = False, checked: bool = False) -> Callable[[_Function], _Function]:
    """Mark a function for ``compile_kernels``. After that, arguments of any other type are refused.

    :param reorder: let sums be taken in any order, which vectorises them
    :param checked: check every index; for kernels whose indices come from data
    """

    def decorate(function: _Function) -> _Function:
        dispatcher = numba.njit(boundscheck=checked, no_cfunc_wrapper=True, **_options(reorder))(function)
        _pending.append((dispatcher, signature))
        return cast(_Function, dispatcher)

    return decorate


def helper(*, reorder: bool = False) -> Callable[[_Function], _Function]:
    """Mark a function that only kernels call. It checks no index."""
    options = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "forceinline": True, **_options(reorder)}
    return cast(Callable[[_Function], _Function], numba.njit(**options))


class _Notice(event.Listener):  # type: ignore[misc]
    given = False

    def on_start(self, _: Any) -> None:
        if not self.given:
            print("sb3-ext: compiling CPU kernels. This takes some seconds, and is cached.", file=sys.stderr)
        self.given = True

    def on_end(self, _: Any) -> None:
        pass


def compile_kernels() -> None:
    """Load or compile the kernels of the modules imported so far."""
    if numba.config.DISABLE_JIT:
        return
    with event.install_listener("numba:compile", _Notice()):
        for dispatcher, signature in _pending[:]:
            _compile(dispatcher, signature)
            dispatcher.disable_compile()
            with suppress(ValueError):  # Another thread came first.
                _pending.remove((dispatcher, signature))


def _compile(dispatcher: Any, signature: str) -> None:
    with suppress(RuntimeError):  # Neither the install nor the user's cache folder is writable.
        dispatcher.enable_caching()
    try:
        dispatcher.compile(signature)
    except Exception:  # A damaged cache file raises whatever unpickling it does.
        if not dispatcher.signatures:  # Otherwise only the saving failed.
            dispatcher.recompile()  # Empties the cache.
            dispatcher.compile(signature)
