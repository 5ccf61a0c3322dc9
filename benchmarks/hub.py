"""The time and memory of loading a cached agent, each in a fresh process: ``python -m benchmarks.hub``.

It needs no network: the cache is filled from the tests' stand-in Hub.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from itertools import pairwise
from statistics import median

from benchmarks.footprint import peak_megabytes
from benchmarks.tables import Rows, print_table

# Each with its class's defaults, which for the off-policy ones include a buffer of a million transitions.
_AGENTS = {"dual-clip-ppo": "CartPole-v1", "rainbow": "CartPole-v1", "huber-sac": "Pendulum-v1", "td3": "Pendulum-v1"}


def _fill_cache(algo: str) -> None:
    from sb3_ext import hub
    from sb3_ext.config.registry import find_algorithm

    model = find_algorithm(algo).load_class()("MlpPolicy", _AGENTS[algo], seed=0).learn(200)
    hub.push(model, f"bench/{algo}", episodes=1, video=False)
    hub.pull(f"bench/{algo}")


def _measure(algo: str) -> None:
    """torch imports its compiler when the first optimiser is made, whoever makes it, so that is timed apart."""
    marks = [time.perf_counter()]
    from sb3_ext.hub import pull

    marks.append(time.perf_counter())
    import torch._dynamo  # noqa: F401

    marks.append(time.perf_counter())
    before = peak_megabytes()
    agent = pull(f"bench/{algo}")
    marks.append(time.perf_counter())
    growth = peak_megabytes() - before
    agent.predict(agent.model.observation_space.sample())
    marks.append(time.perf_counter())
    print(json.dumps([*(end - start for start, end in pairwise(marks)), growth]))


def _fresh(function: str, algo: str, environment: dict[str, str]) -> bytes:
    command = [sys.executable, "-c", f"from benchmarks.hub import {function}; {function}({algo!r})"]
    done = subprocess.run(command, env=environment, capture_output=True)
    if done.returncode:
        sys.exit(done.stderr.decode())
    return done.stdout


def loading(rounds: int) -> Rows:
    """Medians. The revision is main, so each load asks the stand-in which commit that is."""
    from tests.support.hub_stand_in import WRITER, StandIn

    yield ["Agent", "Imports (s)", "torch._dynamo (s)", "pull (s)", "First action (s)", "pull's peak memory (MB)"]
    with tempfile.TemporaryDirectory() as home, StandIn() as server:
        environment = {name: value for name, value in os.environ.items() if not name.startswith(("HF_", "HUGGING"))}
        environment |= {"HF_ENDPOINT": server.url, "HF_HOME": home, "HF_TOKEN": WRITER, "no_proxy": "127.0.0.1"}
        environment |= {"HF_HUB_DISABLE_XET": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "OMP_NUM_THREADS": "1"}
        for algo in _AGENTS:
            _fresh("_fill_cache", algo, environment)
            table = [json.loads(_fresh("_measure", algo, environment)) for _ in range(rounds)]
            *seconds, megabytes = map(median, zip(*table, strict=True))
            yield [algo, *(f"{each:.2f}" for each in seconds), f"{megabytes:.0f}"]
        server.shutdown()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    print_table("loading", loading(parser.parse_args().rounds))
