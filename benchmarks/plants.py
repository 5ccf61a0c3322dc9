"""Small envs in real units, as a user would write them, each with a hand-written rule to compare a policy with.

``Battery-v0`` and the others take one continuous action. ``DiscreteBattery-v0`` and the others take a few levels of it.
"""

import math
from abc import ABC, abstractmethod
from typing import Any, ClassVar

import gymnasium
import numpy as np
from gymnasium import spaces


class Plant(gymnasium.Env, ABC):
    bounds: ClassVar[tuple[float, float]]
    n_steps: ClassVar[int]
    n_levels: ClassVar[int] = 5

    def __init__(self, discrete: bool = False) -> None:
        self._levels = np.linspace(*self.bounds, self.n_levels) if discrete else None
        self.action_space = spaces.Discrete(self.n_levels) if discrete else spaces.Box(*self.bounds, (1,))
        self.observation_space = spaces.Box(-np.inf, np.inf, self.reset(seed=0)[0].shape)

    @abstractmethod
    def _start(self) -> None: ...

    @abstractmethod
    def _advance(self, action: float) -> tuple[float, bool]:
        """Return the reward, and whether the episode has terminated."""

    @abstractmethod
    def _readings(self) -> list[float]: ...

    @abstractmethod
    def _rule(self, *readings: float) -> float: ...

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self.time = 0
        self._start()
        return np.array(self._readings(), np.float32), {}

    def step(self, action: Any) -> Any:
        reward, terminated = self._advance(float(action[0] if self._levels is None else self._levels[action]))
        self.time += 1
        return np.array(self._readings(), np.float32), reward, terminated, self.time == self.n_steps, {}

    def rule(self, observation: np.ndarray) -> Any:
        """The rule's action, from the same observation that a policy gets."""
        action = min(max(self._rule(*observation.tolist()), self.bounds[0]), self.bounds[1])
        return np.float32([action]) if self._levels is None else int(abs(self._levels - action).argmin())


class Battery(Plant):
    """A home battery of 13,500 Wh trades every 15 minutes for two days. Actions are in W, and rewards in cents."""

    bounds, n_steps = (-5000.0, 5000.0), 192
    capacity, efficiency = 13_500, 0.95

    def _start(self) -> None:
        self.charge, self.hour = self.np_random.uniform(0, self.capacity), int(self.np_random.integers(24))
        self.surprise = 0.0

    def _price(self) -> float:
        """It is in cents for each MWh."""
        return 20_000 - 9000 * math.cos(2 * math.pi * (self.hour - 4) / 24) + self.surprise

    def _advance(self, action: float) -> tuple[float, bool]:
        stored = min(max(action / 4, -self.charge), self.capacity - self.charge)
        cost = self._price() * (stored / self.efficiency if stored > 0 else stored * self.efficiency) / 1e6
        self.charge, self.hour = self.charge + stored, (self.hour + 0.25) % 24
        self.surprise = 0.9 * self.surprise + self.np_random.normal(0, 900)
        return -cost, False

    def _readings(self) -> list[float]:
        return [self.charge, self._price(), 3600 * self.hour]

    def _rule(self, charge: float, price: float, seconds: float) -> float:
        return 5000 if price < 14_000 else -5000 if price > 26_000 else 0


class Heater(Plant):
    """A room is held at a changing set point for a day. Temperatures are in K, the action in W, the reward in cents."""

    bounds, n_steps, n_levels = (0.0, 6000.0), 144, 7
    watts_per_kelvin, joules_per_kelvin, seconds = 150, 3e6, 600

    def _start(self) -> None:
        self.room, self.outside, self.target = self.np_random.uniform([288, 268, 291], [296, 286, 295]).tolist()

    def _advance(self, action: float) -> tuple[float, bool]:
        heat = action - self.watts_per_kelvin * (self.room - self.outside)
        self.room += heat * self.seconds / self.joules_per_kelvin + self.np_random.normal(0, 0.03)
        cents = 30 * action * self.seconds / 3.6e6 + 40 * abs(self.room - self.target)
        self.outside += 0.02 * (277 - self.outside) + self.np_random.normal(0, 0.4)
        if self.np_random.random() < 0.03:
            self.target = self.np_random.uniform(291, 295)
        return -cents, False

    def _readings(self) -> list[float]:
        return [self.room, self.outside, self.target]

    def _rule(self, room: float, outside: float, target: float) -> float:
        return self.watts_per_kelvin * (room - outside) + 4000 * (target - room)


