"""SB3's list of one ``info`` per env, built on demand from the ``info`` of a Gymnasium vector env."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

Info = dict[str, Any]
TIME_LIMIT = "TimeLimit.truncated"


class LazyInfos(Sequence[Info]):
    """Builds an env's dict when it is first read. A slice, a copy or a pickle of it is a plain list.

    :param batched: Gymnasium's ``info``, which has an array for each key
    :param built: the dicts that exist already, which include those of every env whose episode has ended
    """

    def __init__(self, batched: Any, count: int, built: dict[int, Info]) -> None:
        self._batched, self._indices, self.built = batched, range(count), built

    def __len__(self) -> int:
        return len(self._indices)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[each] for each in self._indices[index]]
        if (index := self._indices[index]) not in self.built:
            self.built[index] = {**plain_info(self._batched, index, len(self)), TIME_LIMIT: False}
        return self.built[index]

    def __setitem__(self, index: int, info: Info) -> None:
        self.built[self._indices[index]] = info

    def copy(self) -> list[Info]:
        return list(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)

    def __repr__(self) -> str:
        return repr(list(self))


def existing(infos: Sequence[Info]) -> Iterable[tuple[int, Info]]:
    """Return each env's index and dict, leaving out dicts that are not built, since those report no episode's end."""
    return sorted(infos.built.items()) if type(infos) is LazyInfos else enumerate(infos)


def is_episode_summary(value: Any) -> bool:
    """An env may use the key ``"episode"`` for something of its own. Monitor's entry has a return and a length."""
    return value is not None and isinstance(value, Mapping) and "r" in value and "l" in value


def plain_info(batched: Any, index: int, count: int) -> Info:
    """Return one env's entries, without those about an episode's end."""
    info = info_of(batched, index, count)
    if is_episode_summary(info.get("episode")):
        del info["episode"]
    info.pop("final_obs", None)
    info.pop("final_info", None)
    return info


def info_of(batched: Any, index: int, count: int) -> Info:
    """Return one env's entries. Under ``"_key"``, Gymnasium flags the envs that have an entry for ``"key"``."""
    if isinstance(batched, list):  # Gymnasium's DictInfoToList gives this.
        return dict(batched[index])
    info = {}
    for key, values in batched.items():
        if isinstance(key, str) and key.startswith("_") and key[1:] in batched:
            continue
        if (present := batched.get(f"_{key}")) is not None and not present[index]:
            continue
        if isinstance(values, dict):
            info[key] = info_of(values, index, count)
        else:
            shape = (len(values),) if isinstance(values, list | tuple) else getattr(values, "shape", ())
            info[key] = values[index] if shape[:1] == (count,) else values
    return info


def copied(batched: Any) -> Any:
    """Copy the arrays, since the env may write its next step into them before a dict is built."""
    if isinstance(batched, dict):
        return {key: copied(values) for key, values in batched.items()}
    return batched.copy() if isinstance(batched, np.ndarray | list) else batched
