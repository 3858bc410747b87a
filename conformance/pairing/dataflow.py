"""A PyTorch model's forward pass as a graph: values, the calls that make them, and the views of them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, fields, is_dataclass
from functools import cached_property
from math import prod
from typing import Any, NamedTuple

from conformance.auditing.aten import AtenCall, Tensor
from conformance.calls import dtype_named, leaves
from conformance.declarations import Arguments, Operator, Variant
from conformance.references.ball import Ball, Shape
from conformance.references.formats import DType

ORDERINGS = ("sort", "topk")  # they copy elements, and return their indices too


class Window(NamedTuple):
    """The arguments of `as_strided`."""

    shape: Shape
    strides: tuple[int, ...]
    offset: int


@dataclass(frozen=True)
class View:
    """A tensor that holds elements of one value. Each window reads a flat copy of what came before it."""

    value: Value
    windows: tuple[Window, ...] = ()

    @property
    def shape(self) -> Shape:
        return self.windows[-1].shape if self.windows else self.value.shape

    @property
    def size(self) -> int:
        return prod(self.shape)

    def of(self, whole: Tensor) -> Tensor:
        """The same elements of any tensor that has the value's shape."""
        for shape, strides, offset in self.windows:
            flat = whole.contiguous().view(-1)
            whole = flat.as_strided(shape, strides, flat.storage_offset() + offset)
        return whole


@dataclass(frozen=True)
class Formula:
    """An operator of the suite, with views for its arrays."""

    operator: Operator
    arguments: Arguments
    variants: tuple[Variant, ...] = ()
    prepare: Callable[[Arguments], Arguments] | None = None  # changes the arguments, once they are `Ball`s
    finish: Callable[[Ball], Ball] | None = None  # and then the result

    @property
    def title(self) -> str:
        return self.operator.name.replace("affine", "linear")

    @property
    def views(self) -> Mapping[str, View]:
        return {name: each for name, each in self.arguments.items() if isinstance(each, View)}


@dataclass(eq=False, repr=False)
class Value:
    """One result of a call, or a tensor that came from outside."""

    time: int  # its place in the order of the pass
    shape: Shape
    dtype: Any
    module: str = ""  # the innermost one that was running
    constant: Tensor | None = None
    call: AtenCall | None = None  # with views for its tensors
    position: int = 0  # among the call's results
    moves: bool = False  # whether the call only copies elements
    formula: Formula | None = None
    gap: str = ""  # why a call that computes has no formula
    part_of: str = ""  # the call that was taken apart into this one and others
    weight: str = ""  # the name of the parameter or buffer

    @property
    def name(self) -> str:
        return self.call.name.lstrip("_").removeprefix("native_") if self.call else "input"

    @property
    def stored(self) -> DType:
        return dtype_named(self.dtype)

    @property
    def is_float(self) -> bool:
        return bool(self.dtype.is_floating_point)

    @cached_property
    def sources(self) -> list[View]:
        given = [self.call.args, list(self.call.kwargs.values())] if self.call else []
        return [each for each in leaves(given) if isinstance(each, View)]

    @cached_property
    def is_given(self) -> bool:
        """Whether it holds no rounding error of the pass: it is only copied from outside, or not a float."""
        return not (self.call and self.is_float) or (
            self.moves and all(each.value.is_given for each in self.sources)
        )


@dataclass(eq=False)
class ModuleCall:
    name: str
    inputs: list[View]  # of floats
    outputs: list[View] = field(default_factory=list)
    weights: Mapping[str, View] = field(default_factory=dict)  # its children's too
    is_leaf: bool = True


@dataclass
class Graph:
    title: str
    values: list[Value] = field(default_factory=list)
    views: dict[View, None] = field(default_factory=dict)  # all that the pass has used, in order
    calls: list[ModuleCall] = field(default_factory=list)  # in the order of their entry
    weights: dict[str, View] = field(default_factory=dict)
    outputs: dict[str, View] = field(default_factory=dict)  # by their labels

    def place(self, module: str) -> str:
        return module or self.title


def labelled(
    nested: Any, leaves_of: Callable[[Any], list[Any]], label: str = ""
) -> Iterator[tuple[str, Any]]:
    """What a model returns, with labels that are the same in both libraries, such as `logits` or `1.0`."""
    parts: Iterable[tuple[Any, Any]]
    if isinstance(nested, Mapping):
        parts = nested.items()
    elif is_dataclass(nested):
        parts = ((each.name, getattr(nested, each.name)) for each in fields(nested))
    elif isinstance(nested, tuple | list):
        parts = zip(getattr(nested, "_fields", range(len(nested))), nested, strict=True)
    elif len(inner := leaves_of(nested)) == 1 and inner[0] is nested:
        yield label, nested
        return
    else:
        parts = enumerate(inner)
    for key, each in parts:
        yield from labelled(each, leaves_of, f"{label}.{key}" if label else str(key))


def ancestry(root: Value, parents: Callable[[Value], Iterator[Value]]) -> list[Value]:
    """The value and all that it comes from, in the order of the pass."""
    found, pending = {root}, [root]
    while pending:
        fresh = set(parents(pending.pop())) - found
        found |= fresh
        pending += fresh
    return sorted(found, key=lambda value: value.time)
