"""The threads of SciPy's BLAS, which the kernels call. Its pool is not torch's, and on few cores the two fight."""

from contextlib import AbstractContextManager
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

import torch
from threadpoolctl import ThreadpoolController

# Multiplications in one product. Below this a second thread gains little, and costs much if the cores are shared.
_WORTH_THREADS = 1 << 26


@cache
def _blas() -> Any:
    import_module("scipy.linalg")
    libraries = ThreadpoolController().select(user_api="blas")
    paths = [library["filepath"] for library in libraries.info()]
    # Where SciPy has a copy of its own, NumPy's is left alone: the user's environment may need it.
    own = [path for path in paths if any(folder.startswith("scipy") for folder in Path(path).parts[-3:-1])]
    return libraries.select(filepath=own or paths)


def limited_for(largest_product: int) -> AbstractContextManager[Any]:
    """One thread within the block, or torch's number of them if the products are large."""
    limit: AbstractContextManager[Any] = _blas().limit(
        limits=torch.get_num_threads() if largest_product >= _WORTH_THREADS else 1
    )
    return limit
