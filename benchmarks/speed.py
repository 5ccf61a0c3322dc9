"""Speed and memory, as Markdown tables: ``python -m benchmarks.speed [SECTION...]``. Run nothing else meanwhile."""

import argparse
import sys
from collections.abc import Callable, Iterator
from statistics import median
from typing import Any

from benchmarks import additions, breakdown, command, footprint
from benchmarks.tables import Rows, print_table, ratio
from benchmarks.worker import Worker
from benchmarks.workloads import IMAGE_WORKLOADS, WORKLOADS

OURS, PEERS = ("sb3", "torch", "fused", "callback", "prioritized"), ("sbx", "tianshou")


def interleaved(
    workers: dict[str, Worker], job: Callable[[str], tuple[Any, ...]], rounds: int
) -> dict[str, list[float]]:
    """Each round times every contestant once, so that a slow spell of the machine falls on all alike."""
    ready = [name for name, worker in workers.items() if worker.ask("prepare", *job(name))]
    table = [[workers[name].ask("time") for name in ready] for _ in range(rounds)]
    return dict(zip(ready, map(list, zip(*table, strict=True)), strict=True))


def training(workers: dict[str, Worker], rounds: int, n_envs: int) -> Rows:
    yield ["Workload", "SB3 steps/s", "Fused steps/s", "Fused / SB3", "With a callback", "Fused / peer"]
    workers = {name: worker for name, worker in workers.items() if name != "torch"}
    for name in WORKLOADS:
        times = interleaved(workers, lambda contestant, name=name: ("train", name, contestant, n_envs), rounds)
        stock, fused = times.get("sb3"), times["fused"]
        rates = [f"{1e6 / median(each):,.0f}" if each else "" for each in (stock, fused)]
        peers = [f"{ratio(times[peer], fused)} {peer}" for peer in PEERS if peer in times]
        yield [name, *rates, *(ratio(stock, times[each]) for each in ("fused", "callback")), ", ".join(peers)]
        if slower := times.get("prioritized"):
            note = f"{ratio(slower, fused)} times the step above"
            yield ["with priorities", "", f"{1e6 / median(slower):,.0f}", ratio(stock, slower), "", note]


def torch_backend(workers: dict[str, Worker], rounds: int) -> Rows:
    """The two are close, so telling them apart takes more rounds."""
    yield ["Workload", "Torch / SB3, one env", "Eight envs"]
    pair = {name: workers[name] for name in ("sb3", "torch")}
    for name in (name for name, workload in WORKLOADS.items() if workload.stock):
        jobs = (lambda contestant, name=name, count=count: ("train", name, contestant, count) for count in (1, 8))
        yield [name, *(ratio(*interleaved(pair, job, 2 * rounds - 1).values()) for job in jobs)]


def cuda(workers: dict[str, Worker], rounds: int) -> Rows:
    """SB3 and the torch backend on a GPU, against the fused backend on one core of the same machine."""
    yield ["Workload", "SB3 on CUDA, steps/s", "Torch on CUDA / SB3", "Fused on the CPU / SB3 on CUDA"]
    devices = {"sb3": "cuda", "torch": "cuda", "fused": "cpu"}
    for name in (name for name, workload in (WORKLOADS | IMAGE_WORKLOADS).items() if workload.stock):
        able = {each: workers[each] for each in devices if each != "fused" or name in WORKLOADS}
        times = interleaved(able, lambda each, name=name: ("train", name, each, 1, devices[each]), rounds)
        if stock := times.get("sb3"):  # Unless the env's package is missing.
            yield [name, f"{1e6 / median(stock):,.0f}", ratio(stock, times["torch"]), ratio(stock, times.get("fused"))]


def replay(workers: dict[str, Worker], rounds: int) -> Rows:
    yield ["Transitions", "Sample and update 256 (µs)", "Tianshou / ours"]
    pair = {name: workers[name] for name in ("fused", "tianshou")}
    for size in (10**5, 10**6, 10**7):
        times = interleaved(pair, lambda contestant, size=size: ("replay", size, contestant), rounds)
        yield [f"{size:,}", f"{median(times['fused']):.0f}", ratio(times.get("tianshou"), times["fused"])]


def sharing(workers: dict[str, Worker], rounds: int) -> Rows:
    """Against one pinned thread: the libraries' default threads, alone and with a second training beside."""
    yield ["Workload", "Default threads", "Two side by side"]
    pinned, free = workers["fused"], [Worker(pinned=False), Worker(pinned=False)]
    for name in ("PPO, CartPole", "TD3 64, Pendulum", "TD3 256, Pendulum"):
        for worker in (pinned, *free):
            worker.ask("prepare", "train", name, "fused", 1)
        one, alone, together = [], [], []
        for _ in range(rounds):
            one.append(pinned.ask("time"))
            alone.append(free[0].ask("time"))
            for worker in free:
                worker.send("time")
            together.append(max(worker.receive() for worker in free))
        yield [name, ratio(one, alone), ratio(one, together)]
    for worker in free:
        worker.close()


def main() -> None:
    sections: dict[str, Callable[[], Iterator[list[str]]]] = {
        "one-env": lambda: training(workers, options.rounds, 1),
        "eight-envs": lambda: training(workers, options.rounds, 8),
        "torch": lambda: torch_backend(workers, options.rounds),
        "cuda": lambda: cuda(workers, options.rounds),
        "replay": lambda: replay(workers, options.rounds),
        "threads": lambda: sharing(workers, options.rounds),
        "breakdown": breakdown.rows,
        "masks": lambda: additions.masks(options.rounds),
        "curiosity": lambda: additions.curiosity(options.rounds),
        "cold-start": footprint.cold_start,
        "memory": footprint.memory,
        "command": lambda: command.overhead(options.rounds),
        "checkpoints": lambda: command.checkpoints(options.rounds),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"any of {', '.join(sections)}; by default all but cuda")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--peer-python", default=sys.executable, help="a Python that has sbx-rl or tianshou")
    options = parser.parse_args()
    if unknown := set(options.sections) - set(sections):
        parser.error(f"there is no section {unknown.pop()}")
    workers = {name: Worker(options.peer_python if name in PEERS else sys.executable) for name in OURS + PEERS}
    for name in options.sections or [name for name in sections if name != "cuda"]:
        print_table(name, sections[name]())
    for worker in workers.values():
        worker.close()


if __name__ == "__main__":
    main()
