"""What stored files hold and how they behave, as flat JSON that another release can be compared with.

A model's state is read only from what it saves, so it may be kept anywhere in between.
"""

import base64
import io
import json
import pickle
import zipfile
from collections import deque
from pathlib import Path

import numpy as np
import torch
from stable_baselines3.common.logger import KVWriter, Logger
from stable_baselines3.common.noise import ActionNoise

_CLOCKS_AND_VERSIONS = ("start_time", "t", "version")


def _digest(*arrays):
    """The count, and two means. The second is weighted by place, so that it changes with the order."""
    values = np.concatenate([np.asarray(each, np.float64).ravel() for each in arrays] or [[]])
    values = np.clip(values, -1e6, 1e6)  # A hindsight buffer marks running episodes with the largest integer.
    weighted, count = values * np.linspace(1, 2, values.size), max(values.size, 1)
    return [values.size, float(np.abs(values).sum() / count), float(weighted.sum() / count)]


def flattened(value, path=""):
    if isinstance(value, ActionNoise):
        value = vars(value)
    if isinstance(value, np.ndarray) and value.dtype.hasobject:
        value = [info["cost"] for info in value.ravel()]
    if isinstance(value, deque):  # These are the latest episodes.
        value = [value.maxlen, *(each["r"] for each in value)]
    if isinstance(value, dict):
        parts = (flattened(each, f"{path}/{key}") for key, each in value.items() if key not in _CLOCKS_AND_VERSIONS)
        return {name.removeprefix("/"): each for part in parts for name, each in part.items()}
    return {path: _plain(value)}


def _plain(value):
    if isinstance(value, np.ndarray | torch.Tensor):
        return _digest(value)
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value] if np.ndim(value[:1]) < 2 else _digest(*value)
    if isinstance(value, type):
        return f"{value.__module__}.{value.__name__}" if value.__module__.startswith("sb3_ext.") else value.__name__
    if callable(value):
        return [float(value(1.0)), float(value(0.0))]
    value = value.item() if isinstance(value, np.generic) else value
    return value if isinstance(value, bool | int | float | str | None) else type(value).__name__


def _tensors(value, path):
    if isinstance(value, dict):
        return {name: tensor for key, each in value.items() for name, tensor in _tensors(each, f"{path}/{key}").items()}
    return {path: value.detach().numpy()} if isinstance(value, torch.Tensor) else {}


def read_zip(file):
    """A model's entries, and by member its named tensors."""
    with zipfile.ZipFile(file) as archive:
        entries = json.loads(archive.read("data"))
        members = [name for name in archive.namelist() if name.endswith(".pth")]
        tensors = {name: _tensors(torch.load(io.BytesIO(archive.read(name)), "cpu"), name) for name in members}
    for name, entry in entries.items():
        if isinstance(entry, dict) and ":serialized:" in entry:
            entries[name] = pickle.loads(base64.b64decode(entry[":serialized:"]))
    return flattened(entries), tensors


def saved(model):
    model.save(stream := io.BytesIO())
    return stream


def zip_contents(file):
    entries, tensors = read_zip(file)
    return entries | {member: _digest(*(named[key] for key in sorted(named))) for member, named in tensors.items()}


class _AsDicts(pickle.Unpickler):
    """Gives a buffer's state as it was written, without the code that would interpret it."""

    def find_class(self, module, name):
        if not name.endswith("ReplayBuffer"):
            return super().find_class(module, name)

        class State(dict):
            def __setstate__(self, state):
                self.update(state, **{"class": f"{module}.{name}"})

        return State


def buffer_contents(content):
    return flattened(_AsDicts(io.BytesIO(content)).load(), "buffer")


def saved_buffer(model):
    model.save_replay_buffer("saved.pkl")
    content = Path("saved.pkl").read_bytes()
    Path("saved.pkl").unlink()
    return content


def model_contents(model):
    buffer = buffer_contents(saved_buffer(model)) if hasattr(model, "save_replay_buffer") else {}
    return zip_contents(saved(model)) | buffer


class _LatestLogs(KVWriter):
    def __init__(self):
        self.values = {}

    def write(self, key_values, key_excluded, step=0):
        self.values |= {key: value for key, value in key_values.items() if not key.startswith("time/")}


def trained_on(model, steps=16):
    """Trains with a seed, and returns the last logs and all that the model then saves."""
    model.set_logger(Logger(None, [logs := _LatestLogs()]))
    model.set_random_seed(1)
    model.learn(steps, reset_num_timesteps=False, log_interval=1)
    model.logger.dump()
    return flattened(logs.values, "log") | model_contents(model)


def samples(buffer):
    """Two batches, with new priorities in between."""
    np.random.seed(0)
    first = buffer.sample(16)
    if hasattr(first, "indices"):
        buffer.update_priorities(first.indices, np.linspace(0, 2, 16))
    return flattened({"first": first._asdict(), "second": buffer.sample(16)._asdict()})


def last_logs(run):
    header, *_, row = (line.split(",") for line in Path(run, "progress.csv").read_text().splitlines())
    return {f"log/{key}": float(text) for key, text in zip(header, row, strict=True) if text and "time/" not in key}
