"""What the loops ask of a twin."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import Any, Protocol

import numpy as np
from stable_baselines3.common.buffers import ReplayBuffer, RolloutBuffer

from sb3_ext.buffers.batches import Minibatch
from sb3_ext.functional.observations import Observations


class Unsupported(Exception):
    """The fused backend would not compute what torch does for this model. The message says why."""


class FusedTwin(Protocol):
    def is_current(self, acting: bool) -> bool:
        """Whether the model is still the one that the twin was built for; with ``acting``, as far as acting goes."""

    def predict(self, observation: Any, deterministic: bool, bias: np.ndarray | None) -> np.ndarray | None:
        """Actions, discrete ones counted from 0; or ``None`` for an unusual input, which is left to torch."""

    def distances(self, inputs: np.ndarray, fit: bool) -> np.ndarray:
        """Curiosity's raw bonuses. With ``fit``, the predictor then takes a step on their mean."""

    def threads(self) -> AbstractContextManager[Any]:
        """Within the block, matrix products use as many threads as pay at this model's size."""


class ActorCriticTwin(FusedTwin, Protocol):
    """The methods of ``TorchActorCritic``, on arrays."""

    def set_training_mode(self, mode: bool) -> None: ...

    def act(
        self, observations: Observations, value_scale: float, mask_bias: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]: ...

    def values(self, observations: Observations) -> np.ndarray: ...

    def bonus_values(self, observations: Observations) -> np.ndarray: ...

    def estimate_advantages(self, buffer: RolloutBuffer, last_values: np.ndarray, dones: np.ndarray) -> None: ...

    def minibatches(
        self, buffer: RolloutBuffer, size: int, value_scale: float, extras: dict[str, np.ndarray]
    ) -> Iterator[Minibatch[np.ndarray]]: ...

    def losses(self, minibatch: Minibatch[np.ndarray], settings: Any) -> dict[str, float]: ...

    def optimizer_step(self, max_grad_norm: float) -> None: ...


class OffPolicyTwin(FusedTwin, Protocol):
    def update(self, buffer: ReplayBuffer, batch_size: int) -> tuple[dict[str, float], Any, np.ndarray | None]:
        """Draw a batch and update on it. Returns the logs, and if it is prioritized its indices and errors."""

    def explore(self, observations: Observations) -> np.ndarray:
        """Sampled actions as the replay buffer holds them."""
