"""The replay buffer that combines priorities, n-step returns and hindsight goals."""

import math
import sys
import warnings
from typing import Annotated, Any, NamedTuple

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.buffers import BaseBuffer, ReplayBuffer
from stable_baselines3.common.type_aliases import PyTorchObs
from stable_baselines3.common.vec_env import VecEnv, VecNormalize
from stable_baselines3.her import GoalSelectionStrategy
from torch import Tensor

from sb3_ext._errors import OptionError, require_known_format
from sb3_ext._options import COUNT, FLAG, FRACTION, Number, check_values, declared_options, rules_of
from sb3_ext.buffers import reset_steps, ring
from sb3_ext.buffers.hindsight import Hindsight
from sb3_ext.buffers.memory import require_memory
from sb3_ext.functional.observations import map_parts

FORMAT_VERSION = 2


class Samples(NamedTuple):
    """A sample with SB3's fields and shapes, plus ``weights`` and ``indices``."""

    observations: PyTorchObs
    actions: Tensor
    next_observations: PyTorchObs
    dones: Tensor
    rewards: Tensor
    discounts: Tensor | None
    """As in SB3, a one-step buffer that was given no ``gamma`` gives ``None``, and the algorithm uses its own."""
    weights: Tensor
    """The importance weights, ``(batch, 1)``. They are all 1 without priorities."""
    indices: np.ndarray
    """The indices to pass to ``update_priorities``, ``(batch,)``."""


