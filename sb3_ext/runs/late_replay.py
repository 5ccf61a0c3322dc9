"""A model that is opened to act needs no replay buffer, so it gets one only when it trains."""

from typing import Any

from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm

from sb3_ext.loops.replaying import Replaying


def builds_replay_at_once(cls: type) -> bool:
    """SB3's own classes do, unless they find a buffer in place. Ours wait by themselves."""
    return issubclass(cls, OffPolicyAlgorithm) and not issubclass(cls, Replaying)


def defer_replay(model: Any) -> None:
    model.replay_buffer = _UnbuiltBuffer(model)


class _UnbuiltBuffer:
    """Gives way to the real one on first use, and relays for whoever still holds it."""

    def __init__(self, model: Any) -> None:
        self._model = model

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        model = self._model
        if model.replay_buffer is self:
            cls, kwargs = model.replay_buffer_class, dict(model.replay_buffer_kwargs)
            if issubclass(cls, HerReplayBuffer):
                kwargs["env"] = model.env
            kwargs |= {option: getattr(model, option) for option in ("device", "n_envs", "optimize_memory_usage")}
            model.replay_buffer = cls(model.buffer_size, model.observation_space, model.action_space, **kwargs)
        return getattr(model.replay_buffer, name)
