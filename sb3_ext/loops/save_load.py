"""Saving and loading a model, and the options that ``load`` may change."""

import io
import warnings
from collections import deque
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from pathlib import Path
from typing import Any, ClassVar

import torch
from stable_baselines3.common.base_class import BaseAlgorithm
from typing_extensions import Self

from sb3_ext._errors import OptionError
from sb3_ext._files import atomic_write
from sb3_ext._options import (
    ADDITION,
    FIXED,
    Option,
    check_names,
    copy_dicts,
    declared_options,
    later_defaults,
    without_numpy_scalars,
)
from sb3_ext._patches import is_foreign
from sb3_ext._version import __version__
from sb3_ext.functional.critics import LOSS_ADJUSTED
from sb3_ext.loops.backend import device_for
from sb3_ext.loops.model_zip import FORMAT_VERSION, HEADER_KEY, ModelZip, existing_file, warn_of_dropped_statistics
from sb3_ext.loops.rng import RngState
from sb3_ext.loops.vector_env import AnyEnv


def writing(path: str | Path | io.BufferedIOBase, suffix: str) -> AbstractContextManager[Any]:
    """Open the file that SB3 would write for this path, so that it replaces an earlier one only when complete."""
    if not isinstance(path, str | Path):
        return nullcontext(path)
    path = Path(path)
    if not path.suffix:
        path = Path(f"{path}{suffix}")
    while path.is_dir():
        warnings.warn(f"{path} is a folder, so saving to {path}_2 instead.", stacklevel=3)
        path = Path(f"{path}_2")
    path.parent.mkdir(parents=True, exist_ok=True)
    return atomic_write(path)


