"""What every algorithm shares, on-policy or off."""

import warnings
from abc import abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cached_property
from types import EllipsisType
from typing import Any, ClassVar, Generic, Literal, TypeVar

import numpy as np
import torch
from numpy.typing import ArrayLike
from stable_baselines3.common.callbacks import BaseCallback, ConvertCallback, EventCallback
from stable_baselines3.common.type_aliases import MaybeCallback
from stable_baselines3.common.vec_env import VecEnv
from typing_extensions import Self

from sb3_ext._errors import NonFiniteError, require_finite
from sb3_ext._options import FRACTION, RATE, Choice, Flag, Number, Rule, check_names, check_values, copy_dicts
from sb3_ext.features.action_masks import Masks, biased, require_masks
from sb3_ext.functional.observations import Observations, named_parts
from sb3_ext.fused import FusedTwin, Unsupported
from sb3_ext.loops.backend import Backend, BackendChoice, device_for
from sb3_ext.loops.env_step import EnvStepper
from sb3_ext.loops.save_load import Saving
from sb3_ext.loops.spaces import check_spaces
from sb3_ext.policies.offsets import Offsets

_Twin = TypeVar("_Twin", bound=FusedTwin)


class Loop(Saving, Generic[_Twin]):
    """Stands in front of an SB3 algorithm in a class's bases."""

    _rules: ClassVar[dict[str, Rule]] = {
        "backend": Choice("auto", "torch", "fused"),
        "learning_rate": RATE,
        "gamma": FRACTION,
        "use_action_masks": Flag(),
    }
    _log_interval: ClassVar[int]

    backend: Backend
    gamma: float
    use_action_masks = False
    _stepper: EnvStepper | None = None

    def _forwarded(self, kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """A constructor's ``**kwargs``, checked and copied, to hand on to SB3."""
        check_names(f"{type(self).__name__}()", kwargs, self._option_names())
        check_values(self._rules, kwargs)
        copied = {name: copy_dicts(value) for name, value in kwargs.items()}
        return copied | {"device": device_for(self.backend, kwargs.get("device", "auto"))}

    def _setup_model(self) -> None:
        # `load` skips the constructor, so this is the place that sees every option.
        self._check_options()
        check_spaces(self.observation_space, self.action_space)
        if self.use_action_masks:
            self._masks = Masks(self.action_space)  # Refuses a space that cannot be masked.
        self._setup_parts()
        self._offsets = Offsets(self.observation_space, self.action_space)
        self._offsets.teach(self.policy)
        self._backend_choice: BackendChoice[_Twin] = BackendChoice()
        if self.backend == "fused":
            self._fused_engine()

    def _setup_parts(self) -> None:
        """Build networks and buffers. Anything random comes after SB3's part, so that a seed gives SB3's weights."""
        super()._setup_model()  # type: ignore[safe-super]

    def _check_options(self) -> None:
        check_values(self._rules, vars(self))

    def _check_schedule(self, name: str) -> None:
        """Try a schedule before training, so that it does not fail hours in."""
        if callable(getattr(self, name)):
            for progress_remaining in np.linspace(1, 0, 11).tolist():
                self._scheduled(name, progress_remaining)

    def _scheduled(self, name: str, progress_remaining: float | None = None) -> float:
        """The present value of an option that is a number or a schedule."""
        rule = self._rules[name]
        assert isinstance(rule, Number)
        progress = self._current_progress_remaining if progress_remaining is None else progress_remaining
        return rule.at(name, getattr(self, name), progress)

    def _update_current_progress_remaining(self, num_timesteps: int, total_timesteps: int) -> None:
        # The last rollout overshoots, and a linear schedule would then give a negative rate.
        self._current_progress_remaining = progress_remaining(num_timesteps, total_timesteps)

    def _update_learning_rate(self, optimizers: list[torch.optim.Optimizer] | torch.optim.Optimizer) -> None:
        super()._update_learning_rate(optimizers)
        # No check of a loss or a gradient stands between this number and the weights.
        optimizer = optimizers[0] if isinstance(optimizers, list) else optimizers
        require_finite(optimizer.param_groups[0]["lr"], "the value of learning_rate's schedule")

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "backend", "_backend_choice", "_offsets", "_stepper", "_masks"]

    @property
    def active_backend(self) -> Literal["torch", "fused"]:
        """The backend that would run now."""
        self._backend_choice.reconsider()
        return "torch" if self._fused_engine() is None else "fused"

    @property
    def backend_reason(self) -> str:
        """Why ``active_backend`` is what it is."""
        self._backend_choice.reconsider()
        self._fused_engine()
        return self._backend_choice.reason

    def _fused_engine(self, *, acting: bool = False) -> _Twin | None:
        return self._backend_choice.resolve(self.backend, self._try_to_fuse, acting=acting)

    def _try_to_fuse(self) -> _Twin:
        try:
            return self._build_twin()
        except ImportError as error:
            raise Unsupported(f"its libraries cannot be imported ({error})") from error

    @abstractmethod
    def _build_twin(self) -> _Twin:
        """The same update on the fused backend. Raises ``Unsupported`` if the model is more than that can run."""

    def predict(
        self,
        observation: Observations,
        state: tuple[np.ndarray, ...] | None = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool = False,
        action_masks: ArrayLike | None = None,
    ) -> tuple[np.ndarray, tuple[np.ndarray, ...] | None]:
        """Choose an action for an observation, or for each of a batch.

        :param deterministic: take the most likely action, with no exploration
        :param action_masks: for each observation, what the env's ``action_masks()`` returned
        :return: the action, and ``state`` as it was given
        """
        masks = None
        if action_masks is not None:
            masks = self._masks.checked(action_masks, self._count(observation) or 1, "action_masks")
        elif self.use_action_masks:
            warnings.warn(
                "predict() was given no action_masks, so it may choose an illegal action. SB3's evaluate_policy and "
                "EvalCallback pass none: use those of sb3_contrib.common.maskable.",
                stacklevel=2,
            )
        return self._choose(observation, state, episode_start, deterministic, masks)

    def _choose(
        self, observation: Observations, state: Any, episode_start: Any, deterministic: bool, masks: np.ndarray | None
    ) -> tuple[np.ndarray, Any]:
        twin, bias = self._fused_engine(acting=True), None if masks is None else self._masks.bias(masks)
        if twin is not None and (actions := twin.predict(observation, deterministic, bias)) is not None:
            return self._offsets.actions_to_env(actions), state
        with nullcontext() if bias is None else biased(self._action_scorer(), bias):
            actions, state = self.policy.predict(observation, state, episode_start, deterministic)
        if masks is not None:
            self._masks.require_obeyed(masks, self._offsets.actions_to_network(actions))
        return actions, state

    def _count(self, observation: Observations) -> int | None:
        """The size of a batch of observations; ``None`` for one alone."""
        return len(named_parts(observation)[0][1]) if self.policy.is_vectorized_observation(observation) else None

    @cached_property
    def _masks(self) -> Masks:
        return Masks(self.action_space)

    def _action_scorer(self) -> torch.nn.Module:
        """The module whose outputs rank the actions, and so take the masks."""
        return self.actor  # type: ignore[attr-defined, no-any-return]

    def _surroundings(self) -> AbstractContextManager[Any]:
        """What has to hold for as long as ``learn`` runs."""
        return nullcontext()

    def learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        log_interval: int | EllipsisType | None = ...,
        tb_log_name: str | None = None,
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
    ) -> Self:
        """Train, and return the model.

        :param total_timesteps: the least number of environment steps to take
        :param log_interval: rollouts (on-policy) or episodes (off-policy) between logs; by default the SB3 parent's
        :param tb_log_name: the TensorBoard run's name; by default the class's
        :param reset_num_timesteps: start the step count and the schedules anew
        :raises NonFiniteError: at a NaN or infinite observation, reward, action, loss or gradient
        """
        self._check_options()
        self._apply_saved_seed()
        self._backend_choice.reconsider()
        twin = self._fused_engine()
        if self.verbose >= 1:
            print(f"Using the {self.active_backend} backend: {self.backend_reason}")
        interval: Any = self._log_interval if log_interval is ... else log_interval
        name = type(self).__name__ if tb_log_name is None else tb_log_name
        users_callback = callback.callback if isinstance(callback, PassiveCallback) else callback
        attention = nullcontext() if users_callback else self._without_callbacks()
        try:
            with attention, nullcontext() if twin is None else twin.threads(), self._surroundings():
                return super().learn(  # type: ignore[safe-super]
                    total_timesteps, callback, interval, name, reset_num_timesteps, progress_bar
                )
        except NonFiniteError as error:
            self._last_obs = None  # The envs have moved on, so a further `learn` must reset them.
            error.args = (f"Training stopped after {self.num_timesteps} steps: {error}. The weights are unharmed.",)
            raise

    @contextmanager
    def _without_callbacks(self) -> Iterator[None]:
        """Within the block no callback runs, so the model is seldom examined for changes."""
        self._fused_engine()
        choice = self._backend_choice
        before, choice.unattended = choice.unattended, not self._is_customised()
        try:
            yield
        finally:
            choice.unattended = before

    def set_parameters(self, *args: Any, **kwargs: Any) -> None:
        """Load weights and optimiser state from a zip or from the result of ``get_parameters``, as SB3 does."""
        super().set_parameters(*args, **kwargs)
        self._backend_choice.reconsider()  # A bystander may call this, and the optimisers' memory has moved.

    def _is_customised(self) -> bool:
        """Whether the user's code may run as one of the model's methods."""
        cls = type(self)
        is_subclass = not cls.__module__.startswith("sb3_ext.")
        return is_subclass or any(callable(getattr(cls, name, None)) for name in vars(self))

    def _setup_learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        reset_num_timesteps: bool = True,
        tb_log_name: str = "run",
        progress_bar: bool = False,
    ) -> tuple[int, BaseCallback]:
        if self.env is None:
            raise AssertionError("This model has no env to learn from. Pass one to load(), or call set_env().")
        if self.use_action_masks:
            require_masks(self.env)
        resets_envs = reset_num_timesteps or self._last_obs is None
        self._before_learning(resets_envs)
        stepper = self._stepper = EnvStepper(self.env)
        with stepper.guarding_statistics():
            started = super()._setup_learn(total_timesteps, callback, reset_num_timesteps, tb_log_name, progress_bar)
            if resets_envs:
                stepper.check_reset(self._last_obs)
        return started

    def _stepper_for(self, env: VecEnv) -> EnvStepper:
        return self._stepper if self._stepper is not None and self._stepper.env is env else EnvStepper(env)

    def _before_learning(self, resets_envs: bool) -> None:
        """Called at the start of each ``learn``."""


def progress_remaining(num_timesteps: int, total_timesteps: int) -> float:
    """From 1 at the start of training to 0 at its end, and never outside."""
    return min(1.0, max(0.0, 1.0 - num_timesteps / max(total_timesteps, 1)))


class PassiveCallback(EventCallback):
    """A callback of ours that ignores steps and leaves the model's structure alone, and so slows neither.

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
    """Whether there is a real callback, for which the collectors' local variables are worth publishing."""
    relays = type(callback) is ConvertCallback or isinstance(callback, PassiveCallback)
    return not relays or callback.callback is not None  # type: ignore[attr-defined]
