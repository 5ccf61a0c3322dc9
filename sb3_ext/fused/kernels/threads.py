"""Limiting the threads of SciPy's BLAS, which the kernels call. On few cores, its pool competes with torch's."""

from contextlib import AbstractContextManager
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

import torch
from threadpoolctl import ThreadpoolController

# Below this many multiplications in a product, a second thread gains little, and costs much on shared cores.
_MIN_THREADED_PRODUCT = 1 << 26


@cache
def _blas() -> Any:
    import_module("scipy.linalg")
    libraries = ThreadpoolController().select(user_api="blas")
    paths = [library["filepath"] for library in libraries.info()]
    # Where SciPy has a copy of its own, NumPy's is left alone: the user's environment may need it.
    own = [path for path in paths if any(folder.startswith("scipy") for folder in Path(path).parts[-3:-1])]
    return libraries.select(filepath=own or paths)


def limit_blas_threads(largest_product: int) -> AbstractContextManager[Any]:
    """Within the block, BLAS uses one thread, or as many as torch does if the products are large."""
    count = torch.get_num_threads() if largest_product >= _MIN_THREADED_PRODUCT else 1
    return _blas().limit(limits=count)  # type: ignore[no-any-return]
