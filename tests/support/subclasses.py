"""A researcher's own algorithms."""

from stable_baselines3 import A2C

from sb3_ext import HuberSAC


class LogCoshSAC(HuberSAC):
    def __init__(self, *args, sharpness=1.0, **kwargs):
        self.sharpness = sharpness
        kwargs.setdefault("tau", 0.5)
        super().__init__(*args, **kwargs)

    def compute_critic_loss(self, batch, q_values, targets):
        errors = self.sharpness * (q_values - targets)
        return errors.logaddexp(-errors).mean(dim=1).sum()


class PlainA2C(A2C):
    pass


class Unloadable(A2C):
    def __init__(self, policy, env, gamma=0.9):
        super().__init__(policy, env, gamma=gamma)
