"""Numba kernels are compiled once for all shapes, cached on disk, and loaded only when a model needs them."""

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

    :param reorder: allow sums to be reordered, so that they can be vectorised
    :param checked: check the bounds of every index, which a kernel needs if its indices come from data
    """

    def decorate(function: _Function) -> _Function:
        dispatcher = numba.njit(boundscheck=checked, no_cfunc_wrapper=True, **_options(reorder))(function)
        _pending.append((dispatcher, signature))
        return cast(_Function, dispatcher)

    return decorate


def helper(*, reorder: bool = False) -> Callable[[_Function], _Function]:
    """Mark a function that only kernels call. It is inlined, and does no bounds checks."""
    options = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "forceinline": True, **_options(reorder)}
    return cast(Callable[[_Function], _Function], numba.njit(**options))


class _CompileNotice(event.Listener):  # type: ignore[misc]
    was_shown = False

    def on_start(self, _: Any) -> None:
        if not self.was_shown:
            print("sb3-ext: compiling CPU kernels. This takes some seconds, and is cached.", file=sys.stderr)
        self.was_shown = True

    def on_end(self, _: Any) -> None:
        pass


def compile_kernels() -> None:
    """Load or compile the kernels of the modules imported so far."""
    if numba.config.DISABLE_JIT:
        return
    with event.install_listener("numba:compile", _CompileNotice()):
        for dispatcher, signature in _pending[:]:
            _compile(dispatcher, signature)
            dispatcher.disable_compile()
            with suppress(ValueError):  # Another thread has already removed it.
                _pending.remove((dispatcher, signature))


def _compile(dispatcher: Any, signature: str) -> None:
    with suppress(RuntimeError):  # Neither the install nor the user's cache folder is writable.
        dispatcher.enable_caching()
    try:
        dispatcher.compile(signature)
    except Exception:  # Unpickling a damaged cache file can raise any exception.
        if not dispatcher.signatures:  # Otherwise only the saving failed.
            dispatcher.recompile()  # This empties the cache.
            dispatcher.compile(signature)
