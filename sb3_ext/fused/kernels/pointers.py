"""Array views of raw addresses. Tables of addresses let one kernel serve networks of any depth."""

from typing import Any

import numba
import numpy as np
from numba.extending import intrinsic

from sb3_ext._jit import helper


@intrinsic  # type: ignore[untyped-decorator]
def _pointer(_: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(signature.return_type))

    return numba.types.CPointer(numba.float32)(address), generate


@helper()
def vector_at(address: int | np.int64, size: int) -> np.ndarray:
    """Return a view of the float32 memory at an address."""
    return numba.carray(_pointer(address), size)  # type: ignore[no-any-return]


@helper()
def matrix_at(address: int | np.int64, rows: int, columns: int) -> np.ndarray:
    return numba.carray(_pointer(address), (rows, columns))  # type: ignore[no-any-return]


@helper()
def element_at(vector: np.ndarray, index: int) -> int:
    """Return the address of an element of a float32 vector, or 0 if that is empty."""
    return np.int64(vector.ctypes.data) + 4 * index if len(vector) else 0  # type: ignore[return-value]


@helper()
def strip_at(matrix: np.ndarray, row: int, column: int) -> tuple[int, int]:
    """Return the address of an element of a matrix, or 0 if that is empty, and the stride of its rows."""
    address = np.int64(matrix.ctypes.data) + row * matrix.strides[0] + column * matrix.strides[1]
    return address if len(matrix) else 0, matrix.strides[0]  # type: ignore[return-value]
