"""The structure of a call, and the choices that it is drawn from: shapes, axes and layouts."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

import numpy as np

from conformance.profiles import Profile
from conformance.references.ball import Shape
from conformance.references.formats import Array

T = TypeVar("T")

ABSENT: Any = object()  # a parameter that the call leaves out, so that a library's own default shows
OWN_DTYPE = "the case's dtype"  # a parameter's value, until the signature is given to a dtype

# Both sides of vector widths, of block sizes, and of where a 16-bit format stops counting exactly.
_LENGTHS = {
    "tiny": (2, 3, 4, 5, 7, 1, 2, 3, 0),
    "medium": (*range(6, 101), *(8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65, 127, 128, 129) * 4),
    "long": (257, 1000, 2050, 4097, 8192, 8197, 20001, 32769, 65537, 80000),
    "strided": (8197, 20001, 32769, 65537),
}
_SIDES = {"tiny": (2, 3, 1, 4), "medium": (2, 3, 1), "long": (2, 1, 3), "strided": (2, 3), "huge": (2, 1)}
_MOST_RANK = {"tiny": 4, "medium": 3, "long": 3, "huge": 2}


class Layout(NamedTuple):
    """How an array lies in memory: its axes from slowest to fastest, and the step along the fastest."""

    order: tuple[int, ...] = ()  # empty for C order
    step: int = 1
    gap: int = 0  # elements after each line along the fastest axis, if the step is 1

    def source(self, name: str) -> str:
        """An expression for a copy of the named array that lies this way."""
        text = f"{name}.transpose{self.order}" if self.order else name
        if self.gap:
            widths = f"[(0, 0)] * ({name}.ndim - 1) + [(0, {self.gap})]"
            text = f"np.pad({text}, {widths}).copy()[..., :-{self.gap}]"
        elif self.step == 1:
            text += ".copy()" if self.order else ""
        elif self.step < 0:
            text += "[..., ::-1].copy()[..., ::-1]"
        else:
            text += f".repeat({self.step}, axis=-1)[..., ::{self.step}]"
        return (
            f"{text}.transpose{tuple(map(self.order.index, range(len(self.order))))}" if self.order else text
        )

    def apply(self, array: Array) -> Array:
        # Even the stride of an axis of length 1 can choose a library's kernel, so none is left to chance.
        array = np.ravel(array).reshape(array.shape)
        is_plain = self == Layout() or not array.ndim
        return array if is_plain else eval(self.source("array"), {"array": array, "np": np})


class Operand(NamedTuple):
    shapes: Shape | list[Shape]  # a list for a ragged batch
    role: str = "values"
    layout: Layout = Layout()
    dtype: str | None = None  # if it is not the case's


class Signature(NamedTuple):
    operands: Mapping[str, Operand]
    params: Mapping[str, Any]


class Draw:
    """The choices that an operator's cases are made of, for one class of size."""

    def __init__(
        self, index_below: Callable[[int], int], size: str, profile: Profile, *, integer: bool, gradient: bool
    ) -> None:
        self._index_below, self.size, self.integer, self.gradient = index_below, size, integer, gradient
        self._lengths = _LENGTHS.get(size, profile.huge_lengths)
        self._is_vectorised = False

    def choice(self, *options: T) -> T:
        return options[self._index_below(len(options))]

    def between(self, low: int, high: int) -> int:
        return low + self._index_below(high + 1 - low)

    def one_in(self, count: int) -> bool:
        return self.between(1, count) == count

    def length(self) -> int:
        return self.choice(*self._lengths)

    def side(self) -> int:
        return self.choice(*_SIDES[self.size])

    def shape(self, least_rank: int = 0) -> Shape:
        """One axis has the length of the size class, and the others are short."""
        if self.size == "strided":
            return self.length(), self.side()
        ranks = [
            rank
            for rank in (2, 1, 3, 2, 1, 4, 0)
            if least_rank <= rank <= max(_MOST_RANK[self.size], least_rank)
        ]
        rank = self.choice(*(rank for rank in ranks if rank or self.size == "tiny"))
        main = self.between(0, rank - 1) if rank else None
        return tuple(self.length() if axis == main else self.side() for axis in range(rank))

    def axis(self, shape: Shape) -> int:
        """Beyond tiny shapes it is mostly the long axis, since the others are covered there."""
        longest = shape.index(max(shape))
        if self.size == "strided":
            return longest
        axis = self.between(0, len(shape) - 1) if self.size == "tiny" or self.one_in(8) else longest
        return axis - len(shape) * self.between(0, 1)

    def axes(self, shape: Shape) -> Any:
        """Absent, None, one axis, or a tuple that may be empty."""
        if self.size == "strided":
            return self.axis(shape)
        kinds = ("one", "one", "absent", "several", "none", *(["empty"] if self.size == "tiny" else ["one"]))
        kind = self.choice(*(kinds if shape else ("absent", "none", "empty")))
        if kind in ("absent", "none", "empty"):
            return {"absent": ABSENT, "none": None, "empty": ()}[kind]
        first = self.axis(shape)
        others = [axis for axis in range(len(shape)) if axis != first % len(shape)]
        return first if kind == "one" else (first, *(axis for axis in others if not self.one_in(3)))

    def flag(self) -> Any:
        return self.choice(ABSENT, True, ABSENT, False)

    def vectorised(self) -> Shape:
        """Beyond tiny shapes, a line that fills a vector loop of 64 lanes and leaves a tail."""
        self._is_vectorised = self.size == "medium"  # and so contiguous
        return (self.choice(67, 75, 83, 95),) if self._is_vectorised else self.shape()

    def operand(self, shape: Shape, role: str = "values", dtype: str | None = None) -> Operand:
        if self.size == "strided" or self._is_vectorised:
            return Operand(shape, role, dtype=dtype)
        order: list[int] = []
        if len(shape) > 1 and self.one_in(3):
            rest = list(range(len(shape)))
            order = [rest.pop(self.between(0, len(rest) - 1)) for _ in shape]
        step = self.choice(1, 1, 1, 1, 2, -1) if shape else 1
        return Operand(shape, role, Layout(() if order == sorted(order) else tuple(order), step), dtype)

    def thinned(self, shape: Shape) -> Shape:
        """A shape that broadcasts to this one."""
        thin = tuple(1 if self.one_in(3) else extent for extent in shape)
        return thin[self.choice(0, 0, 1) :] if len(thin) > 1 else thin

    def signature(self, operands: dict[str, Operand], **params: Any) -> Signature:
        return Signature(operands, {name: value for name, value in params.items() if value is not ABSENT})
