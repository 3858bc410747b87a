"""Definitions that stand in for the catalogue's where the input is computed.

Those ask which element equals the largest. Of values that carry an error, that is always in doubt, so
gradients would go unchecked and every row would need Arb.
"""

from __future__ import annotations

from functools import partial

from conformance.declarations import Definition
from conformance.references import ball
from conformance.references.ball import Axes, Ball, Operand, as_ball, differentiated_as, is_nan, where
from conformance.references.functions import exp, log
from conformance.references.operators import arithmetic
from conformance.references.operators.lines import as_lines, from_lines, neighbour
from conformance.references.operators.softmax import Shift, peak_of, subtracted
from conformance.references.operators.specials import INF, unbounded
from conformance.references.operators.storage import Store, kept_wide


def _share(g: Ball, own: Ball, rival: Ball) -> Ball:
    """At a tie, or beside NaN, there is no derivative to demand."""
    is_open = where(is_nan(own), 1, where(is_nan(rival), 1, own.equals(rival)))
    return unbounded(where(own > rival, g, 0), is_open)


def maximum(x: Operand, y: Operand) -> Ball:
    a, b = as_ball(x), as_ball(y)
    return ball.with_gradient(ball.maximum(a, b), [a, b], lambda g: [_share(g, a, b), _share(g, b, a)])


def minimum(x: Operand, y: Operand) -> Ball:
    return -maximum(-as_ball(x), -as_ball(y))


def absolute(x: Ball) -> Ball:
    """Libraries differ on its slope at zero."""
    return differentiated_as(abs(x), maximum(x, -x))


def largest(x: Ball, *, axis: Axes = None, keepdims: bool = False) -> Ball:
    lines = as_lines(x, axis)
    last = lines.ndim - 1

    def rule(g: Ball) -> list[Ball]:
        before = neighbour(lines.cummax(last), last, -1, -INF)
        after = neighbour(lines.cummax(last, reverse=True), last, 1, -INF)
        return [_share(g, lines, ball.maximum(before, after))]

    return from_lines(ball.with_gradient(lines.max(last, keepdims=True), [lines], rule), x, axis, keepdims)


def smallest(x: Ball, *, axis: Axes = None, keepdims: bool = False) -> Ball:
    return -largest(-x, axis=axis, keepdims=keepdims)


def log_softmax(x: Ball, *, axis: Axes = -1, _shift: Shift = subtracted, _store: Store = kept_wide) -> Ball:
    peak = peak_of(x, axis)
    gaps = _shift(x, peak)
    result = unbounded(gaps - log(exp(gaps).sum(axis, keepdims=True)), peak.equals(INF))
    return ball.with_gradient(result, [x], lambda g: [g - exp(_store(result)) * g.sum(axis, keepdims=True)])


SUBSTITUTES: dict[str, Definition] = {
    "log_softmax": log_softmax,
    "maximum": maximum,
    "minimum": minimum,
    "max": largest,
    "min": smallest,
    "clip": partial(arithmetic.clip, _pick=lambda pick: maximum if pick is arithmetic.maximum else minimum),
}
