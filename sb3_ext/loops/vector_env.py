"""A Gymnasium vector env as an SB3 ``VecEnv`` that records episode statistics.

In the default autoreset mode, the step after an episode's end only resets that env. A ``VecEnv`` must give the first
observation together with ``done``, so it reports the end at that reset step, with no reward. SB3's wrappers and
``evaluate_policy`` then work unchanged. The loops call ``true_step`` to move the end back to where it happened.
"""

import time
import warnings
from collections.abc import Sequence
from typing import Any, TypeAlias

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.type_aliases import GymEnv
from stable_baselines3.common.vec_env import VecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices

from sb3_ext._errors import UsageError
from sb3_ext.buffers.infos import TIME_LIMIT, Info, LazyInfos, copied, info_of, is_episode_summary, plain_info
from sb3_ext.features.action_masks import FINAL_KEY
from sb3_ext.functional.observations import map_parts
from sb3_ext.loops.vec_envs import FINAL_OBSERVATION, Step
from sb3_ext.loops.vector_attributes import VectorAttributes

AnyEnv: TypeAlias = GymEnv | VectorEnv

_FINAL_KEYS = {"final_obs", "final_observation"}  # The second is that of Gymnasium before 1.0.
_SAME_STEP = "gymnasium.make_vec(ID, n, 'sync', vector_kwargs={'autoreset_mode': 'SameStep'})"


class VectorAdapter(VectorAttributes):
    def __init__(self, vector_env: VectorEnv) -> None:
        self.vector_env, count = vector_env, vector_env.num_envs
        self.has_reset_steps = _autoreset_mode(vector_env) is AutoresetMode.NEXT_STEP
        self.has_started = False
        """Until it has reset the envs itself, it cannot know which of them will reset next."""
        self.num_envs = count
        super().__init__(count, vector_env.single_observation_space, vector_env.single_action_space)
        # A recorder in the env decides what counts as an episode, which in Atari games is more than one life.
        self._has_recorder = self.has_attr("get_episode_rewards") or (
            self.has_attr("_stats_key") and self.get_attr("_stats_key")[0] == "episode"
        )
        self._created_at = time.time()
        self._start_episodes()

    def _start_episodes(self) -> None:
        self._returns, self._lengths = np.zeros(self.num_envs), np.zeros(self.num_envs, np.int64)
        self._resets, self._awaits_reset = np.zeros((2, self.num_envs), bool)
        self._endings: dict[int, Info] = {}
        """The last ``info`` of each episode that ended in the latest step."""

    def reset(self) -> Any:
        if any(options is not self._options[0] and options != self._options[0] for options in self._options):
            raise UsageError("A Gymnasium vector env takes the same reset options for all of its envs.")
        options = {"options": dict(self._options[0])} if self._options[0] else {}
        observations, batched = self.vector_env.reset(seed=self._seeds[0], **options)
        self._reset_seeds()
        self._reset_options()
        self._start_episodes()
        self.has_started, batched = True, copied(batched)
        self.reset_infos = [info_of(batched, index, self.num_envs) for index in range(self.num_envs)]
        return self._arrays(observations)

    def _arrays(self, observations: Any) -> Any:
        """Return a copy in the dtypes of the space, as ``DummyVecEnv`` would."""
        space: Any = self.observation_space
        parts = space.spaces if isinstance(space, gymnasium.spaces.Dict) else space
        return map_parts(lambda part, values: np.asarray(values).astype(part.dtype, order="C"), parts, observations)

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = actions

    def step_wait(self) -> Any:
        earlier = self._endings
        observations, rewards, ended = self._advance(self._actions)
        dones, reported = (self._resets, earlier) if self.has_reset_steps else (ended, self._endings)
        return observations, rewards, dones.copy(), LazyInfos(self._batched, self.num_envs, reported)

    def step_directly(self, actions: np.ndarray) -> tuple[Step, np.ndarray | None]:
        """Return what ``step`` and then ``true_step`` would. With no wrapper to serve, no end has to be moved."""
        has_resets = bool(self._endings)
        observations, rewards, ended = self._advance(actions)
        infos: Any = LazyInfos(self._batched, self.num_envs, self._endings.copy())
        return (observations, rewards, ended.copy(), infos), self._resets if has_resets else None

    def _advance(self, actions: np.ndarray) -> tuple[Any, np.ndarray, np.ndarray]:
        """Step the envs. Return copies of their observations and rewards, and which of their episodes ended."""
        observations, rewards, terminated, truncated, batched = self.vector_env.step(actions)
        observations, rewards, batched = self._arrays(observations), np.asarray(rewards), copied(batched)
        ended = np.logical_or(np.asarray(terminated), np.asarray(truncated))
        if not rewards.shape == ended.shape == (self.num_envs,):
            raise UsageError(
                f"The vector env must return rewards, terminations and truncations of the shape ({self.num_envs},); "
                f"got {rewards.shape}, {np.shape(terminated)} and {np.shape(truncated)}."
            )
        resets = self._resets = self._awaits_reset
        earlier = self._endings
        if self.has_reset_steps and earlier:
            rewards, ended = np.where(resets, 0, rewards), ended & ~resets
        self._returns += rewards
        self._lengths += ~resets
        self._batched, self._endings = batched, {}
        for index in ended.nonzero()[0].tolist():
            self._endings[index] = self._last_info(index, observations, not terminated[index])
        if self.has_reset_steps:
            self._awaits_reset = ended
        for index in earlier if self.has_reset_steps else self._endings:
            self.reset_infos[index] = plain_info(batched, index, self.num_envs)
        return observations, rewards.astype(np.float32), ended

    def _last_info(self, index: int, observations: Any, at_time_limit: bool) -> Info:
        info = info_of(self._batched, index, self.num_envs)
        if self.has_reset_steps:
            if keys := info.keys() & _FINAL_KEYS:
                raise UsageError(
                    f"The vector env gives info[{min(keys)!r}], so it resets within the step that ends an episode. "
                    "Set its metadata['autoreset_mode'] to gymnasium.vector.AutoresetMode.SAME_STEP."
                )
            info[FINAL_OBSERVATION] = observation_of(observations, index)
        else:
            if (final := info.pop("final_obs", info.pop("final_observation", None))) is None and at_time_limit:
                raise UsageError(
                    "The vector env resets within the step that truncates an episode, and so must give the observation "
                    "from before that reset in info['final_obs']."
                )
            if "final_info" in info:  # The other entries are the reset's, except a vector wrapper's statistics.
                summary = {"episode": info["episode"]} if is_episode_summary(info.get("episode")) else {}
                info = {**(info["final_info"] or {}), **summary}
            if final is not None:
                info[FINAL_OBSERVATION] = map_parts(np.array, final)
        info[TIME_LIMIT] = at_time_limit
        if is_episode_summary(info.get("episode")):
            entries = info["episode"].items()
            info["episode"] = {key: each.item() if isinstance(each, np.generic) else each for key, each in entries}
        elif not self._has_recorder:
            seconds = round(time.time() - self._created_at, 6)
            info["episode"] = {"r": round(self._returns.item(index), 6), "l": self._lengths.item(index), "t": seconds}
        self._returns[index] = self._lengths[index] = 0
        return info

    def true_step(self, step: Step, with_masks: bool) -> tuple[Step, np.ndarray | None]:
        """Return the latest step with episodes ending where they did, and which envs only reset, if any did.

        :param step: as it came out of the wrappers, so that the final observations are those that a policy would see
        :param with_masks: keep the action masks of the final state at a time limit
        """
        observations, rewards, dones, infos = step
        resets = self._resets.nonzero()[0].tolist()
        if not (resets or self._endings):
            return step, None
        for index in resets:
            infos[index] = {**self.reset_infos[index], TIME_LIMIT: False}
        for index, ending in self._endings.items():
            infos[index] = {**infos[index], **ending, FINAL_OBSERVATION: observation_of(observations, index)}
        if with_masks and (limited := [index for index, ending in self._endings.items() if ending[TIME_LIMIT]]):
            for index, masks in zip(limited, super().env_method("action_masks", indices=limited), strict=True):
                infos[index][FINAL_KEY] = np.array(masks)
        dones = self._awaits_reset | np.logical_and(dones, ~self._resets)
        return (observations, rewards, dones, infos), self._resets if resets else None

    def env_method(self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any) -> Any:
        results = super().env_method(method_name, *args, indices=indices, **kwargs)
        if method_name == "action_masks" and self._awaits_reset.any():
            # A final state may allow no action, and the one that is chosen there is ignored.
            for position in self._awaits_reset[self._chosen(indices)].nonzero()[0].tolist():
                results[position] = np.ones_like(results[position])
        return results

    def env_is_wrapped(self, wrapper_class: type, indices: VecEnvIndices = None) -> list[bool]:
        """It stands in for ``Monitor``, so that ``evaluate_policy`` reads lengths that leave the reset steps out."""
        return [wrapper_class is Monitor] * len(self._chosen(indices))

    def get_images(self) -> Sequence[Any]:
        frames = self.vector_env.render()
        return [None] * self.num_envs if frames is None else list(frames)

    def close(self) -> None:
        self.vector_env.close()


