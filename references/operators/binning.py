"""Sums over a grid: `histogram` and `trapezoid`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from conformance.references.ball import (
    Ball,
    Operand,
    apply,
    as_ball,
    budget,
    constant,
    doubt,
    loosen,
    maximum,
    minimum,
    ordered,
    refuse_if,
    settled,
    where,
)
from conformance.references.digits import INTEGER_ADD
from conformance.references.formats import DType
from conformance.references.operators.lines import laid_along, part, wrapped
from conformance.references.operators.specials import either, is_finite
from conformance.references.primitives import LESS
from conformance.references.rounding import BUDGET_FACTOR

_LEFT, _RIGHT = slice(-1), slice(1, None)
_BELOW = replace(LESS, name="below", jumps=True)  # so that the steps to an exact edge cost nothing


def _count_before(ranked: Ball, limits: Ball, inclusive: Ball) -> Ball:
    """How many elements of a sorted line are below each limit, or on it if `inclusive`, by bisection."""
    count = constant(0.0).broadcast_to(limits.shape)
    for bit in reversed(range(ranked.size.bit_length())):
        more = settled(minimum(count + 2**bit, ranked.size))
        element = ranked.take({0: settled(more - 1)})
        count = where(where(element.equals(limits), inclusive, apply(_BELOW, element, limits)), more, count)
    return count


def _ends(ranked: Ball, given: tuple[float, float] | None) -> tuple[Ball, Ball]:
    if given is not None and (len(given) != 2 or given[0] > given[1]):
        raise ValueError(f"range must be a low end and a high end, not {given}.")
    if given is None and ranked.size:
        low, high = part(ranked, 0, slice(1)), part(ranked, 0, slice(-1, None))
    else:
        low, high = map(as_ball, given or (0, 1))
    margin = where(settled(low).equals(settled(high)), 0.5, 0)
    return low - margin, high + margin


def _divided_last(low: Ball, high: Ball, steps: Ball) -> Ball:
    return low + (high - low) * steps / (steps.size - 1)


def rounded_edges(low: Ball, high: Ball, steps: Ball) -> Ball:
    """As multiples of a rounded width, or as (1 - t) low + t high, which rounds t, 1 - t and a product."""
    width = (high - low) / (steps.size - 1)
    return loosen(_divided_last(low, high, steps) + doubt(width) * steps, 3 * (abs(low) + abs(high)))


def histogram(
    x: Ball,
    *,
    bins: int = 10,
    range: tuple[float, float] | None = None,
    _edges: Callable[[Ball, Ball, Ball], Ball] = _divided_last,
    _closed_right: bool = False,
    _counted: Callable[[Ball], Ball] = lambda counts: counts,
) -> Ball:
    """An element within the budget of an edge may count on either side. An exact edge has no budget."""
    if bins < 1:
        raise ValueError(f"bins must be at least 1, not {bins}.")
    ranked, steps = ordered(x.reshape((x.size,)), 0), np.arange(bins + 1.0)
    low, high = _ends(ranked, range)
    is_first, is_last = (constant((steps == end).astype(np.uint8)) for end in (0, bins))
    edges = where(is_first, low, where(is_last, high, _edges(low, high, constant(steps))))
    inclusive = where(is_first, 0, 1) if _closed_right else is_last
    reach = BUDGET_FACTOR * budget(edges)
    count, fewest, most = (
        _count_before(ranked, settled(limits), inclusive) for limits in (edges, edges - reach, edges + reach)
    )

    def between(lower: Ball, upper: Ball) -> Ball:
        return apply(INTEGER_ADD, part(upper, 0, _RIGHT), -part(lower, 0, _LEFT))

    counts = either(either(between(count, count), between(fewest, most)), between(most, fewest))
    # Exact edges always increase. Rounded ones may not, and then an implementation may refuse.
    largest = maximum(abs(low), abs(high))
    increases = where(is_finite(largest), largest - (high - low) / bins < largest, 0)
    return refuse_if(where(increases, 0, 1), "The range is not finite.", _counted(counts))


def trapezoid(
    y: Ball,
    *,
    x: Ball | None = None,
    dx: float = 1.0,
    axis: int = -1,
    _areas: Callable[[Ball, Ball, Operand, int], Ball] | None = None,
    _held: Callable[[Ball], Ball] = lambda whole: whole,
) -> Ball:
    (axis,) = y.axes(axis)
    if x is None:
        widths: Operand = dx
    else:
        if x.shape not in (y.shape, (y.shape[axis],)):
            raise ValueError(f"x of shape {x.shape} fits neither y, {y.shape}, nor its axis {axis}.")
        x = x if x.shape == y.shape else laid_along(x, [axis], y.ndim)
        widths = _held(part(x, axis, _RIGHT) - part(x, axis, _LEFT))
    if _areas:
        return _areas(part(y, axis, _LEFT), part(y, axis, _RIGHT), widths, axis)
    doubled = _held(part(y, axis, _LEFT) + part(y, axis, _RIGHT)) * widths
    return (doubled if x is None else _held(doubled)).sum(axis) / 2


def summed_apart(left: Ball, right: Ball, widths: Operand, axis: int) -> Ball:
    """For even spacing: the heights are summed first, so neighbours do not cancel before they round."""
    return (left.sum(axis) + right.sum(axis)) * widths / 2


def wrapping_ends(y: Ball, *, _dtype: DType, dx: float = 1.0, axis: int = -1) -> Ball:
    """The sum in int64, less half the sum of the two ends in this dtype."""
    ends = wrapped(part(y, axis, slice(1)) + part(y, axis, slice(-1, None)), _dtype).sum(axis)
    return (wrapped(y.sum(axis), np.dtype(np.int64)) - ends / 2 + doubt(y.sum(axis))) * dx
