"""`Ball`: the array that definitions compute with. Using one records a graph; nothing runs yet."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from operator import attrgetter
from typing import Any, Literal, Self, TypeAlias

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from conformance.references import primitives
from conformance.references.formats import Array, DType
from conformance.references.primitives import Primitive

Shape = tuple[int, ...]
Axes: TypeAlias = int | tuple[int, ...] | None
Operand: TypeAlias = "Ball | float"


class Refused(ValueError):
    """The definition gives no result for this input, by a rule of its own."""


@dataclass(eq=False, repr=False)
class Ball:
    shape: Shape
    operands: tuple[Ball, ...]
    # What was worked out from the graph below this node, kept for as long as the node lives.
    memo: dict[Any, Any] = field(default_factory=dict, init=False)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def over(self, operands: Iterable[Ball], shape: Shape) -> Self:
        """The same step on other operands."""
        return replace(self, operands=tuple(operands), shape=shape)

    def __add__(self, other: Operand) -> Ball:
        return self if _is_number(other, 0) else apply(primitives.ADD, self, other)

    def __sub__(self, other: Operand) -> Ball:
        return self if _is_number(other, 0) else apply(primitives.SUBTRACT, self, other)

    def __rsub__(self, other: float) -> Ball:
        return apply(primitives.SUBTRACT, other, self)

    def __mul__(self, other: Operand) -> Ball:
        return self if _is_number(other, 1) else apply(primitives.MULTIPLY, self, other)

    def __truediv__(self, other: Operand) -> Ball:
        if _is_number(other, 2):  # the same result and budget, and quicker
            return self * constant(0.5)
        return self if _is_number(other, 1) else apply(primitives.DIVIDE, self, other)

    def __rtruediv__(self, other: float) -> Ball:
        return apply(primitives.DIVIDE, other, self)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Ball:
        return apply(primitives.NEGATIVE, self)

    def __abs__(self) -> Ball:
        return apply(primitives.ABSOLUTE, self)

    def __lt__(self, other: Operand) -> Ball:
        return apply(primitives.LESS, self, other)

    def __gt__(self, other: Operand) -> Ball:
        return apply(primitives.LESS, other, self)

    def __bool__(self) -> bool:
        raise TypeError("A definition cannot branch on a value. Use where().")

    def equals(self, other: Operand) -> Ball:
        return apply(primitives.EQUAL, self, other)

    def axes(self, axis: Axes) -> tuple[int, ...]:
        return tuple(range(self.ndim)) if axis is None else normalize_axis_tuple(axis, self.ndim)

    def count(self, axis: Axes = None) -> int:
        return math.prod(self.shape[each] for each in self.axes(axis))

    def fold(self, primitive: Primitive, axis: Axes = None, keepdims: bool = False) -> Ball:
        """Combine the elements by an associative primitive, in any order. No elements give zero."""
        axes = self.axes(axis)
        folded = tuple(sorted(each for each in axes if self.shape[each] != 1))
        shape = tuple(1 if each in axes else extent for each, extent in enumerate(self.shape))
        total = Sum(shape, (self,), folded, primitive) if folded else self
        return total if keepdims else total.squeeze(axes)

    def sum(self, axis: Axes = None, keepdims: bool = False) -> Ball:
        return self.fold(primitives.ADD, axis, keepdims)

    def prod(self, axis: Axes = None, keepdims: bool = False) -> Ball:
        """Its gradient divides by each element."""
        return self.fold(primitives.MULTIPLY, axis, keepdims) + (not self.count(axis))

    def max(self, axis: Axes = None, keepdims: bool = False) -> Ball:
        if not self.count(axis):
            raise Refused("An empty axis has no largest or smallest element.")
        return self.fold(primitives.MAXIMUM, axis, keepdims)

    def min(self, axis: Axes = None, keepdims: bool = False) -> Ball:
        return -(-self).max(axis, keepdims)

    def mean(self, axis: Axes = None, keepdims: bool = False) -> Ball:
        return self.sum(axis, keepdims) / self.count(axis)

    def scan(self, primitive: Primitive, axis: Axes, *, reverse: bool = False) -> Ball:
        """Running folds. Several axes are walked as one, the last of them fastest."""
        axes = tuple(each for each in self.axes(axis) if self.shape[each] != 1)
        return Scan(self.shape, (self,), axes, reverse, primitive) if axes else self

    def cumsum(self, axis: Axes, *, reverse: bool = False) -> Ball:
        return self.scan(primitives.ADD, axis, reverse=reverse)

    def cumprod(self, axis: Axes, *, reverse: bool = False) -> Ball:
        return self.scan(primitives.MULTIPLY, axis, reverse=reverse)

    def cummax(self, axis: Axes, *, reverse: bool = False) -> Ball:
        return self.scan(primitives.MAXIMUM, axis, reverse=reverse)

    def view(self, sources: Sequence[int | None], shape: Shape | None = None) -> Ball:
        """Axis i of the result is axis sources[i] of this array. Axes left out must have length 1."""
        if shape is None:
            shape = tuple(1 if source is None else self.shape[source] for source in sources)
        if shape == self.shape and list(sources) == list(range(self.ndim)):
            return self
        kept = tuple(None if source is None or self.shape[source] == 1 else source for source in sources)
        return View(shape, (self,), kept)

    def squeeze(self, axes: Sequence[int]) -> Ball:
        return self.view([each for each in range(self.ndim) if each not in axes])

    def unsqueeze(self, axes: Sequence[int]) -> Ball:
        rank = self.ndim + len(axes)
        added, rest = normalize_axis_tuple(axes, rank), iter(range(self.ndim))
        return self.view([None if each in added else next(rest) for each in range(rank)])

    def broadcast_to(self, shape: Shape) -> Ball:
        if np.broadcast_shapes(self.shape, shape) != shape:
            raise ValueError(f"An array of shape {self.shape} does not broadcast to {shape}.")
        return self.view([*[None] * (len(shape) - self.ndim), *range(self.ndim)], shape)

    def reshape(self, shape: Shape) -> Ball:
        return self if shape == self.shape else Reshape(shape, (self,))

    def take(self, indices: dict[int, Ball]) -> Ball:
        """Index each given axis by an array of this rank. The indices broadcast against the other axes.

        They must be exact and in range, since neither is checked.
        """
        kept = tuple(1 if each in indices else extent for each, extent in enumerate(self.shape))
        shape = np.broadcast_shapes(kept, *(index.shape for index in indices.values()))
        return Take(shape, (self, *indices.values()), tuple(indices))


@dataclass(eq=False, repr=False)
class Input(Ball):
    """An array that is given when the graph runs."""

    dtype: DType


@dataclass(eq=False, repr=False)
class Constant(Ball):
    data: Array


@dataclass(eq=False, repr=False)
class Ordering(Ball):
    """Along an axis of an array that is known exactly: its values in order, or each one's stable rank."""

    axis: int
    gives: Literal["values", "ranks"]


