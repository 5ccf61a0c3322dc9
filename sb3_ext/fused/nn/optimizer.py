"""A torch optimiser's step, taken by a kernel on that optimiser's own state and with its present settings."""

import math
from operator import attrgetter, is_
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.sb2_compat.rmsprop_tf_like import RMSpropTFLike
from torch import Tensor
from torch.optim import Adam, AdamW, RMSprop
from torch.optim.optimizer import _global_optimizer_post_hooks, _global_optimizer_pre_hooks

from sb3_ext._errors import NonFiniteError
from sb3_ext.fused.errors import Unsupported
from sb3_ext.fused.guards import allowlist
from sb3_ext.fused.guards.watch import Watch, has_hook
from sb3_ext.fused.kernels import optimizers
from sb3_ext.fused.nn.network import Trainable

_UNSUPPORTED_FLAGS = ("amsgrad", "maximize", "capturable", "differentiable")
_GRAD = attrgetter("grad")


class Optimizer:
    """Building one changes nothing in the model: state and ``.grad`` appear at the first step, as under torch."""

    def __init__(self, optimizer: torch.optim.Optimizer, parameters: list[Trainable], watch: Watch) -> None:
        allowlist.require_stock(optimizer, (Adam, AdamW, RMSprop, RMSpropTFLike), "the optimiser", watch)
        hooks = [optimizer._optimizer_step_pre_hooks, optimizer._optimizer_step_post_hooks]
        hooks += [_global_optimizer_pre_hooks, _global_optimizer_post_hooks]
        allowlist.require_no_hooks(hooks, "the optimiser has a hook", watch)
        watch.entries(vars(optimizer), "param_groups", "state")
        watch.contents(optimizer.param_groups)
        for group in optimizer.param_groups:
            if flags := [flag for flag in _UNSUPPORTED_FLAGS if group.get(flag)]:
                raise Unsupported(f"the optimiser has {flags[0]}=True")
            watch.entries(group, "params", "momentum", "centered", *_UNSUPPORTED_FLAGS)
            watch.length(group["params"])

        self._optimizer = optimizer
        self._weights = [parameter.weight for parameter in parameters]
        self._gradients = [parameter.gradient for parameter in parameters]
        if any(has_hook(weight) or not weight.requires_grad for weight in self._weights):
            raise Unsupported("a parameter is frozen, or has a hook")
        watch.trained(self._weights)
        held = [weight for group in optimizer.param_groups for weight in group["params"]]
        if sorted(map(id, held)) != sorted(map(id, self._weights)) or len(set(map(id, held))) < len(held):
            raise Unsupported("the optimiser does not hold each of the network's parameters exactly once")
        for weight in held:
            for name, state in optimizer.state.get(weight, {}).items():
                if isinstance(state, Tensor):
                    allowlist.address(state, () if name == "step" else weight.shape, Watch())
        self._watch, self._is_bound = watch, False

    def _bind(self) -> None:
        """Find or create the optimiser's state, and watch its memory, which ``load_state_dict`` would move."""
        watch = self._watch
        gradients = dict(zip(self._weights, self._gradients, strict=True))
        self._groups = []
        for group in self._optimizer.param_groups:
            rows = [self._row(weight, gradients[weight], group, watch) for weight in group["params"]]
            self._groups.append((group, np.array(rows, np.int64).reshape(-1, optimizers.MOMENTUM + 1)))
        # Callbacks may log `.grad`. It gets an alias, so that rebinding `.grad.data` cannot free the kernels' memory.
        self._grad_aliases = [gradient.detach() for gradient in self._gradients]
        self._table = np.concatenate([table for _, table in self._groups])
        watch.contents(self._optimizer.state)
        self._is_bound = True

    def _row(self, weight: Tensor, gradient: Tensor, group: dict[str, Any], watch: Watch) -> list[int]:
        state, like_tensorflow = self._optimizer.state[weight], isinstance(self._optimizer, RMSpropTFLike)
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
            0 if like_tensorflow else allowlist.address(state["step"], (), watch),
            *(0 if name is None else allowlist.address(state[name], weight.shape, watch) for name in names),
        ]

    def step(self, loss_name: str, max_grad_norm: float = math.inf) -> None:
        """Step on the gradients that the kernels have written, unless they are not finite."""
        if not self._is_bound:
            self._bind()
        if not all(map(is_, map(_GRAD, self._weights), self._grad_aliases)):
            for weight, gradient in zip(self._weights, self._grad_aliases, strict=True):
                weight.grad = gradient
        if not math.isfinite(norm := optimizers.clip_gradients(self._table, float(max_grad_norm))):
            raise NonFiniteError(f"the gradient of {loss_name} is {norm}")
        for group, table in self._groups:
            self._step_group(group, table)

    def _step_group(self, group: dict[str, Any], table: np.ndarray) -> None:
        rate, eps, decay = float(group["lr"]), float(group["eps"]), float(group["weight_decay"])
        if "betas" in group:
            beta1, beta2 = group["betas"]
            optimizers.adam(table, rate, float(beta1), float(beta2), eps, decay, bool(group["decoupled_weight_decay"]))
        elif isinstance(self._optimizer, RMSprop):
            optimizers.rmsprop(table, rate, float(group["alpha"]), 0.0, eps, decay, float(group["momentum"]))
        else:
            optimizers.rmsprop(table, rate, float(group["alpha"]), eps, 0.0, decay, float(group["momentum"]))
            for weight in group["params"]:
                self._optimizer.state[weight]["step"] += 1
