"""A torch optimiser's step, taken by a kernel on that optimiser's own state and with its present settings."""

import math
from collections.abc import Sequence
from functools import partial
from operator import attrgetter, getitem, is_, itemgetter
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.sb2_compat.rmsprop_tf_like import RMSpropTFLike
from torch import Tensor, nn
from torch.optim import Adam, AdamW, RMSprop
from torch.optim.optimizer import _global_optimizer_post_hooks, _global_optimizer_pre_hooks

from sb3_ext.fused.errors import Unsupported
from sb3_ext.fused.graph.capture import Graph, Scalar
from sb3_ext.fused.guards import allowlist
from sb3_ext.fused.guards.watch import Watch, has_hook
from sb3_ext.fused.kernels import optimizers
from sb3_ext.fused.nn.layers import Trainable
from sb3_ext.fused.nn.operations import ELEMENT_WORK

_UNSUPPORTED_FLAGS = ("amsgrad", "maximize", "capturable", "differentiable")
_UNTIE = "give each network layers of its own"
_GRAD = attrgetter("grad")
_ADAM_SETTINGS = itemgetter("lr", "eps", "weight_decay", "decoupled_weight_decay")
_RMSPROP_SETTINGS = itemgetter("lr", "alpha", "momentum", "eps", "weight_decay")


class Optimizer:
    """Building one changes nothing in the model: state and ``.grad`` appear at the first step, as under torch."""

    def __init__(
        self,
        optimizer: torch.optim.Optimizer,
        parameters: list[Trainable],
        watch: Watch,
        idle: Sequence[Trainable] = (),
    ) -> None:
        """:param idle: parameters that the optimiser may hold too, but that get no gradient from its loss"""
        if hasattr(vars(optimizer).get("step"), "_wrapped_by_lr_sched"):
            raise Unsupported("the optimiser has one of torch's schedulers", "pass a schedule as learning_rate instead")
        allowlist.require_stock(optimizer, (Adam, AdamW, RMSprop, RMSpropTFLike), "the optimiser", watch)
        hooks = [optimizer._optimizer_step_pre_hooks, optimizer._optimizer_step_post_hooks]
        hooks += [_global_optimizer_pre_hooks, _global_optimizer_post_hooks]
        allowlist.require_no_hooks(hooks, "the optimiser has a hook", watch)
        watch.entries(vars(optimizer), "param_groups", "state")
        watch.contents(optimizer.param_groups)
        for group in optimizer.param_groups:
            if flags := [flag for flag in _UNSUPPORTED_FLAGS if group.get(flag)]:
                raise Unsupported(f"the optimiser has {flags[0]}=True", "leave that option out")
            watch.entries(group, "params", "momentum", "centered", *_UNSUPPORTED_FLAGS)
            watch.length(group["params"])

        self._optimizer = optimizer
        self._weights = [parameter.weight for parameter in parameters]
        self._gradients = [parameter.gradient for parameter in parameters]
        if any(has_hook(weight) or not weight.requires_grad for weight in self._weights):
            raise Unsupported("a parameter is frozen, or has a hook", "unfreeze it, or remove the hook")
        skipped = {id(each.weight) for each in idle}
        held = [weight for group in optimizer.param_groups for weight in group["params"] if id(weight) not in skipped]
        if sorted(map(id, held)) != sorted(map(id, self._weights)) or len(set(map(id, held))) < len(held):
            raise Unsupported(
                "the optimiser does not hold each of the network's parameters exactly once",
                "remove any unused or repeated layers",
            )
        for weight in held:
            for name, state in optimizer.state.get(weight, {}).items():
                if isinstance(state, Tensor):
                    allowlist.address(state, () if name == "step" else weight.shape, Watch())
        if not watch.trained(self._weights):
            raise Unsupported("two optimisers train the same weights", _UNTIE)
        self._watch, self._is_bound = watch, False
        self._like_tensorflow, self._new_steps = isinstance(optimizer, RMSpropTFLike), np.zeros(1, np.float32)

    def _bind(self) -> None:
        """Find or create the optimiser's state, and watch its memory, which ``load_state_dict`` would move."""
        watch = self._watch
        gradients = dict(zip(self._weights, self._gradients, strict=True))
        self._groups = []
        for group in self._optimizer.param_groups:
            rows = [
                self._row(weight, gradients[weight], group, watch) for weight in group["params"] if weight in gradients
            ]
            self._groups.append((group, np.array(rows, np.int64).reshape(-1, optimizers.MOMENTUM + 1)))
        # Callbacks may log `.grad`. It gets an alias, so that rebinding `.grad.data` cannot free the kernels' memory.
        expose = partial(_expose_gradients, self._weights, [gradient.detach() for gradient in self._gradients])
        expose()
        watch.repair(expose)
        self._table = np.concatenate([table for _, table in self._groups])
        watch.contents(self._optimizer.state)
        self._is_bound = True

    def _row(self, weight: Tensor, gradient: Tensor, group: dict[str, Any], watch: Watch) -> list[int]:
        state, like_tensorflow = self._optimizer.state[weight], self._like_tensorflow
        names: tuple[str | None, ...] = ("exp_avg", "exp_avg_sq", None)
        if not isinstance(self._optimizer, Adam):
            names = ("grad_avg" if group["centered"] else None, "square_avg")
            names += ("momentum_buffer" if group["momentum"] > 0 else None,)
        state.setdefault("step", 0 if like_tensorflow else torch.zeros((), dtype=torch.float32, device="cpu"))
        for name in filter(None, names):
            state.setdefault(name, torch.full_like(gradient, float(like_tensorflow and name == "square_avg")))
        watch.entries(state, *names, None if like_tensorflow else "step")
        return [
            weight.numel(),
            weight.data_ptr(),
            gradient.data_ptr(),
            self._new_steps.ctypes.data if like_tensorflow else allowlist.address(state["step"], (), watch),
            *(0 if name is None else allowlist.address(state[name], weight.shape, watch) for name in names),
        ]

    @property
    def table(self) -> np.ndarray:
        """The table of all trained tensors, for the kernels in ``kernels.optimizers``."""
        if not self._is_bound:
            self._bind()
        return self._table

    def step(self, graph: Graph, loss_name: str, max_grad_norm: Scalar | float = math.inf) -> None:
        """Step on the gradients that the kernels have written, unless they are not finite."""
        norm = graph.add(optimizers.clip_gradients, self.table, max_grad_norm)
        graph.require_finite(norm, f"the gradient of {loss_name}")
        graph.add(optimizers.count_step, self.table)
        for group, table in self._groups:
            if "betas" in group:
                betas, numbers = (
                    graph.read(2, partial(getitem, group, "betas")),
                    graph.read(4, partial(_ADAM_SETTINGS, group)),
                )
                kernel, settings = optimizers.adam, (*betas, *numbers)
            else:
                numbers = graph.read(5, partial(_RMSPROP_SETTINGS, group))
                kernel, settings = optimizers.rmsprop, (*numbers, self._like_tensorflow)
            graph.add_parallel(kernel, ((part, *settings) for part in _split(graph, table)))
        if self._like_tensorflow:
            graph.after(self._store_step_counts)

    def _store_step_counts(self) -> None:
        """``RMSpropTFLike`` counts its steps in Python integers, which a kernel cannot reach."""
        for weight in self._weights:
            self._optimizer.state[weight]["step"] += int(self._new_steps[0]) // len(self._weights)
        self._new_steps[0] = 0