class SaveLoad(BaseAlgorithm):
    _loads: ClassVar[tuple[str, ...]]
    """The names of the classes, ours or SB3's, whose zips this class can open."""

    _per_env_options: ClassVar[tuple[str, ...]]
    """The options that a recommended model adjusts when it is loaded with another number of envs."""

    _seeded_generators: RngState | None = None
    _recommended_n_envs: Any = None

    @classmethod
    def _options(cls) -> dict[str, Option]:
        """Return every option that the constructor takes, with those that it forwards to its SB3 parent."""
        return _options_of(cls)

    @classmethod
    def _options_marked(cls, mark: str) -> list[str]:
        return [name for name, option in cls._options().items() if mark in option.marks]

    @classmethod
    def _library_name(cls) -> str:
        """Return the class's name, or for a user's subclass the name of the nearest class of ours."""
        return next(base.__name__ for base in cls.__mro__ if base.__module__.startswith("sb3_ext."))

    def _excluded_save_params(self) -> list[str]:
        # `lr_schedule` is rebuilt from `learning_rate`, and would store a lambda a second time.
        return [*super()._excluded_save_params(), "lr_schedule", "_seeded_generators"]

    def save(
        self,
        path: str | Path | io.BufferedIOBase,
        exclude: Iterable[str] | None = None,
        include: Iterable[str] | None = None,
    ) -> None:
        """Write the model as an SB3 zip. An earlier file at ``path`` stays whole until the new one is complete.

        :param path: a file name, to which ``.zip`` is added if it has no suffix, or an open binary stream
        :param exclude: attributes to leave out
        :param include: attributes to save that are left out by default
        """
        vars(self)[HEADER_KEY] = self._header()
        with writing(path, ".zip") as stream:
            super().save(stream, exclude, include)

    def _header(self) -> dict[str, Any]:
        version = FORMAT_VERSION if self._uses_later_options() else 1
        header = {"format": version, "algorithm": self._library_name(), "version": __version__}
        return header | ({"has_own_predict": True} if is_foreign(type(self).predict) else {})

    def _uses_later_options(self) -> bool:
        """Return whether release 0.1.0 would act or train otherwise, since it would ignore an option."""
        is_changed = any(getattr(self, name) != value for name, value in later_defaults(self._options()).items())
        return is_changed or getattr(self, "prioritized_replay", None) == LOSS_ADJUSTED

    @classmethod
    def load(
        cls,
        path: str | Path | io.BufferedIOBase,
        env: AnyEnv | None = None,
        device: torch.device | str = "auto",
        custom_objects: dict[str, Any] | None = None,
        print_system_info: bool = False,
        force_reset: bool = True,
        **kwargs: Any,
    ) -> Self:
        """Open a zip saved by this class or by its SB3 parent. Like SB3's, this unpickles: load only files you trust.

        :param env: the environment to train on further; not needed to predict
        :param custom_objects: entries to use in place of the saved ones, which are then not unpickled
        :param force_reset: start new episodes at the next ``learn``
        :param kwargs: options to change, such as ``dual_clip=2``
        """
        path = existing_file(path, ".zip")
        kwargs, custom_objects = without_numpy_scalars((kwargs, custom_objects))
        saved_zip = ModelZip.read(path)
        if saved_zip.algorithm not in cls._loads:
            raise ValueError(f"{path} was saved by {saved_zip.algorithm}, and {cls.__name__} cannot open it.")
        check_names(f"{cls.__name__}.load()", kwargs, cls._options(), tolerated={*saved_zip.entries, "lr_schedule"})
        # A pickled entry, which shows as a dict, cannot be compared with what stands in for it.
        readable = {name for name, entry in saved_zip.entries.items() if not isinstance(entry, dict)}
        substitutes = {name: value for name, value in (custom_objects or {}).items() if name in readable}
        cls._check_changes(saved_zip, substitutes | kwargs)

        kwargs = copy_dicts(kwargs)
        # As in SB3, policy_kwargs changes nothing, and is only compared with the saved value.
        policy_kwargs = kwargs.pop("policy_kwargs", None)
        replaced = {"lr_schedule": None, **cls._corrections(saved_zip), **copy_dicts(custom_objects or {}), **kwargs}
        if replaced.keys() & cls._per_env_options:
            replaced["_recommended_n_envs"] = None
        saved_zip.refuse_foreign_bytecode(replaced)

        device = device_for(kwargs.get("backend", "auto"), device)
        callers_generators = RngState.capture()
        model = super().load(path, env, device, replaced, print_system_info, force_reset, **kwargs)  # type: ignore[arg-type]
        if model.seed is not None and "seed" not in kwargs:
            # SB3 has just reseeded the whole process. The new seed is put off until the model trains.
            model._seeded_generators = RngState.capture()
            callers_generators.restore()
        if policy_kwargs is not None:
            model._require_policy_kwargs(policy_kwargs)
        model._apply_changes(saved_zip, kwargs)
        if saved_zip.algorithm != cls._library_name():
            model._announce_additions(saved_zip)
        warn_of_dropped_statistics(path, model.env)
        return model

    @classmethod
    def _check_changes(cls, saved_zip: ModelZip, changes: dict[str, Any]) -> None:
        for name in ("use_sde", *cls._options_marked(FIXED)):
            # A stock zip has none of our options, which means that they are off.
            saved = saved_zip.entries.get(name, False if name in cls._options_marked(ADDITION) else None)
            if changes.get(name, saved) != saved:
                raise OptionError(f"{name} cannot be changed by load(): it shaped the saved networks or optimiser.")

    def _apply_changes(self, saved_zip: ModelZip, changes: dict[str, Any]) -> None:
        """Finish those of ``load``'s changes for which setting an attribute of that name is not enough."""
        if "stats_window_size" in changes:
            size = self._stats_window_size = vars(self).pop("stats_window_size")
            if self.ep_info_buffer is not None and self.ep_success_buffer is not None:
                self.ep_info_buffer = deque(self.ep_info_buffer, maxlen=size)
                self.ep_success_buffer = deque(self.ep_success_buffer, maxlen=size)

    @classmethod
    def _corrections(cls, saved_zip: ModelZip) -> dict[str, Any]:
        """Return the entries to use in place of saved ones that would be wrong for this class."""
        return {}

    def _require_policy_kwargs(self, given: dict[str, Any]) -> None:
        # SB3's constructors write these into the caller's own dict, and ours into a copy, so the caller's lacks them.
        injected = {"optimizer_class", "optimizer_kwargs", "use_sde", "n_critics"} & self.policy_kwargs.keys()
        if {**{name: self.policy_kwargs[name] for name in injected}, **given} != self.policy_kwargs:
            raise OptionError(
                f"policy_kwargs cannot be changed by load(): the model was saved with {self.policy_kwargs}; "
                f"got {given}."
            )

    def _announce_additions(self, saved_zip: ModelZip) -> None:
        active = [f"{name}={getattr(self, name)!r}" for name in self._options_marked(ADDITION) if getattr(self, name)]
        warnings.warn(
            f"This model was saved by {saved_zip.algorithm} and is opened as {type(self).__name__}. "
            f"Additions now on: {', '.join(active) or 'none'}.",
            stacklevel=3,
        )

    def set_random_seed(self, seed: int | None = None) -> None:
        if seed is not None:
            self._seeded_generators = None
        super().set_random_seed(without_numpy_scalars(seed))

    def _apply_saved_seed(self) -> None:
        if self._seeded_generators is not None:
            self._seeded_generators.restore()
            self._seeded_generators = None


@cache  # As a method, the cache's wrapper would count as a patch of the user's.
def _options_of(cls: type) -> dict[str, Option]:
    ours = [base for base in cls.__mro__ if issubclass(base, SaveLoad)]
    parent = next(base for base in cls.__mro__ if base.__module__.startswith("stable_baselines3."))
    # The arguments of SB3's abstract classes, such as `support_multi_env`, are not for users.
    return declared_options(ours if ".common." in parent.__module__ else [*ours, parent])
