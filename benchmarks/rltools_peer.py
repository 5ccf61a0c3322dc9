"""RLtools beside ours and SB3, on the same Gymnasium Pendulum and with SB3's default hyperparameters.

RLtools needs ``rltools``, ``pybind11``, a C++ compiler and a BLAS. It compiles a module for each row on first use.
"""

import re
from functools import partial
from typing import Any

from benchmarks.processor import processor_name
from benchmarks.tables import Rows, rate, ratio
from benchmarks.worker import Worker, interleaved
from benchmarks.workloads import Trainer, Workload, make_env, make_trainer, matching, sized

_PPO_ENVS, _PPO_STEPS = 4, 512
_WARM_UP = 256  # RLtools needs a whole batch before its first update.
_RELU = {"activation_fn": "torch.nn:ReLU"}
# RLtools takes only actions between -1 and 1, so every contestant's env has the wrapper that rescales them.
_pendulum = partial(Workload, env="Pendulum-v1", policy_classes=_RELU, rescaled=True)
WORKLOADS = {
    "PPO, Pendulum": _pendulum("DualClipPPO", "PPO", options=sized(64, 64) | {"n_steps": _PPO_STEPS}),
    "SAC 64, Pendulum": _pendulum("HuberSAC", "SAC", options=sized(64, 64, learning_starts=_WARM_UP)),
    "SAC 256, Pendulum": _pendulum("HuberSAC", "SAC", options=sized(256, 256, learning_starts=_WARM_UP)),
}


def _settings(workload: Workload) -> dict[str, Any]:
    """SB3's defaults and the workload's options, in RLtools' terms."""
    batch, layers = workload.options["batch_size"], workload.options["policy_kwargs"]["net_arch"]
    # RLtools counts the output layer too.
    network = {"HIDDEN_DIM": layers[0], "NUM_LAYERS": len(layers) + 1, "ACTIVATION_FUNCTION": "RELU"}
    shared = {f"{part}_{key}": value for part in ("ACTOR", "CRITIC") for key, value in network.items()}
    shared |= {"GAMMA": 0.99, "OPTIMIZER_ALPHA": 3e-4, "EPISODE_STEP_LIMIT": 200, "STEP_LIMIT": 10**9}
    if workload.stock == "PPO":
        return shared | {
            "N_ENVIRONMENTS": _PPO_ENVS,
            "ON_POLICY_RUNNER_STEPS_PER_ENV": _PPO_STEPS,
            "BATCH_SIZE": batch,
            "N_EPOCHS": 10,
            "LAMBDA": 0.95,
            "EPSILON_CLIP": 0.2,
            "INITIAL_ACTION_STD": 1.0,
            "ACTION_ENTROPY_COEFFICIENT": 0.0,
            "OPTIMIZER_EPSILON": 1e-5,
        }
    return shared | {
        "ACTOR_BATCH_SIZE": batch,
        "CRITIC_BATCH_SIZE": batch,
        "SHARED_BATCH": True,
        "ACTOR_TRAINING_INTERVAL": 1,
        "CRITIC_TRAINING_INTERVAL": 1,
        "CRITIC_TARGET_UPDATE_INTERVAL": 1,
        "CRITIC_POLYAK": 0.995,
        "N_WARMUP_STEPS": _WARM_UP,
        "REPLAY_BUFFER_CAP": 1_000_000,
        "ALPHA": 1.0,
        "OPTIMIZER_EPSILON": 1e-8,
    }


def _rltools_trainer(name: str) -> Trainer:
    import rltools

    workload = WORKLOADS[name]
    module = getattr(rltools, str(workload.stock))(
        partial(make_env, workload),
        enable_evaluation=False,
        force_blas=True,  # Without a BLAS it would fall back to plain loops, and be an easy peer to beat.
        interface_name=re.sub(r"\W+", "_", f"{name} {processor_name()}"),  # It compiles for this very CPU.
        **_settings(workload),
    )
    state, steps_per_call = module.State(0), _PPO_ENVS * _PPO_STEPS if workload.stock == "PPO" else 1

    def train(steps: int) -> int:
        calls = -(-steps // steps_per_call)
        for _ in range(calls):
            state.step()
        return calls * steps_per_call

    return train


def make_job(name: str, contestant: str) -> Trainer:
    workload = WORKLOADS[name]
    if contestant == "rltools":
        train: Any = _rltools_trainer(name)
    else:
        train = make_trainer(workload, contestant, _PPO_ENVS if workload.stock == "PPO" else 1)
    if workload.stock == "SAC":
        train(_WARM_UP)  # A round must not be sized by steps that make no update.
    return train


def rows(workers: dict[str, Worker], rounds: int, only: str) -> Rows:
    """``workers`` are ``sb3``, ``rltools`` and ``fused``."""
    yield ["Workload", "SB3 steps/s", "RLtools steps/s", "Fused steps/s", "Fused / RLtools", "Fused / SB3"]
    for name in matching(WORKLOADS, only):
        times = interleaved(workers, lambda contestant, name=name: ("rltools", name, contestant), rounds)
        stock, peer, fused = times["sb3"], times.get("rltools"), times["fused"]
        yield [name, rate(stock), rate(peer), rate(fused), ratio(peer, fused), ratio(stock, fused)]
