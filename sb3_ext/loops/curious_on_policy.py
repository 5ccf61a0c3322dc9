"""Curiosity in the on-policy loop: the bonus has returns of its own, and the critic a second head to learn them."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, ClassVar

import numpy as np
import torch
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.utils import update_learning_rate
from torch import Tensor, nn

from sb3_ext._errors import OptionError
from sb3_ext._options import Number, Rule
from sb3_ext.buffers import ring, rollouts
from sb3_ext.buffers.batches import Minibatch
from sb3_ext.features.rnd import Curious
from sb3_ext.functional.novelty import endless_advantages
from sb3_ext.functional.observations import Observations, map_parts, put
from sb3_ext.functional.policy_gradient import squared_error
from sb3_ext.loops.on_policy import VALUE_CHUNK, Ending, OnPolicyLoop

_EPOCHS_PER_PREDICTOR_PASS = 4  # The paper's predictor trains on a quarter of what the policy does.


class CuriousOnPolicyLoop(OnPolicyLoop, Curious):
    _rules: ClassVar[dict[str, Rule]] = {**OnPolicyLoop._rules, "rnd_coef": Number(at_least=0)}

    _bonuses: np.ndarray | None = None

    def _setup_parts(self) -> None:
        super()._setup_parts()
        if self._is_curious:
            if not isinstance(head := getattr(self.policy, "value_net", None), nn.Linear):
                raise OptionError("rnd_coef needs a policy whose value_net is a Linear layer, to put a second beside.")
            self._build_curiosity(head.in_features)
            assert self._curiosity.value_head is not None
            self._head_optimizer = torch.optim.Adam(self._curiosity.value_head.parameters(), self.lr_schedule(1))

    def _side_optimizers(self) -> list[torch.optim.Optimizer]:
        return [self._head_optimizer] if self._is_curious else []

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        names, variables = super()._get_torch_save_params()
        return [*names, *["_head_optimizer"] * self._is_curious], variables

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_bonuses"]

    def _before_learning(self, resets_envs: bool) -> None:
        super()._before_learning(resets_envs)
        if self._uses_curiosity() and not rollouts.is_plain(self.rollout_buffer):
            raise OptionError(f"rnd_coef cannot work with a custom {type(self.rollout_buffer).__name__}.")

    def _after_rollout(self, buffer: RolloutBuffer, endings: list[Ending]) -> None:
        self._bonuses = None
        if not self._uses_curiosity():
            return
        count = buffer.buffer_size * buffer.n_envs
        following = map_parts(_one_step_later, buffer.observations, self._last_obs)
        for step, env, final in endings:
            put(following, (step, env), final)

        def rows(slots: np.ndarray) -> np.ndarray:
            return self._curiosity.flatten(ring.take(following, slots))

        chunks = np.split(np.arange(count), range(VALUE_CHUNK, count, VALUE_CHUNK))
        for chunk in chunks:
            self._curiosity.meet(rows(chunk))
        distances = np.concatenate([self._distances(rows(chunk)) for chunk in chunks])
        self._follow_bonuses(distances := distances.reshape(-1, buffer.n_envs))
        self._bonuses = self._scaled_bonuses(distances)

        for optimizer in (self._predictor_optimizer, self._head_optimizer):
            update_learning_rate(optimizer, self.policy.optimizer.param_groups[0]["lr"])
        n_epochs, size = self._passes()
        for _ in range(-(-n_epochs // _EPOCHS_PER_PREDICTOR_PASS)):
            for slots in np.split(np.random.permutation(count), range(size, count, size)):
                self._distances(rows(slots), fit=True)

    def _estimate_advantages(self, buffer: RolloutBuffer) -> np.ndarray:
        last_values = super()._estimate_advantages(buffer)
        if self._bonuses is not None:
            assert self._last_obs is not None
            seen = np.concatenate([*map(self._bonus_values, rollouts.observation_chunks(buffer, VALUE_CHUNK))])
            values = np.vstack([rollouts.by_step(buffer, seen), self._bonus_values(self._last_obs)])
            advantages = endless_advantages(self._bonuses, values, self._bonus_gamma, float(self.gae_lambda))
            self._extras["bonus_targets"] = advantages + values[:-1]
            buffer.advantages = buffer.advantages + np.float32(self.rnd_coef) * advantages
        return last_values

    def _bonus_values(self, observations: Observations) -> np.ndarray:
        if (twin := self._fused_engine()) is not None:
            return twin.bonus_values(observations)
        with self._second_head() as outputs:
            self._engine().values(observations)
        return outputs[0].cpu().numpy()

    @contextmanager
    def _second_head(self) -> Iterator[list[Tensor]]:
        """Within the block, whatever goes into the critic's last layer also goes into this one."""
        head, outputs = self._curiosity.value_head, list[Tensor]()
        assert head is not None
        with self.policy.value_net.register_forward_pre_hook(lambda _, seen: outputs.append(head(*seen).flatten())):
            yield outputs

    def _all_losses(self, minibatch: Minibatch[Tensor], settings: Any) -> dict[str, Tensor]:
        if minibatch.bonus_targets is None:
            return self._losses(minibatch, settings)
        with self._second_head() as outputs:
            losses = self._losses(minibatch, settings)
        error = squared_error(outputs[0], minibatch.bonus_targets).mean()
        return {**losses, "rnd_value_loss": error, "loss": losses["loss"] + self.vf_coef * error}


def _one_step_later(stored: np.ndarray, last: np.ndarray) -> np.ndarray:
    return np.concatenate([stored[1:], last.reshape(1, *stored.shape[1:]).astype(stored.dtype)])
