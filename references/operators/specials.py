"""Infinities and NaN, and the places where a definition demands less than a value."""

from __future__ import annotations

import math

from conformance.references.ball import (
    Ball,
    Operand,
    constant,
    is_nan,
    loosen,
    where,
    with_gradient,
)

INF, NAN = constant(math.inf), constant(math.nan)


def is_finite(x: Ball) -> Ball:
    return abs(x) < INF


def is_number(x: Ball) -> Ball:
    return where(is_nan(x), 0, 1)


def either(x: Operand, other: Operand, condition: Operand = 1) -> Ball:
    """x, with a budget that reaches to `other` wherever the condition holds."""
    return where(loosen(constant(1.0), condition), x, other)


def unbounded(x: Operand, condition: Operand) -> Ball:
    """x, with no bound where the condition holds. That frees NaN and infinities too."""
    return either(x, NAN, condition)


def any_number_if(condition: Ball, x: Ball) -> Ball:
    """x, with no bound where the condition holds, unless x is NaN or infinite there."""
    return loosen(x, where(condition, INF, 0))


def no_answer_if(condition: Ball, x: Ball) -> Ball:
    """Zero with no bound where the condition holds, and x elsewhere."""
    return any_number_if(condition, where(condition, 0, x))


def without_derivative(x: Ball, condition: Ball) -> Ball:
    """x, whose gradient has no bound where the condition holds."""
    return with_gradient(x, [x], lambda g: [unbounded(g, condition)])
