"""SB3's ``get_attr``, ``set_attr`` and ``env_method`` on a Gymnasium vector env."""

from typing import Any

from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv, VectorWrapper
from stable_baselines3.common.vec_env import VecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices

from sb3_ext._errors import UsageError

_READ_ONLY_METHODS = ("compute_reward", "action_masks")  # Calling these on more envs than were named does no harm.


class VectorAttributes(VecEnv):
    """A name is looked up in the single envs, if there are any, and then in the vector env and its wrappers."""

    vector_env: VectorEnv

    def _singles_with(self, name: str) -> Any:
        """Return the ``SyncVectorEnv`` or ``AsyncVectorEnv`` if its envs have this attribute, and else ``None``."""
        base = self.vector_env.unwrapped
        # Asking an AsyncVectorEnv for an attribute that is missing would end its processes.
        has_it = isinstance(base, SyncVectorEnv | AsyncVectorEnv) and all(base.call("has_wrapper_attr", name))
        return base if has_it else None

    def _owner_of(self, name: str) -> Any:
        """Return the outermost layer that has this attribute, or else the innermost."""
        layer = self.vector_env
        while isinstance(layer, VectorWrapper) and not hasattr(layer, name):
            layer = layer.env
        return layer

    def _chosen(self, indices: VecEnvIndices) -> list[int]:
        return list(self._get_indices(indices))

    def _require_all(self, indices: VecEnvIndices, name: str) -> None:
        if len(set(self._chosen(indices))) < self.num_envs:
            raise UsageError(
                f"{type(self.vector_env.unwrapped).__name__} cannot apply {name!r} to only some of its envs. "
                "Leave indices out."
            )

    def has_attr(self, attr_name: str) -> bool:
        return self._singles_with(attr_name) is not None or hasattr(self._owner_of(attr_name), attr_name)

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        singles, chosen = self._singles_with(attr_name), self._chosen(indices)
        is_batched_or_wrapped = singles is not self.vector_env
        if attr_name == "spec" and is_batched_or_wrapped:
            return [None] * len(chosen)  # An env made from the spec would lack the vector env's wrappers or its code.
        if singles is None:
            return [getattr(self._owner_of(attr_name), attr_name)] * len(chosen)
        values = singles.call("get_wrapper_attr", attr_name)
        return [values[index] for index in chosen]

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        base, owner = self.vector_env.unwrapped, self._owner_of(attr_name)
        is_shared = hasattr(owner, attr_name) and self._singles_with(attr_name) is None
        if isinstance(base, SyncVectorEnv) and not is_shared:
            for index in self._chosen(indices):
                base.envs[index].set_wrapper_attr(attr_name, value)
            return
        self._require_all(indices, attr_name)
        if isinstance(base, AsyncVectorEnv) and not is_shared:
            base.set_attr(attr_name, [value] * self.num_envs)
        else:
            setattr(owner, attr_name, value)

    def env_method(self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any) -> Any:
        """A method of the vector env itself is called once, and its result stands for every env."""
        singles, chosen = self._singles_with(method_name), self._chosen(indices)
        if isinstance(singles, SyncVectorEnv):
            return [singles.envs[index].get_wrapper_attr(method_name)(*args, **kwargs) for index in chosen]
        if method_name not in _READ_ONLY_METHODS:
            self._require_all(indices, method_name)
        if singles is not None:
            results = singles.call(method_name, *args, **kwargs)
        elif method_name == "action_masks":  # It has a row for each env.
            results = self._owner_of(method_name).action_masks(*args, **kwargs)
        else:
            return [getattr(self._owner_of(method_name), method_name)(*args, **kwargs)] * len(chosen)
        return list(results) if indices is None else [results[index] for index in chosen]
