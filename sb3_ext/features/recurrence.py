"""The LSTM states that a recurrent model carries from each of its envs' steps to the next."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from stable_baselines3.common.policies import BasePolicy

from sb3_ext._errors import OptionError
from sb3_ext.features.part import Part, Saved


def lstm_policy_aliases(mlp: type, cnn: type, multi_input: type) -> dict[str, type[BasePolicy]]:
    """Return sb3-contrib's names for recurrent policies, and SB3's plain names for the same classes."""
    policies = {"Mlp": mlp, "Cnn": cnn, "MultiInput": multi_input}
    return {f"{kind}{suffix}": policy for suffix in ("LstmPolicy", "Policy") for kind, policy in policies.items()}


class Recurrence(Part):
    _state = Saved[Any]("_last_lstm_states", None)
    """The state after the last step, before any episode's end has reset it. Each part is ``(rows, env, width)``."""

    def __init__(self, model: Any, policy_base: type) -> None:
        super().__init__(model)
        self._policy_base = policy_base

    def check_options(self) -> None:
        model = self.model
        if not issubclass(model.policy_class, base := self._policy_base):
            raise OptionError(f"The policy must subclass sb3_ext.policies.{base.__name__}; got {model.policy_class}.")
        if "previous_action" in model.policy_kwargs:
            raise OptionError(f"previous_action is an option of {type(model).__name__}, and not of policy_kwargs.")

    @contextmanager
    def building_policy(self) -> Iterator[None]:
        """Within the block, ``policy_kwargs`` also holds the model's options that shape the policy."""
        model, given = self.model, self.model.policy_kwargs
        model.policy_kwargs = {**given, "previous_action": True} if model.previous_action else given
        try:
            yield
        finally:
            model.policy_kwargs = given

    def _shapes(self) -> list[tuple[int, int]]:
        shapes: list[tuple[int, int]] = self.model.policy._state_shapes()
        return shapes

    def _present_state(self) -> tuple[np.ndarray, ...]:
        """Return the state for ``_last_obs``, which is zero for each env whose episode starts there."""
        starts = self.model._last_episode_starts
        earlier = None if np.all(starts) else self._state  # A saved state may be that of another number of envs.
        return self._starting_state(earlier, starts)

    def _starting_state(self, earlier: Any, starts: np.ndarray) -> tuple[np.ndarray, ...]:
        state: tuple[np.ndarray, ...] = self.model.policy._starting_state(earlier, starts, len(starts))
        return state
