"""Medians and quantiles, by the thirteen methods of NumPy (after Hyndman and Fan, 1996)."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from conformance.references.ball import (
    Axes,
    Ball,
    Refused,
    as_ball,
    budget,
    doubt,
    is_nan,
    loosen,
    maximum,
    minimum,
    ordered,
    settled,
    to_integer,
    where,
    with_gradient,
)
from conformance.references.operators.casts import ceil, floor
from conformance.references.operators.lines import as_lines, from_lines, is_integer, tally
from conformance.references.operators.specials import INF, NAN, either, is_finite, is_number, unbounded

Blend = Callable[[Ball, Ball, Ball], Ball]  # from an element, the next one, and the weight of the next


def interpolate(a: Ball, b: Ball, weight: Ball) -> Ball:
    """The allowance holds (1 - weight) a + weight b too, which rounds a twice more."""
    b = where(weight.equals(0), a, b)
    between = where(is_finite(maximum(abs(a), abs(b))), loosen(a + weight * (b - a), abs(a)), a / 2 + b / 2)
    return where(weight.equals(0), a, between)


def halfway(a: Ball, b: Ball, weight: Ball) -> Ball:
    """For a weight of 0 or a half. (a + b) / 2 is as plain a formula, and may overflow."""
    total = a + where(weight.equals(0), 0, b)
    return where(weight.equals(0), a, interpolate(a, b, weight) + doubt(settled(total)))


def _first(a: Ball, b: Ball, weight: Ball) -> Ball:
    return a


class Method(NamedTuple):
    position: Callable[[Ball, Ball], Ball]  # from the count and q
    place: Callable[[Ball], Ball]  # from that position to a place in the sorted line, from 0
    blend: Blend = interpolate

    @property
    def picks(self) -> bool:
        return self.blend is _first


def _among_gaps(count: Ball, q: Ball) -> Ball:
    return (count - 1) * q


def _among_elements(count: Ball, q: Ball) -> Ball:
    return count * q


def _from_one(position: Ball) -> Ball:
    return position - 1


def _between_neighbours(position: Ball) -> Ball:
    return (floor(position) + ceil(position)) / 2


def _in_thirds(count: Ball, q: Ball) -> Ball:
    """An implementation rounds the thirds, even where this position is exact."""
    position = ((3 * count + 1) * q + 1) / 3
    return loosen(position, position + 2)


def nearest(ties: str) -> Method:
    return Method(_among_gaps, lambda position: to_integer(position, ties), _first)


METHODS = {
    "linear": Method(_among_gaps, lambda position: position),
    "lower": Method(_among_gaps, floor, _first),
    "higher": Method(_among_gaps, ceil, _first),
    "nearest": nearest("even"),
    "midpoint": Method(_among_gaps, _between_neighbours, halfway),
    "inverted_cdf": Method(_among_elements, lambda position: ceil(position) - 1, _first),
    "averaged_inverted_cdf": Method(
        _among_elements, lambda position: _between_neighbours(position) - 0.5, halfway
    ),
    "closest_observation": Method(_among_elements, lambda position: to_integer(position, "even") - 1, _first),
    "interpolated_inverted_cdf": Method(_among_elements, _from_one),
    "hazen": Method(lambda count, q: count * q + 0.5, _from_one),
    "weibull": Method(lambda count, q: (count + 1) * q, _from_one),
    "median_unbiased": Method(_in_thirds, _from_one),
    "normal_unbiased": Method(lambda count, q: (count + 0.25) * q + 0.375, _from_one),
}
Adjust = Callable[[Method], Method]


def _unchanged(method: Method) -> Method:
    return method


class _Reading(NamedTuple):
    """What a sorted line holds at one place."""

    element: Ball
    following: Ball
    weight: Ball  # of the following one

    def slopes(self, lines: Ball) -> Ball:
        """Equal elements may take one another's places, so their slopes have no bound."""

        def slope(element: Ball, weight: Ball) -> Ball:
            is_it = lines.equals(element)
            is_tied = where(weight > 0, tally(is_it, -1) > 1, 0)
            return where(is_it, unbounded(loosen(weight, weight > 0), is_tied), 0)

        return slope(self.element, 1 - self.weight) + slope(self.following, self.weight)


