"""What a run's folder, logs, progress and checkpoints add to a bare ``learn``."""

import contextlib
import io
import logging
import tempfile
import time
from pathlib import Path
from statistics import median

from threadpoolctl import threadpool_limits

from benchmarks.tables import Rows, ratio
from benchmarks.workloads import WORKLOADS, Workload, make_model

_STEPS = {"PPO, CartPole": 20_480, "A2C, CartPole": 12_000, "DQN 64, CartPole": 10_000, "TD3 64, Pendulum": 6_000}


def _bare(workload: Workload, steps: int) -> float:
    model = make_model(workload, "fused", 1)
    start = time.perf_counter()
    model.learn(steps)
    return time.perf_counter() - start


def _commanded(workload: Workload, steps: int) -> float:
    """The same training by the command's function, less one of a single step, which is all start-up."""
    from sb3_ext.runs import train

    overrides = {**workload.options, **(workload.additions or {}), "eval_freq": 0}
    brief = {"n_steps": 64} if workload.stock == "PPO" else {}
    seconds = []
    with tempfile.TemporaryDirectory() as scratch, contextlib.redirect_stderr(io.StringIO()):
        (defaults := Path(scratch, "defaults.yml")).write_text("default:")
        for count, changes in ((1, overrides | brief), (steps, overrides)):
            start, out = time.perf_counter(), f"{scratch}/{count}"
            arguments = {"config": defaults, "overrides": changes, "timesteps": count, "seed": 0, "out": out}
            train(workload.ours, workload.env, progress_bar=True, **arguments)
            seconds.append(time.perf_counter() - start)
    return seconds[1] - seconds[0]


def overhead(rounds: int) -> Rows:
    yield ["Workload", "Command / bare learn"]
    logging.disable()
    for name, steps in _STEPS.items():
        with threadpool_limits(1):
            _commanded(WORKLOADS[name], 300)
            pairs = [(_commanded(WORKLOADS[name], steps), _bare(WORKLOADS[name], steps)) for _ in range(rounds)]
        yield [name, ratio(*map(list, zip(*pairs, strict=True)))]


def checkpoints(rounds: int) -> Rows:
    """Each model's state is written at its largest: with a replay buffer of a million transitions, full."""
    from sb3_ext.resuming import state
    from sb3_ext.resuming.store import Checkpoint, Store

    yield ["Workload", "Size (MB)", "Time to write (ms)"]
    for name in ("PPO, HalfCheetah", "DQN 64, CartPole", "SAC, Pendulum"):
        model, seconds = make_model(WORKLOADS[name], "fused", 1).learn(200), []
        if hasattr(model, "replay_buffer"):
            model.replay_buffer.full = True
        with tempfile.TemporaryDirectory() as scratch:
            store = Store(Path(scratch))
            for _ in range(rounds):
                start = time.perf_counter()
                store.write(Checkpoint({"timesteps": 0}, state.capture(model, None)))
                seconds.append(time.perf_counter() - start)
            yield [name, f"{store.paths()[0].stat().st_size / 1e6:.1f}", f"{median(seconds) * 1e3:.0f}"]
