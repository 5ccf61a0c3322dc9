"""Stepping the environments, and stopping at the first NaN or infinity."""

import math
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from typing import Any, TypeAlias

import numpy as np
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, unwrap_vec_normalize
from stable_baselines3.common.vec_env.util import dict_to_obs

from sb3_ext._errors import NonFiniteError
from sb3_ext.functional.observations import Observations, named_parts

Step: TypeAlias = tuple[Any, np.ndarray, np.ndarray, list[dict[str, Any]]]

_FEW = 64  # Up to this many values, checking their Python sum is faster than a call to NumPy.
_IMMUTABLE = frozenset({bool, int, float, str, type(None), np.bool_, np.int64, np.float32, np.float64})
_DUMMY_METHODS = frozenset({"step", "step_async", "step_wait", "_save_obs", "_obs_from_buf"})


class EnvStepper:
    """Steps a ``VecEnv``, and checks what goes in and what comes out."""

    def __init__(self, env: VecEnv) -> None:
        self.env = env
        self._normalizer = unwrap_vec_normalize(env)
        self._is_dummy = type(env) is DummyVecEnv and vars(env).keys().isdisjoint(_DUMMY_METHODS)

    def step(self, actions: np.ndarray) -> Step:
        if actions.dtype.kind == "f":
            _require_finite(actions, "action that the policy chose")
        if self._normalizer is None:
            step = _step_dummy(self.env, actions) if self._is_dummy else self.env.step(actions)
        else:
            with self.guarding_statistics():
                step = self.env.step(actions)
                _check_step(self._normalizer.old_obs, self._normalizer.old_reward, *step[2:])
        _check_step(*step)
        return step

    def check_reset(self, observations: Any) -> None:
        _require_finite(observations if self._normalizer is None else self._normalizer.old_obs, "first observation")

    @contextmanager
    def guarding_statistics(self) -> Iterator[None]:
        """Undo ``VecNormalize``'s update of its statistics, which comes before any check, if the step is not finite."""
        if self._normalizer is None:
            yield
            return
        moments = [each for _, each in named_parts(vars(self._normalizer).get("obs_rms", {}))]
        # An update rebinds the arrays and does not write into them, so shallow copies are enough.
        before = [(vars(each), vars(each).copy()) for each in [*moments, self._normalizer.ret_rms]]
        returns = self._normalizer.returns
        try:
            yield
        except NonFiniteError:
            for attributes, earlier in before:
                attributes.update(earlier)
            self._normalizer.returns = returns
            raise


class FastDummyVecEnv(DummyVecEnv):
    """A ``DummyVecEnv`` that keeps ``EnvStepper``'s fast step under a wrapper or in an evaluation."""

    def step_wait(self) -> Step:
        return _step_dummy(self, self.actions)


def _step_dummy(env: Any, actions: np.ndarray) -> Step:
    """Return what ``DummyVecEnv.step`` does, without its deep copies, which take longer than a simple env's step."""
    arrays, infos = env.buf_obs, []
    for index, single in enumerate(env.envs):
        observation, env.buf_rews[index], terminated, truncated, info = single.step(actions[index])
        info["TimeLimit.truncated"] = truncated and not terminated
        env.buf_dones[index] = done = terminated or truncated
        if done:
            info["terminal_observation"] = observation
            observation, env.reset_infos[index] = single.reset()
        for key, part in arrays.items():
            part[index] = observation if key is None else observation[key]
        env.buf_infos[index] = info
        infos.append(info.copy() if _IMMUTABLE.issuperset(map(type, info.values())) else deepcopy(info))
    if None in arrays:
        observations = arrays[None].copy()
    else:
        copies = OrderedDict((key, part.copy()) for key, part in arrays.items())
        observations = dict_to_obs(env.observation_space, copies)
    return observations, env.buf_rews.copy(), env.buf_dones.copy(), infos


def _check_step(observations: Any, rewards: np.ndarray, dones: np.ndarray, infos: list[dict[str, Any]]) -> None:
    if (
        type(observations) is np.ndarray
        and observations.size <= _FEW
        and True not in dones.tolist()
        and math.isfinite(sum(observations.ravel().tolist()) + sum(rewards.tolist()))
    ):
        return
    _require_finite(observations, "observation")
    _require_finite(rewards, "reward")
    for index, final in final_observations(dones, infos):
        _require_finite(final, "final observation", env_index=index)


def final_observations(dones: np.ndarray, infos: list[dict[str, Any]]) -> list[tuple[int, Any]]:
    """Return the index and the final observation of each env whose episode has just ended."""
    ended = ((index, infos[index].get("terminal_observation")) for index, done in enumerate(dones.tolist()) if done)
    return [(index, final) for index, final in ended if final is not None]


def _require_finite(values: Observations, what: str, env_index: int | None = None) -> None:
    """``values`` has one row per env, unless it belongs to the env with ``env_index`` alone."""
    if isinstance(values, dict):
        for key, part in values.items():
            _require_finite(part, f"{what} {key!r}", env_index)
        return
    values = np.asarray(values)
    if values.dtype.kind != "f" or (values.size <= _FEW and math.isfinite(sum(values.ravel().tolist()))):
        return
    if not (finite := np.isfinite(values)).all():
        rows = values if env_index is None else values[None]
        row, *entry = np.argwhere(~finite.reshape(rows.shape))[0].tolist()
        where = f" at index {entry}" if entry else ""
        raise NonFiniteError(f"in env {env_index or row}, the {what} is {rows[(row, *entry)]}{where}")
