"""Two threads against one pinned thread, alone and with a second training on the same two cores."""

from contextlib import ExitStack, closing
from pathlib import Path

from benchmarks.tables import Rows, ratio
from benchmarks.worker import Worker
from benchmarks.workloads import matching

_NAMES = "PPO, CartPole", "TD3 64, Pendulum", "TD3 256, Pendulum", "SAC, Pendulum"


def _round(team: list[Worker], steps: int) -> tuple[float, float, float]:
    """The time of a step with one thread, with two, and in the slower of two trainings side by side."""
    pinned, *pair = team
    one, alone = pinned.ask("time", steps), pair[0].ask("time", steps)
    for worker in pair:  # They take equal steps, so that neither has the cores to itself for long.
        worker.send("time", steps)
    return one, alone, max(worker.receive() for worker in pair)


def rows(package: Path, commit: str, rounds: int, only: str) -> Rows:
    """The working tree and the earlier commit are each compared with their own single thread."""
    yield ["Workload", "Two threads", "Two side by side", f"{commit}, two threads", f"{commit}, two side by side"]
    with ExitStack() as stack:
        teams = {
            contestant: [stack.enter_context(closing(Worker(threads=count, package=folder))) for count in (1, 2, 2)]
            for contestant, folder in (("fused", None), ("earlier", package))
        }
        for name in matching(_NAMES, only):
            steps = {
                contestant: max(worker.ask("prepare", "train", name, contestant, 1) for worker in team)
                for contestant, team in teams.items()
            }
            table = [[_round(team, steps[contestant]) for contestant, team in teams.items()] for _ in range(rounds)]
            cells = [name]
            for timings in zip(*table, strict=True):
                one, alone, together = map(list, zip(*timings, strict=True))
                cells += ratio(one, alone), ratio(one, together)
            yield cells
