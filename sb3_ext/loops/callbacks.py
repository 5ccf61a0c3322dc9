"""Telling the user's callbacks, which may read or change anything at any step, from SB3's and our own."""

from typing import Any

from stable_baselines3.common.callbacks import BaseCallback, CallbackList, ConvertCallback, EventCallback

from sb3_ext._patches import is_foreign, is_patched


class PassiveCallback(EventCallback):
    """A callback of ours that reads no step and leaves the model's structure alone, so the loops need not slow down.

    It passes every call on to the user's callback, if there is one.
    """

    def _on_step(self) -> bool:
        return self._on_event()

    def _on_rollout_start(self) -> None:
        if self.callback is not None:
            self.callback.on_rollout_start()

    def _on_rollout_end(self) -> None:
        if self.callback is not None:
            self.callback.on_rollout_end()

    def _on_training_end(self) -> None:
        if self.callback is not None:
            self.callback.on_training_end()


def may_read_locals(callback: BaseCallback) -> bool:
    """Return whether there is a callback that may read the collectors' local variables."""
    relays = type(callback) is ConvertCallback or PassiveCallback in type(callback).__mro__  # An ABC's check is slow.
    return not relays or callback.callback is not None  # type: ignore[attr-defined]


def runs_user_code(callback: Any) -> bool:
    """Return whether what ``learn`` was given is more than SB3's own callbacks, which change no model's structure."""
    if callback is None or isinstance(callback, list):
        return any(map(runs_user_code, callback or ()))
    if isinstance(callback, PassiveCallback):
        return runs_user_code(callback.callback)
    if type(callback).__module__ != BaseCallback.__module__:
        return True
    children: list[Any] = callback.callbacks if isinstance(callback, CallbackList) else []
    children = [*children, *(getattr(callback, name, None) for name in ("callback", "callback_on_new_best"))]
    return any(map(is_foreign, vars(callback).values())) or is_patched(type(callback)) or runs_user_code(children)
