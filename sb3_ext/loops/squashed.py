"""What the soft actor-critics of continuous actions share: SB3's squashed Gaussian actor, with or without gSDE."""

import math

from stable_baselines3.common.type_aliases import PyTorchObs
from stable_baselines3.sac.policies import Actor
from torch import Tensor

from sb3_ext._errors import OptionError
from sb3_ext._options import Number
from sb3_ext.loops.temperature import TemperatureLoop


class SquashedActorLoop(TemperatureLoop):
    actor: Actor
    target_entropy: str | float

    def _check_options(self) -> None:
        super()._check_options()
        if self.target_entropy != "auto" and not Number().allows(self.target_entropy):
            raise OptionError(f"target_entropy must be 'auto' or a number; got {self.target_entropy!r}.")

    def _entropy_target(self) -> float:
        if self.target_entropy == "auto":
            return -float(math.prod(self.action_space.shape or ()))
        return float(self.target_entropy)

    def _sample_with_fresh_noise(self, observations: PyTorchObs) -> tuple[Tensor, Tensor]:
        """Actions and their log-probabilities, both with gradients."""
        if self.use_sde:
            self.actor.reset_noise()
        return self.actor.action_log_prob(observations)
