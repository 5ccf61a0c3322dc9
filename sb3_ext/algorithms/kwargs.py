"""The options that our constructors take through ``**kwargs``, with their rules.

Those with a ``Default`` are ours. The rest go on to SB3, and a test compares their types with SB3's signatures.
"""

import math
from dataclasses import dataclass
from typing import Annotated, Any, Literal, TypeAlias

import torch
from stable_baselines3.common.buffers import ReplayBuffer, RolloutBuffer
from stable_baselines3.common.noise import ActionNoise
from stable_baselines3.common.type_aliases import Schedule
from typing_extensions import TypedDict

from sb3_ext._options import (
    ADDITION,
    AFTER_0_1,
    COUNT,
    FIXED,
    FLAG,
    FRACTION,
    LIMIT,
    NON_NEGATIVE,
    POSITIVE,
    Default,
    Number,
)
from sb3_ext.functional.critics import LOSS_ADJUSTED


@dataclass(frozen=True)
class NumberOrAuto:
    """The rule for SAC's ``ent_coef`` and ``target_entropy``. As in SB3, the number may be written as text."""

    number: Number
    takes_start: bool = False

    def allows(self, value: Any) -> bool:
        if not isinstance(value, str):
            return self.number.allows(value)
        try:
            if self.takes_start and value.startswith("auto_"):
                return 0 < float(value.removeprefix("auto_")) < math.inf
            return value == "auto" or self.number.allows(float(value))
        except ValueError:
            return False

    def __str__(self) -> str:
        start = ", or 'auto_X' to learn it starting from X above 0" if self.takes_start else ""
        return f"'auto' or {self.number}{start}"


# DiscreteSAC declares these options again, with defaults of its own.
ENT_COEF = NumberOrAuto(NON_NEGATIVE, takes_start=True)
LEARNING_STARTS = Number(infinite=True)
GRADIENT_STEPS = Number(at_least=-1, whole=True)

# The recurrent classes share these.
BurnIn: TypeAlias = Annotated[int, Number(at_least=0, whole=True)]
PreviousAction: TypeAlias = Annotated[bool, FLAG, ADDITION, FIXED, AFTER_0_1]


class PriorityKind:
    def allows(self, value: Any) -> bool:
        return value == LOSS_ADJUSTED if isinstance(value, str) else FLAG.allows(value)

    def __str__(self) -> str:
        return f"True, False or {LOSS_ADJUSTED!r}"


class CommonKwargs(TypedDict, total=False):
    normalize_observations: Annotated[bool, FLAG, ADDITION, FIXED, AFTER_0_1, Default(False)]
    layer_norm: Annotated[bool, FLAG, ADDITION, FIXED, AFTER_0_1, Default(False)]
    gamma: Annotated[float, FRACTION]
    tensorboard_log: str | None
    policy_kwargs: dict[str, Any] | None
    verbose: int
    seed: int | None
    device: torch.device | str
    _init_setup_model: bool


class StatsKwargs(TypedDict, total=False):
    stats_window_size: int  # Only SB3's DDPG lacks it.


class MaskKwargs(TypedDict, total=False):
    use_action_masks: Annotated[bool, FLAG, Default(False)]


class RNDKwargs(TypedDict, total=False):
    rnd_coef: Annotated[float, NON_NEGATIVE, Default(0.0)]


class DemonstrationKwargs(TypedDict, total=False):
    demonstrations: Annotated[Any, AFTER_0_1, Default(None)]
    demo_ratio: Annotated[float | None, FRACTION, AFTER_0_1, Default(0.5)]


class OnPolicyKwargs(CommonKwargs, StatsKwargs, MaskKwargs, total=False):
    normalize_actions: Annotated[bool, FLAG, ADDITION, FIXED, AFTER_0_1, Default(False)]
    learning_rate: Annotated[float | Schedule, NON_NEGATIVE]
    n_steps: Annotated[int, COUNT]
    gae_lambda: Annotated[float, FRACTION]
    normalize_advantage: Annotated[bool, FLAG]
    ent_coef: Annotated[float, Number()]
    vf_coef: Annotated[float, NON_NEGATIVE]
    max_grad_norm: Annotated[float, LIMIT]
    use_sde: bool
    sde_sample_freq: int
    rollout_buffer_class: type[RolloutBuffer] | None
    rollout_buffer_kwargs: dict[str, Any] | None


class PPOKwargs(OnPolicyKwargs, RNDKwargs, total=False):
    batch_size: Annotated[int, COUNT]
    n_epochs: Annotated[int, COUNT]
    clip_range: Annotated[float | Schedule, LIMIT]
    clip_range_vf: Annotated[float | Schedule | None, Number(above=0, infinite=True)]
    target_kl: Annotated[float | None, LIMIT]


class A2CKwargs(OnPolicyKwargs, total=False):
    rms_prop_eps: Annotated[float, NON_NEGATIVE, FIXED]
    use_rms_prop: Annotated[bool, FLAG, FIXED]


class ReplayKwargs(CommonKwargs, RNDKwargs, total=False):
    buffer_size: Annotated[int, COUNT]
    replay_buffer_class: type[ReplayBuffer] | None
    replay_buffer_kwargs: dict[str, Any] | None
    optimize_memory_usage: bool
    normalize_returns: Annotated[bool, FLAG, ADDITION, AFTER_0_1, Default(False)]
    prioritized_replay: Annotated[bool | Literal["loss-adjusted"], PriorityKind(), ADDITION, Default(False)]
    prioritized_replay_alpha: Annotated[float, FRACTION, Default(0.6)]
    prioritized_replay_beta0: Annotated[float, FRACTION, Default(0.4)]
    prioritized_replay_eps: Annotated[float, POSITIVE, Default(1e-6)]


class DiscreteSACKwargs(ReplayKwargs, StatsKwargs, DemonstrationKwargs):
    pass


class OffPolicyKwargs(ReplayKwargs, total=False):
    learning_rate: Annotated[float | Schedule, NON_NEGATIVE]
    learning_starts: Annotated[int, LEARNING_STARTS]
    batch_size: Annotated[int, COUNT]
    tau: Annotated[float, FRACTION]
    train_freq: int | tuple[int, str]
    gradient_steps: Annotated[int, GRADIENT_STEPS]
    n_steps: Annotated[int, COUNT]


class DDPGKwargs(OffPolicyKwargs, DemonstrationKwargs, total=False):
    action_noise: ActionNoise | None


class TD3Kwargs(DDPGKwargs, StatsKwargs, total=False):
    policy_delay: Annotated[int, COUNT]
    target_policy_noise: Annotated[float, NON_NEGATIVE]
    target_noise_clip: Annotated[float, LIMIT]


class SACKwargs(DDPGKwargs, StatsKwargs, total=False):
    ent_coef: Annotated[str | float, ENT_COEF]
    target_update_interval: Annotated[int, COUNT]
    target_entropy: Annotated[str | float, NumberOrAuto(Number())]
    use_sde: bool
    sde_sample_freq: int
    use_sde_at_warmup: bool


class QLearningKwargs(OffPolicyKwargs, StatsKwargs, MaskKwargs, total=False):
    target_update_interval: Annotated[int, COUNT]
    exploration_fraction: Annotated[float, NON_NEGATIVE]
    exploration_initial_eps: Annotated[float, FRACTION]
    exploration_final_eps: Annotated[float, FRACTION]
    max_grad_norm: Annotated[float, LIMIT]


class DQNKwargs(QLearningKwargs, DemonstrationKwargs):
    """``DQfD`` takes only the first base, since it has defaults of its own for the second."""
