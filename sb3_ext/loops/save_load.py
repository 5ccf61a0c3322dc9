"""Reading what a model's zip says of itself, without unpickling any of it."""

import base64
import io
import json
import re
import sys
import warnings
import zipfile
from collections import deque
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import torch
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.save_util import open_path
from stable_baselines3.common.type_aliases import GymEnv
from typing_extensions import Self

from sb3_ext._errors import OptionError, require_known_format
from sb3_ext._files import replacing
from sb3_ext._options import check_names, copy_dicts, options_of
from sb3_ext._version import __version__
from sb3_ext.loops.backend import device_for
from sb3_ext.loops.rng import RngState

FORMAT_VERSION = 1
HEADER_KEY = "_sb3_ext"

# A stock zip names no class, so it is known by an attribute that only that algorithm saves. The first match counts.
_STOCK_MARKS = {
    "n_quantiles": "QRDQN",
    "top_quantiles_to_drop_per_net": "TQC",
    "cg_damping": "TRPO",
    "_last_lstm_states": "RecurrentPPO",
    "clip_range": "PPO",
    "gae_lambda": "A2C",
    "target_policy_noise": "TD3",
    "target_entropy": "SAC",
    "exploration_fraction": "DQN",
}


@dataclass(frozen=True)
class ModelZip:
    """The JSON entries of a zip, with pickled ones left as they are stored."""

    entries: dict[str, Any]
    python: tuple[int, int] | None

    @classmethod
    def read(cls, path: str | Path | io.BufferedIOBase) -> "ModelZip":
        stream = open_path(path, "r", suffix="zip")
        try:
            with zipfile.ZipFile(stream) as archive:
                entries = json.loads(archive.read("data"))
                system = archive.read("system_info.txt").decode() if "system_info.txt" in archive.namelist() else ""
        except (zipfile.BadZipFile, KeyError, json.JSONDecodeError) as error:
            raise ValueError(f"{path} is not a saved model, or is damaged: {error}") from error
        finally:
            if isinstance(path, str | Path):
                stream.close()
        require_known_format(path, "model", entries.get(HEADER_KEY, {}).get("format", 0), FORMAT_VERSION)
        python = re.search(r"Python: (\d+)\.(\d+)", system)
        return cls(entries, (int(python[1]), int(python[2])) if python else None)

    @property
    def is_stock(self) -> bool:
        return HEADER_KEY not in self.entries

    @property
    def algorithm(self) -> str:
        """The name of the class that saved it."""
        if not self.is_stock:
            return str(self.entries[HEADER_KEY]["algorithm"])
        if (self.entries.get("policy_delay"), self.entries.get("target_noise_clip")) == (1, 0):
            return "DDPG"
        return next((name for mark, name in _STOCK_MARKS.items() if mark in self.entries), "an unknown algorithm")

    def refuse_foreign_bytecode(self, replaced: Collection[str]) -> None:
        """A lambda, or a class from a script, is stored as bytecode, which can crash another version of Python."""
        if self.python is None or self.python == sys.version_info[:2]:
            return
        foreign = [
            name
            for name, entry in self.entries.items()
            if name not in replaced
            and isinstance(entry, dict)
            and b"CodeType" in base64.b64decode(entry.get(":serialized:", ""))
        ]
        if foreign:
            example = ", ".join(f"{name!r}: ..." for name in foreign)
            raise ValueError(
                f"This model was saved by Python {self.python[0]}.{self.python[1]}, and holds {', '.join(foreign)} as "
                f"bytecode that this Python cannot run. Supply it again: load(path, custom_objects={{{example}}})."
            )


def destination(path: str | Path, suffix: str) -> Path:
    """Where SB3 would write for this path, with its folder made."""
    path = Path(path)
    if not path.suffix:
        path = Path(f"{path}{suffix}")
    while path.is_dir():
        warnings.warn(f"{path} is a folder, so saving to {path}_2 instead.", stacklevel=3)
        path = Path(f"{path}_2")
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


