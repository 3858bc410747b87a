"""`conformance.operator`: make an `Operator` of a user's own definition."""

from __future__ import annotations

import inspect
import traceback
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial, reduce
from inspect import Parameter
from operator import or_
from typing import Any, NamedTuple, overload
from weakref import WeakSet

import numpy as np

from conformance.calls import dtype_named
from conformance.catalogue import OPERATORS, OWN_OPERATORS
from conformance.composing.axes import MASKS, Cases, check_axes
from conformance.composing.inheritance import CHOSEN, Inheritance
from conformance.composing.parts import Trace, tracing
from conformance.composing.values import Value
from conformance.declarations import Arguments, Definition, Operator, Variant
from conformance.errors import UsageError, unknown_name
from conformance.references.ball import Ball, Input, Shape, apply
from conformance.references.formats import FORMATS, DType
from conformance.references.primitives import STORED
from conformance.shortcuts import forget_shortcuts

_RESERVED = {
    "accumulator",
    "cotangent",
    "device",
    "differentiable",
    "dtype",
    "intermediates",
    "output",
    "returns",
    "strict",
}
_EPSILONS = (1e-3, 0.25)  # large enough to show where eps goes
_OF_SHAPES = (ArithmeticError, AssertionError, LookupError, ValueError)
_TRIAL_LENGTHS = (4, 24, 192)  # a definition may need to split an axis


class _Array(NamedTuple):
    shape: Shape
    dtype: DType


def _first_float(dtypes: Iterable[DType]) -> DType:
    for dtype in dtypes:
        if dtype in FORMATS:
            return dtype
    raise ValueError("At least one array must hold floats.")


class _Definition:
    """The user's function, in the form that the catalogue's definitions have."""

    def __init__(self, function: Definition, cases: Cases, returns: Any) -> None:
        self.function, self.cases, self.returns = function, cases, returns
        self.__name__ = function.__name__
        declared = inspect.signature(function)
        self.__signature__ = inspect.Signature(
            sorted(map(self._parameter, declared.parameters.values()), key=lambda each: each.kind)
        )
        self.__annotations__ = {name: each.annotation for name, each in self.__signature__.parameters.items()}
        self._declared = declared
        self._applicable = lru_cache(maxsize=256)(self._applicable_to)
        self.inheritance = Inheritance(self.applicable)

    def _parameter(self, given: Parameter) -> Parameter:
        if given.name in self.cases.dims:
            if given.default is given.empty:
                return Parameter(given.name, Parameter.POSITIONAL_OR_KEYWORD, annotation=Ball)
            return Parameter(given.name, Parameter.KEYWORD_ONLY, default=None, annotation=Ball | None)
        values = [*self.cases.params[given.name], *[given.default] * (given.default is not given.empty)]
        kind = reduce(or_, (_kind(given.name, value) for value in values))
        return Parameter(given.name, Parameter.KEYWORD_ONLY, default=given.default, annotation=kind)

    def __call__(self, **arguments: Any) -> Ball | tuple[Ball, ...]:
        return self.traced(arguments)[0]

    def traced(self, arguments: Arguments) -> tuple[Ball | tuple[Ball, ...], Trace]:
        arrays = {name: arguments[name] for name in self.cases.dims if arguments.get(name) is not None}
        trace = Trace(_first_float(each.dtype for each in arrays.values()), arguments.get(CHOSEN, ()))
        given = {name: value for name, value in arguments.items() if name != CHOSEN}
        given |= {name: _value(each) for name, each in arrays.items()}
        bound = self._declared.bind_partial()
        bound.arguments.update(given)
        bound.apply_defaults()
        try:
            with tracing(trace):
                result = self.function(*bound.args, **bound.kwargs)
        except Exception as error:
            raise ValueError(self._located(error)) from error
        self.inheritance.learn(trace.applicable)
        results = list(result) if isinstance(result, tuple | list) else [result]
        if not results or not all(isinstance(each, Value) and not each.is_condition for each in results):
            raise ValueError(
                f"It must return a value that is no condition, or a tuple of them, not {result!r}."
            )
        if isinstance(self.returns, tuple) and len(self.returns) != len(results):
            raise ValueError(f"returns= names {len(self.returns)} dtypes, but it has {len(results)} results.")
        return (tuple(each.ball for each in results) if len(results) > 1 else results[0].ball), trace

    def _located(self, error: Exception) -> str:
        """The message, and the last line of the user's file that led to it."""
        source = inspect.unwrap(self.function).__code__.co_filename
        frames = [each for each in traceback.extract_tb(error.__traceback__) if each.filename == source]
        text = str(error).strip().partition("\n")[0].removesuffix(".") or type(error).__name__
        if not frames:
            return f"{text}."
        return f"{text}. See {source}:{frames[-1].lineno}{': ' * bool(frames[-1].line)}{frames[-1].line}"

    def forget(self) -> None:
        self._applicable.cache_clear()

    def applicable(self, arguments: Arguments) -> list[Variant]:
        return self._applicable(
            tuple(
                (name, _Array(value.shape, value.dtype) if hasattr(value, "dtype") else value)
                for name, value in arguments.items()
            )
        )

    def _applicable_to(self, signature: tuple[tuple[str, Any], ...]) -> list[Variant]:
        arguments = {
            name: Input(value.shape, (), value.dtype) if isinstance(value, _Array) else value
            for name, value in signature
        }
        try:
            return list(dict.fromkeys(self.traced(arguments)[1].applicable))
        except ValueError:  # the call itself reports it
            return []

    def result_dtypes(self, dtypes: Sequence[DType], params: Arguments) -> DType | tuple[DType, ...]:
        own = _first_float(dtypes)
        if isinstance(self.returns, tuple):
            return tuple(own if each is None else each for each in self.returns)
        return own if self.returns is None else self.returns


