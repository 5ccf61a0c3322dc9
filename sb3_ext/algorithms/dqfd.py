"""Deep Q-learning from demonstrations."""

from typing import Annotated, Any, ClassVar

import numpy as np
import torch
from stable_baselines3.common.type_aliases import RolloutReturn, TrainFreq
from stable_baselines3.dqn.policies import DQNPolicy
from torch import Tensor
from typing_extensions import Unpack

from sb3_ext._errors import OptionError
from sb3_ext._options import FRACTION, NON_NEGATIVE, Number
from sb3_ext.algorithms.dqn import DoubleDQN
from sb3_ext.algorithms.kwargs import QLearningKwargs
from sb3_ext.buffers import ring
from sb3_ext.buffers.batches import UpdateResult
from sb3_ext.buffers.replay import ExtReplayBuffer
from sb3_ext.demonstrations.batches import DemoBatch
from sb3_ext.functional.imitation import margin_loss
from sb3_ext.functional.masks import masked
from sb3_ext.functional.observations import named_parts
from sb3_ext.functional.optimization import optimizer_step, polyak_update
from sb3_ext.loops.backend import Backend
from sb3_ext.loops.samplers import DQfDSampler
from sb3_ext.loops.vector_env import AnyEnv


class DQfD(DoubleDQN):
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
    _sampler_class = DQfDSampler
    _changed_defaults: ClassVar[QLearningKwargs] = {
        "n_steps": 10,
        "prioritized_replay": True,
        "prioritized_replay_eps": 1e-3,
    }

    _sampler: DQfDSampler
    _n_pretrained = 0

    def __init__(
        self,
        policy: str | type[DQNPolicy],
        env: AnyEnv | str,
        *,
        demonstrations: Any = None,
        margin: Annotated[float, NON_NEGATIVE] = 0.8,
        pretrain_steps: Annotated[int, Number(at_least=0, whole=True)] = 2000,
        demo_ratio: Annotated[float | None, FRACTION] = None,
        demo_priority_bonus: Annotated[float, Number(above=0, below=1e100)] = 1.0,
        n_step_coef: Annotated[float, NON_NEGATIVE] = 1.0,
        margin_coef: Annotated[float, NON_NEGATIVE] = 1.0,
        l2_coef: Annotated[float, NON_NEGATIVE] = 1e-5,
        double_q: bool = True,
        dueling: bool = False,
        noisy: bool = False,
        huber_delta: float | None = 1.0,
        backend: Backend = "auto",
        **kwargs: Unpack[QLearningKwargs],
    ) -> None:
        self.demonstrations = demonstrations
        self.margin = margin
        self.pretrain_steps = pretrain_steps
        self.demo_ratio = demo_ratio
        self.demo_priority_bonus = demo_priority_bonus
        self.n_step_coef = n_step_coef
        self.margin_coef = margin_coef
        self.l2_coef = l2_coef
        super().__init__(
            policy,
            env,
            double_q=double_q,
            dueling=dueling,
            noisy=noisy,
            huber_delta=huber_delta,
            backend=backend,
            **self._changed_defaults | kwargs,
        )

    def _update(self, drawn: DemoBatch[Tensor]) -> UpdateResult:  # type: ignore[override]
        batch, n_step, n_expert = drawn
        self._draw_noise()
        targets, n_step_targets = self._targets(batch), self._targets(n_step)
        q_values = self.q_net(batch.observations)
        taken = q_values.gather(1, batch.actions.long()).T
        margins = margin_loss(masked(q_values, batch.mask_bias), batch.actions.long().flatten(), self.margin)
        assert batch.weights is not None
        losses = {
            "one_step_loss": self.compute_critic_loss(batch, taken, targets),
            "n_step_loss": self.compute_critic_loss(n_step, taken, n_step_targets),
            "margin_loss": (batch.weights * margins)[:n_expert].sum() / len(margins),
            "l2_loss": torch.stack([weight.square().sum() for weight in self.q_net.parameters()]).sum(),
        }
        coefs = 1, self.n_step_coef, self.margin_coef, self.l2_coef
        loss = torch.stack([coef * part for coef, part in zip(coefs, losses.values(), strict=True)]).sum()
        logs = {name: part.item() for name, part in losses.items()}
        logs["loss"] = optimizer_step(self.policy.optimizer, loss, "loss", self.max_grad_norm)
        return UpdateResult(logs, taken - targets)

    def _after_update(self, drawn: DemoBatch[np.ndarray], logs: dict[str, float]) -> None:
        logs["demo_share"] = drawn.n_expert / len(drawn.one_step.rewards)

    def _check_options(self) -> None:
        super()._check_options()
        if self.replay_buffer_class not in (None, ExtReplayBuffer) or self.replay_buffer_kwargs:
            raise OptionError("replay_buffer_class and replay_buffer_kwargs cannot be used with demonstrations.")

    def collect_rollouts(self, *args: Any, **kwargs: Any) -> RolloutReturn:
        # This cannot be done in `learn`, since a resumed training restores `_n_pretrained` after that has started.
        if self._n_pretrained < self.pretrain_steps:
            self._pretrain()
        return super().collect_rollouts(*args, **kwargs)

    def _pretrain(self) -> None:
        expert, normalizer = self._sampler.expert_buffer(), self._vec_normalize_env
        if not self._n_pretrained and normalizer is not None and normalizer.training and normalizer.norm_obs:
            # Otherwise its statistics would be those of the first observation alone.
            observations = dict(named_parts(ring.take(expert.observations, np.arange(expert.buffer_size))))
            statistics: Any = normalizer.obs_rms
            for key, moments in named_parts(statistics):
                moments.update(observations[key])
            self._last_obs = normalizer.normalize_obs(normalizer.get_original_obs())
        assert isinstance(self.train_freq, TrainFreq)
        interval = max(self.target_update_interval // self.train_freq.frequency, 1)
        while self._n_pretrained < self.pretrain_steps:
            self.train(1)
            self._n_pretrained += 1
            if self._n_pretrained % interval == 0 or self._n_pretrained == self.pretrain_steps:
                polyak_update(self.q_net, self.q_net_target, self.tau)
