"""What the engines of the soft actor-critics share."""

from typing import Any

import numpy as np
from stable_baselines3.sac.policies import Actor

from sb3_ext.functional.observations import Observations
from sb3_ext.fused.algorithms.base import all_finite
from sb3_ext.fused.algorithms.off_policy import FusedOffPolicy
from sb3_ext.fused.errors import Unsupported
from sb3_ext.fused.graph.capture import Graph, Scalar
from sb3_ext.fused.kernels import arrays
from sb3_ext.fused.nn.optimizer import PolyakUpdate
from sb3_ext.fused.nn.squashed_actor import Sample, SquashedActor
from sb3_ext.fused.nn.temperature import Temperature


class FusedSACBase(FusedOffPolicy):
    _polyak_update: PolyakUpdate

    def _bind(self) -> None:
        self._temperature = Temperature(self._model, self._training)

    def _settings(self) -> tuple[bool, ...]:
        """Return whether the temperature is learned, and whether this update moves the target network."""
        model = self._model
        return model._learns_temperature(), model._n_updates % model.target_update_interval == 0

    def _update_target(self, graph: Graph) -> None:
        self._polyak_update(graph, graph.attributes(self._model, "tau"))


class FusedContinuousSAC(FusedSACBase):
    def _bind(self) -> None:
        super()._bind()
        actor, extractor = self._member("actor", (Actor,), self._acting)
        if bool(self._model.use_sde) != bool(actor.use_sde):
            raise Unsupported("model.use_sde differs from that of its actor")
        self._training.entries(vars(self._model), "use_sde")
        self._actor = SquashedActor(actor, extractor, self._action_width, self._acting)
        self.gsde = self._actor.gsde
        self._critics = self._continuous_critics("critic", is_trained=True)
        self._actor_optimizer = self._optimizer(actor, self._actor.parameters)

    def _act(self, graph: Graph, inputs: np.ndarray, deterministic: bool) -> np.ndarray:
        outputs = self._actor.means(graph, inputs) if deterministic else self._actor.sample(graph, inputs).actions
        return outputs.reshape(-1, *self._model.action_space.shape)

    def _choose(self, inputs: np.ndarray, deterministic: bool, bias: np.ndarray | None = None) -> np.ndarray | None:
        outputs = self._graphs.run(self._act, inputs, deterministic)
        actions = np.tanh(outputs) if deterministic else outputs
        return self._model.policy.unscale_action(actions) if all_finite(actions) else None

    def explore(self, observations: Observations) -> Any:
        return self._graphs.run(self._act, self._encode(observations), False).copy()

    def _start_update(self, graph: Graph, is_learned: bool) -> dict[str, Scalar]:
        """Draw gSDE's noise. Return the logs, which have the temperature as it is before this update."""
        if self.gsde is not None:
            graph.before(self.gsde.reset_noise)
        return {"ent_coef": self._temperature.value(graph, is_learned)}

    def _sample_and_adjust(self, graph: Graph, inputs: np.ndarray, is_learned: bool, logs: dict[str, Scalar]) -> Sample:
        """Sample for the actor's gradient, and update the temperature."""
        model, sample = self._model, self._actor.sample(graph, inputs)
        if is_learned:
            entropy = graph.add(arrays.negative_mean, sample.log_probs)
            logs |= self._temperature.adjust(graph, entropy, lambda: model._entropy_target())
        return sample
