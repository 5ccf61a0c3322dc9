"""A ``VecEnv`` whose envs step in processes of their own, and give what they would give in a ``DummyVecEnv``.

SB3's ``SubprocVecEnv`` ends at Ctrl-C before a checkpoint can be saved, reports an env's error as ``EOFError``, and
cannot give its processes new envs, as each evaluation needs.
"""

import pickle
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from importlib import import_module
from typing import Any

import cloudpickle
import gymnasium
import numpy as np
from stable_baselines3.common.utils import set_random_seed
from stable_baselines3.common.vec_env import VecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices

from sb3_ext.config.config import Config
from sb3_ext.config.packing import pack, unpack
from sb3_ext.functional.observations import map_parts
from sb3_ext.loops.env_errors import explain_reset_error, explain_step_error
from sb3_ext.loops.vec_envs import FastDummyVecEnv, Step, step_dummy
from sb3_ext.runs.env_processes import EnvProcess, env_processes


def processes_for(config: Config) -> AbstractContextManager[list[EnvProcess]]:
    """Start a process for each env of training, and after those, for each of the periodic evaluations."""
    settings = config.settings
    count = settings.n_envs + (min(2 * settings.n_envs, settings.eval_episodes) if settings.eval_freq != 0 else 0)
    return env_processes(count if settings.vec_env == "subprocess" else 0, settings.n_envs, f"{__name__}:_Host")


class _Host:
    """Holds one env in a ``DummyVecEnv``, in the env's process."""

    env: Any = None

    @staticmethod
    def preload() -> None:
        import_module("sb3_ext.runs.preparation")  # Every env is made by code that this imports.

    def make(self, packed: bytes, index: int, seed: int) -> tuple[Any, Any]:
        set_random_seed(seed + index)  # Otherwise envs that use the global generators would all draw the same.
        single = unpack(packed)(index)
        self.env = FastDummyVecEnv([lambda: single])
        return self.env.observation_space, self.env.action_space

    def reset(self, seed: int | None, options: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        self.env._seeds, self.env._options = [seed], [options]
        try:
            return self.env.reset(), self.env.reset_infos[0]
        except (ValueError, TypeError) as error:
            explain_reset_error(error)
            raise

    def step(self, actions: np.ndarray, with_masks: bool) -> tuple[Any, ...]:
        try:
            step = step_dummy(self.env, actions, with_masks)
        except (ValueError, TypeError, AttributeError) as error:
            explain_step_error(error)
            raise
        observations, (reward,), (done,), (info,) = step  # Python's numbers are quicker to pickle than arrays.
        return observations, float(reward), bool(done), info, self.env.reset_infos[0] if done else None

    def call(self, request: bytes) -> Any:
        method, args, kwargs = pickle.loads(request)
        return getattr(self.env, method)(*args, **kwargs)

    def close(self) -> None:
        env, self.env = self.env, None
        if env is not None:
            env.close()


class SubprocessVecEnv(VecEnv):
    def __init__(
        self, processes: Sequence[EnvProcess], make: Callable[[int], Any], seed: int, *, with_masks: bool
    ) -> None:
        """:param make: makes the env with an index. It is sent to the processes, with what it names of the script.
        :param with_masks: keep the action masks of the final state at a time limit
        """
        self._processes, self._with_masks, packed = processes, with_masks, pack(make)
        self.paused: set[int] = set()
        """The envs that take no more steps, and so leave their cores to the others."""
        for index, process in enumerate(processes):
            process.send("make", packed, index, seed)
        super().__init__(len(processes), *self._results(processes)[0])

    def _results(self, processes: Sequence[EnvProcess]) -> list[Any]:
        """All replies are read before an error is raised, so that the next request does not get an earlier reply."""
        replies = [process.receive() for process in processes]
        for _, error in replies:
            if error is not None:
                raise error
        return [result for result, _ in replies]

    def _call(self, indices: VecEnvIndices, method: str, /, *args: Any, **kwargs: Any) -> list[Any]:
        processes = [self._processes[index] for index in self._get_indices(indices)]
        request = cloudpickle.dumps((method, args, kwargs))
        for process in processes:
            process.send("call", request)
        return self._results(processes)

    def reset(self) -> Any:
        for process, seed, options in zip(self._processes, self._seeds, self._options, strict=True):
            process.send("reset", seed, options)
        self._observations, self.reset_infos = map(list, zip(*self._results(self._processes), strict=True))
        self._reset_seeds()
        self._reset_options()
        return _concatenated(self._observations)

    def step_async(self, actions: np.ndarray) -> None:
        for index in self._stepping():
            self._processes[index].send("step", actions[index : index + 1], self._with_masks)

    def _stepping(self) -> list[int]:
        return [index for index in range(self.num_envs) if index not in self.paused]

    def step_wait(self) -> Step:
        rewards, dones = np.zeros(self.num_envs, np.float32), np.zeros(self.num_envs, bool)
        infos, indices = [dict[str, Any]() for _ in dones], self._stepping()
        for index, step in zip(indices, self._results([self._processes[each] for each in indices]), strict=True):
            self._observations[index], rewards[index], dones[index], infos[index], reset_info = step
            if dones[index]:
                self.reset_infos[index] = reset_info
        return _concatenated(self._observations), rewards, dones, infos

    def close(self) -> None:
        """Close the envs, unless one is stuck or has crashed. They are then closed as their processes end."""
        if all(process.is_idle for process in self._processes):
            for process in self._processes:
                process.send("close")
            self._results(self._processes)

    def has_attr(self, attr_name: str) -> bool:
        return all(self._call(None, "has_attr", attr_name))

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        return [value for (value,) in self._call(indices, "get_attr", attr_name)]

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        self._call(indices, "set_attr", attr_name, value)

    def env_method(self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any) -> list[Any]:
        return [value for (value,) in self._call(indices, "env_method", method_name, *args, **kwargs)]

    def env_is_wrapped(
        self, wrapper_class: type[gymnasium.Wrapper[Any, Any, Any, Any]], indices: VecEnvIndices = None
    ) -> list[bool]:
        return [value for (value,) in self._call(indices, "env_is_wrapped", wrapper_class)]

    def get_images(self) -> Sequence[np.ndarray | None]:
        return [image for (image,) in self._call(None, "get_images")]


def _concatenated(batches: Sequence[Any]) -> Any:
    if isinstance(batches[0], tuple):
        return tuple(map(np.concatenate, zip(*batches, strict=True)))
    return map_parts(lambda *parts: np.concatenate(parts), *batches)
