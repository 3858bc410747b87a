"""Catalogue operators as steps of a longer definition, whose inputs are computed and whose results go on."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from conformance.catalogue import OPERATORS
from conformance.composing.substitutes import SUBSTITUTES
from conformance.declarations import Arguments, Definition, Operator, Variant
from conformance.errors import UsageError, unknown_name
from conformance.references import functions
from conformance.references.ball import (
    Ball,
    Input,
    constant,
    differentiated_as,
    loosen,
    settled,
    where,
    with_gradient,
)
from conformance.references.formats import FLOAT32, FLOAT64, DType
from conformance.references.operators.attention import is_boolean
from conformance.references.operators.specials import INF, is_finite, unbounded
from conformance.references.operators.tails import Intermediate

# The catalogue's own become infinite as soon as the result overflows, but a later step may bring it back.
_GROWING: dict[str, Definition] = {
    name: getattr(functions, name) for name in ("exp", "exp2", "expm1", "sinh", "cosh")
}
_VANISHING = {"exp", "exp2", "erfc", "gelu", "log_sigmoid", "mish", "sigmoid", "silu", "softmax", "softplus"}


@dataclass
class Trace:
    """One run of a user's definition."""

    dtype: DType  # of its first float array
    chosen: tuple[Variant, ...] = ()  # the parts' variants to use, wherever they apply
    parts: list[Operator] = field(default_factory=list)
    applicable: list[Variant] = field(default_factory=list)


_current: ContextVar[Trace] = ContextVar("trace")


@contextmanager
def tracing(trace: Trace) -> Iterator[None]:
    token = _current.set(trace)
    try:
        yield
    finally:
        _current.reset(token)


def current_trace() -> Trace:
    if (trace := _current.get(None)) is None:
        raise UsageError(
            "conformance.ops works only inside a function under @conformance.operator. "
            "For the result on arrays, call conformance.reference."
        )
    return trace


def is_inheritable(variant: Variant) -> bool:
    """An intermediate has no dtype to get wrong."""
    return variant.dtype is None


def part(name: str, **given: Any) -> Ball:
    operator, trace = OPERATORS[name], current_trace()
    for key in given.keys() & operator.choices.keys():
        if given[key] not in operator.choices[key]:
            raise unknown_name(f"choice of {key}", str(given[key]), operator.choices[key])
    arguments = {key: _passed(value, trace.dtype) for key, value in given.items()}
    applicable = [each for each in operator.variants if is_inheritable(each) and each.when(arguments)]
    trace.parts.append(operator)
    trace.applicable += applicable

    definition = (_GROWING | SUBSTITUTES).get(name, operator.definition)
    varied = dict(arguments)
    for variant in applicable:
        if variant in trace.chosen:
            varied |= variant.changes(arguments) if callable(variant.changes) else variant.changes
            definition = _varied(definition, variant, operator)
    result: Ball = definition(**varied)
    if name in _VANISHING:
        result = _near_zero(result, trace.dtype)
    if name in _GROWING:
        result = unbounded(
            result, where(is_finite(settled(arguments["x"])), abs(settled(result)).equals(INF), 0)
        )
    return _without_gradients(result, operator, arguments)


def _passed(value: Any, dtype: DType) -> Any:
    """Variants choose by the dtype of the arrays, which a computed value does not have."""
    if not isinstance(value, Ball):
        return value
    own = value.dtype if isinstance(value, Input) else dtype
    sources = tuple(None if extent == 1 else axis for axis, extent in enumerate(value.shape))
    return value if is_boolean(value) else Intermediate(value.shape, (value,), sources, own)


def _varied(definition: Definition, variant: Variant, operator: Operator) -> Definition:
    rewritten = variant.rewrite(definition) if variant.rewrite else definition
    if not (differentiate := variant.differentiate):
        return rewritten

    def with_other_gradient(**arguments: Any) -> Ball:
        wrt = tuple(name for name in operator.differentiable if isinstance(arguments.get(name), Ball))
        inputs = [arguments[name] for name in wrt]
        return with_gradient(
            rewritten(**arguments), inputs, lambda g: differentiate(rewritten, arguments, [g], wrt)
        )

    return with_other_gradient


def _near_zero(tail: Ball, dtype: DType) -> Ball:
    """Far out a tail is taken for zero. Its logarithm, or a quotient by it, must then demand nothing."""
    lost = FLOAT64.smallest / FLOAT64.unit if dtype == "float64" else FLOAT32.smallest**2 / FLOAT32.unit
    return loosen(tail, constant(lost))


def _without_gradients(result: Ball, operator: Operator, arguments: Arguments) -> Ball:
    """A part may leave an argument out of its reverse pass, which must not pass for a gradient of zero."""
    for name, value in arguments.items():
        if isinstance(value, Intermediate) and name not in operator.differentiable:

            def refuse(cotangent: Ball, name: str = name) -> list[Ball]:
                raise ValueError(
                    f"ops.{operator.name} has no gradient for its {name}. Name the arrays that have one, "
                    "as in @conformance.operator(..., differentiable=['x']), or write that step out."
                )

            marker = with_gradient(constant(math.nan), [value], refuse)
            result = differentiated_as(result, result + marker)
    return result
