"""Evenly spaced values, and looking values up among sorted ones."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from conformance.references.ball import (
    Ball,
    Refused,
    along_axis,
    as_ball,
    budget,
    constant,
    doubt,
    is_nan,
    maximum,
    minimum,
    refuse_if,
    settled,
    to_integer,
    where,
    with_gradient,
)
from conformance.references.formats import DTYPES, Array
from conformance.references.operators.specials import INF, is_finite, unbounded

_LONGEST = 2**28  # tracing holds a few tables of this many float64s
_MOST_PAIRS = 2**32


def _is_integer(dtype: str | None) -> bool:
    return dtype is not None and DTYPES[dtype].kind in "iu"


def _whole(value: Ball, dtype: str, *, floors: bool, is_exact: bool) -> Ball:
    whole = to_integer(value - 0.5, "up") if floors else to_integer(value, "truncate")
    exact, limits = settled(whole), np.iinfo(dtype)
    is_beyond = maximum(exact < limits.min, exact > limits.max)  # so no answer is right
    return unbounded(exact if is_exact else whole, is_beyond)


def _between(a: Ball, b: Ball, to_a: Ball, to_b: Ball, width: Ball) -> Ball:
    """The value of a line, exactly and with no budget. An end without weight has no say."""
    return settled((where(to_a.equals(0), 0, a * to_a) + where(to_b.equals(0), 0, b * to_b)) / width)


def _line(a: Ball, b: Ball, gone: Ball, width: Ball, *, spreads_specials: bool) -> Ball:
    """Zero, with the budget of the textbook formula. Once doubled, that holds (1 - t) a + t b too."""
    zero = doubt((b - a) / width * gone + a)
    return unbounded(zero, where(is_finite(a) * is_finite(b), 0, 1)) if spreads_specials else zero


def linspace(
    start: Ball | float,
    stop: Ball | float,
    *,
    num: int = 50,
    endpoint: bool = True,
    dtype: str | None = None,
    _spreads_specials: bool = False,
    _floors: bool = True,
    _rounds_first: bool = False,
) -> Ball:
    first, last = as_ball(start), as_ball(stop)
    if first.ndim or last.ndim:
        raise ValueError(f"start and stop must be numbers or 0-d arrays, not {first.shape} and {last.shape}.")
    if num > _LONGEST:
        raise ValueError(f"num must be at most {_LONGEST:,}, not {num:,}.")
    if num < 0:
        raise Refused("The number of points is negative.")
    steps, counts = max(num - endpoint, 1), np.arange(num, dtype=np.float64)
    scale = 2.0 ** -(steps - 1).bit_length()  # so that no product is larger than the ends
    exact = _between(first, last, *(constant(each * scale) for each in (steps - counts, counts, steps)))
    gone, width = constant(counts), constant(float(steps))
    rounded = exact + _line(first, last, gone, width, spreads_specials=_spreads_specials)
    if _is_integer(dtype):
        return _whole(
            rounded if _rounds_first else exact, str(dtype), floors=_floors, is_exact=not _rounds_first
        )

    def back(cotangent: Ball) -> list[Ball]:
        to_stop = cotangent * gone
        return [(cotangent * width - to_stop).sum() / width, to_stop.sum() / width]

    return with_gradient(rounded, [first, last], back)


def multiplied(start: float, step: float, count: int, dtype: str) -> Ball:
    return as_ball(start) + constant(np.arange(count, dtype=np.float64)) * as_ball(step)


def _stored(value: float, dtype: str) -> float:
    with np.errstate(over="ignore"):
        return math.trunc(value) if _is_integer(dtype) else float(DTYPES[dtype].type(value))


def from_first_two(start: float, step: float, count: int, dtype: str) -> Ball:
    first = _stored(start, dtype)
    return multiplied(first, _stored(start + step, dtype) - first, count, dtype)


def from_stored_arguments(start: float, step: float, count: int, dtype: str) -> Ball:
    return multiplied(_stored(start, dtype), _stored(step, dtype), count, dtype)


def accumulated(start: float, step: float, count: int, dtype: str) -> Ball:
    with np.errstate(all="ignore"):
        terms: Array = np.full(count, step).astype(DTYPES[dtype])
        terms[:1] = start
        return constant(np.add.accumulate(terms, dtype=terms.dtype).astype(np.float64))


def arange_dtype(start: float, stop: float, step: float, dtype: str | None) -> str:
    return dtype or ("int64" if all(isinstance(each, int) for each in (start, stop, step)) else "float64")


def arange(
    start: float,
    stop: float,
    step: float,
    *,
    dtype: str | None = None,
    _elements: Callable[[float, float, int, str], Ball] = multiplied,
    _rounds_first: bool = False,
) -> Ball:
    if step == 0 or not all(map(math.isfinite, (start, stop, step))):
        raise Refused("The step is zero, or an argument is not finite.")
    if (length := (stop - start) / step) > _LONGEST:
        raise ValueError(f"The range has more than {_LONGEST:,} elements.")
    dtype = arange_dtype(start, stop, step, dtype)
    elements = _elements(start, step, math.ceil(max(length, 0)), dtype)
    if _is_integer(dtype):
        return _whole(elements, dtype, floors=False, is_exact=not _rounds_first)
    return elements


def _at(x: Ball, index: Ball) -> Ball:
    """The elements of a vector, at indices of any shape."""
    if not index.ndim:
        return x.take({0: index.unsqueeze([0])}).squeeze([0])
    return x.unsqueeze(range(index.ndim - 1)).take({index.ndim - 1: index})


def _clipped_at(x: Ball, index: Ball) -> Ball:
    return _at(x, settled(maximum(minimum(index, constant(x.size - 1.0)), 0)))


def _neighbours(x: Ball) -> tuple[Ball, Ball]:
    left = np.arange(x.size - 1)
    return x.take({0: constant(left)}), x.take({0: constant(left + 1)})


def _count(x: Ball, shape: tuple[int, ...], is_passed: Callable[[Ball], Ball]) -> Ball:
    """How many leading elements of a vector are passed, by a binary search that is unrolled."""
    last = constant(-1.0).broadcast_to(shape)
    left = x.size + 1  # the last one passed is among so many from `last`
    while left > 1:
        probe = settled(last + constant(float(left // 2)))
        last = settled(where(is_passed(_at(x, probe)), probe, last))
        left -= left // 2
    return settled(last + 1)


def _specials(x: Ball) -> Ball:
    return where(is_finite(x), 0, 1).sum()


def _precedes(a: Ball, b: Ball) -> Ball:
    return maximum(a < b, is_nan(a) < is_nan(b))


def _bisected_without_nan(x: Ball, y: Ball, side: str) -> Ball:
    """The textbook bisection, which goes right unless a comparison says otherwise. With NaN none does."""
    low, high = constant(0.0).broadcast_to(y.shape), constant(float(x.size)).broadcast_to(y.shape)
    for _ in range(x.size.bit_length()):
        middle = settled(to_integer((low + high) / 2, "truncate"))
        probe = _clipped_at(x, middle)
        stops = y < probe if side == "right" else maximum(y < probe, y.equals(probe))
        goes_left = settled(maximum(stops, low.equals(high)))
        low, high = settled(where(goes_left, low, middle + 1)), where(goes_left, middle, high)
    return low


def searchsorted(x: Ball, y: Ball, *, side: str = "left", _orders_nan: bool = True) -> Ball:
    if x.ndim != 1:
        raise ValueError(f"x must have 1 dimension, not {x.ndim}.")
    if not _orders_nan:
        return _bisected_without_nan(x, y, side)

    def is_passed(element: Ball) -> Ball:
        return element < y if side == "left" else where(y < element, 0, 1)

    # NaN is dealt with outside the search, which keeps each of its steps to one comparison.
    numbers = settled(where(is_nan(x), 0, 1).sum())
    count = minimum(_count(where(is_nan(x), INF, x), y.shape, is_passed), numbers)
    count = where(is_nan(y), numbers if side == "left" else constant(float(x.size)), count)
    if not x.size:
        return count
    # Where an arithmetic leaves a comparison with a neighbour in doubt, as by flushing, any index passes.
    in_doubt = maximum(*(doubt(is_passed(_clipped_at(x, each))) for each in (settled(count - 1), count)))
    count = where(in_doubt, constant(-float(x.size)), count)
    lower, upper = _neighbours(x)
    return refuse_if(_precedes(upper, lower), "x is not sorted, with NaN last.", count)


def interp(x: Ball, xp: Ball, fp: Ball, *, _spreads_specials: bool = False, _least_width: float = 0) -> Ball:
    if xp.ndim != 1 or xp.shape != fp.shape:
        raise ValueError(f"xp and fp must be vectors of one length, not of shapes {xp.shape} and {fp.shape}.")
    if not xp.size:
        raise Refused("There are no points to interpolate between.")
    high = _count(xp, x.shape, lambda knot: where(x < knot, 0, 1))
    high = settled(maximum(minimum(high, constant(xp.size - 1.0)), min(xp.size - 1, 1)))
    low = settled(maximum(high - 1, 0))
    xa, xb, fa, fb = (_at(each, index) for each in (xp, fp) for index in (low, high))
    held = settled(minimum(maximum(x, xa), xb))
    # A stretch has no width only at an end, where a knot is repeated or alone.
    is_point = settled(xa.equals(xb))
    width = where(is_point, 1, xb - xa)
    gone = where(is_point, where(is_nan(x), x, where(x < xa, 0, 1)), held - xa)
    is_inside = where(maximum(x < xa, x > xb), 0, 1)
    if _least_width:
        is_apart = settled(width > constant(_least_width))
        gone, is_inside = where(maximum(is_apart, x > xb), gone, 0), where(is_apart, is_inside, 0)
    exact = _between(fa, fb, settled(width) - settled(gone), settled(gone), settled(width))
    lower, upper = _neighbours(xp)
    is_invalid = where(lower < upper, 0, 1).sum() + _specials(xp)

    def back(cotangent: Ball) -> list[Ball]:
        if x.size * xp.size > _MOST_PAIRS:
            raise ValueError(
                f"The gradient pairs each of {x.size:,} points with each of {xp.size:,} knots, and the limit "
                f"is {_MOST_PAIRS:,} pairs. Pass x in pieces."
            )
        is_open = is_invalid + budget(is_invalid)  # flushing can make knots equal
        is_open += _specials(x) + _specials(fp) if _spreads_specials else 0
        # Differentiating (1 - t) fa + t fb multiplies before it subtracts, and may cancel.
        to_x = cotangent * ((fb - fa) / width) + doubt(cotangent * fb - cotangent * fa) / width
        to_x = where(settled(is_inside), to_x, 0)
        has_no_slope = maximum(maximum(x.equals(xa), x.equals(xb)), is_nan(x))
        # Each knot, along a new last axis, looks at every point.
        knots, every = along_axis(np.arange(xp.size, dtype=np.float64), x.ndim, x.ndim + 1), x.axes(None)
        whole, part = (each.unsqueeze([-1]) for each in (cotangent, cotangent * gone / width))
        is_low, is_high = (each.unsqueeze([-1]).equals(knots) for each in (low, high))
        to_fp = where(is_low, whole, 0).sum(every) + (where(is_high, part, 0) - where(is_low, part, 0)).sum(
            every
        )
        return [
            unbounded(to_x, has_no_slope + is_open),
            unbounded(to_fp, is_nan(x).sum() + is_open),
        ]

    value = unbounded(exact + _line(fa, fb, gone, width, spreads_specials=_spreads_specials), is_invalid)
    is_unsorted = (upper < lower).sum() + is_nan(xp).sum()
    return refuse_if(is_unsorted, "xp is not sorted, or holds NaN.", with_gradient(value, [x, fp], back))
