import pytest

from sb3_ext._jit import compile_kernels


@pytest.fixture(autouse=True, scope="module")
def _compiled_kernels():
    """Many of these tests call kernels directly, with no engine to compile them first."""
    compile_kernels()
