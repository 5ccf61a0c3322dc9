"""The time of one action from an exported file, beside ``predict``: ``python -m benchmarks.deployment``."""

import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median
from typing import Any

import onnxruntime
import stable_baselines3 as sb3
import torch

import sb3_ext
from benchmarks.plants import Battery
from benchmarks.tables import Rows, print_table, ratio

_ROUNDS, _CALLS = 7, 2000


def _pairs() -> Iterator[tuple[str, Any, Any]]:
    """Yield a name, the model to export, and a model of SB3 with the same layers."""
    for cls, env in (
        (sb3.PPO, "CartPole-v1"),
        (sb3.DQN, "CartPole-v1"),
        (sb3.SAC, "Pendulum-v1"),
        (sb3.TD3, "Pendulum-v1"),
    ):
        model = cls("MlpPolicy", env, seed=0, device="cpu")
        yield f"SB3's `{cls.__name__}`, {env}", model, model
    for cls, parent in ((sb3_ext.DualClipPPO, sb3.PPO), (sb3_ext.HuberSAC, sb3.SAC), (sb3_ext.DoubleDQN, sb3.DQN)):
        model = cls.recommended(lambda parent=parent: Battery(discrete=parent is sb3.DQN), seed=0).learn(2000)
        layers = {"net_arch": model.policy_kwargs["net_arch"]}
        yield (
            f"`{cls.__name__}.recommended`, Battery",
            model,
            parent("MlpPolicy", model.env, policy_kwargs=layers, device="cpu"),
        )


def _microseconds(call: Callable[[], Any]) -> float:
    start = time.perf_counter()
    for _ in range(_CALLS):
        call()
    return 1e6 * (time.perf_counter() - start) / _CALLS


def _row(name: str, model: Any, stock: Any, folder: str) -> list[str]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(sb3_ext.export_onnx(model, Path(folder, "agent.onnx")), options)
    observation = model.env.reset()[0]
    calls = (
        lambda: stock.predict(observation, deterministic=True),
        lambda: session.run(None, {"observation": observation[None]}),
    )
    theirs, ours = zip(*[[*map(_microseconds, calls)] for _ in range(_ROUNDS + 1)][1:], strict=True)
    return [name, f"{median(theirs):.1f}", f"{median(ours):.1f}", ratio(list(theirs), list(ours))]


def _rows() -> Rows:
    yield ["Model", "SB3's `predict`, µs", "onnxruntime, µs", "Ratio"]
    with tempfile.TemporaryDirectory() as folder:
        yield from (_row(*pair, folder) for pair in _pairs())


if __name__ == "__main__":
    torch.set_num_threads(1)
    print_table("One action", _rows())
