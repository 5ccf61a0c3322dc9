"""Detecting, within microseconds, that a model has changed since its engine was built."""

from collections.abc import Callable, Iterable, Mapping, Sized
from itertools import chain
from operator import attrgetter, getitem, is_
from typing import Any

from torch import Tensor
from torch.utils.hooks import RemovableHandle

_REQUIRES_GRAD = attrgetter("requires_grad")


def has_hook(weight: Tensor) -> bool:
    return bool(weight._backward_hooks or weight._post_accumulate_grad_hooks)


class Watch:
    """Records facts about a model, in parallel lists so that checking them needs no Python loop."""

    def __init__(self) -> None:
        self._containers: list[Sized] = []
        self._lengths: list[int] = []
        self._mappings: list[Any] = []
        self._keys: list[Any] = []
        self._values: list[Any] = []
        self._views: list[Iterable[Any]] = []
        self._contents: list[Any] = []
        self._tensors: list[Tensor] = []
        self._addresses: list[int] = []
        self._memory: list[Tensor] = []
        self._trained: list[Tensor] = []
        self._hook_registries: list[Sized] = []
        self._next_hook_id = RemovableHandle.next_id
        self._repairs: list[Callable[[], None]] = []

    def length(self, *containers: Sized) -> None:
        self._containers += containers
        self._lengths += map(len, containers)

    def entries(self, mapping: Mapping[Any, Any], *keys: Any) -> None:
        """Watch that each of ``keys`` that is now in the mapping keeps the same object."""
        for key in keys:
            if key in mapping:
                self._mappings.append(mapping)
                self._keys.append(key)
                self._values.append(mapping[key])

    def contents(self, container: Mapping[Any, Any] | list[Any]) -> None:
        """Watch that it holds the same objects. Unlike ``entries``, this hashes no key, which is slow for a tensor."""
        self._views.append(container if isinstance(container, list) else container.values())
        self._contents += self._views[-1]
        self.length(container)

    def address(self, tensor: Tensor) -> int:
        """Watch the tensor's address, and return it. The memory stays allocated for as long as the watch lives."""
        self._tensors.append(tensor)
        self._memory.append(tensor.detach())
        self._addresses.append(tensor.data_ptr())
        return self._addresses[-1]

    def trained(self, weights: list[Tensor]) -> None:
        """Watch that the weights stay unfrozen and get no hooks."""
        self._trained += weights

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
        for function in self._repairs:
            function()
        try:
            return (
                list(map(len, self._containers)) == self._lengths
                and all(map(is_, map(getitem, self._mappings, self._keys), self._values))
                and all(map(is_, chain.from_iterable(self._views), self._contents))
                and list(map(Tensor.data_ptr, self._tensors)) == self._addresses
                and all(map(_REQUIRES_GRAD, self._trained))
                # torch numbers all hooks from one counter, so while that is unchanged no registry needs checking.
                and (RemovableHandle.next_id == self._next_hook_id or not self._gained_a_hook())
            )
        except KeyError:
            return False
