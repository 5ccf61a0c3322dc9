"""Stepping the environments, keeping copies of what passes, and stopping at the first NaN or infinity."""

import math
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from functools import partial
from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_normalize

from sb3_ext._errors import NonFiniteError, UsageError
from sb3_ext.functional.observations import Observations, map_parts, named_parts
from sb3_ext.loops.env_errors import explain_reset_error, explain_step_error
from sb3_ext.loops.vec_envs import FINAL_OBSERVATION, Replacement, Step, is_plain_dummy, replacements_for, step_dummy
from sb3_ext.loops.vector_env import adapter_in, observation_of

RAW_FINAL_OBSERVATION = "raw_terminal_observation"
"""The key of ``info`` under which replay finds the final observation as it was before ``VecNormalize``."""

_FEW = 64  # Up to this many values, checking their Python sum is faster than a call to NumPy.


class EnvStepper:
    """Steps a ``VecEnv``, and checks what goes in and what comes out. The env shares no array with the model.

    :param for_replay: keep the final observation from before ``VecNormalize``, which clips it
    :param with_masks: keep the action masks of the final state at a time limit
    :param engine: a fused engine, which may do the work of an outermost ``VecNormalize``
    """

    def __init__(self, env: VecEnv, *, for_replay: bool = False, with_masks: bool = False, engine: Any = None) -> None:
        self.env, self._for_replay, self._with_masks = env, for_replay, with_masks
        self._normalizer = unwrap_vec_normalize(env)
        self._is_dummy = is_plain_dummy(env)
        self._replacements = replacements_for(env.unwrapped, with_masks)
        self.vector = adapter_in(env)
        self._has_reset_steps = self.vector is not None and self.vector.has_reset_steps
        is_bare = env is self.vector and vars(env).keys().isdisjoint(("step", "step_async", "step_wait"))
        self._direct = self.vector if is_bare and self._has_reset_steps and not with_masks else None
        self._normalize = normalize = None if engine is None else engine.step_normalizer(env)
        if normalize is not None and self._has_reset_steps:  # It must see the ends of episodes where SB3's would.
            self._normalize, inner = None, vars(env)["venv"]
            self._replacements.append(Replacement(env, "step_wait", lambda: normalize(*inner.step_wait())))
        elif normalize is not None:
            self._inner = EnvStepper(vars(env)["venv"], for_replay=for_replay, with_masks=with_masks)
        self.resets: np.ndarray | None = None
        """Flags for the envs that the latest step only reset, or ``None`` if there are none."""

    def step(self, actions: np.ndarray) -> Step:
        if self._normalize is not None:
            _check_step(*(step := self._normalize(*self._keeping_raw_finals(self._inner.step(actions)))))
            return step  # type: ignore[no-any-return]
        if actions.dtype.kind == "f" and not (actions.size <= _FEW and math.isfinite(sum(actions.ravel().tolist()))):
            _require_finite(actions, "action that the policy chose")
        if self._direct is not None:
            return self._direct_step(actions.copy())
        try:
            if self._is_dummy:
                step = step_dummy(self.env, actions.copy(), self._with_masks)
            else:
                with _replacing(self._replacements), _replacing(self._before_normalizer()):
                    step = _copied(*self.env.step(actions.copy()))
        except (ValueError, TypeError, AttributeError) as error:
            explain_step_error(error)
            raise
        if self._has_reset_steps:
            step = self._true_step(step)
        _check_step(*step)
        return step

    def _direct_step(self, actions: np.ndarray) -> Step:
        assert self._direct is not None
        step, self.resets = self._direct.step_directly(actions)
        _require_finite(step[0], "observation")  # The final observations are among these.
        _require_finite(step[1], "reward")
        return step

    def _true_step(self, step: Step) -> Step:
        assert self.vector is not None
        step, self.resets = self.vector.true_step(step, self._with_masks)
        if self._for_replay and self._normalizer is not None:
            _, _, dones, infos = step
            for index in dones.nonzero()[0].tolist():
                infos[index].setdefault(RAW_FINAL_OBSERVATION, observation_of(self._normalizer.old_obs, index))
        return step

    def _before_normalizer(self) -> list[Replacement]:
        if self._normalizer is None:
            return []
        inner = self._normalizer.venv
        return [Replacement(inner, "step_wait", partial(self._raw_step, inner.step_wait))]

    def _raw_step(self, step_wait: Callable[[], Step]) -> Step:
        """Check a step before it reaches ``VecNormalize``'s statistics, and before that clips an infinity."""
        _check_step(*(step := _copied(*step_wait())))
        return self._keeping_raw_finals(step)

    def _keeping_raw_finals(self, step: Step) -> Step:
        _, _, dones, infos = step
        for index, final in final_observations(dones, infos) if self._for_replay else ():
            infos[index][RAW_FINAL_OBSERVATION] = final
        return step

    def checked_copy_of_reset(self, observations: Any) -> Any:
        _require_finite(observations if self._normalizer is None else self._normalizer.old_obs, "first observation")
        return map_parts(_copy_of, observations)

    @contextmanager
    def resetting(self) -> Iterator[None]:
        """The envs are reset within this block."""
        try:
            with self._guarding_statistics():
                yield
        except (ValueError, TypeError) as error:
            explain_reset_error(error)
            raise

    @contextmanager
    def _guarding_statistics(self) -> Iterator[None]:
        """Undo ``VecNormalize``'s update of its statistics, which comes before any check, if a reset is not finite."""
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


