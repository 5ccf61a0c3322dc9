"""The types of the arguments that our constructors hand on to SB3's. A test holds them against SB3's signatures."""

from typing import Any

import torch
from stable_baselines3.common.buffers import ReplayBuffer, RolloutBuffer
from stable_baselines3.common.noise import ActionNoise
from stable_baselines3.common.type_aliases import Schedule
from typing_extensions import TypedDict


class CommonKwargs(TypedDict, total=False):
    gamma: float
    tensorboard_log: str | None
    policy_kwargs: dict[str, Any] | None
    verbose: int
    seed: int | None
    device: torch.device | str
    _init_setup_model: bool


class StatsKwargs(TypedDict, total=False):
    stats_window_size: int  # SB3's DDPG alone lacks it.


class MaskKwargs(TypedDict, total=False):
    """Ours, on every class that takes discrete actions."""

    use_action_masks: bool


class CuriosityKwargs(TypedDict, total=False):
    """Ours, on the PPO classes and every off-policy class."""

    rnd_coef: float


class OnPolicyKwargs(CommonKwargs, StatsKwargs, MaskKwargs, total=False):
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


class PPOKwargs(OnPolicyKwargs, CuriosityKwargs, total=False):
    batch_size: int
    n_epochs: int
    clip_range: float | Schedule
    clip_range_vf: float | Schedule | None
    target_kl: float | None


class A2CKwargs(OnPolicyKwargs, total=False):
    rms_prop_eps: float
    use_rms_prop: bool


class PriorityKwargs(TypedDict, total=False):
    """Ours, on every off-policy class."""

    prioritized_replay: bool
    prioritized_replay_alpha: float
    prioritized_replay_beta0: float
    prioritized_replay_eps: float


class ReplayKwargs(CommonKwargs, PriorityKwargs, CuriosityKwargs, total=False):
    buffer_size: int
    replay_buffer_class: type[ReplayBuffer] | None
    replay_buffer_kwargs: dict[str, Any] | None
    optimize_memory_usage: bool


class DiscreteSACKwargs(ReplayKwargs, StatsKwargs):
    pass


class OffPolicyKwargs(ReplayKwargs, total=False):
    learning_rate: float | Schedule
    learning_starts: int
    batch_size: int
    tau: float
    train_freq: int | tuple[int, str]
    gradient_steps: int
    n_steps: int


class DDPGKwargs(OffPolicyKwargs, total=False):
    action_noise: ActionNoise | None


class TD3Kwargs(DDPGKwargs, StatsKwargs, total=False):
    policy_delay: int
    target_policy_noise: float
    target_noise_clip: float


class SACKwargs(DDPGKwargs, StatsKwargs, total=False):
    ent_coef: str | float
    target_update_interval: int
    target_entropy: str | float
    use_sde: bool
    sde_sample_freq: int
    use_sde_at_warmup: bool


class DQNKwargs(OffPolicyKwargs, StatsKwargs, MaskKwargs, total=False):
    target_update_interval: int
    exploration_fraction: float
    exploration_initial_eps: float
    exploration_final_eps: float
    max_grad_norm: float