def as_vec_env(vector_env: VectorEnv) -> VecEnv:
    """Return a Gymnasium vector env as an SB3 ``VecEnv``, for SB3's wrappers, ``evaluate_policy`` and ``EvalCallback``.

    The classes of this package take either kind. Do not train SB3's own classes on the result, since they would
    train on the steps that only reset an env.
    """
    if not isinstance(vector_env, VectorEnv):
        raise UsageError(f"as_vec_env takes a gymnasium.vector.VectorEnv; got a {type(vector_env).__name__}.")
    return VectorAdapter(vector_env)


def adapter_in(env: VecEnv | None) -> VectorAdapter | None:
    base = None if env is None else env.unwrapped
    return base if isinstance(base, VectorAdapter) else None


def has_reset_steps(env: VecEnv | None) -> bool:
    return (adapter := adapter_in(env)) is not None and adapter.has_reset_steps


def refusal(subject: str, cure: str) -> str:
    """Return the message for something that would train on reset steps."""
    return (
        f"{subject} would train on the steps in which this vector env only resets an env. {cure}, or use a vector env "
        f"that resets within the last step, such as {_SAME_STEP}."
    )


def observation_of(observations: Any, index: int) -> Any:
    return map_parts(lambda part: np.array(part[index]), observations)


def _autoreset_mode(env: VectorEnv) -> AutoresetMode:
    declared = env.metadata.get("autoreset_mode", getattr(env.unwrapped, "autoreset_mode", None))
    if declared is None:
        warnings.warn(
            f"{env} has no metadata['autoreset_mode'], so it is taken to follow Gymnasium's default: the step after an "
            "episode's end only resets that env. Set the entry to a gymnasium.vector.AutoresetMode.",
            stacklevel=1,
        )
        return AutoresetMode.NEXT_STEP
    try:
        mode = AutoresetMode(declared)
    except ValueError:
        raise UsageError(
            f"The vector env's metadata['autoreset_mode'] must be a gymnasium.vector.AutoresetMode; got {declared!r}."
        ) from None
    if mode is AutoresetMode.DISABLED:
        raise UsageError(
            "The vector env's autoreset mode is disabled, and training needs envs that reset by themselves. "
            f"Leave autoreset_mode out, or use {_SAME_STEP}."
        )
    return mode
