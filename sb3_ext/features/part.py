"""The base of the objects that a model has, such as ``model._rnd`` and ``model._sampler``."""

import copy
import weakref
from operator import methodcaller
from typing import Any, Generic, TypeVar

from typing_extensions import Self

_Value = TypeVar("_Value")


class Part:
    """Reads its options from the model each time, so that it follows an assignment such as ``model.rnd_coef = 0``.

    A part is never saved. It keeps what must be saved in ``Saved`` attributes.
    """

    def __init__(self, model: Any) -> None:
        # Without a reference cycle, deleting a model frees its replay buffer at once.
        self._model = weakref.ref(model)
        for cls in type(self).__mro__:
            vars(model).update({each.name: each.initial for each in vars(cls).values() if isinstance(each, Saved)})

    model: Any = property(methodcaller("_model"))

    def copied_to(self, model: Any) -> Self:
        """Return a copy of this part that belongs to a copy of its model."""
        part = copy.copy(self)
        part._model = weakref.ref(model)
        return part

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_model": None}


class Saved(Generic[_Value]):
    """An attribute of a part that is kept on the model, where zips, checkpoints and bundles find it.

    :param name: the model's attribute. Stored files hold this name, so it may never change.
    :param initial: plain, immutable data, so that no stored file names one of our classes
    """

    def __init__(self, name: str, initial: _Value) -> None:
        self.name, self.initial = name, initial

    def __get__(self, part: Part, _: type) -> _Value:
        value: _Value = getattr(part.model, self.name)
        return value

    def __set__(self, part: Part, value: _Value) -> None:
        setattr(part.model, self.name, value)