def _value(array: Input) -> Value:
    """Integers are read as floats, so that no part takes its rules for integers."""
    is_mask = array.dtype.kind == "b"
    return Value(array if is_mask or array.dtype in FORMATS else apply(STORED, array), is_mask)


def _kind(name: str, value: Any) -> Any:
    """What a parameter with this value may hold."""
    if value is None or isinstance(value, bool | str):
        return type(value)
    if name == "axis" and isinstance(value, int | tuple):
        return int | tuple[int, ...]
    if isinstance(value, int | float | tuple):
        return float | tuple[float, ...] if isinstance(value, tuple) else float
    raise UsageError(f"{name} must be a number, a tuple of numbers, a bool, a string or None, not {value!r}.")


@dataclass(frozen=True, eq=False, repr=False)
class OwnOperator(Operator):
    definition: _Definition

    def forget(self) -> None:
        """What was traced from it is kept under its serial number, so it takes a new one."""
        vars(self)["serial"] = replace(self).serial
        self.definition.forget()

    def __call__(self, *inputs: Any, **params: Any) -> Any:
        """As a step of another definition."""
        if not any(isinstance(each, Value) for each in (*inputs, *params.values())):
            raise UsageError(
                f"{self.name} is a definition. For its result on arrays, call "
                f"conformance.reference({self.name}, {', '.join(self.inputs)})."
            )
        return self.definition.function(*inputs, **params)

    def __repr__(self) -> str:
        return f"<operator {self.name}({', '.join([*self.inputs, *self.parameters])})>"


_alive: WeakSet[OwnOperator] = WeakSet()


def _values_to_try(parameter: Parameter, given: Any) -> list[Any]:
    name, default = parameter.name, parameter.default
    if given is not Parameter.empty:
        values = list(given) if isinstance(given, list | range) else [given]
        if not values or isinstance(given, tuple):
            raise UsageError(f"{name}={given!r} must be a list of the values to try.")
        return values
    if default is None or default is Parameter.empty:
        raise UsageError(
            f'Say what {name} is: its axes if it is an array, as in {name}="n", '
            f"or else the values to try, as in {name}=[1.0, 0.5]."
        )
    if isinstance(default, bool):
        return [default, not default]
    return [default, default, *_EPSILONS] if name in ("eps", "epsilon") else [default]


def _cases(function: Definition, described: Mapping[str, Any]) -> Cases:
    declared = inspect.signature(function).parameters
    for name in described.keys() - declared.keys():
        raise unknown_name("argument", name, declared)
    for name, each in declared.items():
        if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            raise UsageError(f"Name each argument, in place of {each}.")
        if name in _RESERVED or name.startswith("_"):
            raise UsageError(f"An argument cannot be named {name}, which has another meaning. Rename it.")
    dims = {name: described[name] for name in declared if isinstance(described.get(name), str)}
    dims = dims or {
        name: "... n"
        for name, each in declared.items()
        if each.default is each.empty and name not in described
    }
    for name, axes in dims.items():
        if declared[name].default is not None and declared[name].default is not Parameter.empty:
            raise UsageError(f"{name} has a default, so it is no array. List its values: {name}=[{axes!r}].")
        check_axes(name, axes)
    optional = [name for name in dims if declared[name].default is None]
    if not dims.keys() - {*optional, *MASKS}:
        raise UsageError('It needs an array that has no default. Name its axes, as in x="... n".')
    params = {
        name: _values_to_try(each, described.get(name, Parameter.empty))
        for name, each in declared.items()
        if name not in dims
    }
    return Cases(dims, optional, params)


