"""What the DQN family adds to the off-policy loop: networks shaped by options, and epsilon-greedy acting."""

from typing import Any, ClassVar

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3 import DQN
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.dqn.policies import CnnPolicy, DQNPolicy, MultiInputPolicy

from sb3_ext._errors import OptionError
from sb3_ext.functional.observations import Observations
from sb3_ext.loops.off_policy import OffPolicyLoop
from sb3_ext.policies import ExtDQNCnnPolicy, ExtDQNMultiInputPolicy, ExtDQNPolicy
from sb3_ext.policies.noisy import set_noise

_EXT_POLICIES = {DQNPolicy: ExtDQNPolicy, CnnPolicy: ExtDQNCnnPolicy, MultiInputPolicy: ExtDQNMultiInputPolicy}
_EXPLORATION_OPTIONS = ("exploration_initial_eps", "exploration_final_eps", "exploration_fraction")


class DQNBase(OffPolicyLoop, DQN):
    """As in SB3, the target network is updated by the count of env steps, in ``_on_step``."""

    _action_kinds = (spaces.Discrete,)
    _schedule_options: ClassVar = {**OffPolicyLoop._schedule_options, "exploration_schedule": _EXPLORATION_OPTIONS}

    double_q: bool
    dueling: bool
    noisy: bool

    def _heads(self) -> dict[str, Any]:
        """Return the options that shape the networks, as the policy takes them."""
        return {"dueling": bool(self.dueling), "noisy": bool(self.noisy), "support": None}

    def _setup_networks(self) -> None:
        given = self.policy_class, self.policy_kwargs
        if clash := self._heads().keys() & self.policy_kwargs.keys():
            raise OptionError(f"{clash.pop()} is set by the options of {type(self).__name__}, not by policy_kwargs.")
        if any(self._heads().values()):
            policy_class: type[BasePolicy] = _EXT_POLICIES.get(self.policy_class, self.policy_class)  # type: ignore[arg-type]
            if not issubclass(policy_class, ExtDQNPolicy):
                raise OptionError(
                    f"Dueling, noisy and categorical networks need a subclass of sb3_ext.policies.ExtDQNPolicy; "
                    f"got {policy_class.__name__}."
                )
            self.policy_class, self.policy_kwargs = policy_class, {**self.policy_kwargs, **self._heads()}
        try:
            super()._setup_networks()
        finally:
            self.policy_class, self.policy_kwargs = given

    def _before_learning(self, resets_envs: bool) -> None:
        built = getattr(self.policy, "_heads", {"dueling": False, "noisy": False, "support": None})
        if built != self._heads():
            raise OptionError(f"The networks were built with {built}, which cannot be changed to {self._heads()}.")
        super()._before_learning(resets_envs)

    def _setup_exploration_schedule(self) -> None:
        self.exploration_schedule = LinearSchedule(*(getattr(self, name) for name in _EXPLORATION_OPTIONS))

    def _optimizers(self) -> list[torch.optim.Optimizer]:
        return [self.policy.optimizer]

    def _draw_noise(self) -> None:
        if self.noisy:
            set_noise(self.q_net, on=True)
            set_noise(self.q_net_target, on=True)

    def train(self, gradient_steps: int, batch_size: int | None = None) -> None:
        super().train(gradient_steps, batch_size)
        if self.noisy and self._backend_choice.engine is None:  # A fused engine never puts noise in the modules.
            set_noise(self.policy, on=False)

    def _predict(
        self, observation: Observations, state: Any, episode_start: Any, deterministic: bool, masks: np.ndarray | None
    ) -> tuple[np.ndarray, Any]:
        if deterministic or not self._explores_at_random():
            return super()._predict(observation, state, episode_start, deterministic, masks)
        count = self._batch_size_of(observation)
        actions = self._random_actions(count or 1, masks)
        return actions if count else np.array(actions[0]), state

    def _masked_module(self) -> torch.nn.Module:
        return self.q_net

    def _explores_at_random(self) -> bool:
        return bool(self._exploration_rng.random() < self.exploration_rate)  # As in SB3, one draw serves all envs.

    def _explore(self, engine: Any) -> np.ndarray:
        if self._explores_at_random():
            return self._offsets.actions_to_network(self._random_actions(self.n_envs))
        return engine.explore(self._last_obs)  # type: ignore[no-any-return]
