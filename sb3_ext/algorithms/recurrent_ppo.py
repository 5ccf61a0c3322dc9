"""Dual-clip PPO with LSTMs, trained on the sequences of each rollout."""

from collections.abc import Callable
from typing import Annotated, Any, ClassVar

import numpy as np
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import Schedule
from torch import Tensor
from typing_extensions import Unpack

from sb3_ext._options import COUNT
from sb3_ext.algorithms.kwargs import PPOKwargs, PreviousAction
from sb3_ext.algorithms.ppo import DualClipPPO
from sb3_ext.buffers.batches import Minibatch
from sb3_ext.features.recurrence import lstm_policy_aliases
from sb3_ext.functional.observations import Observations
from sb3_ext.loops.backend import Backend
from sb3_ext.loops.recurrent_on_policy import OnPolicyRecurrence, RecurrentEngine
from sb3_ext.loops.vector_env import AnyEnv
from sb3_ext.policies import RecurrentPPOCnnPolicy, RecurrentPPOMultiInputPolicy, RecurrentPPOPolicy


class RecurrentDualClipPPO(DualClipPPO):
    """``DualClipPPO`` whose actor and critic each have an LSTM.

    Takes all of ``DualClipPPO``'s arguments, with its defaults. ``batch_size`` still counts steps: a minibatch is made
    of whole sequences, and has about that many.

    :param policy: ``"MlpLstmPolicy"``, ``"CnnLstmPolicy"``, ``"MultiInputLstmPolicy"``, or a class
    :param sequence_length: the most steps in a sequence, and so the furthest that a gradient reaches back
    :param previous_action: also give the LSTMs the last action. It is kept in the ``state`` of ``predict``.
    :param backend: an LSTM always runs on torch
    """

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = lstm_policy_aliases(
        RecurrentPPOPolicy, RecurrentPPOCnnPolicy, RecurrentPPOMultiInputPolicy
    )
    _loads = ("RecurrentDualClipPPO",)

    _recurrence: OnPolicyRecurrence

    def __init__(
        self,
        policy: str | type[RecurrentPPOPolicy],
        env: AnyEnv | str,
        *,
        sequence_length: Annotated[int, COUNT] = 32,
        previous_action: PreviousAction = False,
        dual_clip: float | None = 3.0,
        value_clip: float | Schedule | None = None,
        normalize_returns: bool = False,
        recompute_advantage: bool = False,
        schedule_per_minibatch: bool = False,
        backend: Backend = "auto",
        **kwargs: Unpack[PPOKwargs],
    ) -> None:
        self.sequence_length = sequence_length
        self.previous_action = previous_action
        self._recurrence = OnPolicyRecurrence(self, RecurrentPPOPolicy)
        super().__init__(
            policy,
            env,
            dual_clip=dual_clip,
            value_clip=value_clip,
            normalize_returns=normalize_returns,
            recompute_advantage=recompute_advantage,
            schedule_per_minibatch=schedule_per_minibatch,
            backend=backend,
            **kwargs,
        )

    def _engine(self, *, acting: bool = False) -> RecurrentEngine:
        return RecurrentEngine(self)

    def _evaluate(self, minibatch: Minibatch[Tensor]) -> tuple[Tensor, Tensor, Tensor]:
        inputs = minibatch.sequences._replace(observations=minibatch.observations)
        return super()._evaluate(minibatch._replace(observations=inputs))

    def _critic_inputs(self, observations: Observations, env: int | None = None) -> Any:
        return self._recurrence.step_inputs(observations, env)

    def _evaluate_rollout(self, buffer: RolloutBuffer, critic: Callable[[Any], np.ndarray]) -> np.ndarray:
        return self._recurrence.evaluate_rollout(buffer, critic)

    def _before_learning(self, resets_envs: bool) -> None:
        super()._before_learning(resets_envs)
        self._recurrence.check_buffer(self.rollout_buffer)
