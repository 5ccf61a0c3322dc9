"""One training session, which runs from the newest checkpoint until training ends or a signal stops it."""

import inspect
import logging
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, TypeAlias, TypeVar

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback, CallbackList, ConvertCallback
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.type_aliases import MaybeCallback

from sb3_ext._errors import OptionError, UsageError
from sb3_ext._files import lock_folder
from sb3_ext._options import Number, check_values, without_numpy_scalars
from sb3_ext.loops.callbacks import PassiveCallback
from sb3_ext.resuming import env_memory, episodes, identity, state
from sb3_ext.resuming.signals import StopRequest, deferring_signals
from sb3_ext.resuming.store import Checkpoint, Store

Interval: TypeAlias = float | Literal["auto"] | None

_AUTO_SECONDS = 10.0
_AUTO_SHARE = 0.02  # Saving may take this share of the time. A checkpoint of a growing buffer can double it.
_Model = TypeVar("_Model", bound=BaseAlgorithm)

logger = logging.getLogger("sb3_ext")


class Session(PassiveCallback):
    """Wraps the user's callback, and saves and restores checkpoints between rollouts."""

    def __init__(
        self,
        model: Any,
        total_timesteps: int,
        store: Store,
        callback: MaybeCallback,
        interval: Interval,
        *,
        settings: dict[str, Any] | None = None,
        conditions: dict[str, Any] | None = None,
    ):
        """Read the newest checkpoint, and refuse it if it belongs to another training.

        :param settings: further settings, as JSON data, that must equal the checkpoint's
        :param conditions: further conditions, whose change since the checkpoint only logs a warning
        """
        super().__init__(_single_callback(callback))
        self.model, self._total, self._store, self._interval = model, total_timesteps, store, interval
        self._identity = {
            "settings": identity.settings(model, total_timesteps) | (settings or {}),
            "conditions": identity.conditions(model) | (conditions or {}),
        }
        self._resumed: Checkpoint | None = store.newest()
        self.start: int = self._resumed.header["timesteps"] if self._resumed else 0
        """The number of steps taken before this session."""
        self.is_exact = True
        self._is_finished = bool(self._resumed and self._resumed.header["finished"])
        if self._resumed:
            self._compare(self._resumed.header)
            if not self._is_finished and any(cls.__name__ == "ARS" for cls in type(model).__mro__):
                self.is_exact = False
                logger.warning("ARS is stopped in mid-update, so the result will differ from an unbroken run's.")
        self.after_restore: Callable[[], None] = lambda: None
        self.between_rollouts: Callable[[], None] = lambda: None

    def _compare(self, header: dict[str, Any]) -> None:
        if changed := identity.differences(header["settings"], self._identity["settings"]):
            raise UsageError(f"The checkpoints in {self._store.folder} are of another training: {changed}.")
        if changed := identity.differences(header["conditions"], self._identity["conditions"]):
            self.is_exact = False
            logger.warning("Since the checkpoint, %s. The result may differ from an unbroken run's.", changed)

    def learn(self, stop: StopRequest, *, save_final: bool, **kwargs: Any) -> None:
        """:param save_final: also write a checkpoint when training ends"""
        self._stop, self._rollouts_per_log = stop, None
        if self._resumed and isinstance(self.model, OnPolicyAlgorithm):
            # Its `learn` would count rollouts from zero again, and so log wrong numbers at other steps.
            self._rollouts_per_log = kwargs.get("log_interval", _default_log_interval(self.model))
            kwargs["log_interval"] = None
        assert self.model.env is not None
        for wrapper in state.custom_wrappers_of(self.model.env):
            env_memory.note_initial_state(wrapper)
        with episodes.recording(self.model.env):
            self.model.learn(0 if self._is_finished else self._total, self, **kwargs)
            if save_final and not self._is_finished:
                self._save(finished=True)

    def _on_training_start(self) -> None:
        super()._on_training_start()
        if self._resumed is not None:
            if (notice := state.restore(self.model, self.callback, self._resumed.state)) and not self._is_finished:
                self.is_exact = False
                logger.warning("%s", notice)
            self.num_timesteps = self.model.num_timesteps
        self.after_restore()
        self._started = self._saved = time.monotonic()
        self._seconds_saving = 0.0

    def _on_rollout_start(self) -> None:
        if self._resumed is not None:
            state.restore_randomness(self.model, self._resumed.state)
            self._resumed = None
        if was_asked_to_stop := self._stop.signal is not None:
            self._save(finished=False)  # Save first, since a job scheduler may kill us during an evaluation.
        self.between_rollouts()
        if self._stop.signal is not None:
            if not was_asked_to_stop:
                self._save(finished=False)
            self._stop.raise_exit()
        if self._is_due():
            self._save(finished=False)
        super()._on_rollout_start()

    def _on_rollout_end(self) -> None:
        super()._on_rollout_end()
        if self._rollouts_per_log:
            model: Any = self.model
            rollouts = (model.num_timesteps - model._num_timesteps_at_start) // (model.n_steps * model.n_envs)
            if rollouts % self._rollouts_per_log == 0:
                model.dump_logs(rollouts)

    def _is_due(self) -> bool:
        now = time.monotonic()
        if self._interval == "auto":
            return now - self._saved >= _AUTO_SECONDS and self._seconds_saving <= _AUTO_SHARE * (now - self._started)
        return self._interval is not None and now - self._saved >= self._interval

    def _save(self, *, finished: bool) -> None:
        began = time.monotonic()
        header = {"timesteps": int(self.model.num_timesteps), "finished": finished, **self._identity}
        self._store.write(Checkpoint(header, state.capture(self.model, self.callback)))
        self._saved = time.monotonic()
        self._seconds_saving += self._saved - began


