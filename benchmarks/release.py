"""The working tree against an earlier commit and SB3, on one core."""

from benchmarks.tables import Rows, rate, ratio
from benchmarks.worker import Worker, interleaved
from benchmarks.workloads import VARIANTS, matching

_PLAIN = (
    "PPO, CartPole",
    "A2C, CartPole",
    "DQN 64, CartPole",
    "TD3 64, Pendulum",
    "PPO, HalfCheetah",
    "TD3 256, Pendulum",
    "SAC, Pendulum",
)
_EVERYDAY = "PPO, Hopper with VecNormalize and callbacks"


def rows(workers: dict[str, Worker], commit: str, rounds: int, only: str) -> Rows:
    """``workers`` are ``sb3``, ``earlier`` and ``fused``."""
    yield ["Workload", "SB3 steps/s", f"{commit} steps/s", "Fused steps/s", f"Fused / {commit}", "Fused / SB3"]
    for name in matching((*_PLAIN, _EVERYDAY, *VARIANTS), only):
        times = interleaved(
            workers,
            lambda each, name=name: ("everyday", each) if name == _EVERYDAY else ("train", name, each, 1),
            rounds,
        )
        stock, earlier, fused = times["sb3"], times["earlier"], times["fused"]
        yield [name, rate(stock), rate(earlier), rate(fused), ratio(earlier, fused), ratio(stock, fused)]
