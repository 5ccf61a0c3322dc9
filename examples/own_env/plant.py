"""An energy store that trades on hourly prices. It is not registered anywhere, and has its own units."""

import gymnasium
import numpy as np

HOURS = 72


def make_prices(seed):
    """Return a year of hourly prices, in cents for each MWh."""
    hours = np.arange(365 * 24)
    return (
        20_000 - 9000 * np.cos(2 * np.pi * (hours - 4) / 24) + np.random.default_rng(seed).normal(0, 1500, hours.size)
    )


class Plant(gymnasium.Env):
    """The action is the charging power in W, and the reward is in cents. An episode is three days of the year."""

    action_space = gymnasium.spaces.Box(-5000, 5000, (1,))
    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (3,))

    def __init__(self, prices=None, capacity=20_000):
        self.prices = make_prices(0) if prices is None else prices
        self.capacity = capacity

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.start = self.hour = int(self.np_random.integers(len(self.prices) - HOURS))
        self.charge = self.profit = 0.0
        return self._observation(), {}

    def step(self, action):
        stored = min(max(float(action[0]), -self.charge), self.capacity - self.charge)
        reward = -float(self.prices[self.hour]) * (stored / 0.95 if stored > 0 else stored * 0.95) / 1e6
        self.charge, self.profit, self.hour = self.charge + stored, self.profit + reward, self.hour + 1
        return self._observation(), reward, False, self.hour == self.start + HOURS, {"is_success": self.profit > 0}

    def _observation(self):
        return np.float32([self.charge, self.prices[self.hour], self.hour % 24])


def rule(observation):
    """Buy when power is cheap, and sell when it is dear."""
    price = observation[1]
    return 5000 if price < 14_000 else -5000 if price > 26_000 else 0
