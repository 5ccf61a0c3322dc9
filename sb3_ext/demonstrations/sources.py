"""Reading a file, a replay buffer or a Minari dataset into named arrays, with one row per step in time order."""

import os
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.buffers import ReplayBuffer

from sb3_ext._errors import UsageError, require_known_format
from sb3_ext._files import atomic_write
from sb3_ext.buffers.memory import machine_bytes
from sb3_ext.functional.observations import map_parts, named_parts
from sb3_ext.policies.offsets import action_scaling, start_of

FORMAT_VERSION = 1
Arrays: TypeAlias = dict[str, np.ndarray]
_MINARI = "minari:"
_NAMES = {"observations", "actions", "rewards", "terminations", "truncations", "action_masks"}


def named(name: str, observations: Any) -> Arrays:
    return {name if key is None else f"{name}/{key}": part for key, part in named_parts(observations)}


def write(path: Path, arrays: Arrays) -> None:
    with atomic_write(path) as stream:
        np.savez_compressed(stream, allow_pickle=False, format=np.array(FORMAT_VERSION), **arrays)


def read(source: Any) -> Arrays:
    if isinstance(source, str) and source.startswith(_MINARI):
        return _from_minari(_minari_dataset(source.removeprefix(_MINARI)))
    if isinstance(source, str | os.PathLike):
        return _from_file(Path(source).expanduser())
    if isinstance(source, ReplayBuffer):
        return _from_buffer(source)
    if hasattr(source, "iterate_episodes"):
        return _from_minari(source)
    if isinstance(source, Mapping):
        return {key: array for name, value in source.items() for key, array in named(name, value).items()}
    raise UsageError(
        "they must be the path of an .npz file, its arrays, a replay buffer, a Minari dataset or 'minari:ID'; "
        f"got a {type(source).__name__}"
    )


def _from_file(path: Path) -> Arrays:
    if not path.exists() and (with_suffix := path.with_name(f"{path.name}.npz")).exists():
        path = with_suffix  # NumPy adds it when it saves.
    try:
        with zipfile.ZipFile(path) as archive:
            if (size := sum(member.file_size for member in archive.infolist())) > machine_bytes() / 2:
                raise UsageError(f"they take {size / 1e9:,.1f} GB, which is over half of this machine's memory")
        with np.load(path, allow_pickle=False) as file:
            version = _member(file, "format") if "format" in file else np.array(1)
            if version.size != 1 or version.dtype.kind not in "iuf":
                raise UsageError(f"format must be one number, or absent; got {version}")
            require_known_format("the file", "demonstrations", version.item(), FORMAT_VERSION)
            # Other arrays may hold anything and are not read. Their names are kept, to suggest in an error message.
            ours = {name for name in file if name.removeprefix("next_").partition("/")[0] in _NAMES}
            return {name: _member(file, name) if name in ours else np.empty(0) for name in file if name != "format"}
    except OSError as error:
        raise UsageError(f"the file cannot be read: {error.strerror}") from error
    except (zipfile.BadZipFile, zlib.error, EOFError, MemoryError) as error:
        raise UsageError(f"this is not a whole .npz file ({error})") from error


def _member(file: Any, name: str) -> np.ndarray:
    try:
        return np.asarray(file[name])
    except ValueError as error:
        raise UsageError(f"{name} is not an array of plain numbers, and nothing is unpickled ({error})") from error


def _from_buffer(buffer: Any) -> Arrays:
    holds_sequences = hasattr(buffer, "_holds_sequences")
    if not (buffer.optimize_memory_usage or holds_sequences or hasattr(buffer, "next_observations")):
        raise UsageError(f"a {type(buffer).__name__} does not hold whole transitions")
    # With `optimize_memory_usage`, the oldest row's observation has been overwritten.
    rows = (np.arange(buffer.size()) + buffer.pos * buffer.full)[buffer.optimize_memory_usage and buffer.full :]
    rows %= buffer.buffer_size

    def by_env(stored: Any, shift: int = 0) -> Any:
        indices = (rows + shift) % buffer.buffer_size
        return map_parts(lambda part: part[indices].swapaxes(0, 1).reshape(-1, *part.shape[2:]), stored)

    if buffer.optimize_memory_usage:
        next_obs = by_env(buffer.observations, 1)
    else:
        next_obs = by_env(buffer.stored_next_observations() if holds_sequences else buffer.next_observations)
    dones, timeouts = by_env(buffer.dones) != 0, by_env(buffer.timeouts) != 0
    truncated = timeouts | (np.arange(1, len(dones) + 1) % max(len(rows), 1) == 0)
    arrays = {**named("observations", by_env(buffer.observations)), **named("next_observations", next_obs)}
    arrays["actions"] = _env_actions(by_env(buffer.actions), buffer.action_space)
    arrays["rewards"] = by_env(buffer.rewards)
    if getattr(buffer, "_masks", None) is not None:
        arrays["action_masks"], arrays["next_action_masks"] = by_env(buffer._masks).swapaxes(0, 1)
    arrays |= {"terminations": dones & ~timeouts, "truncations": truncated}
    if getattr(buffer, "_n_resets", 0):
        is_transition = ~by_env(buffer._is_reset)
        return {name: array[is_transition] for name, array in arrays.items()}
    return arrays


def _env_actions(stored: np.ndarray, space: spaces.Space[Any]) -> np.ndarray:
    if not isinstance(space, spaces.Box):
        return stored if (start := start_of(space)) is None else stored + start
    half_range, center = action_scaling(space)
    return np.asarray(stored.reshape(-1, *space.shape) * half_range + center)


def _minari_dataset(name: str) -> Any:
    try:
        import minari
    except ModuleNotFoundError:
        raise UsageError("Minari is not installed: pip install 'sb3-ext[minari]'") from None
    try:
        return minari.load_dataset(name, download=False)
    except FileNotFoundError as error:
        raise UsageError(f"there is no such dataset on this machine. Get it with: minari download {name}") from error


def _from_minari(dataset: Any) -> Arrays:
    episodes = [
        {
            **named("observations", map_parts(lambda part: part[:-1], episode.observations)),
            **named("next_observations", map_parts(lambda part: part[1:], episode.observations)),
            "actions": episode.actions,
            "rewards": episode.rewards,
            "terminations": episode.terminations,
            "truncations": np.arange(1, len(episode) + 1) == len(episode),
        }
        for episode in dataset.iterate_episodes()
    ]
    if not episodes:
        raise UsageError("they hold no episodes")
    return {name: np.concatenate([episode[name] for episode in episodes]) for name in episodes[0]}
