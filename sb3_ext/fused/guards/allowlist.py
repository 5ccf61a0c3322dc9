"""The allowlist: an object is fused only if it is known to do what the kernels do. Checks also add to a ``Watch``."""

from collections.abc import Collection
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules import module as torch_module

from sb3_ext._patches import is_foreign
from sb3_ext.fused.errors import Unsupported
from sb3_ext.fused.guards.watch import Watch
from sb3_ext.policies.normalization import plain_class
from sb3_ext.policies.offsets import Offsets

_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")


def require_stock(obj: Any, classes: Collection[type], what: str, watch: Watch, cure: str | None = None) -> None:
    """Require that the object is of exactly one of the classes, and that none of its methods has been replaced."""
    cls = plain_class(obj)
    if cls not in classes:
        names = ", ".join(dict.fromkeys(each.__name__ for each in classes))
        raise Unsupported(f"{what} is a {cls.__name__}, which has no fused form", cure or f"use one of these: {names}")
    patched = [name for name, value in vars(obj).items() if _shadows_method(cls, name, value)]
    for base in type(obj).__mro__:
        if base not in (object, nn.Module):
            patched += [name for name, value in vars(base).items() if is_foreign(value)]
    if patched:
        raise Unsupported(f"{cls.__name__}.{patched[0]} is overridden", "remove the override")
    watch.length(vars(obj))
    watch.entries(vars(obj), *(name for name, value in vars(obj).items() if Offsets.installed(value)))


def _shadows_method(cls: type, name: str, value: Any) -> bool:
    return callable(value) and not isinstance(value, type) and hasattr(cls, name) and not Offsets.installed(value)


def require_module(obj: nn.Module, classes: Collection[type], what: str, watch: Watch, cure: str | None = None) -> None:
    require_stock(obj, classes, what, watch, cure)
    watch_module(obj, what, watch)


def watch_module(obj: nn.Module, what: str, watch: Watch) -> None:
    """Require that the module has no hooks, and watch that it keeps its submodules and parameters."""
    require_no_hooks([getattr(obj, name) for name in _HOOKS], f"{what} has a hook", watch)
    if obj._parameters:
        watch.contents(obj._parameters)
    if obj._modules or isinstance(obj, nn.Sequential):
        watch.contents(obj._modules)


def require_no_global_hooks(watch: Watch) -> None:
    registries = [getattr(torch_module, f"_global{name}") for name in _HOOKS]
    require_no_hooks(registries, "there is a hook on all modules", watch)


def require_no_hooks(registries: list[Any], reason: str, watch: Watch) -> None:
    if any(registries):
        raise Unsupported(reason, "remove the hook")
    watch.no_hooks(registries)


def address(tensor: Tensor, shape: tuple[int, ...], watch: Watch) -> int:
    """Return the tensor's address for a kernel. It must be contiguous float32 of this shape, on the CPU."""
    if tensor.device.type != "cpu":
        raise Unsupported(f"the model is on {tensor.device}, not the CPU")
    if tensor.dtype != torch.float32:
        raise Unsupported(f"the weights are {tensor.dtype}, not float32", "call model.policy.float()")
    if type(tensor) not in (Tensor, nn.Parameter) or tensor.layout != torch.strided or not tensor.is_contiguous():
        raise Unsupported("a weight is not a plain contiguous tensor")
    if tensor.shape != shape:
        raise Unsupported(f"a tensor has the shape {tuple(tensor.shape)} where {shape} is needed")
    return watch.address(tensor)