def _default_log_interval(model: Any) -> Any:
    parameter = inspect.signature(model.learn).parameters.get("log_interval")
    return getattr(model, "_log_interval", 1 if parameter is None else parameter.default)


def _single_callback(callback: MaybeCallback) -> BaseCallback | None:
    if isinstance(callback, list):
        return CallbackList(callback) if callback else None
    return callback if callback is None or isinstance(callback, BaseCallback) else ConvertCallback(callback)


def learn_resumably(
    model: _Model,
    total_timesteps: int,
    folder: str | Path,
    callback: MaybeCallback = None,
    *,
    checkpoint_interval: Interval = "auto",
    **kwargs: Any,
) -> _Model:
    """Run ``model.learn`` with checkpoints. Running the same program again continues from the newest one.

    Ctrl-C and SIGTERM save a checkpoint, then raise ``KeyboardInterrupt`` and ``SystemExit``. Once training has
    finished, running it again only restores the trained model. Checkpoints are pickles: use only folders you trust.

    :param model: any SB3 algorithm, built each time as it was the first time
    :param folder: where this training, and no other, keeps its checkpoints
    :param checkpoint_interval: seconds between checkpoints. ``"auto"`` means ten, or more if they are slow to write.
        With ``None``, one is written only at a signal and at the end.
    :param kwargs: further arguments of ``learn``
    :raises UsageError: if the folder is in use, or holds a training with other settings
    """
    # Arithmetic with a NumPy scalar would round the schedules to its type.
    total_timesteps = without_numpy_scalars(total_timesteps)
    check_values({"total_timesteps": Number(infinite=True)}, {"total_timesteps": total_timesteps})
    if checkpoint_interval != "auto" and not (rule := Number(at_least=0, optional=True)).allows(checkpoint_interval):
        raise OptionError(f"checkpoint_interval must be 'auto', or {rule}; got {checkpoint_interval!r}.")
    if model.env is None:
        raise AssertionError("This model has no env to learn from. Pass one to load(), or call set_env().")
    (folder := Path(folder)).mkdir(parents=True, exist_ok=True)
    with lock_folder(folder), deferring_signals() as stop:
        session = Session(model, total_timesteps, Store(folder), callback, checkpoint_interval)
        session.learn(stop, save_final=True, **kwargs)
    return model