def _float_dtype(given: Any) -> DType | None:
    if given is not None and dtype_named(given) not in FORMATS:
        raise UsageError(f"returns= takes floating-point dtypes, not {dtype_named(given)}.")
    return None if given is None else dtype_named(given)


def _parts(definition: _Definition) -> list[Operator]:
    """Trace it once, so that a mistake shows where it is made."""
    cases = definition.cases
    for unit in _TRIAL_LENGTHS:
        lengths = {name: unit * (place + 1) for place, name in enumerate(cases.names)}
        arrays = {
            name: Input(shape, (), np.dtype("bool" if name in MASKS else "float32"))
            for name, shape in cases.shapes(lengths, (2, 3)).items()
        }
        try:
            return definition.traced(arrays | {name: each[0] for name, each in cases.params.items()})[1].parts
        except ValueError as error:
            cause = error.__cause__
            if isinstance(cause, UsageError) or not isinstance(cause, _OF_SHAPES):
                raise UsageError(str(error)) from cause
    return []  # it may take other shapes, and a call will tell


def _declared(
    function: Definition, returns: Any, differentiable: Any, described: dict[str, Any]
) -> OwnOperator:
    if function.__name__ in OPERATORS:
        raise UsageError(f"The catalogue has that name. Choose another, such as my_{function.__name__}.")
    if not function.__name__.isidentifier():
        raise UsageError("An operator needs a name. Write it with def.")
    cases = _cases(function, described)
    returns = (
        tuple(map(_float_dtype, returns)) if isinstance(returns, tuple | list) else _float_dtype(returns)
    )
    if differentiable is None:
        differentiable = [name for name in cases.dims if name not in MASKS]
    differentiable = [differentiable] if isinstance(differentiable, str) else list(differentiable)
    for name in set(differentiable) - cases.dims.keys():
        raise unknown_name("array", name, cases.dims)
    definition = _Definition(function, cases, returns)
    parts = _parts(definition)
    parameters = definition.__signature__.parameters
    return OwnOperator(
        definition,
        cases,
        dims=cases.dims,
        dtype=definition.result_dtypes,
        variants=definition.inheritance.variants,
        tensors=tuple(cases.optional),
        differentiable=tuple(name for name in cases.dims if name in differentiable),
        typed=tuple(cases.dims),
        recipes=tuple(dict.fromkeys(name for part in parts if not part.elementwise for name in part.recipes)),
        shares={"strided": 0, "huge": 0},
        order_proof=lambda arguments: None,  # nothing is known of its sums
        choices={
            name: words
            for name, values in cases.params.items()
            if (
                words := tuple({each: 0 for each in (*values, parameters[name].default) if type(each) is str})
            )
        },
    )


@overload
def operator(function: Definition, /, **described: Any) -> OwnOperator: ...
@overload
def operator(**described: Any) -> Callable[[Definition], OwnOperator]: ...
def operator(
    function: Any = None, /, *, returns: Any = None, differentiable: Any = None, **described: Any
) -> Any:
    """Make an operator of a function that is written with arithmetic and `conformance.ops`.

        @conformance.operator(x="... n", residual="... n", weight="n")
        def add_rms_norm(x, residual, weight, eps=1e-6):
            return ops.rms_norm(x + residual, weight, eps=eps)

    A string names an array's axes, and a list gives a parameter's values to try. `returns` is the dtype
    of the result, or one for each, where None is the first array's. `differentiable` names the arrays
    that have gradients: by default, all but masks.
    """
    if function is None:
        return partial(operator, returns=returns, differentiable=differentiable, **described)
    if not inspect.isfunction(function):
        raise UsageError(
            f'@conformance.operator takes a function, and axes by name: x="... n". It got {function!r}.'
        )
    try:
        made = _declared(function, returns, differentiable, described)
    except UsageError as error:
        raise UsageError(f"{function.__name__}: {error}") from error.__cause__
    vars(made).update(__module__=function.__module__, __doc__=function.__doc__)
    for earlier in list(_alive):  # it may call this one, and now mean something else
        earlier.forget()
    forget_shortcuts()
    _alive.add(made)
    OWN_OPERATORS[made.name] = made
    return made
