"""Stepping SB3's ``DummyVecEnv`` and ``SubprocVecEnv`` so that an episode's last step survives the automatic reset.

SB3 resets an env while it still holds the env's own observation and ``info``, which the env may then overwrite, and
before anyone can ask for the final action masks. ``with_masks`` puts those into ``info`` at a time limit.
"""

from collections import OrderedDict
from collections.abc import Callable
from copy import deepcopy
from functools import partial
from itertools import chain
from typing import Any, NamedTuple, TypeAlias

import gymnasium
import numpy as np
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv
from stable_baselines3.common.vec_env.util import dict_to_obs

from sb3_ext._patches import is_foreign
from sb3_ext.features.action_masks import FINAL_KEY
from sb3_ext.loops.env_errors import WORKER_DIED, require_step_api

Step: TypeAlias = tuple[Any, np.ndarray, np.ndarray, list[dict[str, Any]]]

FINAL_OBSERVATION = "terminal_observation"

_IMMUTABLE = frozenset({bool, int, float, str, type(None), np.bool_, np.int64, np.float32, np.float64})


class Replacement(NamedTuple):
    """A function that stands in for one object's method during a step."""

    owner: Any
    name: str
    function: Callable[..., Any]


class FastDummyVecEnv(DummyVecEnv):
    """A ``DummyVecEnv`` that has the fast and safe step outside training too, as in an evaluation."""

    made_from: Any = None
    """The id, class or factory that ``recommended`` made the envs from."""

    def step_wait(self) -> Step:
        return step_dummy(self, self.actions)


def is_plain_dummy(env: VecEnv) -> bool:
    """Return whether ``step_dummy`` can stand in for this env's ``step``."""
    return _is_stock(env, DummyVecEnv, "step", "step_async", "step_wait", "_save_obs", "_obs_from_buf")


def _is_stock(env: VecEnv, cls: type, *methods: str) -> bool:
    return isinstance(env, cls) and not any(is_foreign(getattr(env, name)) for name in methods)


def _has_stock_workers(cls: type) -> bool:
    """A constructor that does not leave the processes to SB3's may have started workers that step in another way."""
    constructors = filter(is_foreign, (vars(base).get("__init__") for base in cls.__mro__))
    names = [set(getattr(getattr(each, "__code__", None), "co_names", ())) for each in constructors]
    return all(each & {"super", "SubprocVecEnv"} and "Process" not in each for each in names)


def replacements_for(env: Any, with_masks: bool) -> list[Replacement]:
    """Return what makes a ``VecEnv`` that is not a wrapper keep its final steps. One of another kind is left alone."""
    if is_plain_dummy(env):
        return [Replacement(env, "step_wait", lambda: step_dummy(env, env.actions, with_masks))]
    if _is_stock(env, SubprocVecEnv, "step_async", "step_wait", "env_method") and _has_stock_workers(type(env)):
        return [
            Replacement(env, "step_async", partial(_send_actions, env)),
            Replacement(env, "step_wait", partial(_receive_steps, env, with_masks)),
        ]
    singles = env.envs if isinstance(env, DummyVecEnv) else ()
    return [Replacement(single, "step", partial(_step_single, single, single.step, with_masks)) for single in singles]


def step_dummy(env: Any, actions: np.ndarray, with_masks: bool = False) -> Step:
    """Return what ``DummyVecEnv.step`` does, without its deep copies, which take longer than a simple env's step."""
    arrays, rewards, dones, infos = env.buf_obs, env.buf_rews, env.buf_dones, []
    observations = arrays.get(None)
    for index, single in enumerate(env.envs):
        observation, reward, terminated, truncated, info = single.step(actions[index])
        rewards[index] = float(reward)
        info = _copy_of_info(info) if info else info.copy()
        info["TimeLimit.truncated"] = dones[index] = False
        if terminated or truncated:
            info["TimeLimit.truncated"], dones[index] = not terminated, True
            info["terminal_observation"] = deepcopy(observation)
            if with_masks and not terminated:
                info[FINAL_KEY] = _masks_of(single)
            observation, env.reset_infos[index] = single.reset()
        if observations is not None:
            observations[index] = observation
        else:
            for key, part in arrays.items():
                part[index] = observation[key]
        env.buf_infos[index] = info
        infos.append(info.copy())
    if observations is not None:
        return observations.copy(), rewards.copy(), dones.copy(), infos
    copies = OrderedDict((key, part.copy()) for key, part in arrays.items())
    return dict_to_obs(env.observation_space, copies), rewards.copy(), dones.copy(), infos


def _copy_of_info(info: dict[str, Any]) -> dict[str, Any]:
    """Return a deep copy. Most hold only numbers, and at an episode's end Monitor's dict of numbers."""
    if _IMMUTABLE.issuperset(map(type, info.values())):
        return info.copy()
    if type(episode := info.get("episode")) is dict:
        others = (value for key, value in info.items() if key != "episode")
        if _IMMUTABLE.issuperset(map(type, chain(others, episode.values()))):
            (copy := info.copy())["episode"] = episode.copy()
            return copy
    return deepcopy(info)


def _masks_of(env: gymnasium.Env[Any, Any]) -> np.ndarray:
    return np.array(env.get_wrapper_attr("action_masks")())


def _step_single(env: gymnasium.Env[Any, Any], step: Callable[[Any], Any], with_masks: bool, action: Any) -> Any:
    require_step_api(result := step(action))
    observation, reward, terminated, truncated, info = result
    if terminated or truncated:
        observation, info = deepcopy((observation, info))
        if with_masks and not terminated:
            info[FINAL_KEY] = _masks_of(env)
    return observation, reward, bool(terminated), bool(truncated), info


def _send_actions(env: SubprocVecEnv, actions: np.ndarray) -> None:
    """Ask each worker to call ``step`` as it would any other method, so that it does not reset by itself."""
    for remote, action in zip(env.remotes, actions, strict=True):
        remote.send(("env_method", ("step", (action,), {})))
    env.waiting = True


def _receive_steps(env: SubprocVecEnv, with_masks: bool) -> Step:
    try:
        steps = [remote.recv() for remote in env.remotes]
    except EOFError:
        raise EOFError(WORKER_DIED) from None
    env.waiting = False
    for step in steps:
        require_step_api(step)
    observations, rewards, terminations, truncations, infos = map(list, zip(*steps, strict=True))
    dones = np.zeros(len(steps), bool)
    for index, (terminated, truncated) in enumerate(zip(terminations, truncations, strict=True)):
        dones[index] = bool(terminated or truncated)
        infos[index]["TimeLimit.truncated"] = bool(truncated and not terminated)
    ended = np.flatnonzero(dones).tolist()
    limited = [index for index in ended if with_masks and infos[index]["TimeLimit.truncated"]]
    for index, masks in zip(limited, env.env_method("action_masks", indices=limited), strict=True):
        infos[index][FINAL_KEY] = np.array(masks)
    env.reset_infos = list(env.reset_infos)
    for index, (first, reset_info) in zip(ended, env.env_method("reset", indices=ended), strict=True):
        infos[index]["terminal_observation"], observations[index] = observations[index], first
        env.reset_infos[index] = reset_info
    return _stack(observations, env.observation_space), np.array(rewards), dones, infos


def _stack(observations: list[Any], space: gymnasium.Space[Any]) -> Any:
    if isinstance(space, gymnasium.spaces.Dict):
        return {key: _stack([each[key] for each in observations], part) for key, part in space.items()}
    if isinstance(space, gymnasium.spaces.Tuple):
        return tuple(_stack([each[index] for each in observations], part) for index, part in enumerate(space))
    return np.stack(observations)
