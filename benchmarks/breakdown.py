"""Where the fused backend's time goes, by sampling the stack every millisecond."""

import signal
import time
from collections import Counter
from pathlib import Path
from types import FrameType

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.tables import Rows
from benchmarks.workloads import WORKLOADS, make_model

_PARTS = ("Environment", "Networks", "Optimiser", "Replay", "The rest")
_FILES = {"network": "Networks", "optimizer": "Optimiser", "ring": "Replay", "replay": "Replay", "adapter": "Replay"}


def _part(frame: FrameType | None) -> str:
    found = "The rest"
    while frame is not None:
        path = Path(frame.f_code.co_filename)
        if "gymnasium" in path.parts or path.stem == "monitor":
            return "Environment"
        if found == "The rest" and "sb3_ext" in path.parts:
            found = "Networks" if frame.f_code.co_name == "act" else _FILES.get(path.stem, found)
        frame = frame.f_back
    return found


def _td3_products_seconds() -> float:
    """An average TD3 update's 256 x 256 x 256 products, with nothing between them.

    Targets take 3, the critics 2 forward and 4 back, and the actor 5 on every second update.
    """
    left, right, result = np.random.default_rng(0).random((3, 256, 256), np.float32)
    start = time.perf_counter()
    for _ in range(200):
        np.dot(left, right.T, result)
    return (time.perf_counter() - start) / 200 * 11.5


def rows() -> Rows:
    yield ["Workload", *_PARTS, "Step / products alone"]
    for name, workload in WORKLOADS.items():
        with threadpool_limits(1):
            model, counts = make_model(workload, "fused", 1).learn(200), Counter[str]()
            signal.signal(signal.SIGALRM, lambda _, frame, counts=counts: counts.update([_part(frame)]))
            signal.setitimer(signal.ITIMER_REAL, 1e-3, 1e-3)
            while counts.total() < (600 if "256" in name or name.startswith("SAC") else 2500):
                model.learn(200, reset_num_timesteps=False)
            signal.setitimer(signal.ITIMER_REAL, 0)
            ratios = []
            for _ in range(7 if "256" in name else 0):
                start = time.perf_counter()
                model.learn(60, reset_num_timesteps=False)
                ratios.append((time.perf_counter() - start) / 60 / _td3_products_seconds())
        shares = [f"{counts[part] / counts.total():.0%}" for part in _PARTS]
        yield [name, *shares, f"{np.median(ratios):.2f}" if ratios else ""]
