"""Reading the pickle of a ``VecNormalize``, also one that an old release of SB3 wrote."""

import inspect
import pickle
from pathlib import Path
from typing import Any

from stable_baselines3.common.vec_env import VecNormalize

from sb3_ext._errors import UsageError


class _Placeholder:
    """Takes the place of any class or function in a pickle, and keeps nothing."""

    def __init__(self, *arguments: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        pass

    @classmethod
    def _generator_ctor(cls, *arguments: Any) -> "_Placeholder":
        """gym pickled its random generators as a call to this method."""
        return cls()


class _StatisticsUnpickler(pickle.Unpickler):
    """Skips the retired ``gym``, whose spaces were saved beside the statistics, and the spaces' random generators."""

    def find_class(self, module: str, name: str) -> Any:
        return _Placeholder if f"{module}.".startswith(("gym.", "numpy.random.")) else super().find_class(module, name)


def read_normalizer(path: Path, source: str) -> VecNormalize:
    """Unpickle a ``VecNormalize``. This can run any code, so its source must be trusted."""
    with path.open("rb") as stream:
        normalizer = _StatisticsUnpickler(stream).load()
    if isinstance(normalizer, VecNormalize):
        # Until it wraps an env, reading an attribute that it lacks recurses for ever.
        state = vars(normalizer)
        for name, parameter in inspect.signature(VecNormalize).parameters.items():
            state.setdefault(name, parameter.default)
        if "ret_rms" in state and ("obs_rms" in state or not normalizer.norm_obs):
            return normalizer
    raise UsageError(f"{source} holds no statistics of a VecNormalize.")
