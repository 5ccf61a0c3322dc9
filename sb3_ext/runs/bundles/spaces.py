"""Gymnasium's spaces as JSON."""

import math
from typing import Annotated, Any, Literal

import numpy as np
from gymnasium import spaces
from pydantic import BaseModel, Field, TypeAdapter

from sb3_ext._errors import UsageError

MOST_NUMBERS = 2**24

_Size = Annotated[int, Field(ge=1, le=MOST_NUMBERS)]
_Shape = Annotated[list[_Size], Field(max_length=8)]
_Start = Annotated[int, Field(ge=-(2**62), le=2**62)]
_Bound = int | float | list[int | float]


class _Shaped(BaseModel):
    shape: _Shape

    @property
    def numbers(self) -> int:
        return math.prod(self.shape)


class Box(_Shaped):
    type: Literal["Box"]
    dtype: Annotated[str, Field(pattern=r"^(bool|u?int(8|16|32|64)|float(16|32|64))$")]
    low: _Bound
    high: _Bound

    def build(self) -> spaces.Space[Any]:
        dtype: Any = np.dtype(self.dtype)
        low, high = (np.array(bound, dtype) for bound in (self.low, self.high))
        low, high = (each.reshape(self.shape) if each.ndim else np.full(self.shape, each) for each in (low, high))
        return spaces.Box(low, high, self.shape, dtype)


class MultiBinary(_Shaped):
    type: Literal["MultiBinary"]

    def build(self) -> spaces.Space[Any]:
        return spaces.MultiBinary(self.shape[0] if len(self.shape) == 1 else self.shape)


_Integers = Annotated[str, Field(pattern=r"^u?int(8|16|32|64)$")]


class Discrete(BaseModel):
    type: Literal["Discrete"]
    dtype: _Integers
    n: _Size
    start: _Start

    @property
    def numbers(self) -> int:
        return 1

    def build(self) -> spaces.Space[Any]:
        # Older releases of Gymnasium have no other type, and no argument for it.
        unusual: dict[str, Any] = {} if self.dtype == "int64" else {"dtype": self.dtype}
        return spaces.Discrete(self.n, start=self.start, **unusual)


class MultiDiscrete(BaseModel):
    type: Literal["MultiDiscrete"]
    dtype: _Integers
    nvec: list[_Size]
    start: list[_Start]

    @property
    def numbers(self) -> int:
        return len(self.nvec)

    def build(self) -> spaces.Space[Any]:
        return spaces.MultiDiscrete(self.nvec, self.dtype, start=self.start)


class Dict(BaseModel):
    type: Literal["Dict"]
    parts: dict[str, Annotated[Box | Discrete | MultiDiscrete | MultiBinary, Field(discriminator="type")]]

    @property
    def numbers(self) -> int:
        return sum(part.numbers for part in self.parts.values())

    def build(self) -> spaces.Space[Any]:
        # As pairs, since Gymnasium would sort a dict, and the networks depend on the order.
        return spaces.Dict([(key, part.build()) for key, part in self.parts.items()])


Space = Annotated[Box | Discrete | MultiDiscrete | MultiBinary | Dict, Field(discriminator="type")]


def describe_space(space: spaces.Space[Any]) -> Space:
    return TypeAdapter(Space).validate_python(_fields(space))


def _fields(space: spaces.Space[Any]) -> dict[str, Any]:
    dtype = str(space.dtype)
    match space:
        case spaces.Box(shape=shape, low=low, high=high):
            return {"type": "Box", "dtype": dtype, "shape": shape, "low": _bound(low), "high": _bound(high)}
        case spaces.Discrete(n=n, start=start):
            return {"type": "Discrete", "dtype": dtype, "n": int(n), "start": int(start)}
        case spaces.MultiDiscrete(nvec=nvec, start=starts) if nvec.ndim == 1:
            return {"type": "MultiDiscrete", "dtype": dtype, "nvec": nvec.tolist(), "start": starts.tolist()}
        case spaces.MultiBinary(shape=shape):
            return {"type": "MultiBinary", "shape": shape}
        case spaces.Dict(spaces=parts):
            return {"type": "Dict", "parts": {key: _fields(part) for key, part in parts.items()}}
    raise UsageError(f"A model with the space {space} cannot be published.")


def _bound(bound: np.ndarray) -> Any:
    numbers = (bound.astype(int) if bound.dtype == bool else bound).ravel()
    return numbers[0].item() if (numbers == numbers[0]).all() else numbers.tolist()
