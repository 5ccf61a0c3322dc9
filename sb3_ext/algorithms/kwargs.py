"""The types of the arguments that our constructors hand on to SB3's. A test holds them against SB3's signatures."""

from typing import Any

import torch
from stable_baselines3.common.buffers import ReplayBuffer, RolloutBuffer
from stable_baselines3.common.noise import ActionNoise
from stable_baselines3.common.type_aliases import Schedule
from typing_extensions import TypedDict


class CommonKwargs(TypedDict, total=False):
    gamma: float
    stats_window_size: int
    tensorboard_log: str | None
    policy_kwargs: dict[str, Any] | None
    verbose: int
    seed: int | None
    device: torch.device | str
    _init_setup_model: bool


class OnPolicyKwargs(CommonKwargs, total=False):
    learning_rate: float | Schedule
    n_steps: int
    gae_lambda: float
    normalize_advantage: bool
    ent_coef: float
    vf_coef: float
    max_grad_norm: float
    use_sde: bool
    sde_sample_freq: int
    rollout_buffer_class: type[RolloutBuffer] | None
    rollout_buffer_kwargs: dict[str, Any] | None


class PPOKwargs(OnPolicyKwargs, total=False):
    batch_size: int
    n_epochs: int
    clip_range: float | Schedule
    clip_range_vf: float | Schedule | None
    target_kl: float | None


class A2CKwargs(OnPolicyKwargs, total=False):
    rms_prop_eps: float
    use_rms_prop: bool


class ReplayKwargs(CommonKwargs, total=False):
    buffer_size: int
    replay_buffer_class: type[ReplayBuffer] | None
    replay_buffer_kwargs: dict[str, Any] | None
    optimize_memory_usage: bool


class OffPolicyKwargs(ReplayKwargs, total=False):
    learning_rate: float | Schedule
    learning_starts: int
    batch_size: int
    tau: float
    train_freq: int | tuple[int, str]
    gradient_steps: int
    n_steps: int


class TD3Kwargs(OffPolicyKwargs, total=False):
    action_noise: ActionNoise | None
    policy_delay: int
    target_policy_noise: float
    target_noise_clip: float