@dataclass(eq=False, repr=False)
class Apply(Ball):
    """A primitive on operands of one rank, which broadcast."""

    primitive: Primitive


@dataclass(eq=False, repr=False)
class Choice(Apply):
    """A selection whose reverse pass keeps the branch that is not taken out of the gradient."""


@dataclass(eq=False, repr=False)
class Sum(Ball):
    """A sum, or a fold by another primitive."""

    along: tuple[int, ...]
    primitive: Primitive


@dataclass(eq=False, repr=False)
class Scan(Ball):
    along: tuple[int, ...]
    reverse: bool
    primitive: Primitive


@dataclass(eq=False, repr=False)
class View(Ball):
    sources: tuple[int | None, ...]

    def for_operand(self, labels: Sequence[int | None]) -> tuple[int | None, ...]:
        """From a label for each of its axes to one for each of its operand's; None for those left out."""
        by_source = dict(zip(self.sources, labels, strict=True))
        return tuple(map(by_source.get, range(self.operands[0].ndim)))


@dataclass(eq=False, repr=False)
class Twinned(View):
    """Its operand as it is. The reverse pass goes through the twin, another graph of the same value."""

    twin: Ball


@dataclass(eq=False, repr=False)
class Derivative(Ball):
    """A twin that has no value, only a rule from its cotangent to each operand's share."""

    rule: Callable[[Ball], Sequence[Ball]]
    is_elementwise: bool


@dataclass(eq=False, repr=False)
class Reshape(Ball):
    pass


@dataclass(eq=False, repr=False)
class Take(Ball):
    along: tuple[int, ...]


@dataclass(eq=False, repr=False)
class Guarded(Ball):
    """A result, and a scalar that is non-zero if the input is refused. Only an output may be one."""

    reason: str


def _is_number(operand: Operand, number: int) -> bool:
    return not isinstance(operand, Ball) and operand == number


def constant(data: Any) -> Ball:
    """An exact array that no implementation has to round, such as an index."""
    array = np.asarray(data)
    return Constant(array.shape, (), array)


