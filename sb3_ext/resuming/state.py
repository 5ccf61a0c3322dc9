"""Capturing and restoring the whole training state of any SB3 algorithm, at the start of a rollout."""

import io
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.distributions import StateDependentNoiseDistribution
from stable_baselines3.common.save_util import recursive_getattr
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper

from sb3_ext.buffers import adapter
from sb3_ext.loops.rng import RngState
from sb3_ext.resuming import env_memory, episodes, snapshots

_TENSORS = ("_last_lstm_states", "weights")  # RecurrentPPO and ARS keep these outside any state dict.
_EXPLORATION = ("exploration_mat", "exploration_matrices")
_LOG_TABLES = ("name_to_value", "name_to_count", "name_to_excluded")
MAY_DIFFER = frozenset({"verbose", "tensorboard_log", "device", "backend", "start_time"})
"""These attributes belong to the process and not to the training, so they are neither compared nor restored."""


def capture(model: Any, callback: BaseCallback | None) -> dict[str, Any]:
    tensors = {
        "parameters": model.get_parameters(),
        "variables": {name: recursive_getattr(model, name) for name in model._get_torch_save_params()[1]},
        "attributes": {name: vars(model)[name] for name in _TENSORS if name in vars(model)},
        "exploration": [{name: getattr(each, name).detach() for name in _EXPLORATION} for each in _gsde_noises(model)],
        "generators": tuple(RngState.capture()),
    }
    torch.save(tensors, stream := io.BytesIO())
    return {
        "tensors": stream.getvalue(),
        "model": snapshots.capture(model, exclude={*model._excluded_save_params(), *MAY_DIFFER}),
        "action_space": model.action_space.np_random.bit_generator.state,
        "replay": getattr(model, "replay_buffer", None),
        "episodes": episodes.current_episodes(model.env),
        "wrappers": [snapshots.capture(wrapper) for wrapper in wrappers_of(model.env)],
        "wrapper_memories": [env_memory.capture(wrapper) for wrapper in custom_wrappers_of(model.env)],
        "callback": None if callback is None else snapshots.capture(callback),
        "unwritten_logs": {
            table: {name: value for name, value in getattr(model.logger, table).items() if snapshots.is_data(value)}
            for table in _LOG_TABLES
        },
        "nanoseconds": time.time_ns() - model.start_time,
    }


def restore(model: Any, callback: BaseCallback | None, state: dict[str, Any]) -> str | None:
    """Restore a model whose ``learn`` has just begun. If its envs are not as they were, return a notice."""
    tensors = _load_tensors(state)
    model.set_parameters(tensors["parameters"], exact_match=True, device=model.device)
    for name, variable in tensors["variables"].items():
        if variable is not None:
            recursive_getattr(model, name).detach().copy_(variable)
    for name, value in tensors["attributes"].items():
        setattr(model, name, _to_device(value, model.device))
    snapshots.restore(model, state["model"])
    model.start_time = time.time_ns() - state["nanoseconds"]
    for table, entries in state["unwritten_logs"].items():
        getattr(model.logger, table).update(entries)
    if (replay := state.pop("replay")) is not None:
        model.replay_buffer, replay.device = replay, model.device
        if hasattr(replay, "set_env"):
            replay.set_env(model.env)
    if callback is not None and state["callback"] is not None:
        snapshots.restore(callback, state["callback"])

    is_replayed = episodes.replay_episodes(model.env, state["episodes"])
    for wrapper, snapshot in zip(wrappers_of(model.env), state["wrappers"], strict=True):
        snapshots.restore(wrapper, snapshot)
    restore_randomness(model, state)
    if not is_replayed:
        _start_new_episodes(model)
        return (
            "The env could not be brought back to the middle of its episode, so new episodes start. "
            "All else is restored, but the result will differ from an unbroken run's."
        )
    lost = episodes.restore_memories(model.env, state["episodes"])
    for wrapper, memory in zip(custom_wrappers_of(model.env), state.get("wrapper_memories", ()), strict=False):
        lost += [*env_memory.restore(wrapper, memory), *env_memory.unreadable(wrapper)]
    if not lost:
        return None
    names = ", ".join(list(dict.fromkeys(path.removesuffix(".this") for path in lost))[:3])  # `this` is SWIG's pointer.
    return (
        f"The env keeps state from one episode to the next that cannot be restored, in {names}. "
        "All else is restored, but the result may differ from an unbroken run's."
    )


def restore_randomness(model: Any, state: dict[str, Any]) -> None:
    """Restore generators and gSDE's noise. A session repeats this, as a collector draws noise before its callback."""
    tensors = _load_tensors(state)
    for distribution, matrices in zip(_gsde_noises(model), tensors["exploration"], strict=True):
        vars(distribution).update({name: matrix.to(model.device) for name, matrix in matrices.items()})
    python, numpy, torch_cpu, torch_cuda = tensors["generators"]
    RngState(python, numpy, torch_cpu, torch_cuda[: torch.cuda.device_count()]).restore()
    model.action_space.np_random.bit_generator.state = state["action_space"]


def _start_new_episodes(model: Any) -> None:
    # Reusing the original seed would repeat the run's first episodes.
    model.env.seed(int(np.random.default_rng([model.seed or 0, model.num_timesteps]).integers(2**31)))
    model._last_obs, model._last_episode_starts = model.env.reset(), np.ones(model.n_envs, dtype=bool)
    if model._vec_normalize_env is not None:
        model._last_original_obs = model._vec_normalize_env.get_original_obs()
    if hasattr(model, "_masks"):
        model._masks.observe_reset(model.env)
    if model.action_noise is not None:
        model.action_noise.reset()
    if getattr(model, "replay_buffer", None) is not None:
        adapter.end_episodes(model.replay_buffer)


def _load_tensors(state: dict[str, Any]) -> Any:
    return torch.load(io.BytesIO(state["tensors"]), map_location="cpu", weights_only=False)


def _to_device(value: Any, device: torch.device) -> Any:
    if isinstance(value, tuple):
        parts = [_to_device(part, device) for part in value]
        return value._make(parts) if hasattr(value, "_make") else tuple(parts)
    return value.to(device) if isinstance(value, torch.Tensor) else value


def _gsde_noises(model: Any) -> list[StateDependentNoiseDistribution]:
    distributions = (getattr(module, "action_dist", None) for module in model.policy.modules())
    return [each for each in distributions if isinstance(each, StateDependentNoiseDistribution)]


def wrappers_of(env: VecEnv) -> Iterator[VecEnvWrapper]:
    while isinstance(env, VecEnvWrapper):
        yield env
        env = env.venv


def custom_wrappers_of(env: VecEnv) -> list[VecEnvWrapper]:
    """Return the wrappers that are not SB3's own, and so may hold more than a snapshot captures."""
    return [each for each in wrappers_of(env) if not type(each).__module__.startswith("stable_baselines3.")]
