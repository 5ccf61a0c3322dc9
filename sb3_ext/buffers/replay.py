"""The replay buffer for what SB3's own cannot do."""

from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.buffers import BaseBuffer, ReplayBuffer
from stable_baselines3.common.type_aliases import DictReplayBufferSamples, ReplayBufferSamples
from stable_baselines3.common.vec_env import VecNormalize

from sb3_ext.buffers import ring
from sb3_ext.functional.observations import map_parts

FORMAT_VERSION = 1


class ExtReplayBuffer(ReplayBuffer):
    """A replay buffer with n-step returns for flat and Dict observations alike, in SB3's layout.

    Saved buffers name this class and module, so neither may move.

    :param n_steps: the most steps that one sampled transition spans
    :param gamma: the discount within a window
    """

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
        n_steps: int = 1,
        gamma: float = 0.99,
    ) -> None:
        if optimize_memory_usage:
            raise NotImplementedError("optimize_memory_usage=True cannot be combined with n_steps above 1.")
        # ReplayBuffer's own constructor allocates flat observations only.
        BaseBuffer.__init__(self, max(buffer_size // n_envs, 1), observation_space, action_space, device, n_envs)
        self.optimize_memory_usage = False
        self.handle_timeout_termination = handle_timeout_termination
        self.n_steps = n_steps
        self.gamma = gamma

        self.observations, self.next_observations = self._observation_storage(), self._observation_storage()
        self.actions = self._storage((self.action_dim,), self._maybe_cast_dtype(action_space.dtype))
        self.rewards, self.dones, self.timeouts = (self._storage((), np.float32) for _ in range(3))

    @classmethod
    def adopt(cls, plain: ReplayBuffer) -> "ExtReplayBuffer":
        """A buffer of this class on the arrays of one of SB3's."""
        buffer = cls(1, plain.observation_space, plain.action_space, plain.device)
        vars(buffer).update(vars(plain))
        return buffer

    def _storage(self, shape: tuple[int, ...], dtype: Any) -> np.ndarray:
        return np.zeros((self.buffer_size, self.n_envs, *shape), dtype=dtype)

    def _observation_storage(self) -> Any:
        return map_parts(lambda shape, space: self._storage(shape, space.dtype), self.obs_shape, self.observation_space)

    def add(
        self,
        obs: Any,
        next_obs: Any,
        action: np.ndarray,
        reward: np.ndarray,
        done: np.ndarray,
        infos: list[dict[str, Any]],
    ) -> None:
        ring.append(self, obs, next_obs, action, reward, done, infos)

    def draw(self, batch_size: int, normalizer: VecNormalize | None) -> ring.Transitions:
        """What ``sample`` returns, as arrays."""
        return ring.read(self, ring.uniform_slots(self, batch_size), self.n_steps, self.gamma, normalizer)

    def sample(self, batch_size: int, env: VecNormalize | None = None) -> Any:
        drawn = self.draw(batch_size, env)
        samples: Any = DictReplayBufferSamples if isinstance(drawn.observations, dict) else ReplayBufferSamples
        return samples(
            observations=map_parts(self.to_torch, drawn.observations),
            actions=self.to_torch(drawn.actions),
            next_observations=map_parts(self.to_torch, drawn.next_observations),
            dones=self._column(drawn.terminated),
            rewards=self._column(drawn.rewards),
            discounts=self._column(np.broadcast_to(drawn.discounts, batch_size)),
        )

    def _column(self, values: np.ndarray) -> torch.Tensor:
        return self.to_torch(values.astype(np.float32)[:, None], copy=False)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "format_version": FORMAT_VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if (version := state.pop("format_version")) > FORMAT_VERSION:
            raise ValueError(
                f"This replay buffer has format {version}, and this sb3-ext reads up to {FORMAT_VERSION}. "
                "Upgrade sb3-ext to open it."
            )
        vars(self).update(state)
