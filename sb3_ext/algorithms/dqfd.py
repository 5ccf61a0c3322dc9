"""Deep Q-learning from demonstrations."""

from typing import Any, ClassVar

import torch
from stable_baselines3.common.type_aliases import GymEnv
from stable_baselines3.dqn.policies import DQNPolicy
from torch import Tensor
from typing_extensions import Unpack

from sb3_ext._options import Number, Rule
from sb3_ext.algorithms.dqn import DoubleDQN
from sb3_ext.algorithms.kwargs import DQNKwargs
from sb3_ext.buffers.batches import UpdateResult
from sb3_ext.demonstrations.batches import DemoBatch
from sb3_ext.functional.critics import critic_loss
from sb3_ext.functional.imitation import margin_loss
from sb3_ext.functional.masks import masked
from sb3_ext.fused import OffPolicyTwin
from sb3_ext.loops.backend import Backend
from sb3_ext.loops.demonstrated import DemonstratedLoop
from sb3_ext.loops.torch_engine import optimizer_step


class DQfD(DemonstratedLoop, DoubleDQN):
    """``DoubleDQN`` that also learns from an expert (Hester et al., 2018, https://arxiv.org/abs/1704.03732).

    Takes ``DoubleDQN``'s arguments, other than those that choose a replay buffer. Three defaults differ, as in the
    paper: ``n_steps=10``, ``prioritized_replay=True`` and ``prioritized_replay_eps=1e-3``.

    :param demonstrations: the path of an ``.npz`` file or its arrays, a replay buffer, a Minari dataset, or
        ``"minari:ID"`` for one that is on this machine
    :param margin: how far the expert's action should lead all others
    :param pretrain_steps: updates on the demonstrations alone, before the first step in the env
    :param demo_ratio: the demonstrations' share of each batch; ``None`` to leave it to the priorities
    :param demo_priority_bonus: what ``prioritized_replay_eps`` is for the agent's own transitions
    :param n_step_coef: the weight of the n-step loss, beside the one-step loss
    :param margin_coef: the weight of the margin loss
    :param l2_coef: the weight of the sum of the squared weights
    """

    _loads = ("DQfD",)
    _changed_defaults: ClassVar[DQNKwargs] = {"n_steps": 10, "prioritized_replay": True, "prioritized_replay_eps": 1e-3}
    _rules: ClassVar[dict[str, Rule]] = {
        **DemonstratedLoop._rules,
        **dict.fromkeys(("margin", "n_step_coef", "margin_coef", "l2_coef"), Number(at_least=0)),
    }

    def __init__(
        self,
        policy: str | type[DQNPolicy],
        env: GymEnv | str,
        *,
        demonstrations: Any = None,
        margin: float = 0.8,
        pretrain_steps: int = 2000,
        demo_ratio: float | None = None,
        demo_priority_bonus: float = 1.0,
        n_step_coef: float = 1.0,
        margin_coef: float = 1.0,
        l2_coef: float = 1e-5,
        double_q: bool = True,
        dueling: bool = False,
        noisy: bool = False,
        huber_delta: float | None = 1.0,
        backend: Backend = "auto",
        **kwargs: Unpack[DQNKwargs],
    ) -> None:
        self.demonstrations = demonstrations
        self.margin = margin
        self.pretrain_steps = pretrain_steps
        self.demo_ratio = demo_ratio
        self.demo_priority_bonus = demo_priority_bonus
        self.n_step_coef = n_step_coef
        self.margin_coef = margin_coef
        self.l2_coef = l2_coef
        inherited: dict[str, Any] = {
            "double_q": double_q,
            "dueling": dueling,
            "noisy": noisy,
            "huber_delta": huber_delta,
        }
        super().__init__(policy, env, backend=backend, **inherited, **self._changed_defaults | kwargs)
        if kwargs.get("_init_setup_model", True):
            self._expert_buffer()  # Now, so that a mistake in them shows now.

    def _learn_lesson(self, lesson: DemoBatch[Tensor]) -> UpdateResult[Tensor]:
        batch, longer, n_expert = lesson
        self._draw_noise()
        targets, longer_targets = self._targets(batch), self._targets(longer)
        q_values = self.q_net(batch.observations)
        taken = q_values.gather(1, batch.actions.long()).T
        margins = margin_loss(masked(q_values, batch.mask_bias), batch.actions.long().flatten(), self.margin)
        assert batch.weights is not None
        losses = {
            "one_step_loss": critic_loss(taken - targets, batch.weights, self.huber_delta, squared_scale=0.5),
            "n_step_loss": critic_loss(taken - longer_targets, longer.weights, self.huber_delta, squared_scale=0.5),
            "margin_loss": (batch.weights * margins)[:n_expert].sum() / len(margins),
            "l2_loss": torch.stack([weight.square().sum() for weight in self.q_net.parameters()]).sum(),
        }
        coefs = 1, self.n_step_coef, self.margin_coef, self.l2_coef
        loss = torch.stack([coef * part for coef, part in zip(coefs, losses.values(), strict=True)]).sum()
        logs = {name: part.item() for name, part in losses.items()}
        logs["loss"] = optimizer_step(self.policy.optimizer, loss, "loss", self.max_grad_norm)
        return UpdateResult(logs, taken - targets)

    def _build_twin(self) -> OffPolicyTwin:
        from sb3_ext.fused.algorithms.dqfd import FusedDQfD

        return FusedDQfD(self)
