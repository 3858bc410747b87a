"""A call, and the one source expression that carries it out in a library."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

POSITIONAL = ("x", "y")  # libraries disagree on these names; other arrays go by keyword


class Unsupported(Exception):
    """The library has no function, dtype or parameter for this call. The message says which."""


class Operand(NamedTuple):
    """What a binding may know of an array: never its values."""

    dtype: str
    shape: tuple[int, ...]

    @property
    def is_float(self) -> bool:
        return "float" in self.dtype


def parts(operand: Operand | list[Operand]) -> list[Operand]:
    return operand if isinstance(operand, list) else [operand]


@dataclass(frozen=True)
class Call:
    operator: str
    params: Mapping[str, Any]
    arguments: Mapping[str, Operand | list[Operand]]  # the arrays, with the cotangent of a gradient
    wrt: tuple[str, ...] = ()
    device: str = "cpu"
    mode: str | None = None
    threads: int = 1
    backwards: frozenset[str] = frozenset()  # arguments that have a negative stride in some value set

    @cached_property
    def operands(self) -> dict[str, Operand | list[Operand]]:
        return {name: operand for name, operand in self.arguments.items() if name != "cotangent"}

    def array(self, name: str = "x") -> Operand:
        operand = self.operands[name]
        if isinstance(operand, list):
            raise Unsupported(f"{self.operator} takes no list for {name}")
        return operand

    @property
    def dtypes(self) -> set[str]:
        """Of the inputs, and of the output where a parameter names it."""
        named = {self.params["dtype"]} if self.params.get("dtype") else set()
        return named | {part.dtype for operand in self.operands.values() for part in parts(operand)}

    def holder(self, name: str) -> str | None:
        """What holds this argument's arrays, if there are several."""
        return "list" if isinstance(self.arguments.get(name), list) else None

    @property
    def container(self) -> str | None:
        """What holds the outputs, if there are several."""
        return "tuple" if self.params.get("returned") else self.holder("x")

    def only(self, *names: str) -> dict[str, Any]:
        """Those of these parameters that the call has."""
        return {name: self.params[name] for name in names if name in self.params}


@dataclass(frozen=True)
class Binding:
    expression: str  # over the names of the call's arrays
    composed: bool = False
    imports: str = ""  # beyond the adapter's own
    function: str = ""  # a dotted name that this version of the library may lack


Binder = Callable[[Call], Binding]


@dataclass(frozen=True)
class Native:
    """A library's own function. It gets the parameters that the call has, and no others."""

    function: str
    renames: Mapping[str, str] = field(default_factory=dict)
    floats_only: bool = False
    suffix: str = ""
    imports: str = ""

    def __call__(self, call: Call) -> Binding:
        return self.bind(call, call.params)

    def bind(self, call: Call, params: Mapping[str, Any], leading: Sequence[str] = ()) -> Binding:
        """With other parameters than the call's, and `leading` in place of its positional arrays."""
        if self.floats_only and not call.array().is_float:
            raise Unsupported(f"{self.function} takes no {call.array().dtype}")
        keywords = {name: name for name in call.operands if name not in POSITIONAL}
        keywords |= {name: literal(value) for name, value in params.items()}
        arguments = list(leading or (name for name in POSITIONAL if name in call.operands))
        arguments += (f"{self.renames.get(name, name)}={value}" for name, value in keywords.items())
        expression = f"{self.function}({', '.join(arguments)}){self.suffix}"
        return Binding(expression, imports=self.imports, function=self.function)


def literal(value: Any) -> str:
    """Source that evaluates to exactly this parameter."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, tuple):
        return tuple_of([literal(item) for item in value])
    if isinstance(value, float) and not math.isfinite(value):
        return f"float('{value}')"
    return repr(value)


def tuple_of(sources: Sequence[str]) -> str:
    return f"({sources[0]},)" if len(sources) == 1 else f"({', '.join(sources)})"


def resolve_axes(axis: int | Sequence[int] | None, ndim: int) -> tuple[int, ...]:
    """Non-negative and in the order given. None means all."""
    if axis is None:
        return tuple(range(ndim))
    given = tuple(axis) if isinstance(axis, Sequence) else (axis,)
    axes = tuple(int(each) % ndim for each in given if -ndim <= each < ndim)
    if len(set(axes)) != len(given):
        raise Unsupported(f"axis {axis} is not valid for {ndim} dimensions")
    return axes