def _read(ranked: Ball, last: Ball, place: Ball) -> _Reading:
    place = settled(maximum(minimum(place, last), 0))
    index = floor(place)
    # An index carries no radius. So where a tier is unsure of it, the weight must be unsure too.
    weight = where(index.equals(index), settled(place - index), NAN)
    first, second = (
        ranked.take({ranked.ndim - 1: settled(each).broadcast_to((*ranked.shape[:-1], 1))})
        for each in (index, maximum(minimum(index + 1, last), 0))
    )
    return _Reading(where(is_nan(weight), NAN, first), second, weight)


def _quantile(x: Ball, q: float, axis: Axes, keepdims: bool, method: Method, *, skips_nan: bool) -> Ball:
    if not 0 <= q <= 1:
        raise ValueError(f"q must be from 0 to 1, not {q}.")
    if not x.count(axis):
        if method.picks and is_integer(x):
            raise Refused("An empty axis has no element to pick.")
        return x.mean(axis, keepdims)
    lines = as_lines(x, axis)
    ranked, whole = ordered(lines, -1), as_ball(lines.shape[-1])
    count = tally(is_number(lines), -1) if skips_nan and not is_integer(x) else whole
    last = settled(count - 1)
    # A quantile never falls as its position grows, so the two ends of the position's budget bound it.
    position = method.position(count, as_ball(q))
    readings = [
        _read(ranked, last, method.place(each))
        for each in (settled(position), position - budget(position), position + budget(position))
    ]
    # Picking an integer involves no floating-point work, although finding its place does.
    exactly = settled if method.picks and is_integer(x) else lambda element: element
    value, low, high = (method.blend(exactly(a), b, weight) for a, b, weight in readings)
    is_lost = is_nan(_read(ranked, last, last).element)
    value = where(is_lost, NAN, where(is_nan(value), NAN, either(either(value, low), high)))

    def rule(g: Ball) -> list[Ball]:
        slopes, lower, higher = (reading.slopes(lines) for reading in readings)
        return [unbounded(either(either(slopes, lower), higher) * g, is_lost)]

    return from_lines(with_gradient(value, [lines], rule), x, axis, keepdims)


def quantile(
    x: Ball,
    *,
    q: float,
    axis: Axes = None,
    keepdims: bool = False,
    method: str = "linear",
    _adjust: Adjust = _unchanged,
) -> Ball:
    return _quantile(x, q, axis, keepdims, _adjust(METHODS[method]), skips_nan=False)


def nanquantile(
    x: Ball,
    *,
    q: float,
    axis: Axes = None,
    keepdims: bool = False,
    method: str = "linear",
    _adjust: Adjust = _unchanged,
) -> Ball:
    return _quantile(x, q, axis, keepdims, _adjust(METHODS[method]), skips_nan=True)


def median(x: Ball, *, axis: Axes = None, keepdims: bool = False, _adjust: Adjust = _unchanged) -> Ball:
    return quantile(x, q=0.5, axis=axis, keepdims=keepdims, method="midpoint", _adjust=_adjust)


def nanmedian(x: Ball, *, axis: Axes = None, keepdims: bool = False, _adjust: Adjust = _unchanged) -> Ball:
    return nanquantile(x, q=0.5, axis=axis, keepdims=keepdims, method="midpoint", _adjust=_adjust)


def from_nearer_end(a: Ball, b: Ball, weight: Ball, gap: Ball | None = None) -> Ball:
    """The usual lerp, which has no care for infinities."""
    gap = b - a if gap is None else gap
    return where(weight < 0.5, loosen(a + gap * weight, abs(a)), loosen(b - gap * (1 - weight), abs(b)))


def by_products(a: Ball, b: Ball, weight: Ball) -> Ball:
    return a * (1 - weight) + b * weight


def rounding_up(blend: Blend) -> Blend:
    """The same blend of the elements at the floor and the ceiling of the place, which may be one."""
    return lambda a, b, weight: blend(a, where(weight.equals(0), a, b), weight)


def doubled_middle(largest: float) -> Blend:
    """(a + a) / 2 for a lone middle element, in a format with this largest value."""

    def blend(a: Ball, b: Ball, weight: Ball) -> Ball:
        lone = where(settled(abs(a)) > largest / 2, a * INF, a)
        return where(weight.equals(0), lone, halfway(a, b, weight))

    return blend