def _expose_gradients(weights: list[Tensor], gradients: list[Tensor]) -> None:
    if not all(map(is_, map(_GRAD, weights), gradients)):
        for weight, gradient in zip(weights, gradients, strict=True):
            weight.grad = gradient


class PolyakUpdate:
    """Moves a target network towards its source. The ``Watch`` that they were built with keeps their memory alive."""

    def __init__(self, source: nn.Module, target: nn.Module) -> None:
        ours, theirs = list(source.parameters()), list(target.parameters())
        if [weight.shape for weight in ours] != [weight.shape for weight in theirs]:
            raise Unsupported("a target network differs in shape from its source")
        if any("running_" in name for name, _ in source.named_buffers()):
            raise Unsupported("a network holds running statistics")
        self._watch = Watch()
        addresses = ([allowlist.address(each, each.shape, self._watch) for each in both] for both in (ours, theirs))
        self._table = np.array([[weight.numel() for weight in ours], *addresses], np.int64).T.copy()
        if not set(self._table[:, 1].tolist()).isdisjoint(self._table[:, 2].tolist()):
            raise Unsupported("a target network shares weights with its source", _UNTIE)

    def __call__(self, graph: Graph, tau: Scalar) -> None:
        graph.add_parallel(optimizers.polyak, ((part, tau) for part in _split(graph, self._table)))


def _split(graph: Graph, table: np.ndarray) -> list[np.ndarray]:
    """Return a table for each thread, with its share of every tensor."""
    sizes, tables = table[:, optimizers.SIZE], []
    total = int(sizes.sum())
    parts = graph.split(total, total * ELEMENT_WORK) if total else []
    moves = (np.arange(table.shape[1]) != optimizers.STEP) & (table != 0)
    for index in range(len(parts)):
        # Shares are whole cache lines, and vector and scalar code meet the same elements however many there are.
        start, stop = (np.minimum(-(-sizes // (64 * len(parts))) * 64 * each, sizes) for each in (index, index + 1))
        tables.append(table + 4 * start[:, None] * moves)
        tables[-1][:, optimizers.SIZE] = stop - start
    return tables
