"""`vector_norm` and `logsumexp`."""

from __future__ import annotations

import math
from collections.abc import Callable

from conformance.references.ball import (
    Axes,
    Ball,
    as_ball,
    doubt,
    held,
    maximum,
    minimum,
    settled,
    sqrt,
    square,
    where,
    with_gradient,
    with_slopes,
)
from conformance.references.functions import exp, log, power
from conformance.references.functions.bounds import SATURATION
from conformance.references.operators.lines import reduced
from conformance.references.operators.specials import INF, is_finite, unbounded, without_derivative
from conformance.references.operators.storage import one_rounding_of


def vector_norm(
    x: Ball,
    *,
    axis: Axes = None,
    keepdims: bool = False,
    ord: float = 2,
    _root: Callable[[Ball], Ball] = sqrt,
) -> Ball:
    if ord == 0:
        norm = with_slopes(where(x.equals(0), 0, 1)).sum(axis, keepdims=True)
    elif not x.count(axis) and ord != -math.inf:
        norm = x.sum(axis, keepdims=True) + (0 if ord > 0 else INF)
    elif ord == 2:
        norm = _root(square(x).sum(axis, keepdims=True))
        norm = with_gradient(norm, [norm], lambda g: [unbounded(g, norm.equals(INF))])
    elif ord == 1:
        norm = _size(x).sum(axis, keepdims=True)
    elif math.isinf(ord):
        norm = (Ball.max if ord > 0 else Ball.min)(_size(x), axis, keepdims=True)
    else:
        norm = _root_of_powers(x, axis, ord)
    return reduced(norm, x, axis, keepdims)


def _size(x: Ball) -> Ball:
    """At the kink, any slope from -1 to 1 will do."""

    def rule(g: Ball) -> list[Ball]:
        return [unbounded(where(x < 0, -g, where(x > 0, g, 0)), where(is_finite(x), x.equals(0), 1))]

    return with_gradient(abs(x), [x], rule)


def _scale(x: Ball, axis: Axes, ord: float) -> Ball:
    """1, unless the leading power nears the point where `power` saturates.

    Scaled, it is still beyond every format's range, so the plain formula's overflow shows in the budget.
    """
    level = log((Ball.max if ord > 0 else Ball.min)(abs(settled(held(x))), axis, keepdims=True))
    limit = SATURATION / 2 / abs(ord)
    excess = level - minimum(maximum(level, -limit), limit)
    return settled(where(where(is_finite(level), abs(level) > limit, 0), exp(excess), 1))


def _root_of_powers(x: Ball, axis: Axes, ord: float) -> Ball:
    scale = _scale(x, axis, ord)

    def norm_of(x: Ball) -> Ball:
        root = power(power(abs(x) / scale, ord).sum(axis, keepdims=True), 1 / as_ball(abs(ord)))
        return root * scale if ord > 0 else scale / root

    norm = norm_of(x)
    is_singular = where(is_finite(norm), norm.equals(0), 1)
    result = norm_of(without_derivative(x, where(x.equals(0), 1, is_singular) if ord < 1 else is_singular))
    return with_gradient(result, [result], lambda g: [g + doubt(settled(norm))])  # it may use the result


def below_peak(x: Ball, peak: Ball, result: Ball) -> Ball:
    return x - peak


def below_result(x: Ball, peak: Ball, result: Ball) -> Ball:
    """The gradient as exp(x - result), which takes in the rounding of the result."""
    return x - peak + one_rounding_of(result)


def logsumexp(
    x: Ball,
    *,
    axis: Axes = None,
    keepdims: bool = False,
    _gaps: Callable[[Ball, Ball, Ball], Ball] = below_peak,
) -> Ball:
    if not x.count(axis):
        return x.sum(axis, keepdims) - INF
    peak = settled(held(x)).max(axis, keepdims=True)  # any shift gives the same result
    total = exp(x - peak).sum(axis, keepdims=True)
    value = where(is_finite(peak), peak + log(total), peak)

    def rule(g: Ball) -> list[Ball]:
        return [unbounded(exp(_gaps(x, peak, value)) * (g / total), abs(peak).equals(INF))]

    result = with_gradient(value, [x], rule)
    return reduced(result, x, axis, keepdims)
