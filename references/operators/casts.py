"""Rounding to whole numbers and to other formats, and taking floats apart."""

from __future__ import annotations

import math
from collections.abc import Callable
from operator import truediv

import numpy as np

from conformance.references import digits, functions
from conformance.references.ball import (
    Ball,
    Operand,
    apply,
    as_ball,
    constant,
    is_nan,
    maximum,
    minimum,
    settled,
    to_integer,
    where,
    with_gradient,
    with_slopes,
)
from conformance.references.formats import DTYPES, FORMATS, DType, Format
from conformance.references.operators.specials import INF, NAN, no_answer_if
from conformance.references.operators.tails import stored_format
from conformance.references.regions import exact_dtype


def rint(x: Ball, *, _ties: str = "even") -> Ball:
    return to_integer(x, _ties)


def floor(x: Ball) -> Ball:
    return with_slopes(apply(digits.FLOOR, x))


def ceil(x: Ball) -> Ball:
    return -floor(-x)


def trunc(x: Ball) -> Ball:
    return to_integer(x, "truncate")


def _limits(dtype: DType) -> tuple[Ball, Ball]:
    if stored := FORMATS.get(dtype):
        return constant(-stored.largest), constant(stored.largest)
    return constant(np.iinfo(dtype).min), constant(np.iinfo(dtype).max)


def saturated(x: Ball, dtype: DType) -> Ball:
    low, high = _limits(dtype)
    return minimum(maximum(x, low), high)


def storable(x: Ball, dtype: DType) -> Ball:
    """NaN for what overflows a format that has no infinity."""
    if (stored := FORMATS.get(dtype)) is None or stored.has_infinity:
        return x
    # The largest value is even, so the tie above it still rounds down.
    return where(abs(x) > constant(stored.largest + stored.gap(stored.largest) / 2), NAN, x)


def cast(
    x: Ball, *, dtype: str, _first: Callable[[Ball], Ball] = lambda x: x, _saturates: bool = False
) -> Ball:
    """The result's store does the rounding, or the wrapping."""
    source, target, x = exact_dtype(x), DTYPES[dtype], _first(x)
    x = saturated(x, target) if _saturates else x
    if target in FORMATS or source not in FORMATS:
        return x
    whole = trunc(x)
    return no_answer_if(where(saturated(whole, target).equals(whole), 0, 1), whole)


def quantize(
    x: Ball,
    *,
    scale: float,
    zero_point: int = 0,
    dtype: str = "int8",
    _ties: str = "even",
    _divide: Callable[[Ball, Ball], Ball] = truediv,
    _shifts_first: bool = False,
) -> Ball:
    if DTYPES[dtype].kind not in "iu":
        raise ValueError(f"dtype must be an integer, not {dtype}. To make floats, use cast.")
    if not scale > 0:
        raise ValueError(f"scale must be positive, not {scale}.")
    scaled = _divide(x, as_ball(scale))
    if _shifts_first:
        level = to_integer(scaled + zero_point, _ties)
    else:
        level = apply(digits.INTEGER_ADD, to_integer(scaled, _ties), constant(zero_point))
    return no_answer_if(is_nan(x), saturated(level, DTYPES[dtype]))


def frexp(x: Ball) -> tuple[Ball, Ball]:
    exponent = apply(digits.EXPONENT, x)
    return apply(digits.SCALE, x, -exponent), exponent


def _shift(y: Operand) -> Ball:
    if isinstance(y, float) or (isinstance(y, Ball) and exact_dtype(y) in FORMATS):
        raise ValueError("y must hold integers.")
    return settled(y)


def ldexp(x: Ball, y: Ball | int) -> Ball:
    shift = _shift(y)
    scaled = apply(digits.SATURATING_SCALE, x, shift)
    return with_gradient(scaled, [x], lambda g: [apply(digits.SCALE, g, shift)])


def nextafter(x: Ball, y: Ball) -> Ball:
    stored = stored_format(x, y)
    if not (stored.has_infinity and exact_dtype(x) in FORMATS):
        raise ValueError("x must hold floats, of a format that has infinities.")
    return apply(digits.NEXT_AFTER, x, y, *map(constant, (2 * stored.unit, stored.smallest, stored.largest)))


# Other ways to compute them, for variants.


def rounded_to(x: Ball, stored: Format, ties: str = "even") -> Ball:
    """x as a format with infinities would hold it, with no budget."""
    least = math.frexp(stored.smallest)[1] - 1
    last_digit = settled(maximum(apply(digits.EXPONENT, settled(x)) - stored.precision, least))
    whole = to_integer(apply(digits.SCALE, settled(x), -last_digit), ties)
    rounded = apply(digits.SCALE, whole, last_digit)
    return where(abs(rounded) > constant(stored.largest), where(rounded < 0, -INF, INF), rounded)


def flushed(x: Ball, stored: Format) -> Ball:
    return where(abs(rounded_to(x, stored)) < constant(stored.smallest_normal), 0, x)


def times_power(x: Ball, y: Ball | int, stored: Format) -> Ball:
    """ldexp by a power of two that a format holds."""
    factor = rounded_to(apply(digits.SATURATING_SCALE, 1, _shift(y)), stored)
    return x * with_slopes(factor)


def ldexp_with_int32_slope(x: Ball, y: Ball | int) -> Ball:
    shift = _shift(y)
    wrapped = where(shift.equals(31), constant(-(2.0**31)), apply(digits.SATURATING_SCALE, 1, shift))
    slope = where(maximum(shift < 0, shift > 31), 0, wrapped)
    return with_slopes(ldexp(x, y), (x, rounded_to(slope, stored_format(x))))


def ldexp_through_frexp(x: Ball, y: Ball | int, *, passes_edges: bool) -> Ball:
    """The reverse pass multiplies by two powers of two, each of which may be exp(n log 2)."""
    exponent = apply(digits.EXPONENT, x) - 1

    def times_exp2(g: Ball, n: Ball) -> Ball:
        return g * functions.exp(settled(n) * functions.ln2())

    def shares(g: Ball) -> list[Ball]:
        share = times_exp2(times_exp2(g, exponent + _shift(y)), -exponent)
        return [where(maximum(x.equals(0), abs(x).equals(INF)), g, share) if passes_edges else share]

    return with_gradient(ldexp(x, y), [x], shares)


def floor_of_sum(x: Ball) -> Ball:
    """floor(x + 0.5), with the sum rounded to the format of x."""
    return floor(rounded_to(x + 0.5, stored_format(x)))


def through_int32(x: Ball, rounding: Callable[[Ball], Ball], *, saturates: bool) -> Ball:
    """Out of range, a conversion saturates on some processors, and gives the lowest value on others."""
    whole = rounding(x)
    kept = saturated(whole, np.dtype(np.int32))
    return where(kept.equals(whole), whole, where(is_nan(x), 0, kept) if saturates else constant(-(2.0**31)))
