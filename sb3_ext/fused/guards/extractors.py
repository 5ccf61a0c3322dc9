"""Establishing that a user's features extractor only applies some of its submodules in turn.

Tracing would miss what ``forward`` does besides, such as counting calls or branching on ``self.training``. So its
bytecode is read: it may only load submodules and local variables, call, and return.
"""

import dis
import inspect
from types import SimpleNamespace
from typing import Any

from torch import nn

from sb3_ext.fused.errors import Unsupported
from sb3_ext.fused.guards import allowlist
from sb3_ext.fused.guards.watch import Watch

# The names of these instructions have suffixes in some versions of Python.
_ALLOWED = (
    "RESUME",
    "NOP",
    "LOAD_FAST",
    "STORE_FAST",
    "LOAD_ATTR",
    "LOAD_METHOD",
    "PUSH_NULL",
    "PRECALL",
    "RETURN_VALUE",
)
_CALLS = ("CALL", "CALL_FUNCTION", "CALL_METHOD")
_MAY_OVERRIDE = ("__init__", "forward", "extra_repr")
_CURE = "let forward(self, observations) only return the output of one nn.Sequential"


def applied_modules(extractor: nn.Module, watch: Watch) -> list[nn.Module]:
    """Return the submodules that ``forward`` applies, in order, or raise ``Unsupported``."""
    cls = type(extractor)
    overridden = [name for name in _methods(extractor) if name not in _MAY_OVERRIDE and hasattr(nn.Module, name)]
    if overridden or "forward" in vars(extractor):
        raise Unsupported(f"{cls.__name__}.{(overridden or ['forward'])[0]} is overridden", "remove the override")
    allowlist.watch_module(extractor, "the extractor", watch)
    watch.length(vars(extractor))
    if (names := _applied_names(inspect.getattr_static(cls, "forward"), extractor)) is None:
        raise Unsupported(f"{cls.__name__}.forward does more than apply the extractor's layers in turn", _CURE)
    return [getattr(extractor, name) for name in names]


def _methods(extractor: nn.Module) -> list[str]:
    """Return the names of the methods that the extractor or its classes, other than ``nn.Module``, define."""
    owners = [extractor, *(base for base in type(extractor).__mro__ if base not in nn.Module.__mro__)]
    return [name for owner in owners for name, value in vars(owner).items() if inspect.isroutine(value)]


def _applied_names(forward: Any, extractor: nn.Module) -> list[str] | None:
    if not inspect.isfunction(forward):
        return None
    code = forward.__code__
    if not all(each.opname.startswith(_ALLOWED) or each.opname in _CALLS for each in dis.get_instructions(code)):
        return None
    if not all(getattr(extractor, name, None) is extractor._modules.get(name, code) for name in code.co_names):
        return None
    # Such code can do nothing but pass values between the stand-ins, so running it shows all that it ever does.
    calls: list[tuple[str, ...]] = []

    def stand_in(name: str) -> Any:
        return lambda earlier: calls.append((*earlier, name)) or calls[-1]  # type: ignore[func-returns-value]

    try:
        chain = forward(SimpleNamespace(**{name: stand_in(name) for name in code.co_names}), ())
    except (AttributeError, TypeError):
        return None
    is_one_chain = type(chain) is tuple and calls == [chain[: length + 1] for length in range(len(chain))]
    return list(chain) if is_one_chain and not forward.__defaults__ and not forward.__kwdefaults__ else None
