"""Predicting in one thread while another thread trains the model or predicts with it.

A policy keeps state between the steps of a call: its training mode, its noise, its last action distribution and the
hook that masks actions. So only one thread uses it at a time, and any other uses a copy that shares its weights.
"""

import copy
import itertools
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.distributions import Distribution
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

_SAMPLING = frozenset(
    {torch.bernoulli, torch.multinomial, torch.normal, torch.rand, torch.randint, torch.randn}
    | {Tensor.bernoulli, Tensor.exponential_, Tensor.multinomial, Tensor.normal_, Tensor.uniform_}
)


class PolicyLock:
    """A re-entrant lock, so that a callback may predict. A copied or unpickled model gets a new one."""

    def __init__(self) -> None:
        self.lock, self.copies = threading.RLock(), itertools.count()
        self._trainer = threading.current_thread()  # Until the first `learn`, it is the thread that made the model.

    @contextmanager
    def training(self) -> Iterator[None]:
        with self.lock:
            self._trainer = threading.current_thread()
            yield

    def has_other_trainer(self) -> bool:
        """Return whether another thread may go on to train the model."""
        return self._trainer is not threading.current_thread() and self._trainer.is_alive()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), ()


def predict_with_copy(model: Any, *arguments: Any) -> tuple[np.ndarray, Any]:
    """Call ``_predict`` on a copy of the model that runs on torch and has random generators of its own."""
    copies: dict[int, Any] = {}
    state = {name: _copy_modules(value, copies) for name, value in vars(model).copy().items()}
    rng = np.random.default_rng(None if model.seed is None else [model.seed, next(model._policy_lock.copies)])
    space = copy.copy(model.action_space)
    space.seed(int(rng.integers(2**63)))
    other = object.__new__(type(model))
    other.__setstate__(state | {"backend": "torch", "action_space": space, "_exploration_rng": rng})
    with _OwnGenerator(model.device, int(rng.integers(2**63))):
        return other._predict(*arguments)  # type: ignore[no-any-return]


def _copy_modules(value: Any, copies: dict[int, Any]) -> Any:
    """Copy a module and its submodules, but no tensor. ``deepcopy`` fails on a module that another thread changes."""
    if isinstance(value, Distribution):
        return copy.copy(value)
    if not isinstance(value, nn.Module) or isinstance(value, torch.jit.ScriptModule):
        return value
    if id(value) not in copies:
        module = copies[id(value)] = object.__new__(type(value))
        for name, member in vars(value).copy().items():
            if name == "_modules":
                member = {key: _copy_modules(child, copies) for key, child in member.copy().items()}
            elif isinstance(member, dict):
                member = member.copy()
            elif isinstance(member, partial) and member.args and member.args[0] is value:
                member = partial(member.func, module, *member.args[1:], **member.keywords)
            vars(module)[name] = _copy_modules(member, copies)
    return copies[id(value)]


class _OwnGenerator(TorchFunctionMode):
    """Within the block, this thread's random numbers leave torch's global generator as it is."""

    def __init__(self, device: torch.device, seed: int) -> None:
        super().__init__()
        self._generator = torch.Generator(device).manual_seed(seed)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in _SAMPLING and kwargs.get("generator") is None:
            kwargs = {**kwargs, "generator": self._generator}
        return func(*args, **kwargs)
