"""The trainings that are timed, and how each library runs them. Libraries are imported only when asked for."""

from collections.abc import Callable
from importlib import import_module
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


def _sized(width: int, batch: int, **options: Any) -> dict[str, Any]:
    return {"batch_size": batch, "learning_starts": 100, "policy_kwargs": {"net_arch": [width, width]}, **options}


_DQN = _sized(64, 64, train_freq=1)
WORKLOADS = {
    "PPO, CartPole": Workload("DualClipPPO", "PPO", "CartPole-v1", {}),
    "PPO, HalfCheetah": Workload("DualClipPPO", "PPO", "HalfCheetah-v5", {}),
    "A2C, CartPole": Workload("ReturnNormA2C", "A2C", "CartPole-v1", {}),
    "TD3 64, Pendulum": Workload("HuberTD3", "TD3", "Pendulum-v1", _sized(64, 64)),
    "TD3 256, Pendulum": Workload("HuberTD3", "TD3", "Pendulum-v1", _sized(256, 256)),
    "SAC, Pendulum": Workload("HuberSAC", "SAC", "Pendulum-v1", {}),
    "Discrete SAC 64, CartPole": Workload("DiscreteSAC", None, "CartPole-v1", _DQN),
    "DQN 64, CartPole": Workload("DoubleDQN", "DQN", "CartPole-v1", _DQN, {"double_q": False}),
}
_PONG = "ale_py:ALE/Pong-v5"
_SMALL_BUFFER = {"buffer_size": 10_000, "learning_starts": 100}
IMAGE_WORKLOADS = {
    "PPO, Pong": Workload("DualClipPPO", "PPO", _PONG, {"n_steps": 128}, policy="CnnPolicy"),
    "DQN, Pong": Workload("DoubleDQN", "DQN", _PONG, _SMALL_BUFFER, {"double_q": False}, "CnnPolicy"),
}


def make_model(workload: Workload, contestant: str, n_envs: int, device: str = "cpu") -> Any:
    """``contestant`` is ``sb3``, ``sbx``, or one of ours: ``torch``, ``fused``, ``callback`` or ``prioritized``."""
    options = {**workload.options, "seed": 0, "device": device}
    if "policy_kwargs" in options:
        options["policy_kwargs"] = dict(options["policy_kwargs"])
    if contestant in ("sb3", "sbx"):
        cls = getattr(import_module("sbx" if contestant == "sbx" else "stable_baselines3"), workload.stock or "", None)
    else:
        cls = getattr(import_module("sb3_ext"), workload.ours)
        options |= {"backend": "torch" if contestant == "torch" else "fused", **(workload.additions or {})}
        options |= {"prioritized_replay": True} if contestant == "prioritized" else {}
    return cls and cls(workload.policy, _make_envs(workload, n_envs), **options)


def _make_envs(workload: Workload, n_envs: int) -> Any:
    import gymnasium
    from stable_baselines3.common.atari_wrappers import WarpFrame
    from stable_baselines3.common.env_util import make_vec_env

    wrapper = WarpFrame if workload.policy == "CnnPolicy" else None
    return make_vec_env(lambda: gymnasium.make(workload.env), n_envs, seed=0, wrapper_class=wrapper)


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
