"""DQN that learns the distribution of the return, and Rainbow."""

import warnings
from typing import Annotated, Any, ClassVar

import torch
from stable_baselines3.dqn.policies import DQNPolicy
from torch import Tensor
from typing_extensions import Unpack

from sb3_ext._errors import OptionError
from sb3_ext._options import ADDITION, FIXED, FLAG, Number
from sb3_ext.algorithms.dqn_base import DQNBase
from sb3_ext.algorithms.kwargs import DQNKwargs
from sb3_ext.buffers.batches import Batch, UpdateResult
from sb3_ext.functional import categorical
from sb3_ext.functional.critics import weighted_mean
from sb3_ext.functional.masks import masked
from sb3_ext.functional.optimization import optimizer_step
from sb3_ext.loops.backend import Backend
from sb3_ext.loops.vector_env import AnyEnv
from sb3_ext.policies.dqn import ExtQNetwork

# An untrained network spreads its mass evenly, and about a tenth of that is clipped even where the support fits.
_MAX_CLIPPED_MASS = 0.2


class CategoricalDQN(DQNBase):
    """C51 (Bellemare et al., 2017, https://arxiv.org/abs/1707.06887).

    Takes all of ``stable_baselines3.DQN``'s arguments as keywords, with its defaults, and all of ``DoubleDQN``'s own
    but ``huber_delta``.
    It also takes ``normalize_observations``, ``normalize_returns``, ``layer_norm``, ``demonstrations`` and
    ``demo_ratio``.

    :param n_atoms: how many returns, evenly spaced from ``v_min`` to ``v_max``, are given a probability
    :param v_min: the lowest discounted return that the task can give. The defaults suit Atari's clipped rewards.
    :param v_max: the highest: with a reward of 1 a step and ``gamma=0.99``, 100
    :param min_probability: a floor on the predicted probabilities in the loss. The paper has none, and CleanRL 1e-5.
    """

    _loads = ("CategoricalDQN", "Rainbow")

    q_net: ExtQNetwork
    q_net_target: ExtQNetwork
    _recently_clipped = 0.0

    def __init__(
        self,
        policy: str | type[DQNPolicy],
        env: AnyEnv | str,
        *,
        n_atoms: Annotated[int, Number(at_least=2, whole=True), FIXED] = 51,
        v_min: Annotated[float, Number(), FIXED] = -10.0,
        v_max: Annotated[float, Number(), FIXED] = 10.0,
        min_probability: Annotated[float, Number(at_least=0, below=1)] = 0.0,
        double_q: Annotated[bool, FLAG, ADDITION] = False,
        dueling: Annotated[bool, FLAG, ADDITION, FIXED] = False,
        noisy: Annotated[bool, FLAG, ADDITION, FIXED] = False,
        backend: Backend = "auto",
        **kwargs: Unpack[DQNKwargs],
    ) -> None:
        self.n_atoms = n_atoms
        self.v_min = v_min
        self.v_max = v_max
        self.min_probability = min_probability
        self.double_q = double_q
        self.dueling = dueling
        self.noisy = noisy
        self.backend = backend
        super().__init__(policy, env, **self._sb3_kwargs(kwargs))

    def compute_critic_loss(self, batch: Batch[Tensor], logits: Tensor, targets: Tensor) -> Tensor:
        """Return the Q-network's loss. Override this to change it.

        :param logits: those of the return of ``batch.actions``, ``(batch, atoms)``
        :param targets: the projected target probabilities, ``(batch, atoms)``, which have no gradient
        """
        return weighted_mean(categorical.cross_entropy(logits, targets, self.min_probability)[0], batch.weights)

    def _update(self, batch: Batch[Tensor]) -> UpdateResult:
        self._draw_noise()
        rows, support = torch.arange(len(batch.rewards), device=self.device), self.q_net.support
        with torch.no_grad():
            next_probs = self.q_net_target.atoms(batch.next_observations).softmax(dim=2)
            selection_q = self.q_net(batch.next_observations) if self.double_q else next_probs @ support
            next_probs = next_probs[rows, masked(selection_q, batch.next_mask_bias).argmax(dim=1)]
            targets, clipped = categorical.project(batch.rewards, batch.discounts, next_probs, support)

        logits = self.q_net.atoms(batch.observations)[rows, batch.actions.long().flatten()]
        divergences = categorical.cross_entropy(logits.detach(), targets, self.min_probability)[1]
        loss = self.compute_critic_loss(batch, logits, targets)
        value = optimizer_step(self.policy.optimizer, loss, "loss", self.max_grad_norm)
        return UpdateResult({"loss": value, "clipped_mass": clipped.mean().item()}, divergences[None])

    def _after_update(self, batch: Any, logs: dict[str, float]) -> None:
        self._recently_clipped += (logs["clipped_mass"] - self._recently_clipped) / 200
        if self._recently_clipped > _MAX_CLIPPED_MASS:
            self._recently_clipped = 0.0
            scaled = "normalised " * bool(self.normalize_returns)
            warnings.warn(  # Python shows a warning with the same words only once.
                f"Over {_MAX_CLIPPED_MASS:.0%} of the target distributions lies outside v_min={self.v_min} and "
                f"v_max={self.v_max}. Widen them to span the task's {scaled}discounted returns.",
                stacklevel=1,
            )

    def _largest_value(self) -> float:
        return max(-self.v_min, self.v_max)

    def _heads(self) -> dict[str, Any]:
        return {**super()._heads(), "support": (float(self.v_min), float(self.v_max), int(self.n_atoms))}

    def _check_options(self) -> None:
        super()._check_options()
        if self.v_min >= self.v_max:
            raise OptionError(f"v_min must be below v_max; got {self.v_min} and {self.v_max}.")


class Rainbow(CategoricalDQN):
    """``CategoricalDQN`` with the additions of Hessel et al. (2018, https://arxiv.org/abs/1710.02298) switched on.

    Those are ``double_q``, ``dueling``, ``noisy``, ``prioritized_replay`` and ``n_steps=3``.
    """

    _changed_defaults: ClassVar[DQNKwargs] = {"prioritized_replay": True, "n_steps": 3}

    def __init__(
        self,
        policy: str | type[DQNPolicy],
        env: AnyEnv | str,
        *,
        n_atoms: int = 51,
        v_min: float = -10.0,
        v_max: float = 10.0,
        min_probability: float = 0.0,
        double_q: bool = True,
        dueling: bool = True,
        noisy: bool = True,
        backend: Backend = "auto",
        **kwargs: Unpack[DQNKwargs],
    ) -> None:
        super().__init__(
            policy,
            env,
            n_atoms=n_atoms,
            v_min=v_min,
            v_max=v_max,
            min_probability=min_probability,
            double_q=double_q,
            dueling=dueling,
            noisy=noisy,
            backend=backend,
            **self._changed_defaults | kwargs,
        )