class Saving(BaseAlgorithm):
    _parent_options: ClassVar[frozenset[str]]
    """The SB3 arguments that the class takes through ``**kwargs``."""
    _loads: ClassVar[tuple[str, ...]]
    """The classes, ours or SB3's, whose zips hold the networks that this one trains."""
    _additions: ClassVar[tuple[str, ...]] = ()
    """The options that depart from the SB3 parent when they are set."""
    _fixed_once_built: ClassVar[tuple[str, ...]] = ()
    """The options that shape what is saved, and so cannot be changed by ``load``."""

    _seeded_generators: RngState | None = None

    @classmethod
    def _option_names(cls) -> frozenset[str]:
        ours = (options_of(base) for base in cls.__mro__ if issubclass(base, Saving))
        return cls._parent_options.union(*ours)

    @classmethod
    def _library_name(cls) -> str:
        """The class's name, or for a user's subclass that of the nearest class of ours."""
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
        vars(self)[HEADER_KEY] = {"format": FORMAT_VERSION, "algorithm": self._library_name(), "version": __version__}
        if not isinstance(path, str | Path):
            super().save(path, exclude, include)
            return
        with replacing(destination(path, ".zip")) as stream:
            super().save(stream, exclude, include)

    @classmethod
    def load(
        cls,
        path: str | Path | io.BufferedIOBase,
        env: GymEnv | None = None,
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
        archive = ModelZip.read(path)
        if archive.algorithm not in cls._loads:
            raise ValueError(f"{path} was saved by {archive.algorithm}, and {cls.__name__} cannot open it.")
        check_names(f"{cls.__name__}.load()", kwargs, cls._option_names(), tolerated={*archive.entries, "lr_schedule"})
        # A pickled entry, which shows as a dict, cannot be compared with what stands in for it.
        readable = {name for name, entry in archive.entries.items() if not isinstance(entry, dict)}
        substitutes = {name: value for name, value in (custom_objects or {}).items() if name in readable}
        cls._check_changes(archive, substitutes | kwargs)

        kwargs = copy_dicts(kwargs)
        # This one changes nothing: as in SB3, it is compared with the saved one.
        policy_kwargs = kwargs.pop("policy_kwargs", None)
        replaced = {"lr_schedule": None, **cls._corrections(archive), **copy_dicts(custom_objects or {}), **kwargs}
        archive.refuse_foreign_bytecode(replaced)

        device = device_for(kwargs.get("backend", "auto"), device)
        callers_generators = RngState.capture()
        model = super().load(path, env, device, replaced, print_system_info, force_reset, **kwargs)
        if model.seed is not None and "seed" not in kwargs:
            # SB3 has just reseeded the whole process. That waits until the model trains.
            model._seeded_generators = RngState.capture()
            callers_generators.restore()
        if policy_kwargs is not None:
            model._require_policy_kwargs(policy_kwargs)
        model._apply_changes(archive, kwargs)
        if archive.algorithm != cls._library_name():
            model._announce_additions(archive)
        return model

    @classmethod
    def _check_changes(cls, archive: ModelZip, changes: dict[str, Any]) -> None:
        for name in ("use_sde", *cls._fixed_once_built):
            # A stock zip has none of our options, which is to say that they are off.
            saved = archive.entries.get(name, False if name in cls._additions else None)
            if changes.get(name, saved) != saved:
                raise OptionError(f"{name} cannot be changed by load(): it shaped the saved networks or optimiser.")

    def _apply_changes(self, archive: ModelZip, changes: dict[str, Any]) -> None:
        """Finish those of ``load``'s changes for which setting an attribute of that name is not enough."""
        if "stats_window_size" in changes:
            size = self._stats_window_size = vars(self).pop("stats_window_size")
            if self.ep_info_buffer is not None and self.ep_success_buffer is not None:
                self.ep_info_buffer = deque(self.ep_info_buffer, maxlen=size)
                self.ep_success_buffer = deque(self.ep_success_buffer, maxlen=size)

    @classmethod
    def _corrections(cls, archive: ModelZip) -> dict[str, Any]:
        """Entries to use in place of saved ones that would be wrong here."""
        return {}

    def _require_policy_kwargs(self, given: dict[str, Any]) -> None:
        # SB3's constructors write these into the caller's own dict, and ours into a copy, so the caller's lacks them.
        injected = {"optimizer_class", "optimizer_kwargs", "use_sde", "n_critics"} & self.policy_kwargs.keys()
        if {**{name: self.policy_kwargs[name] for name in injected}, **given} != self.policy_kwargs:
            raise OptionError(
                f"policy_kwargs cannot be changed by load(): the model was saved with {self.policy_kwargs}; "
                f"got {given}."
            )

    def _announce_additions(self, archive: ModelZip) -> None:
        active = [f"{name}={getattr(self, name)!r}" for name in self._additions if getattr(self, name)]
        warnings.warn(
            f"This model was saved by {archive.algorithm} and is opened as {type(self).__name__}. "
            f"Additions now on: {', '.join(active) or 'none'}.",
            stacklevel=3,
        )

    def set_random_seed(self, seed: int | None = None) -> None:
        if seed is not None:
            self._seeded_generators = None
        super().set_random_seed(seed)

    def _apply_saved_seed(self) -> None:
        if self._seeded_generators is not None:
            self._seeded_generators.restore()
            self._seeded_generators = None