class ExtReplayBuffer(reset_steps.HoldsResetSteps, ReplayBuffer):
    """A replay buffer for flat and Dict observations alike, in SB3's layout.

    The algorithms of this package build and configure one when their options need it. Saved buffers name this class
    and module, so neither may move.

    :param n_steps: the largest number of steps that one sampled transition spans
    :param gamma: the discount within those steps. The default is 0.99, or the algorithm's own if ``n_steps`` is 1.
    :param prioritized: sample in proportion to ``(|error| + eps) ** alpha``, as set by ``update_priorities``
    :param beta: the exponent of the importance weights; may be assigned at any time
    :param goal_selection_strategy: ``"future"``, ``"final"`` or ``"episode"`` for hindsight goals; ``None`` for none
    :param n_sampled_goal: the average number of relabelled transitions for each real one
    :param copy_info_dict: keep each step's info, for the env's ``compute_reward``
    :param env: the env whose ``compute_reward`` scores hindsight goals
    """

    _has_warned = False
    _was_given_gamma = True
    _masks: np.ndarray | None = None
    _expert: "ExtReplayBuffer | None" = None

    def __init__(
        self,
        buffer_size: int,
        observation_space: spaces.Space[Any],
        action_space: spaces.Space[Any],
        device: torch.device | str = "auto",
        n_envs: int = 1,
        optimize_memory_usage: bool = False,
        handle_timeout_termination: bool = True,
        *,
        n_steps: Annotated[int, COUNT] = 1,
        gamma: Annotated[float | None, FRACTION] = None,
        prioritized: Annotated[bool, FLAG] = False,
        alpha: Annotated[float, FRACTION] = 0.6,
        beta: Annotated[float, FRACTION] = 0.4,
        eps: Annotated[float, Number(above=0, below=1e100)] = 1e-6,
        goal_selection_strategy: str | GoalSelectionStrategy | None = None,
        n_sampled_goal: int = 4,
        copy_info_dict: bool = False,
        env: VecEnv | None = None,
    ) -> None:
        check_values(rules_of(declared_options([ExtReplayBuffer])), locals())
        if optimize_memory_usage:
            raise OptionError("optimize_memory_usage=True cannot be combined with priorities, n_steps or action masks.")
        extra = 10 * prioritized + 16 * (goal_selection_strategy is not None)
        require_memory(buffer_size, observation_space, action_space, copies=2, extra=extra)
        # ReplayBuffer's own constructor allocates flat observations only.
        BaseBuffer.__init__(self, max(buffer_size // n_envs, 1), observation_space, action_space, device, n_envs)
        self.optimize_memory_usage = False
        self.handle_timeout_termination = handle_timeout_termination
        self.observations, self.next_observations = ring.allocate_observations(self), ring.allocate_observations(self)
        self.actions = ring.allocate(self, (self.action_dim,), self._maybe_cast_dtype(action_space.dtype))
        self.rewards, self.dones, self.timeouts = (ring.allocate(self) for _ in range(3))

        self._env, self._hindsight = env, None
        if goal_selection_strategy is not None:
            self._hindsight = Hindsight(self, goal_selection_strategy, n_sampled_goal, copy_info_dict)
        self._priorities: Any = None
        self._first_sampled_at: float | None = None
        self._configure(n_steps, gamma, prioritized, alpha, beta, eps)

    def _configure(
        self, n_steps: int, gamma: float | None, prioritized: bool, alpha: float, beta: float, eps: float
    ) -> None:
        """Apply the options. Existing priorities are maintained, so a uniform model keeps those of a loaded buffer."""
        self.n_steps, self.beta, self._prioritized, self._eps = n_steps, beta, prioritized, eps
        self.gamma, self._was_given_gamma = 0.99 if gamma is None else gamma, gamma is not None
        if prioritized and (self._priorities is None or self._priorities.alpha != alpha):
            fresh = {"values": np.ones(self.size() * self.n_envs), "alpha": alpha, "largest": 1.0}
            self._restore_priorities(fresh if self._priorities is None else self._priorities.state(), alpha)

    def _restore_priorities(self, state: dict[str, Any], alpha: float) -> None:
        from sb3_ext.buffers.priorities import Priorities  # It imports Numba, which is slow to load.

        self._priorities = Priorities.from_state(self.dones.size, state, alpha, reset_steps.drawable(self))

    @classmethod
    def _from_stock(cls, stock: ReplayBuffer) -> "ExtReplayBuffer":
        """Return a buffer of this class that takes over an SB3 buffer's arrays, and its hindsight settings if any."""
        buffer = cls(1, stock.observation_space, stock.action_space, stock.device)
        vars(buffer).update({name: value for name, value in vars(stock).items() if name in vars(buffer)})
        if hasattr(her := stock, "goal_selection_strategy"):
            buffer._hindsight = Hindsight.from_stock(buffer, her)
            buffer._env = vars(her)["env"]
        return buffer

    def set_env(self, env: VecEnv) -> None:
        """Give a buffer with hindsight goals its env, which is not saved with it."""
        self._env = env

    def add(
        self,
        obs: Any,
        next_obs: Any,
        action: np.ndarray,
        reward: np.ndarray,
        done: np.ndarray,
        infos: list[dict[str, Any]],
    ) -> None:
        first = self.pos * self.n_envs
        if self._masks is not None:
            self._masks[self.pos] = True  # A model that uses masks overwrites this.
        drawable = self._is_reset is None or reset_steps.record(self)
        ring.append(self, obs, next_obs, action, reward, done, infos)
        if self._priorities is not None:
            self._priorities.add(first, first + self.n_envs, drawable)
        if self._hindsight is not None:
            self._hindsight.record(done, infos)

    def reset(self) -> None:
        super().reset()
        reset_steps.forget(self)
        if self._priorities is not None:
            self._priorities = type(self._priorities)(self.dones.size, self._priorities.alpha)
        if self._hindsight is not None:
            self._hindsight.time = self._hindsight.running_since[:] = 0

    def _end_episodes(self) -> None:
        ring.cut_episodes(self)
        if self._hindsight is not None:
            self._hindsight.end_episodes(np.ones(self.n_envs))

    def _sample_slots(self, count: int) -> tuple[np.ndarray, np.ndarray | None]:
        """Return slots and their importance weights, which are ``None`` for uniform sampling."""
        if self._prioritized:
            return self._priorities.draw(count, self.beta)  # type: ignore[no-any-return]
        return reset_steps.uniform_slots(self, count) if self._n_resets else ring.uniform_slots(self, count), None

    def _read_transitions(
        self, slots: np.ndarray, normalizer: VecNormalize | None, n_steps: int | None = None
    ) -> ring.Transitions:
        windows = ring.gather_windows(self, slots, n_steps or self.n_steps)
        if self._hindsight is not None:
            self._hindsight.relabel(self, windows, self._env)
        return ring.to_transitions(self, windows, self.gamma, normalizer)

    def sample(self, batch_size: int, env: VecNormalize | None = None) -> Samples:  # type: ignore[override]
        """Draw transitions with replacement.

        :param env: normalises the observations, and each reward before they are summed
        """
        self._warn_if_never_updated()
        slots, weights = self._sample_slots(batch_size)
        drawn = self._read_transitions(slots, env)
        scalars = np.empty((4, batch_size), np.float32)
        scalars[0], scalars[1], scalars[2] = drawn.terminated, drawn.rewards, drawn.discounts
        scalars[3] = 1 if weights is None else weights
        tensor = torch.from_numpy if self.device.type == "cpu" else self.to_torch
        dones, rewards, discounts, weights_column = map(tensor, scalars[..., None])
        obs, next_obs = map_parts(tensor, drawn.observations), map_parts(tensor, drawn.next_observations)
        known_discounts = discounts if self._was_given_gamma or self.n_steps > 1 else None
        return Samples(obs, tensor(drawn.actions), next_obs, dones, rewards, known_discounts, weights_column, slots)

    def update_priorities(self, indices: np.ndarray | Tensor, errors: np.ndarray | Tensor) -> None:
        """Set the priorities of sampled transitions. Does nothing if the buffer is not prioritized.

        :param indices: the ``indices`` of a sample
        :param errors: one TD error for each, before importance weights and any Huber loss
        :raises NonFiniteError: if an error is NaN or infinite; no priority has then changed
        """
        if self._prioritized:
            self._priorities.update(_as_vector(indices, np.int64), _as_vector(errors, np.float64), self._eps)
            self._first_sampled_at = math.inf

    def _warn_if_never_updated(self) -> None:
        if not self._prioritized or self._has_warned:
            return
        # An SB3 algorithm never updates priorities, even if an earlier user of this buffer did.
        is_stock = sys._getframe(2).f_globals.get("__name__", "").startswith(("stable_baselines3.", "sb3_contrib."))
        if is_stock or self._first_sampled_at not in (None, self.pos, math.inf):
            self._has_warned = True
            warnings.warn(
                "This buffer is prioritized, but whatever trains on it never calls update_priorities(), as SB3's own "
                "algorithms do not. Use a class from sb3_ext with prioritized_replay=True.",
                stacklevel=3,
            )
        elif self._first_sampled_at is None:
            self._first_sampled_at = self.pos

    def __getstate__(self) -> dict[str, Any]:
        return {
            **reset_steps.saved_attributes(self, FORMAT_VERSION),
            "_priorities": self._priorities and self._priorities.state(),
            "_hindsight": self._hindsight and vars(self._hindsight),
            "_env": None,
            "_first_sampled_at": None,
            "_has_warned": False,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        require_known_format("The file", "replay buffer", state.pop("format_version"), FORMAT_VERSION)
        vars(self).update(state)
        if state["_priorities"]:
            self._restore_priorities(state["_priorities"], state["_priorities"]["alpha"])
        if state["_hindsight"]:
            self._hindsight = Hindsight.__new__(Hindsight)
            vars(self._hindsight).update(state["_hindsight"])


def _as_vector(values: Any, dtype: type) -> np.ndarray:
    if type(values) is np.ndarray and values.dtype == dtype and values.flags.writeable:
        return values.ravel()
    array = values.detach().cpu().numpy() if isinstance(values, Tensor) else np.asarray(values)
    return array.astype(dtype, "C", "same_kind").ravel()
