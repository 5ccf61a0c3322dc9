"""The guard against silent broadcasting."""

from torch import Tensor


def require_same_shape(*tensors: Tensor) -> None:
    """Refuse tensors of different shapes: ``(B,)`` with ``(B, 1)`` broadcasts to a wrong loss that still trains."""
    if any(tensor.shape != tensors[0].shape for tensor in tensors):
        raise ValueError(f"expected tensors of one shape, got {[tuple(tensor.shape) for tensor in tensors]}")
