"""The trainings that are timed, and how each library runs them. Libraries are imported only when asked for."""

from collections.abc import Callable, Iterable
from importlib import import_module
from pkgutil import resolve_name
from typing import Any, NamedTuple

Trainer = Callable[[int], int]
"""Trains on for at least so many steps, and returns how many it took."""


class Workload(NamedTuple):
    ours: str
    stock: str | None
    env: str
    options: dict[str, Any]
    """For every library."""
    additions: dict[str, Any] | None = None
    """For ours alone."""
    policy: str = "MlpPolicy"
    policy_classes: dict[str, str] | None = None
    """Further ``policy_kwargs``, each the ``module:name`` of a class, so that listing them does not import torch."""
    normalized: bool = False
    """Whether the envs are under ``VecNormalize``."""
    rescaled: bool = False
    """Whether the env takes its actions between -1 and 1."""


def sized(width: int, batch: int, **options: Any) -> dict[str, Any]:
    return {"batch_size": batch, "policy_kwargs": {"net_arch": [width, width]}, **options}


def matching(names: Iterable[str], text: str) -> list[str]:
    return [name for name in names if text.lower() in name.lower()]


_DQN = sized(64, 64, learning_starts=100, train_freq=1)
WORKLOADS = {
    "PPO, CartPole": Workload("DualClipPPO", "PPO", "CartPole-v1", {}),
    "PPO, HalfCheetah": Workload("DualClipPPO", "PPO", "HalfCheetah-v5", {}),
    "A2C, CartPole": Workload("ReturnNormA2C", "A2C", "CartPole-v1", {}),
    "TD3 64, Pendulum": Workload("HuberTD3", "TD3", "Pendulum-v1", sized(64, 64, learning_starts=100)),
    "TD3 256, Pendulum": Workload("HuberTD3", "TD3", "Pendulum-v1", sized(256, 256, learning_starts=100)),
    "SAC, Pendulum": Workload("HuberSAC", "SAC", "Pendulum-v1", {}),
    "Discrete SAC 64, CartPole": Workload("DiscreteSAC", None, "CartPole-v1", _DQN),
    "DQN 64, CartPole": Workload("DoubleDQN", "DQN", "CartPole-v1", _DQN, {"double_q": False}),
}
_PPO = Workload("DualClipPPO", "PPO", "Pendulum-v1", {})
VARIANTS = {
    "PPO, Pendulum with gSDE": _PPO._replace(options={"use_sde": True, "sde_sample_freq": 4}),
    "PPO, Pendulum with a LayerNorm extractor": _PPO._replace(
        policy_classes={"features_extractor_class": "benchmarks.extractor:LayerNormExtractor"}
    ),
    "PPO, Pendulum with GELU": _PPO._replace(policy_classes={"activation_fn": "torch.nn:GELU"}),
    "SAC, Pendulum with gSDE": Workload("HuberSAC", "SAC", "Pendulum-v1", {"use_sde": True}),
    "SAC 64, Pendulum with VecNormalize": Workload("HuberSAC", "SAC", "Pendulum-v1", sized(64, 64), normalized=True),
}
"""What users' scripts add to the defaults."""
_PONG = "ale_py:ALE/Pong-v5"
_SMALL_BUFFER = {"buffer_size": 10_000, "learning_starts": 100}
IMAGE_WORKLOADS = {
    "PPO, Pong": Workload("DualClipPPO", "PPO", _PONG, {"n_steps": 128}, policy="CnnPolicy"),
    "DQN, Pong": Workload("DoubleDQN", "DQN", _PONG, _SMALL_BUFFER, {"double_q": False}, "CnnPolicy"),
}


