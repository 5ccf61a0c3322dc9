"""DQN with double Q-learning, dueling streams and noisy layers."""

from typing import Annotated, ClassVar

import torch
from stable_baselines3.dqn.policies import DQNPolicy
from torch import Tensor
from typing_extensions import Unpack

from sb3_ext._options import ADDITION, FIXED, FLAG, POSITIVE
from sb3_ext.algorithms.dqn_base import DQNBase
from sb3_ext.algorithms.kwargs import DQNKwargs
from sb3_ext.buffers.batches import Batch, UpdateResult
from sb3_ext.functional.critics import bootstrapped_target
from sb3_ext.functional.masks import masked
from sb3_ext.functional.optimization import optimizer_step
from sb3_ext.loops.backend import Backend
from sb3_ext.loops.vector_env import AnyEnv


class DoubleDQN(DQNBase):
    """DQN whose target does not pick its own action (van Hasselt et al., 2016, https://arxiv.org/abs/1509.06461).

    Takes all of ``stable_baselines3.DQN``'s arguments as keywords, with its defaults, ``rnd_coef``,
    ``use_action_masks`` and the ``prioritized_replay`` options.
    It also takes ``normalize_observations``, ``normalize_returns``, ``layer_norm``, ``demonstrations`` and
    ``demo_ratio``.

    :param double_q: let the trained network choose the next action, and the target network value it
    :param dueling: learn the state's value and the actions' advantages in separate streams (Wang et al., 2016)
    :param noisy: explore by learned noise on the weights (Fortunato et al., 2018). Epsilon-greedy goes on beside it
        unless ``exploration_initial_eps`` and ``exploration_final_eps`` are 0.
    :param huber_delta: the error beyond which the loss grows linearly; ``None`` for half the squared error
    :param backend: ``"torch"``, ``"fused"``, or ``"auto"`` for the fused one wherever it gives the same algorithm
    """

    _loads: ClassVar[tuple[str, ...]] = ("DoubleDQN", "DQN")

    def __init__(
        self,
        policy: str | type[DQNPolicy],
        env: AnyEnv | str,
        *,
        double_q: Annotated[bool, FLAG, ADDITION] = True,
        dueling: Annotated[bool, FLAG, ADDITION, FIXED] = False,
        noisy: Annotated[bool, FLAG, ADDITION, FIXED] = False,
        huber_delta: Annotated[float | None, POSITIVE] = 1.0,
        backend: Backend = "auto",
        **kwargs: Unpack[DQNKwargs],
    ) -> None:
        self.double_q = double_q
        self.dueling = dueling
        self.noisy = noisy
        self.huber_delta = huber_delta
        self.backend = backend
        super().__init__(policy, env, **self._sb3_kwargs(kwargs))

    def _update(self, batch: Batch[Tensor]) -> UpdateResult:
        self._draw_noise()
        targets = self._targets(batch)
        taken = self.q_net(batch.observations).gather(1, batch.actions.long()).T
        loss, errors = self.compute_critic_loss(batch, taken, targets), taken - targets
        return UpdateResult({"loss": optimizer_step(self.policy.optimizer, loss, "loss", self.max_grad_norm)}, errors)

    def _targets(self, batch: Batch[Tensor]) -> Tensor:
        with torch.no_grad():
            next_q_values = self.q_net_target(batch.next_observations)
            selection_q = self.q_net(batch.next_observations) if self.double_q else next_q_values
            best = masked(selection_q, batch.next_mask_bias).argmax(dim=1, keepdim=True)
            return bootstrapped_target(batch.rewards, batch.discounts, next_q_values.gather(1, best).squeeze(1))