class Compressor(Plant):
    """A tank is held at 400,000 Pa under a changing draw. Flows are in m³/s, and rewards in thousandths."""

    bounds, n_steps, n_levels = (0.0, 0.004), 200, 5

    def _start(self) -> None:
        self.pressure, self.flow, self.draw = self.np_random.uniform([3.7e5, 0, 1e-3], [4.3e5, 4e-3, 3e-3]).tolist()

    def _advance(self, action: float) -> tuple[float, bool]:
        self.flow += 0.3 * (action - self.flow)  # The motor lags.
        self.pressure += 3e6 * (self.flow - self.draw * self.pressure / 4e5)
        self.draw = min(max(self.draw + self.np_random.normal(0, 1e-4), 5e-4), 3.5e-3)
        return -1e-7 * abs(self.pressure - 4e5), False

    def _readings(self) -> list[float]:
        return [self.pressure, self.flow, self.draw]

    def _rule(self, pressure: float, flow: float, draw: float) -> float:
        return draw + 6e-7 * (4e5 - pressure) + 1.5 * (draw - flow)


class Warehouse(Plant):
    """Daily orders, of up to 4,000 items, arrive two days later. Sales are random, and the profit is in cents."""

    bounds, n_steps, n_levels = (0.0, 4000.0), 60, 9

    def _start(self) -> None:
        self.stock, self.arriving, self.forecast = self.np_random.uniform([0, 0, 800], [4000, 3000, 2400]).tolist()

    def _advance(self, action: float) -> tuple[float, bool]:
        sold = min(self.stock, max(self.forecast * self.np_random.normal(1, 0.25), 0))
        left = self.stock - sold
        self.stock, self.arriving = min(left + self.arriving, 8000), action
        self.forecast += 0.05 * (1600 - self.forecast) + self.np_random.normal(0, 100)
        return 250 * sold - 150 * action - 15 * left, False

    def _readings(self) -> list[float]:
        return [self.stock, self.arriving, self.forecast]

    def _rule(self, stock: float, arriving: float, forecast: float) -> float:
        return 3.3 * forecast - stock - arriving


class Crane(Plant):
    """A trolley brings a swinging load to a mark, and must stay on its rail. Lengths are in mm, and the action in N."""

    bounds, n_steps = (-2000.0, 2000.0), 150
    mass, rope, rail, seconds = 1000, 3.0, 8000, 0.1

    def _start(self) -> None:
        self.position, self.mark = self.np_random.uniform(-4000, 4000, 2).tolist()
        self.speed = self.angle = self.swing = 0.0

    def _advance(self, action: float) -> tuple[float, bool]:
        push = action / self.mass
        self.speed += self.seconds * (1000 * push - 0.2 * self.speed)
        self.swing -= self.seconds * (9.81 * math.sin(self.angle) + push * math.cos(self.angle)) / self.rope
        self.position, self.angle = self.position + self.seconds * self.speed, self.angle + self.seconds * self.swing
        miss = abs(self.position - self.mark) + 1000 * self.rope * abs(self.angle)
        return 500 * math.exp(-miss / 1500), abs(self.position) > self.rail

    def _readings(self) -> list[float]:
        return [self.position, self.mark, self.speed, math.degrees(self.angle), math.degrees(self.swing)]

    def _rule(self, position: float, mark: float, speed: float, angle: float, swing: float) -> float:
        return 2 * (mark - position) - 2.5 * speed + 200 * angle


PLANTS = (Battery, Heater, Compressor, Warehouse, Crane)
for _plant in PLANTS:
    gymnasium.register(f"{_plant.__name__}-v0", _plant)
    gymnasium.register(f"Discrete{_plant.__name__}-v0", _plant, kwargs={"discrete": True})