def make_model(workload: Workload, contestant: str, n_envs: int, device: str = "cpu") -> Any:
    """``contestant`` is ``sb3``, ``sbx``, or ours: ``torch``, ``fused``, ``callback``, ``prioritized``, ``earlier``."""
    options = {**workload.options, "seed": 0, "device": device}
    classes = {key: resolve_name(name) for key, name in (workload.policy_classes or {}).items()}
    if "policy_kwargs" in options or classes:
        options["policy_kwargs"] = options.get("policy_kwargs", {}) | classes
    if contestant in ("sb3", "sbx"):
        cls = getattr(import_module("sbx" if contestant == "sbx" else "stable_baselines3"), workload.stock or "", None)
    else:
        cls = getattr(import_module("sb3_ext"), workload.ours)
        # An earlier commit runs on torch what it cannot fuse, whereas ours must fail if it cannot.
        backend = {"torch": "torch", "earlier": "auto"}.get(contestant, "fused")
        options |= {"backend": backend, **(workload.additions or {})}
        options |= {"prioritized_replay": True} if contestant == "prioritized" else {}
    return cls and cls(workload.policy, _make_envs(workload, n_envs), **options)


def make_env(workload: Workload) -> Any:
    import gymnasium
    import numpy as np

    env = gymnasium.make(workload.env)
    return gymnasium.wrappers.RescaleAction(env, np.float32(-1), np.float32(1)) if workload.rescaled else env


def _make_envs(workload: Workload, n_envs: int) -> Any:
    from stable_baselines3.common.atari_wrappers import WarpFrame
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.vec_env import VecNormalize

    wrapper = WarpFrame if workload.policy == "CnnPolicy" else None
    envs = make_vec_env(lambda: make_env(workload), n_envs, seed=0, wrapper_class=wrapper)
    return VecNormalize(envs) if workload.normalized else envs


def make_trainer(workload: Workload, contestant: str, n_envs: int, device: str = "cpu") -> Trainer | None:
    """``None`` if the contestant does not have this algorithm."""
    if contestant == "tianshou":
        return _tianshou_discrete_sac(workload.env, n_envs) if workload.ours == "DiscreteSAC" else None
    if contestant == "prioritized" and workload.stock != "DQN":
        return None
    if (model := make_model(workload, contestant, n_envs, device)) is None:
        return None

    def train(steps: int) -> int:
        before = model.num_timesteps
        callback = (lambda *_: True) if contestant == "callback" else None
        return int(model.learn(steps, callback, reset_num_timesteps=False).num_timesteps - before)

    return train


def _tianshou_discrete_sac(env_id: str, n_envs: int) -> Trainer:
    """Its collector and its update in a bare loop, which is less work than its trainer does."""
    import gymnasium
    from tianshou.algorithm.modelfree.discrete_sac import DiscreteSAC, DiscreteSACPolicy
    from tianshou.algorithm.modelfree.sac import AutoAlpha
    from tianshou.algorithm.optim import AdamOptimizerFactory
    from tianshou.data import Collector, VectorReplayBuffer
    from tianshou.env import DummyVectorEnv
    from tianshou.utils.net.common import Net
    from tianshou.utils.net.discrete import DiscreteActor, DiscreteCritic
    from tianshou.utils.torch_utils import policy_within_training_step

    env: Any = gymnasium.make(env_id)
    actions, adam = int(env.action_space.n), AdamOptimizerFactory(lr=1e-3)
    first, second, third = (Net(state_shape=env.observation_space.shape, hidden_sizes=[64, 64]) for _ in range(3))
    actor = DiscreteActor(preprocess_net=first, action_shape=actions, softmax_output=False)
    algorithm = DiscreteSAC(
        policy=DiscreteSACPolicy(actor=actor, action_space=env.action_space),
        policy_optim=adam,
        critic=DiscreteCritic(preprocess_net=second, last_size=actions),
        critic_optim=adam,
        critic2=DiscreteCritic(preprocess_net=third, last_size=actions),
        critic2_optim=adam,
        alpha=AutoAlpha(0.2, 0.0, adam),
    )
    envs = DummyVectorEnv([lambda: gymnasium.make(env_id)] * n_envs)
    collector = Collector(algorithm, envs, VectorReplayBuffer(1_000_000, n_envs))
    collector.reset()

    def train(steps: int) -> int:
        rounds = -(-steps // n_envs)
        with policy_within_training_step(algorithm.policy):
            for _ in range(rounds):
                collector.collect(n_step=n_envs)
                algorithm.update(collector.buffer, 64)
        return rounds * n_envs

    return train
