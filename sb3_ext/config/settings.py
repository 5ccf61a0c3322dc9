"""The keys of a config that are not arguments of the algorithm."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from sb3_ext.config.yaml_io import TOO_LARGE, is_too_large

LARGEST_SEED = 2**32 - 1 - 10_000  # This leaves room for each env to add its index to the seed.


def _reject_bool(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("it must be a number")
    return value


def _reject_too_large(value: int) -> int:
    """The YAML reader has let it pass if it was written in quotes."""
    if is_too_large(value):
        raise ValueError(TOO_LARGE)
    return value


def _as_calls(value: Any) -> Any:
    """RL Zoo writes a class as its path, as ``{path: arguments}``, or as a list of those."""
    calls: list[dict[Any, Any]] = []
    for item in [] if value is None else value if isinstance(value, list) else [value]:
        call = {item: {}} if isinstance(item, str) else item
        if not isinstance(call, dict) or len(call) != 1:
            raise ValueError("each item must be a dotted path, or one path with its arguments indented below it")
        calls.append({path: {} if arguments is None else arguments for path, arguments in call.items()})
    return calls


_Integer = Annotated[int, BeforeValidator(_reject_bool), AfterValidator(_reject_too_large)]
_Count = Annotated[_Integer, Field(ge=1)]
_Positive = Annotated[float, BeforeValidator(_reject_bool), Field(gt=0)]
_NonNegative = Annotated[float, BeforeValidator(_reject_bool), Field(ge=0, allow_inf_nan=False)]
_Arguments = Annotated[dict[str, Any], BeforeValidator(lambda value: {} if value is None else value)]
_Calls = Annotated[list[dict[str, dict[str, Any]]], BeforeValidator(_as_calls)]


class Normalize(BaseModel):
    """``VecNormalize``'s arguments. Without a ``gamma`` of its own it takes the algorithm's."""

    model_config = ConfigDict(extra="forbid")

    norm_obs: bool = True
    norm_reward: bool = True
    clip_obs: _Positive = 10.0
    clip_reward: _Positive = 10.0
    gamma: Annotated[_NonNegative, Field(le=1)] | None = None
    epsilon: _Positive = 1e-8
    norm_obs_keys: list[str | int] | None = None
    training: bool = True


def _as_normalize_arguments(value: Any) -> Any:
    if not (value is None or isinstance(value, bool | dict | Normalize)):
        raise ValueError("it must be true, false, or a mapping of VecNormalize's arguments")
    return {} if value is True else None if value is False else value


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    n_timesteps: _Count = 100_000
    seed: Annotated[_Integer, Field(ge=0, le=LARGEST_SEED)] | None = None
    policy: str | None = None
    n_envs: Annotated[_Count, Field(le=10_000)] = 1
    vec_env: Literal["dummy", "subprocess"] = "dummy"
    env_kwargs: _Arguments = {}
    eval_env_kwargs: _Arguments = {}
    """They go on top of ``env_kwargs`` in every evaluation."""
    monitor_kwargs: _Arguments = {}
    env_wrapper: _Calls = []
    vec_env_wrapper: _Calls = []
    normalize: Annotated[Normalize | None, BeforeValidator(_as_normalize_arguments)] = None
    frame_stack: Annotated[_Count, Field(le=1000)] | None = None
    noise_type: Literal["normal", "ornstein-uhlenbeck"] | None = None
    noise_std: _NonNegative | None = None
    callback: _Calls = []
    eval_freq: Annotated[_Integer, Field(ge=0)] | None = None
    """The steps between evaluations. The default is a tenth of the run, and 0 turns them off."""
    eval_episodes: _Count = 5
    eval_max_steps: _Count = 10_000
    """The length at which an evaluated or recorded episode is truncated, if the env has no time limit."""
    checkpoint_interval: _NonNegative | Literal["auto"] | None = "auto"
    tensorboard: bool = False

    @model_validator(mode="after")
    def _check_noise_keys(self) -> "Settings":
        if (self.noise_type is None) != (self.noise_std is None):
            raise ValueError("noise_type and noise_std go together: give both or neither")
        return self


BOOKKEEPING = frozenset(
    {"seed", "eval_freq", "eval_episodes", "eval_max_steps", "checkpoint_interval", "tensorboard", "verbose", "device"}
    | {"vec_env"}
)
"""Runs that differ only in these are repeats of one experiment."""
ENV_SETTINGS = frozenset(
    {"env_kwargs", "eval_env_kwargs", "monitor_kwargs", "env_wrapper", "vec_env_wrapper", "normalize", "frame_stack"}
    | {"eval_max_steps"}
)
"""These say how the env is made and played, and cannot be read from a model."""
LATER_SETTINGS: dict[str, Any] = {"vec_env": "dummy", "eval_env_kwargs": {}}
"""The settings that release 0.1.0 lacks, with their defaults."""
