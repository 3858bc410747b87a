"""A call, and the one source expression that carries it out in a library."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, NoReturn

import numpy as np

# Libraries disagree on the names of an operator's inputs, so those go by position, and the rest by keyword.
_USUAL_INPUTS = ("x", "y", "target")
_INPUTS = {
    "arange": ("start", "stop", "step"),
    "attention": ("query", "key", "value"),
    "conv2d": ("x", "weight"),
    "interp": ("x", "xp", "fp"),
    "lerp": ("x", "y", "weight"),
    "linspace": ("start", "stop"),
    "trapezoid": ("y",),
}

# The formats that NumPy knows only through ml_dtypes, each with an integer type of its width.
ML_DTYPES = {"bfloat16": "int16", "float8_e4m3fn": "int8", "float8_e5m2": "int8"}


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


def described(
    value_sets: Sequence[Mapping[str, Any]],
) -> tuple[dict[str, Operand | list[Operand]], frozenset[str]]:
    """The `arguments` and `backwards` of a call on these arrays and lists of arrays."""
    arguments: dict[str, Operand | list[Operand]] = {
        name: list(map(_operand, value)) if isinstance(value, Sequence) else _operand(value)
        for name, value in value_sets[0].items()
    }
    backwards = (name for values in value_sets for name, value in values.items() if _runs_backwards(value))
    return arguments, frozenset(backwards)


def _operand(array: Any) -> Operand:
    return Operand(array.dtype.name, array.shape)


def _runs_backwards(value: Any) -> bool:
    if isinstance(value, Sequence):
        return any(map(_runs_backwards, value))
    return min(value.strides, default=0) < 0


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

    @property
    def inputs(self) -> list[str]:
        """The names that go by position. Each is an array, or a Python number among the parameters."""
        return [name for name in _INPUTS.get(self.operator, _USUAL_INPUTS) if self.has(name)]

    def has(self, name: str) -> bool:
        return name in self.operands or self.params.get(name) is not None

    def source(self, name: str) -> str:
        """Of an argument that may be an array or a number. One that is left out is None."""
        return name if name in self.operands else literal(self.params.get(name))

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
        if self.wrt and self.holder("cotangent") is None:
            return None
        updates = self.has("running_mean") and self.params.get("training", True)
        several = self.operator == "frexp" or updates or self.params.get("returned")
        return "tuple" if several else self.holder("x")

    def only(self, *names: str) -> dict[str, Any]:
        """Those of these parameters that the call has."""
        return {name: self.params[name] for name in names if name in self.params}

    def with_dtype_from(self, module: str) -> dict[str, Any]:
        """The call's parameters, with `dtype` spelt as an attribute of this module."""
        dtype = self.params.get("dtype")
        return {**self.params, "dtype": Source(f"{module}.{dtype}")} if dtype else dict(self.params)

    def but(self, *names: str) -> dict[str, Any]:
        """The call's parameters without these."""
        return {name: value for name, value in self.params.items() if name not in names}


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
    floats_only: bool = False  # of its first input
    suffix: str = ""
    dtypes: Sequence[str] = ()  # if given, the only ones that its first input may have
    lacks_dtypes: Sequence[str] = ()  # that no array may have
    arrays: Sequence[str] = ()  # inputs that cannot be Python numbers
    lacks: Mapping[str, Any] = field(default_factory=dict)  # parameters, with the value that it behaves as
    needs: Mapping[str, Any] = field(default_factory=dict)  # parameters that have no default there
    choices: Mapping[str, Sequence[Any]] = field(default_factory=dict)  # the only values that it takes

    def __call__(self, call: Call) -> Binding:
        return self.bind(call, call.params)

    def bind(self, call: Call, params: Mapping[str, Any], leading: Sequence[str] = ()) -> Binding:
        """With other parameters than the call's, and `leading` in place of its inputs."""
        self.check(call)
        given = {name: Source(name) for name in call.operands} | {**self.needs, **params}
        arguments = list(leading or map(call.source, call.inputs))
        arguments += (
            f"{self.renames.get(name, name)}={literal(value)}"
            for name, value in given.items()
            if name not in call.inputs and name not in self.lacks
        )
        return self.spelt(f"{self.function}({', '.join(arguments)}){self.suffix}")

    def spelt(self, expression: str) -> Binding:
        """A binding that uses this function, written out in full."""
        module = self.function.rpartition(".")[0]
        imports = f"import {module}" if "scipy" in module.split(".") else ""
        imports = "import torch.nn.functional as F" if module == "F" else imports
        return Binding(expression, imports=imports, function=self.function)

    def check(self, call: Call) -> None:
        """Raises Unsupported for a call that the function does not claim to take."""
        for name in [name for name in call.inputs if name in call.operands][:1]:
            first = call.array(name) if self.floats_only or self.dtypes else None
            if first and not (first.dtype in self.dtypes if self.dtypes else first.is_float):
                self.refuse(first.dtype)
        for dtype in sorted(call.dtypes.intersection(self.lacks_dtypes)):
            self.refuse(dtype)
        for name in self.arrays:
            if name in call.params:
                self.refuse(f"Python number for {name}")
        for name, value in self.lacks.items():
            if name in call.operands or call.params.get(name, value) != value:
                self.refuse(name)
        for name, values in self.choices.items():
            if name in call.params and call.params[name] not in values:
                self.refuse(f"{name}={call.params[name]!r}")

    def refuse(self, what: str) -> NoReturn:
        raise Unsupported(f"{self.function} takes no {what}")


def absent(library: str, operators: str) -> dict[str, Binder]:
    """Table entries for the operators, separated by spaces, that a library does not have."""

    def refuse(call: Call) -> Binding:
        raise Unsupported(f"{library} has no {call.operator}")

    return dict.fromkeys(operators.split(), refuse)


class Source(str):
    """A parameter's value that is source already, such as `torch.float32`."""

    def __repr__(self) -> str:
        return str.__str__(self)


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