@contextmanager
def _replacing(replacements: list[Replacement]) -> Iterator[None]:
    """Replace methods for one step only, so that callbacks find the envs as the user made them."""
    earlier = [(vars(owner), name, vars(owner).get(name)) for owner, name, _ in replacements]
    for owner, name, function in replacements:
        vars(owner)[name] = function
    try:
        yield
    finally:
        for attributes, name, method in earlier:
            attributes.pop(name, None)
            if method is not None:
                attributes[name] = method


def _copied(observations: Any, rewards: np.ndarray, dones: np.ndarray, infos: list[dict[str, Any]]) -> Step:
    """Copy a step's arrays, since a ``VecEnv`` may write its next step into them."""
    rewards, dones = np.array(rewards), np.array(dones)
    if rewards.size != len(dones) or (rewards.ndim != 1 and rewards.size > 1):
        raise UsageError(f"The VecEnv must return one reward per env, of the shape {dones.shape}; got {rewards.shape}.")
    for index in np.flatnonzero(dones).tolist():
        if (final := infos[index].get(FINAL_OBSERVATION)) is not None:
            infos[index][FINAL_OBSERVATION] = map_parts(_copy_of, final)
        elif infos[index].get("TimeLimit.truncated"):
            warnings.warn(
                f"The VecEnv reports a time limit without info[{FINAL_OBSERVATION!r}], so the value of an episode's "
                "last step cannot be learned correctly. Put the observation from before the reset there.",
                stacklevel=1,
            )
    return map_parts(_copy_of, observations), rewards.ravel(), dones, infos


def _copy_of(values: Any) -> Any:
    """Keep the strides of axes of length 1 too. They decide which convolution torch runs, and so its last bits."""
    copy = deepcopy(values)
    if isinstance(copy, np.ndarray) and copy.ndim > 2 and copy.squeeze().strides == values.squeeze().strides:
        return np.lib.stride_tricks.as_strided(copy, strides=values.strides)
    return copy


def _check_step(observations: Any, rewards: np.ndarray, dones: np.ndarray, infos: list[dict[str, Any]]) -> None:
    is_small = type(observations) is np.ndarray and observations.size <= _FEW
    if not (is_small and math.isfinite(sum(observations.ravel().tolist(), sum(rewards.tolist())))):
        _require_finite(observations, "observation")
        _require_finite(rewards, "reward")
    for index, final in final_observations(dones, infos) if True in dones.tolist() else ():
        _require_finite(final, "final observation", env_index=index)


def final_observations(dones: np.ndarray, infos: list[dict[str, Any]]) -> list[tuple[int, Any]]:
    """Return the index and the final observation of each env whose episode has just ended."""
    ended = ((index, infos[index].get(FINAL_OBSERVATION)) for index in dones.nonzero()[0].tolist())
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
