"""A user's function, traced as the catalogue's definitions are."""

from __future__ import annotations

import inspect
import traceback
from collections.abc import Iterable, Sequence
from functools import lru_cache, reduce
from inspect import Parameter
from operator import or_
from typing import Any, NamedTuple

import numpy as np

from conformance.composing.axes import MASKS, Cases
from conformance.composing.inheritance import CHOSEN, Inheritance
from conformance.composing.parts import Trace, tracing
from conformance.composing.values import Value
from conformance.declarations import Arguments, Definition, Operator, Variant
from conformance.errors import UsageError
from conformance.references.ball import Ball, Input, Shape, apply
from conformance.references.formats import FORMATS, DType
from conformance.references.primitives import STORED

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


class OwnDefinition:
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
        given = {name: value for name, value in arguments.items() if not name.startswith(CHOSEN)}
        chosen = tuple(each for name in arguments if name not in given for each in arguments[name])
        trace = Trace(_first_float(each.dtype for each in arrays.values()), chosen)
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


def parts_of(definition: OwnDefinition) -> list[Operator]:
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
