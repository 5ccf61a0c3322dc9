"""Numba kernels are compiled once for all shapes, cached on disk, and loaded only when a model needs them."""

import hashlib
import io
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core import event
from numba.core.caching import IndexDataCacheFile
from numba.core.compiler_lock import global_compiler_lock
from numba.core.runtime import rtsys

_Function = TypeVar("_Function", bound=Callable[..., Any])

# `fastmath=True` would let LLVM assume that nothing is NaN, and delete the checks. These two only allow vectorising.
_VECTORISING = frozenset({"contract", "reassoc"})
_CHECKSUM_SIZE = hashlib.sha256().digest_size
_pending: list[tuple[Any, str]] = []


def numba_options(reorder: bool = False) -> dict[str, Any]:
    return {"error_model": "numpy", "fastmath": set(_VECTORISING) if reorder else {"contract"}}


def kernel(
    signature: str, *, reorder: bool = False, checked: bool = False, nogil: bool = False
) -> Callable[[_Function], _Function]:
    """Mark a function for ``compile_kernels``. After that, arguments of any other type are refused.

    :param reorder: allow sums to be reordered, so that they can be vectorised. A loop that sums should store nothing,
        since LLVM would choose between two orders by how close the arrays happen to lie in memory.
    :param checked: check the bounds of every index, which a kernel needs if its indices come from data
    """

    def decorate(function: _Function) -> _Function:
        dispatcher = numba.njit(boundscheck=checked, nogil=nogil, no_cfunc_wrapper=True, **numba_options(reorder))(
            function
        )
        _pending.append((dispatcher, signature))
        return cast(_Function, dispatcher)

    return decorate


def helper(*, reorder: bool = False, inline: bool = True) -> Callable[[_Function], _Function]:
    """Mark a function that only kernels call. It does no bounds checks."""
    options = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "forceinline": inline, **numba_options(reorder)}
    return cast(Callable[[_Function], _Function], numba.njit(**options))


class _CompileNotice(event.Listener):  # type: ignore[misc]
    was_shown = False

    def on_start(self, _: Any) -> None:
        if not self.was_shown:
            print("sb3-ext: compiling CPU kernels. This takes some seconds, and is cached.", file=sys.stderr)
        self.was_shown = True

    def on_end(self, _: Any) -> None:
        pass


_NOTICE = _CompileNotice()


def compile_kernels() -> None:
    """Load or compile the kernels of the modules imported so far."""
    if numba.config.DISABLE_JIT:
        return
    for dispatcher, signature in _pending[:]:
        compile_kernel(dispatcher, signature)
        with suppress(ValueError):  # Another thread has already removed it.
            _pending.remove((dispatcher, signature))


def compile_kernel(dispatcher: Any, signature: str) -> None:
    with global_compiler_lock, event.install_listener("numba:compile", _NOTICE):
        if not dispatcher.signatures:
            _compile(dispatcher, signature)
        dispatcher.disable_compile()


@cache
def _shared_source_stamp() -> str:
    """Numba notices a change to a kernel's own file, but not to the code from other files that is compiled into it."""
    package = Path(__file__).parent
    paths = [Path(__file__), package / "fused/graph/entry.py", *sorted(package.glob("fused/kernels/*.py"))]
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()


def _load(files: Any, signature: Any, context: Any) -> Any:
    """Numba's own method first imports all that compiling needs, which takes longer than loading every kernel."""
    rtsys.initialize(context)
    return files._load_overload(signature, context)


def _compile(dispatcher: Any, signature: str) -> None:
    with suppress(RuntimeError, OSError):  # No cache folder is writable, or the install has no source files.
        shared_stamp = _shared_source_stamp()
        dispatcher.enable_caching()
        files, names = dispatcher._cache, dispatcher._cache._impl
        stamp = names.locator.get_source_stamp(), shared_stamp
        files._cache_file = _CheckedFiles(files.cache_path, names.filename_base, stamp)
        files.load_overload = partial(_load, files)
    try:
        dispatcher.compile(signature)
    except Exception:  # An intact cache file may name a module that has since moved.
        if not dispatcher.signatures:  # Otherwise only the saving failed.
            dispatcher.recompile()  # This empties the cache.
            dispatcher.compile(signature)


class _CheckedFiles(IndexDataCacheFile):  # type: ignore[misc]
    """Ends each file with a checksum, which unpickling ignores. A file that fails it counts as missing.

    Numba runs whatever machine code a cached file holds, so damage would otherwise be a crash or a wrong result.
    """

    _key: Any = None  # Numba's compiler lock keeps other threads out while this is in use.

    def load(self, key: Any) -> Any:
        self._key = key
        return super().load(key)

    def save(self, key: Any, data: Any) -> None:
        self._key = key
        with suppress(OSError):  # The cache is read-only or full, and the kernel works without it.
            super().save(key, data)

    def _load_index(self) -> Any:
        return super()._load_index() if self._is_intact(self._index_path) else {}

    def _load_data(self, name: str) -> Any:
        return super()._load_data(name) if self._is_intact(self._data_path(name)) else None

    @contextmanager
    def _open_for_write(self, path: str) -> Iterator[io.BytesIO]:
        yield (content := io.BytesIO())
        with super()._open_for_write(path) as stream:
            stream.write(content.getvalue() + self._checksum(path, content.getvalue()))

    def _is_intact(self, path: str) -> bool:
        with suppress(OSError):
            content = Path(path).read_bytes()
            return content[-_CHECKSUM_SIZE:] == self._checksum(path, content[:-_CHECKSUM_SIZE])
        return False

    def _checksum(self, path: str, content: bytes) -> bytes:
        """Cover what the file is for too, since it may be whole and yet hold another kernel, or another CPU's."""
        purpose = Path(path).name, self._version, self._source_stamp, path != self._index_path and self._key
        return hashlib.sha256(repr(purpose).encode() + content).digest()
