"""Where the fused backend's time goes, by sampling the stack every millisecond."""

import linecache
import signal
import time
from collections import defaultdict
from pathlib import Path
from types import FrameType

import torch

from benchmarks.tables import Rows
from benchmarks.workloads import WORKLOADS, make_model

_PARTS = ("Environment", "Kernels", "torch's generator and options", "Stepping and checking envs", "The rest")


def _part(frame: FrameType | None) -> str:
    # A signal is handled when a call into C returns, so the innermost frame is still at that call.
    line = "" if frame is None else linecache.getline(frame.f_code.co_filename, frame.f_lineno or 0)
    if "runner.run(" in line or "next(preparations)" in line:
        return _PARTS[1 if "runner" in line else 2]
    while frame is not None:
        path = Path(frame.f_code.co_filename)
        if path.stem == "monitor":
            return _PARTS[0]
        if path.stem == "env_step":
            return _PARTS[3]
        frame = frame.f_back
    return _PARTS[4]


def rows() -> Rows:
    yield ["Workload", *_PARTS]
    torch.set_num_threads(1)
    for name, workload in WORKLOADS.items():
        model, seconds, last = make_model(workload, "fused", 1).learn(200), defaultdict[str, float](float), [0.0]

        def sample(
            _: int, frame: FrameType | None, seconds: dict[str, float] = seconds, last: list[float] = last
        ) -> None:
            """A call of the kernels may last several ticks, so a sample stands for the time since the last."""
            now = time.perf_counter()
            seconds[_part(frame)] += now - last[0]
            last[0] = now

        signal.signal(signal.SIGALRM, sample)
        last[0] = time.perf_counter()
        signal.setitimer(signal.ITIMER_REAL, 1e-3, 1e-3)
        while (total := sum(list(seconds.values()))) < 3:
            model.learn(200 if "256" in name or name.startswith("SAC") else 8192, reset_num_timesteps=False)
        signal.setitimer(signal.ITIMER_REAL, 0)
        yield [name, *(f"{seconds[part] / total:.0%}" for part in _PARTS)]
