"""Giving a trained model the observations that it saw in training.

``VecNormalize``'s statistics are saved as JSON, which keeps every bit of a float. ``ObservationPipeline`` applies them,
and frame stacking, to observations that do not come from a ``VecEnv``.
"""

from functools import partial
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.running_mean_std import RunningMeanStd
from stable_baselines3.common.utils import is_vectorized_observation
from stable_baselines3.common.vec_env import (
    VecCheckNan,
    VecEnv,
    VecEnvWrapper,
    VecFrameStack,
    VecMonitor,
    VecNormalize,
    VecTransposeImage,
    unwrap_vec_normalize,
)

from sb3_ext._errors import UsageError
from sb3_ext.buffers.frame_stacks import frame_stacks
from sb3_ext.functional.observations import map_parts, named_parts, refuse_reset_result
from sb3_ext.policies.offsets import named_spaces

Statistics = dict[str, Any]

_MISMATCH = "The model was not trained with the normalisation that its config asks for."
_PASSIVE_WRAPPERS = (VecMonitor, VecCheckNan)
_OBSERVATION_WRAPPERS = (VecNormalize, VecFrameStack, VecTransposeImage)


def statistics_of(env: VecEnv) -> Statistics | None:
    if (normalizer := unwrap_vec_normalize(env)) is None:
        return None
    observations = [{"key": key, **_as_json(moments)} for key, moments in observation_moments(normalizer).items()]
    return {"observations": observations, "returns": _as_json(normalizer.ret_rms)}


def observation_moments(normalizer: Any) -> dict[str | None, RunningMeanStd]:
    return dict(named_parts(normalizer.obs_rms)) if normalizer.norm_obs else {}


def _as_json(moments: RunningMeanStd) -> dict[str, Any]:
    return {"mean": np.asarray(moments.mean).tolist(), "var": np.asarray(moments.var).tolist(), "count": moments.count}


def is_per_frame(statistics: Statistics | None, model_space: spaces.Space[Any]) -> bool:
    """Whether the statistics are of single frames, and the model takes stacks of them."""
    shapes = {key: part.shape for key, part in named_spaces(model_space)}
    observed = [] if statistics is None else statistics["observations"]
    return any(np.shape(saved["mean"]) != shapes.get(saved["key"]) for saved in observed)


def apply_statistics(env: VecEnv, statistics: Statistics | None, *, training: bool) -> None:
    """Give the statistics to an env from the same config. Unless ``training``, they freeze and rewards stay raw."""
    normalizer = unwrap_vec_normalize(env)
    if normalizer is None and statistics is None:
        return
    if normalizer is None or statistics is None:
        raise UsageError(_MISMATCH)
    observed = observation_moments(normalizer)
    if observed.keys() != {saved["key"] for saved in statistics["observations"]}:
        raise UsageError(_MISMATCH)
    for saved in statistics["observations"]:
        _restore(observed[saved["key"]], saved)
    _restore(normalizer.ret_rms, statistics["returns"])
    if not training:
        normalizer.training = normalizer.norm_reward = False


def _restore(moments: RunningMeanStd, saved: dict[str, Any]) -> None:
    mean, var = np.array(saved["mean"], np.float64), np.array(saved["var"], np.float64)
    if not mean.shape == var.shape == moments.mean.shape:
        raise UsageError(_MISMATCH)
    moments.mean, moments.var, moments.count = mean, var, float(saved["count"])


def transposed_keys(wrapper: VecTransposeImage) -> list[Any]:
    return (
        []
        if wrapper.skip
        else wrapper.image_space_keys
        if isinstance(wrapper.observation_space, spaces.Dict)
        else [None]
    )


class ObservationPipeline:
    """Does to raw observations what the wrappers of a ``VecEnv`` would do, without stepping that env."""

    def __init__(self, env: VecEnv) -> None:
        self.space = env.unwrapped.observation_space
        self.wrappers: list[Any] = []
        """Those that change observations, innermost first."""
        while isinstance(env, VecEnvWrapper):
            if type(env) in _OBSERVATION_WRAPPERS and type(env) not in map(type, self.wrappers):
                self.wrappers.insert(0, env)
            elif type(env) not in _PASSIVE_WRAPPERS:
                raise UsageError(
                    f"predict() cannot do what {type(env).__name__} does to observations. "
                    "Use agent.model.predict() on those of agent.make_vec_env()."
                )
            env = env.venv
        transposes_last = bool(self.wrappers) and type(self.wrappers[-1]) is VecTransposeImage
        self._wrappers = self.wrappers[:-1] if transposes_last else self.wrappers  # A model's `predict` does that.

    def apply(
        self, observation: Any, frames: Any, starts: np.ndarray | None, live_normalizer: VecNormalize | None
    ) -> tuple[Any, Any]:
        """Return the observation for the model, and the stacked frames to pass in next time."""
        if not self._wrappers and live_normalizer is None:
            return observation, None
        refuse_reset_result(observation)
        # A VecEnv stores observations in the space's type, and normalises only after that.
        observation = map_parts(lambda part, space: np.asarray(part, space.dtype), observation, self.space)
        is_batch = is_vectorized_observation(observation, self.space)
        batch = observation if is_batch else map_parts(lambda part: part[None], observation)
        for wrapper in self._wrappers or [live_normalizer]:
            if isinstance(wrapper, VecNormalize):
                batch = (live_normalizer or wrapper).normalize_obs(batch)
            elif isinstance(wrapper, VecTransposeImage):
                batch = wrapper.transpose_observations(batch)
            elif isinstance(wrapper, VecFrameStack):
                stacks = (by_key := frame_stacks(wrapper)).get(None, by_key)
                earlier = map_parts(lambda _: None, batch) if frames is None else frames
                batch = frames = map_parts(partial(_stack_frames, starts=starts), batch, earlier, stacks)
        return batch if is_batch else map_parts(lambda part: part[0], batch), frames


def _stack_frames(newest: np.ndarray, earlier: np.ndarray | None, stack: Any, starts: np.ndarray | None) -> np.ndarray:
    axis = stack.stack_dimension
    if earlier is None:
        earlier = np.zeros((len(newest), *stack.stacked_shape), stack.stacked_obs.dtype)
    kept = np.delete(earlier, np.s_[: newest.shape[axis]], axis)
    if starts is not None:
        kept[np.broadcast_to(starts, len(kept)).astype(bool)] = 0
    return np.concatenate([kept, newest.astype(kept.dtype)], axis)
