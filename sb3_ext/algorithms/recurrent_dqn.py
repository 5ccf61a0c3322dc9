"""DQN with an LSTM, trained on replayed sequences."""

import warnings
from typing import Annotated, Any, ClassVar

import numpy as np
import torch
from stable_baselines3.common.policies import BasePolicy
from typing_extensions import Unpack

from sb3_ext._options import AFTER_0_1, COUNT, FLAG, NON_NEGATIVE, POSITIVE
from sb3_ext.algorithms.dqn_base import DQNBase
from sb3_ext.algorithms.kwargs import BurnIn, DQNKwargs, PreviousAction
from sb3_ext.buffers.batches import Sequences, UpdateResult
from sb3_ext.features.recurrence import lstm_policy_aliases
from sb3_ext.functional.critics import bootstrapped_target
from sb3_ext.functional.imitation import margin_loss
from sb3_ext.functional.masks import masked
from sb3_ext.functional.observations import Observations
from sb3_ext.functional.optimization import optimizer_step
from sb3_ext.loops.backend import Backend
from sb3_ext.loops.recurrent_off_policy import OffPolicyRecurrence
from sb3_ext.loops.samplers import SequenceSampler
from sb3_ext.loops.vector_env import AnyEnv
from sb3_ext.policies import RecurrentDQNCnnPolicy, RecurrentDQNMultiInputPolicy, RecurrentDQNPolicy
from sb3_ext.policies.recurrent import RecurrentQNetwork


class RecurrentDQN(DQNBase):
    """DQN with a memory, replayed as in R2D2 (Kapturowski et al., 2019, https://openreview.net/forum?id=r1lyTjAqYX).

    Takes ``stable_baselines3.DQN``'s arguments as keywords, other than those that choose a replay buffer, and the
    ``prioritized_replay`` options. ``batch_size`` counts sequences. Four defaults differ from DQN's:
    ``learning_rate=1e-3``, ``target_update_interval=250``, ``n_steps=3`` and ``buffer_size=100_000``.
    It also takes ``normalize_observations``, ``normalize_returns``, ``layer_norm``, ``demonstrations`` and
    ``demo_ratio``.

    :param policy: ``"MlpLstmPolicy"``, ``"CnnLstmPolicy"``, ``"MultiInputLstmPolicy"``, or a class
    :param sequence_length: the steps of a sequence, and so the furthest that a gradient reaches back
    :param burn_in: steps before a sequence that refresh its stored state, without gradient
    :param previous_action: also give the LSTM the last action. It is kept in the ``state`` of ``predict``.
    :param margin_coef: with ``demonstrations``, the weight of ``DQfD``'s margin loss on their steps
    :param margin: how far that loss asks the expert's action to lead all others
    :param double_q: let the trained network choose the next action, and the target network value it
    :param huber_delta: the error beyond which the loss grows linearly; ``None`` for half the squared error
    :param backend: an LSTM always runs on torch
    """

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = lstm_policy_aliases(
        RecurrentDQNPolicy, RecurrentDQNCnnPolicy, RecurrentDQNMultiInputPolicy
    )
    _loads = ("RecurrentDQN",)
    _sampler_class = SequenceSampler
    _changed_defaults: ClassVar[DQNKwargs] = {
        "learning_rate": 1e-3,
        "target_update_interval": 250,
        "n_steps": 3,
        "buffer_size": 100_000,
    }

    policy: RecurrentDQNPolicy
    q_net: RecurrentQNetwork
    q_net_target: RecurrentQNetwork
    dueling = noisy = False
    _recurrence: OffPolicyRecurrence

    def __init__(
        self,
        policy: str | type[RecurrentDQNPolicy],
        env: AnyEnv | str,
        *,
        sequence_length: Annotated[int, COUNT] = 16,
        burn_in: BurnIn = 8,
        previous_action: PreviousAction = False,
        margin_coef: Annotated[float, NON_NEGATIVE, AFTER_0_1] = 0.0,
        margin: Annotated[float, NON_NEGATIVE, AFTER_0_1] = 0.8,
        double_q: Annotated[bool, FLAG] = True,
        huber_delta: Annotated[float | None, POSITIVE] = 1.0,
        backend: Backend = "auto",
        **kwargs: Unpack[DQNKwargs],
    ) -> None:
        self.sequence_length = sequence_length
        self.burn_in = burn_in
        self.previous_action = previous_action
        self.margin_coef = margin_coef
        self.margin = margin
        self.double_q = double_q
        self.huber_delta = huber_delta
        self.backend = backend
        self._recurrence = OffPolicyRecurrence(self, RecurrentDQNPolicy)
        super().__init__(policy, env, **self._sb3_kwargs(self._changed_defaults | kwargs))

    def _update(self, sequences: Sequences) -> UpdateResult:
        steps = sequences.steps
        rows, times = sequences.is_real.nonzero()
        q_values = self.q_net.q_net(self._recurrence.unroll(self.q_net, sequences))
        with torch.no_grad():
            latents = self._recurrence.unroll(self.q_net_target, sequences)
            next_q_values = self.q_net_target.q_net(latents)[rows, sequences.bootstrap_times]
            selection_q = q_values[rows, sequences.bootstrap_times] if self.double_q else next_q_values
            best = masked(selection_q, steps.next_mask_bias).argmax(dim=1, keepdim=True)
            targets = bootstrapped_target(steps.rewards, steps.discounts, next_q_values.gather(1, best).squeeze(1))

        taken = q_values[rows, times].gather(1, steps.actions).T
        loss, logs = self.compute_critic_loss(steps, taken, targets), {}
        if self.margin_coef:
            assert steps.weights is not None
            margins = margin_loss(masked(q_values[rows, times], steps.mask_bias), steps.actions.flatten(), self.margin)
            expert_loss = (steps.weights * margins)[: sequences.n_expert].sum() / len(margins)
            loss, logs = loss + self.margin_coef * expert_loss, {"margin_loss": expert_loss.item()}
        logs["loss"] = optimizer_step(self.policy.optimizer, loss, "loss", self.max_grad_norm)
        return UpdateResult(logs, taken - targets)

    def _before_learning(self, resets_envs: bool) -> None:
        super()._before_learning(resets_envs)
        if self.margin_coef and not self._sampler.has_demonstrations():
            warnings.warn("margin_coef has no effect without demonstrations.", stacklevel=5)

    def _masked_module(self) -> torch.nn.Module:
        return self.q_net.q_net

    def _predict(
        self, observation: Observations, state: Any, episode_start: Any, deterministic: bool, masks: np.ndarray | None
    ) -> tuple[np.ndarray, Any]:
        # The network always runs, so that the state moves on while the agent explores.
        actions, state = super()._predict(observation, state, episode_start, True, masks)
        if (
            not deterministic
            and (explores := self._exploration_rng.random(actions.shape) < self.exploration_rate).any()
        ):
            actions = np.where(explores, self._random_actions(actions.size, masks).reshape(actions.shape), actions)
            state = self.policy._with_action(state, actions)
        return actions, state
