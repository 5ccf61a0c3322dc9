"""Telling the user's callbacks, which may read or change anything at any step, from our own."""

from stable_baselines3.common.callbacks import BaseCallback, ConvertCallback, EventCallback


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


def has_user_callback(callback: BaseCallback) -> bool:
    """Return whether there is a callback that may read the collectors' local variables."""
    relays = type(callback) is ConvertCallback or PassiveCallback in type(callback).__mro__  # An ABC's check is slow.
    return not relays or callback.callback is not None  # type: ignore[attr-defined]
