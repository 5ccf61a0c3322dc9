"""Detecting, within microseconds, that a model has changed since its engine was built."""

from collections.abc import Callable, Sized
from operator import attrgetter
from typing import Any

import numba
import numpy as np
from torch import Tensor
from torch.utils.hooks import RemovableHandle

from sb3_ext._jit import kernel

_REQUIRES_GRAD = attrgetter("requires_grad")
# A fact is a row of a table: its kind, a container, a key or a position, and the expected length or object.
_LENGTH, _DICT_ENTRY, _LIST_ITEM, _NEXT_DICT_VALUE = range(4)


def _c_api(name: str, n_arguments: int, result: Any = numba.int64) -> Any:
    return numba.types.ExternalFunction(name, result(*[numba.int64] * n_arguments))


_length, _dict_entry, _list_item = _c_api("PyObject_Size", 1), _c_api("PyDict_GetItem", 2), _c_api("PyList_GetItem", 2)
_next_dict_item = _c_api("PyDict_Next", 4, numba.int32)


@kernel("b1(i8[:, ::1], i8[::1])")
def _facts_hold(facts: np.ndarray, cursor: np.ndarray) -> bool:
    """Objects are compared by address. A container's length comes before its items, so no position is out of range."""
    for row in range(len(facts)):
        kind, container, key = facts[row, 0], facts[row, 1], facts[row, 2]
        if kind == _LENGTH:
            found, cursor[0] = _length(container), 0
        elif kind == _DICT_ENTRY:
            found = _dict_entry(container, key)
        elif kind == _LIST_ITEM:
            found = _list_item(container, key)
        else:
            position = np.int64(cursor.ctypes.data)
            _next_dict_item(container, position, 0, position + 8)
            found = cursor[1]
        if found != facts[row, 3]:
            return False
    return True


def has_hook(weight: Tensor) -> bool:
    return bool(weight._backward_hooks or weight._post_accumulate_grad_hooks)


class Watch:
    """Records facts about a model. A kernel checks those about its dicts and lists, through Python's C API."""

    def __init__(self) -> None:
        self._facts: list[tuple[int, int, int, int]] = []
        self._table, self._cursor = np.empty((0, 4), np.int64), np.zeros(2, np.int64)
        self._objects: list[Any] = []  # While an object is held, no other can get its address.
        self._tensors: list[Tensor] = []
        self._addresses: list[int] = []
        self._trained: list[Tensor] = []
        self._hook_registries: list[Sized] = []
        self._next_hook_id = RemovableHandle.next_id
        self._repairs: list[Callable[[], None]] = []

    def length(self, *containers: Sized) -> None:
        self._objects += containers
        self._facts += ((_LENGTH, id(each), 0, len(each)) for each in containers)

    def entries(self, mapping: dict[Any, Any], *keys: Any) -> None:
        """Watch that each of ``keys`` that is now in the dict keeps the same object."""
        for key in filter(mapping.__contains__, keys):
            self._objects += mapping, key, mapping[key]
            self._facts.append((_DICT_ENTRY, id(mapping), id(key), id(mapping[key])))

    def contents(self, container: dict[Any, Any] | list[Any]) -> None:
        """Watch that it holds the same objects. Unlike ``entries``, this hashes no key, which is slow for a tensor."""
        kind, values = (
            (_LIST_ITEM, container) if isinstance(container, list) else (_NEXT_DICT_VALUE, dict.values(container))
        )
        self.length(container)
        self._objects += values
        self._facts += ((kind, id(container), position, id(value)) for position, value in enumerate(values))

    def address(self, tensor: Tensor) -> int:
        """Watch the tensor's address, and return it. The memory stays allocated for as long as the watch lives."""
        self._tensors.append(tensor)
        self._objects.append(tensor.detach())
        self._addresses.append(tensor.data_ptr())
        return self._addresses[-1]

    def trained(self, weights: list[Tensor]) -> bool:
        """Watch that the weights stay unfrozen and get no hooks. Return whether all are new to this watch."""
        are_new = set(map(id, self._trained)).isdisjoint(map(id, weights))
        self._trained += weights
        return are_new

    def no_hooks(self, registries: list[Sized]) -> None:
        self._hook_registries += registries

    def repair(self, function: Callable[[], None]) -> None:
        """Call a function at each check, to undo a change that needs no new engine. It must not refer to the watch."""
        self._repairs.append(function)

    def _gained_a_hook(self) -> bool:
        if any(self._hook_registries) or any(map(has_hook, self._trained)):
            return True
        self._next_hook_id = RemovableHandle.next_id
        return False

    def is_unchanged(self) -> bool:
        if len(self._table) != len(self._facts):
            self._table = np.array(self._facts, np.int64)
        for function in self._repairs:
            function()
        return (
            _facts_hold(self._table, self._cursor)
            and [*map(Tensor.data_ptr, self._tensors)] == self._addresses
            and all(map(_REQUIRES_GRAD, self._trained))
            # torch numbers all hooks from one counter, so while that is unchanged no registry needs checking.
            and (RemovableHandle.next_id == self._next_hook_id or not self._gained_a_hook())
        )
