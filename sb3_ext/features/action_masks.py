"""Reading an env's action masks, and keeping a policy to them."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv
from torch import nn

from sb3_ext._errors import OptionError, UsageError
from sb3_ext.functional.masks import choice_bias, switch_bias

FINAL_KEY = "terminal_action_masks"


class Masks:
    """The layout of masks for an action space, which is sb3-contrib's: the parts of the action, side by side."""

    def __init__(self, space: spaces.Space[Any]) -> None:
        if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
            sizes = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec)
        elif isinstance(space, spaces.MultiBinary):
            sizes = np.full(np.prod(space.shape), 2)
        else:
            raise OptionError(f"Action masks need Discrete, MultiDiscrete or MultiBinary actions; got {space}.")
        self._space, self.width, self._starts = space, int(sizes.sum()), np.cumsum(sizes) - sizes
        self.bias = switch_bias if isinstance(space, spaces.MultiBinary) else choice_bias

    def checked(self, given: Any, rows: int, source: str) -> np.ndarray:
        """A boolean matrix in which every part of every row has a legal action."""
        try:
            masks = np.asarray(given)
        except ValueError:  # Its rows differ in length.
            raise UsageError(f"{source} must be one flat array of {self.width} flags for each observation.") from None
        if masks.size != rows * self.width or (rows > 1 and len(masks) != rows):
            raise UsageError(
                f"{source} must hold {self.width} flags for each of {rows} observation(s), to suit {self._space}; "
                f"got the shape {masks.shape}."
            )
        if masks.dtype != bool and not (masks.dtype.kind in "iuf" and ((masks == 0) | (masks == 1)).all()):
            raise UsageError(f"{source} must hold only True and False, or 1 and 0; got {masks.ravel()[:12].tolist()}.")
        masks = masks.astype(bool, copy=False).reshape(rows, self.width)
        if not (is_open := np.logical_or.reduceat(masks, self._starts, axis=1)).all():
            row, part = np.argwhere(~is_open)[0]
            where = f" for part {part} of the action" if len(self._starts) > 1 else ""
            raise UsageError(f"{source} allows no action{where} in row {row}. Only a terminal state may have none.")
        return masks

    def require_obeyed(self, masks: np.ndarray, actions: np.ndarray) -> None:
        """A custom policy may bypass the module that takes the masks. ``actions`` count from 0."""
        columns = self._starts + actions.reshape(len(masks), -1).astype(np.int64)
        if not np.take_along_axis(masks, columns, axis=1).all():
            raise OptionError(
                "The policy chose an action that the masks forbid. They are added to the output of its action_net, "
                "actor or q_net, so it must call that module, not its forward(), and choose by that output."
            )

    def of(self, env: VecEnv) -> np.ndarray:
        return self.checked(env.env_method("action_masks"), env.num_envs, "The envs' action_masks()")

    def after(self, env: VecEnv, dones: np.ndarray, infos: list[dict[str, Any]]) -> np.ndarray:
        """Those of the states that a step led to. All ``False`` where an env was reset before it could be asked."""
        masks = self.of(env)
        for index in np.flatnonzero(dones).tolist():
            final = infos[index].get(FINAL_KEY) if infos[index].get("TimeLimit.truncated") else None
            masks[index] = False if final is None else self.checked(final, 1, "action_masks() at a time limit")
        return masks


def require_masks(env: VecEnv) -> None:
    if not env.has_attr("action_masks"):
        raise OptionError(
            "use_action_masks=True needs an env with an action_masks() method, which returns a flag for each action "
            "that says whether it is legal. This env has none."
        )


@contextmanager
def biased(module: nn.Module, bias: np.ndarray | torch.Tensor) -> Iterator[None]:
    """Within the block, the module's outputs are masked. A hook serves the user's policy classes too."""
    with module.register_forward_hook(lambda _, __, outputs: outputs + torch.as_tensor(bias, device=outputs.device)):
        yield


@contextmanager
def reporting_final_masks(env: VecEnv) -> Iterator[None]:
    """Within the block, the envs that run in this process give their masks at a time limit, before they are reset."""
    base = env.unwrapped
    with ExitStack() as stack:
        for single in base.envs if isinstance(base, DummyVecEnv) else ():
            # Not a wrapper, which would come between the env and a callback's `set_attr`.
            attributes, step = vars(single), single.step
            stack.callback(*((attributes.update, {"step": step}) if "step" in attributes else (attributes.pop, "step")))
            attributes["step"] = partial(_step_with_final_masks, single, step)
        yield


def _step_with_final_masks(env: gymnasium.Env[Any, Any], step: Callable[[Any], Any], action: Any) -> Any:
    *outcome, info = step(action)
    if outcome[3] and not outcome[2]:
        info = {**info, FINAL_KEY: np.array(env.get_wrapper_attr("action_masks")())}
    return *outcome, info
