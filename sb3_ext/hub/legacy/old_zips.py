"""Opening a model's zip that another release of Python, torch or SB3 saved, perhaps with the retired ``gym``."""

import base64
import json
import logging
import re
import sys
import warnings
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.save_util import json_to_data
from stable_baselines3.common.vec_env import VecEnv

from sb3_ext._errors import UsageError
from sb3_ext.config.options import as_arguments, options_for
from sb3_ext.config.registry import Algorithm
from sb3_ext.config.yaml_io import Document
from sb3_ext.loops.model_zip import ModelZip
from sb3_ext.runs.live.models import attribute_of
from sb3_ext.runs.model_files import load_model

_SPACES = ("observation_space", "action_space")
# `load` rebuilds the two schedules, and the next episode sets the rest.
_REBUILT = ("lr_schedule", "exploration_schedule", "_last_obs", "_last_original_obs", "_last_episode_starts")
_RETIRED_BUFFER_ARGUMENTS = ("online_sampling", "max_episode_length")
# An optimiser's state holds a NumPy scalar if a schedule returned one, and torch refuses those by default.
_NUMPY_SCALARS: list[Any] = [np.dtype, np.dtypes.Float32DType, np.dtypes.Float64DType]
_NUMPY_SCALARS += [(np.float64().__reduce__()[0], f"numpy.{core}.multiarray.scalar") for core in ("core", "_core")]

logger = logging.getLogger("sb3_ext")


def load_zip(path: Path, algorithm: Algorithm, env: VecEnv, zoo_config: Document, device: str) -> Any:
    """Unpickle the model. What cannot be read here is taken from ``env``, and from the Zoo's config if there is one."""
    archive = ModelZip.read(path)
    replaced = dict.fromkeys(_unneeded_entries(archive, algorithm)) | _schedules(archive, algorithm, zoo_config)
    replaced |= {name: getattr(env, name) for name in _SPACES if "'gym." in archive.entries[name][":type:"]}
    archive.refuse_foreign_bytecode(replaced)
    _refuse_shared_layers(path, zoo_config.source)
    # Older releases of SB3 allowed this together with `handle_timeout_termination`, and the current one does not.
    replaced |= {"optimize_memory_usage": False, "verbose": 0}
    if archive.is_stock:
        replaced |= _current_arguments(archive.entries, zoo_config.source)
    with warnings.catch_warnings(), torch.serialization.safe_globals(_NUMPY_SCALARS):
        warnings.filterwarnings("ignore", "You are probably loading")  # SB3 advises saving again, which a pull does.
        return load_model(algorithm.load_class(), path, device, replaced)


def _pickle_of(entry: Any) -> bytes:
    return base64.b64decode(entry.get(":serialized:", "")) if isinstance(entry, dict) else b""


def _unneeded_entries(archive: ModelZip, algorithm: Algorithm) -> list[str]:
    """List the pickles that a bundle takes nothing from. They may hold bytecode, or tensors that were on a GPU."""
    if not archive.is_stock:
        return list(_REBUILT)
    needed = {"policy_class", "action_noise", *_SPACES, *map(attribute_of, options_for(algorithm))}
    return [
        name
        for name, entry in archive.entries.items()
        # A counter is pickled if it is a NumPy number.
        if name not in needed and _pickle_of(entry) and not re.search(r"'numpy\.(int|float)", entry[":type:"])
    ]


def _schedules(archive: ModelZip, algorithm: Algorithm, zoo_config: Document) -> dict[str, Any]:
    """Take a schedule from the Zoo's config if its pickle needs RL Zoo, or has bytecode that could crash Python."""
    patterns = [b"rl_zoo3"] if archive.python == sys.version_info[:2] else [b"rl_zoo3", b"CodeType"]
    values = {}
    for name, option in options_for(algorithm).items():
        pickled = _pickle_of(archive.entries.get(attribute_of(name)))
        if option.takes_schedule and any(pattern in pickled for pattern in patterns):
            values[name] = zoo_config.data.get(name, option.default)
            if not zoo_config.data:
                logger.warning("The schedule of %s cannot be read here, and is set to %s.", name, option.default)
    return {attribute_of(name): value for name, value in as_arguments(algorithm, values, zoo_config).items()}


def _current_arguments(entries: dict[str, Any], source: str) -> dict[str, Any]:
    """Translate the arguments that SB3 has since renamed or removed."""
    saved = json_to_data(json.dumps({key: entries.get(key) for key in ("policy_kwargs", "replay_buffer_kwargs")}))
    if "policy_kwargs" not in saved:  # SB3 has warned, and would go on with another network.
        raise UsageError(f"The policy_kwargs of {source} name a class that cannot be found here.")
    policy, buffer = saved["policy_kwargs"] or {}, saved.get("replay_buffer_kwargs") or {}
    arguments: dict[str, Any] = {
        "policy_kwargs": {key: each for key, each in policy.items() if key != "sde_net_arch" or each is not None},
        "replay_buffer_kwargs": {key: each for key, each in buffer.items() if key not in _RETIRED_BUFFER_ARGUMENTS},
    }
    if (episodes := entries.get("n_episodes_rollout", -1)) > 0:
        arguments["train_freq"] = (episodes, "episode")
    return arguments


def _refuse_shared_layers(path: Path, source: str) -> None:
    with zipfile.ZipFile(path) as archive:
        if "policy.pth" in archive.namelist() and b"mlp_extractor.shared_net." in archive.read("policy.pth"):
            raise UsageError(
                f"The model of {source} has hidden layers that its actor and critic share. "
                "Stable-Baselines3 removed those in 1.8, so only an earlier release of it opens this model."
            )
