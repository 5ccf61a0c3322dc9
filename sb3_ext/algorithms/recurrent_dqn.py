"""DQN with an LSTM, trained on replayed sequences."""

from typing import ClassVar

import torch
from stable_baselines3.common.type_aliases import GymEnv
from torch import Tensor
from typing_extensions import Unpack

from sb3_ext.algorithms.kwargs import DQNKwargs
from sb3_ext.buffers.batches import Batch, UpdateResult
from sb3_ext.buffers.sequences import Sequences
from sb3_ext.functional.critics import bootstrapped_target, critic_loss
from sb3_ext.functional.masks import masked
from sb3_ext.loops.backend import Backend
from sb3_ext.loops.recurrent import RecurrentLoop
from sb3_ext.loops.torch_engine import optimizer_step
from sb3_ext.policies import RecurrentDQNPolicy


class RecurrentDQN(RecurrentLoop):
    """DQN with a memory, replayed as in R2D2 (Kapturowski et al., 2019, https://openreview.net/forum?id=r1lyTjAqYX).

    Takes ``stable_baselines3.DQN``'s arguments as keywords, other than those that choose a replay buffer, and the
    ``prioritized_replay`` options. ``batch_size`` counts sequences. Four defaults differ from DQN's:
    ``learning_rate=1e-3``, ``target_update_interval=250``, ``n_steps=3`` and ``buffer_size=100_000``.

    :param policy: ``"MlpLstmPolicy"``, ``"CnnLstmPolicy"``, ``"MultiInputLstmPolicy"``, or a class
    :param sequence_length: the steps of a sequence, and so the furthest that a gradient reaches back
    :param burn_in: steps before a sequence that refresh its stored state, without gradient
    :param double_q: let the trained network choose the next action, and the target network value it
    :param huber_delta: the error beyond which the loss grows linearly; ``None`` for half the squared error
    :param backend: an LSTM always runs on torch
    """

    _loads = ("RecurrentDQN",)
    _changed_defaults: ClassVar[DQNKwargs] = {
        "learning_rate": 1e-3,
        "target_update_interval": 250,
        "n_steps": 3,
        "buffer_size": 100_000,
    }

    def __init__(
        self,
        policy: str | type[RecurrentDQNPolicy],
        env: GymEnv | str,
        *,
        sequence_length: int = 16,
        burn_in: int = 8,
        double_q: bool = True,
        huber_delta: float | None = 1.0,
        backend: Backend = "auto",
        **kwargs: Unpack[DQNKwargs],
    ) -> None:
        self.sequence_length = sequence_length
        self.burn_in = burn_in
        self.double_q = double_q
        self.huber_delta = huber_delta
        self.backend = backend
        super().__init__(policy, env, **self._forwarded(self._changed_defaults | kwargs))

    def _update_along(self, sequences: Sequences, steps: Batch[Tensor]) -> UpdateResult[Tensor]:
        rows, times = sequences.is_real.nonzero()
        q_values = self._unroll(self.q_net, sequences)
        with torch.no_grad():
            next_q_values = self._unroll(self.q_net_target, sequences)[rows, sequences.bootstrap_times]
            choosers = q_values[rows, sequences.bootstrap_times] if self.double_q else next_q_values
            best = masked(choosers, steps.next_mask_bias).argmax(dim=1, keepdim=True)
            targets = bootstrapped_target(steps.rewards, steps.discounts, next_q_values.gather(1, best).squeeze(1))

        errors = q_values[rows, times].gather(1, steps.actions).T - targets
        loss = critic_loss(errors, steps.weights, self.huber_delta, squared_scale=0.5)
        return UpdateResult({"loss": optimizer_step(self.policy.optimizer, loss, "loss", self.max_grad_norm)}, errors)
