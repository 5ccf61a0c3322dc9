"""Random network distillation (Burda et al., 2018): a bonus for observations that a predictor has not yet learned."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from sb3_ext._errors import OptionError
from sb3_ext.functional.moments import Moments
from sb3_ext.functional.novelty import discounted_sums
from sb3_ext.functional.observations import Observations, map_parts
from sb3_ext.fused import FusedTwin
from sb3_ext.loops.env_step import final_observations
from sb3_ext.loops.save_load import ModelZip, Saving
from sb3_ext.loops.torch_engine import optimizer_step
from sb3_ext.policies.curiosity import RNDNetworks

_LARGEST_GAMMA = 0.99  # The paper's. The bonus has no episodes, so at 1 its sum would have no limit.
_BLOCK_SIZE = 256
_NOT_BUILT = "rnd_coef cannot be switched on in a model that was built without it, since it has no networks for it."


class Curious(Saving):
    rnd_coef = 0.0
    gamma: float

    # Plain sequences, so that they are saved as JSON.
    _bonus_moments: tuple[int, float, float] = Moments()
    _bonus_sums: tuple[float, ...] = ()
    _waiting_inputs: Sequence[float] = ()
    _is_curious = False
    """Whether the networks exist. They stay when ``rnd_coef`` is later set to 0."""

    def __init__(self, *args: Any, rnd_coef: float = 0.0, **kwargs: Any) -> None:
        self.rnd_coef, self._is_curious = rnd_coef, bool(rnd_coef)
        super().__init__(*args, **kwargs)

    @abstractmethod
    def _fused_engine(self, *, acting: bool = False) -> FusedTwin | None: ...

    def _build_curiosity(self, latent_width: int | None = None) -> None:
        curiosity = self._curiosity = RNDNetworks(self.observation_space, latent_width).to(self.device)
        self._predictor_optimizer = torch.optim.Adam(curiosity.predictor.parameters(), self.lr_schedule(1))

    def _uses_curiosity(self) -> bool:
        if self.rnd_coef and not self._is_curious:
            raise OptionError(_NOT_BUILT)
        return bool(self.rnd_coef)

    @classmethod
    def _check_changes(cls, archive: ModelZip, changes: dict[str, Any]) -> None:
        super()._check_changes(archive, changes)
        if changes.get("rnd_coef") and not archive.entries.get("_is_curious"):
            raise OptionError(_NOT_BUILT)

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        names, variables = super()._get_torch_save_params()
        return [*names, *(["_curiosity", "_predictor_optimizer"] if self._is_curious else [])], variables

    @property
    def _bonus_gamma(self) -> float:
        return min(float(self.gamma), _LARGEST_GAMMA)

    def _distances(self, inputs: np.ndarray, *, fit: bool = False) -> np.ndarray:
        """The raw bonuses. With ``fit``, the predictor then takes a step on their mean."""
        if (twin := self._fused_engine()) is not None:
            return twin.distances(inputs, fit)
        with torch.set_grad_enabled(fit):
            distances = self._curiosity(torch.as_tensor(self._curiosity.whiten(inputs), device=self.device))
            if fit:
                optimizer_step(self._predictor_optimizer, distances.mean(), "predictor's loss")
        return np.asarray(distances.detach().cpu().numpy())

    def _follow_bonuses(self, distances: np.ndarray) -> None:
        """Add ``(step, env)`` raw bonuses, in the order that they were met, to the statistics of their sums."""
        n_envs = distances.shape[1]
        earlier = np.array(self._bonus_sums) if len(self._bonus_sums) == n_envs else np.zeros(n_envs)
        sums = discounted_sums(distances, earlier, self._bonus_gamma)
        self._bonus_sums = tuple(sums[-1].tolist())
        self._bonus_moments = Moments(*self._bonus_moments).including(sums)[:]

    def _scaled_bonuses(self, distances: np.ndarray) -> np.ndarray:
        moments = Moments(*self._bonus_moments)
        # One sum has no spread to divide by.
        bonuses = distances / moments.scale if moments.size > 1 else np.zeros_like(distances)
        self.logger.record("train/rnd_loss", float(distances.sum()) / distances.size)
        self.logger.record("train/rnd_bonus", float(bonuses.sum()) / distances.size)
        return bonuses

    # Off-policy, the statistics follow the envs' steps, and a bonus is computed when its transition is replayed.

    def _meet_step(self, observations: Observations, dones: np.ndarray, infos: list[dict[str, Any]]) -> None:
        inputs = self._curiosity.flatten(observations)
        for index, final in final_observations(dones, infos):
            inputs[index] = self._curiosity.flatten(map_parts(lambda part: np.asarray(part)[None], final))
        # The statistics move slowly, and small observations cost little more by the block than one by one.
        waiting = len(self._waiting_inputs) + inputs.size
        if waiting < min(_BLOCK_SIZE, self._bonus_moments[0] // 4):
            self._waiting_inputs = [*self._waiting_inputs, *inputs.ravel().tolist()]
            return
        if waiting % inputs.size == 0:  # Otherwise they were saved under another number of envs.
            inputs = np.append(np.array(self._waiting_inputs, np.float32), inputs).reshape(-1, inputs.shape[1])
        self._waiting_inputs = ()
        self._curiosity.meet(inputs)
        self._follow_bonuses(self._distances(inputs).reshape(-1, len(dones)))

    def _with_bonus(self, rewards: np.ndarray, next_inputs: np.ndarray) -> np.ndarray:
        bonuses = self._scaled_bonuses(self._distances(next_inputs, fit=True))
        return np.asarray(rewards + self.rnd_coef * bonuses, np.float32)