def along_axis(values: Array, axis: int, rank: int) -> Ball:
    """A constant vector that lies along one axis of an array of this rank."""
    return constant(values).view([0 if each == axis else None for each in range(rank)])


def as_ball(operand: Operand) -> Ball:
    if isinstance(operand, Ball):
        return operand
    is_small_integer = abs(operand) <= 256 and operand == int(operand)  # exact in every format
    exact = constant(operand if isinstance(operand, int) and 2**53 < abs(operand) < 2**64 else float(operand))
    return exact if is_small_integer else Apply((), (exact,), primitives.STORED)


def apply(primitive: Primitive, *operands: Operand) -> Ball:
    balls = [as_ball(operand) for operand in operands]
    shape = np.broadcast_shapes(*(ball.shape for ball in balls))
    return Apply(shape, tuple(ball.unsqueeze(range(len(shape) - ball.ndim)) for ball in balls), primitive)


def _function(primitive: Primitive) -> Callable[..., Ball]:
    return lambda *operands: apply(primitive, *operands)


square = _function(primitives.SQUARE)
sqrt = _function(primitives.SQRT)
rsqrt = _function(primitives.RSQRT)
held = _function(primitives.HELD)
settled = _function(primitives.SETTLED)  # the value, with no budget
doubt = _function(primitives.DOUBT)  # zero, with the budget
budget = _function(primitives.BUDGET)  # the size of the budget, as a value
is_nan = _function(primitives.IS_NAN)
maximum = _function(primitives.MAXIMUM)
where = _function(primitives.SELECT)


def minimum(a: Operand, b: Operand) -> Ball:
    return -maximum(-as_ball(a), -as_ball(b))


def to_integer(x: Ball, rule: str) -> Ball:
    """`rule` is "truncate", or where ties go: "even", "odd", "away", "zero", "up" or "down"."""
    return apply(primitives.TO_INTEGER[rule], x)


def loosen(x: Ball, amount: Operand) -> Ball:
    """x, with `amount` unit roundoffs of the accumulator added to its budget."""
    return apply(primitives.LOOSEN, x, amount)


def loosen_to(x: Ball, amount: Operand) -> Ball:
    """The same, for an allowance that the any-order budget holds already: the larger of the two counts."""
    return apply(primitives.LOOSEN_TO, x, amount)


def differentiated_as(x: Ball, twin: Ball) -> Ball:
    return Twinned(
        x.shape, (x,), tuple(None if extent == 1 else axis for axis, extent in enumerate(x.shape)), twin
    )


def with_gradient(value: Ball, inputs: Sequence[Ball], rule: Callable[[Ball], Sequence[Ball]]) -> Ball:
    """`rule` gives a share for each input, which is then summed over the axes that it was broadcast along."""
    return differentiated_as(value, Derivative(value.shape, tuple(inputs), rule, False))


def with_slopes(value: Ball, *slopes: tuple[Operand, Operand]) -> Ball:
    """An elementwise value, and pairs of an operand and the derivative by it."""
    pairs = [(x, slope) for x, slope in slopes if isinstance(x, Ball)]
    twin = Derivative(value.shape, tuple(x for x, _ in pairs), lambda g: [g * s for _, s in pairs], True)
    return differentiated_as(value, twin)


def choose(condition: Ball, a: Operand, b: Operand) -> Ball:
    """`where`, for elementwise branches whose derivatives may be NaN or infinite where they are not taken."""
    chosen = apply(primitives.SELECT, condition, a, b)
    return Choice(chosen.shape, chosen.operands, primitives.SELECT)


def ordered(x: Ball, axis: int) -> Ball:
    """x sorted along an axis, NaN last."""
    return Ordering(x.shape, (x,), x.axes(axis)[0], "values")


def refuse_if(condition: Ball, reason: str, result: Ball) -> Ball:
    return Guarded(result.shape, (result, condition.sum()), reason)


def walk(
    *roots: Ball,
    into: Callable[[Ball], bool] = lambda node: True,
    operands: Callable[[Ball], tuple[Ball, ...]] = attrgetter("operands"),
) -> Iterator[Ball]:
    """Every node once, operands first. The walk goes below a node only if `into` says so."""
    seen: set[Ball] = set()
    pending = [(root, False) for root in reversed(roots)]
    while pending:
        node, expanded = pending.pop()
        if expanded:
            yield node
        elif node not in seen:
            seen.add(node)
            pending.append((node, True))
            if into(node):
                pending.extend((operand, False) for operand in reversed(operands(node)))
