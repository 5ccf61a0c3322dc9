"""Helpers for the tests of demonstrations."""

from gymnasium import spaces

SHIFTED = spaces.Discrete(3, start=-5)


def columns(buffer):
    names = ("observations", "next_observations", "actions", "rewards", "dones", "timeouts")
    return {name: getattr(buffer, name) for name in names}
