"""Drawing slots in proportion to their priorities (Schaul et al., 2016).

The sum tree is a float64 heap in which node ``i`` has the children ``8i + 1`` to ``8i + 8``. This makes it a third as
deep as a binary tree, and half the size. A parent is always recomputed from its children, so no rounding accumulates.
"""

import math
from typing import Any

import numpy as np

from sb3_ext._errors import NonFiniteError
from sb3_ext._jit import compile_kernels, helper, kernel

_ARITY = 8


@helper()
def _sum_children(tree: np.ndarray, node: int) -> None:
    first = _ARITY * node + 1
    left = (tree[first] + tree[first + 1]) + (tree[first + 2] + tree[first + 3])
    tree[node] = left + ((tree[first + 4] + tree[first + 5]) + (tree[first + 6] + tree[first + 7]))


@kernel("void(f8[::1], i8, i8)")
def _update_ancestors(tree: np.ndarray, start: int, stop: int) -> None:
    """Recompute the ancestors of the leaves from ``start`` to ``stop``."""
    while start > 0:
        start, stop = (start - 1) // _ARITY, (stop - 2) // _ARITY + 1
        for node in range(start, stop):
            _sum_children(tree, node)


@kernel("f8(f8[::1], i8, i8, i8[::1], f8[::1], f8, f8)")
def _update(
    tree: np.ndarray, first_leaf: int, used: int, slots: np.ndarray, errors: np.ndarray, eps: float, alpha: float
) -> float:
    """Return the largest new priority. A bad error returns NaN and a bad slot -1, and then nothing is changed."""
    for index in range(len(slots)):
        if not abs(errors[index]) < 1e200:  # Below this limit, no sum of priorities can overflow.
            return math.nan
        if not 0 <= slots[index] < used:
            return -1.0
    largest, nodes = 0.0, np.empty(len(slots), np.int64)
    for index in range(len(slots)):
        nodes[index] = first_leaf + slots[index]
        tree[nodes[index]] = priority = (abs(errors[index]) + eps) ** alpha
        largest = max(largest, priority)
    while len(nodes) and nodes[0] > 0:
        for index in range(len(nodes)):
            nodes[index] = (nodes[index] - 1) // _ARITY
            _sum_children(tree, nodes[index])
    return largest


@kernel("void(f8[::1], i8, f8[::1], f8, i8[::1], f4[::1])")
def _draw(
    tree: np.ndarray, first_leaf: int, uniform: np.ndarray, beta: float, nodes: np.ndarray, weights: np.ndarray
) -> None:
    """Draw one slot from each of ``len(nodes)`` equal strata of the total priority. ``uniform`` is overwritten."""
    count = len(nodes)
    for index in range(count):
        nodes[index], uniform[index] = 0, (index + uniform[index]) / count * tree[0]
    # The whole batch descends one level at a time, so that the processor fetches many cache lines at once.
    while nodes[0] < first_leaf:
        for index in range(count):
            first, mass = _ARITY * nodes[index] + 1, uniform[index]
            chosen, total, passed = first, 0.0, 0.0
            for child in range(first, first + _ARITY - 1):
                total += tree[child]
                chosen += total <= mass
                passed += tree[child] * (total <= mass)
            while tree[chosen] == 0:  # Rounding has carried the mass past the last child in use.
                chosen, passed = chosen - 1, 0.0
            nodes[index], uniform[index] = chosen, mass - passed
    smallest = np.inf
    for index in range(count):
        smallest = min(smallest, tree[nodes[index]])
    for index in range(count):
        weights[index] = np.float32(smallest / tree[nodes[index]]) ** np.float32(beta)
        nodes[index] -= first_leaf


class Priorities:
    """The priority of each slot, already raised to ``alpha``. Slots come into use in order, from 0."""

    def __init__(self, capacity: int, alpha: float) -> None:
        compile_kernels()
        self._capacity, self._first_leaf, leaves = capacity, 1, _ARITY
        while leaves < capacity:
            self._first_leaf, leaves = self._first_leaf + leaves, leaves * _ARITY
        self._tree = np.zeros(self._first_leaf + -(-capacity // _ARITY) * _ARITY)
        self.alpha = float(alpha)
        self.largest = 1.0
        self.used = 0

    @property
    def total(self) -> float:
        return float(self._tree[0])

    @property
    def values(self) -> np.ndarray:
        return self._tree[self._first_leaf : self._first_leaf + self.used]

    def add(self, start: int, stop: int, only: np.ndarray | bool = True) -> None:
        """Give these slots the largest priority so far, so that each is replayed soon.

        :param only: a mask of the slots that may be drawn; the others get priority 0
        """
        if not 0 <= start <= stop <= self._capacity or start > self.used:
            raise IndexError(f"slots {start} to {stop} do not follow on from the {self.used} in use")
        self._tree[self._first_leaf + start : self._first_leaf + stop] = self.largest * only
        _update_ancestors(self._tree, self._first_leaf + start, self._first_leaf + stop)
        self.used = max(self.used, stop)

    def draw(self, count: int, beta: float) -> tuple[np.ndarray, np.ndarray]:
        """Return slots, and their importance weights divided by the largest in the batch."""
        if self.used == 0 or count < 1:
            raise ValueError(f"Cannot sample {count} transitions from a replay buffer that holds {self.used}.")
        slots, weights = np.empty(count, np.int64), np.empty(count, np.float32)
        _draw(self._tree, self._first_leaf, np.random.random(count), float(beta), slots, weights)
        return slots, weights

    def update(self, slots: np.ndarray, errors: np.ndarray, eps: float) -> None:
        if len(slots) != len(errors):
            raise ValueError(f"There are {len(slots)} indices and {len(errors)} errors; give one error for each.")
        largest = _update(self._tree, self._first_leaf, self.used, slots, errors, float(eps), self.alpha)
        if math.isnan(largest):
            raise NonFiniteError(f"the error for a priority is {errors[~(abs(errors) < 1e200)][0]}")
        if largest < 0:
            raise IndexError(f"An index lies outside the {self.used} transitions stored.")
        self.largest = max(self.largest, largest)

    def state(self) -> dict[str, Any]:
        """Return the state as plain values, which do not depend on the layout of the tree."""
        return {"values": self.values.copy(), "alpha": self.alpha, "largest": self.largest}

    @classmethod
    def from_state(
        cls, capacity: int, state: dict[str, Any], alpha: float, only: np.ndarray | bool = True
    ) -> "Priorities":
        """Rebuild the priorities from ``state``, converted to the exponent ``alpha``."""
        priorities, power = cls(capacity, alpha), alpha / state["alpha"] if state["alpha"] else 1.0
        priorities.used, priorities.largest = len(state["values"]), state["largest"] ** power
        priorities.values[:] = np.maximum(state["values"] ** power, np.finfo(np.float64).tiny) * only
        _update_ancestors(priorities._tree, priorities._first_leaf, priorities._first_leaf + priorities.used)
        return priorities
