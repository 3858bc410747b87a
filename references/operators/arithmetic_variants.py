"""Other ways to compute the operators of arithmetic, for their variants."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from conformance.references import digits, functions
from conformance.references.ball import (
    Ball,
    Operand,
    apply,
    as_ball,
    choose,
    constant,
    differentiated_as,
    held,
    is_nan,
    rsqrt,
    settled,
    sqrt,
    square,
    to_integer,
    where,
    with_gradient,
    with_slopes,
)
from conformance.references.formats import Format
from conformance.references.operators.arithmetic import (
    Binary,
    divide,
    exactly,
    fmod_by,
    hypot,
    lerp_from_start,
    logaddexp,
    power,
    remainder_by,
    subtract,
)
from conformance.references.operators.casts import floor, rounded_to
from conformance.references.operators.specials import INF
from conformance.references.operators.tails import stored_format


def times_reciprocal(x: Operand, y: Operand) -> Ball:
    return as_ball(x) * (1 / as_ball(y))


def truncated_quotient(x: Operand, y: Operand) -> Ball:
    return to_integer(subtract(x, apply(digits.FMOD, x, y)) / as_ball(y), "even")


def nearest_quotient(x: Operand, y: Operand) -> Ball:
    return to_integer(divide(x, y), "away")


def _rounded_quotient(x: Operand, y: Operand) -> Ball:
    """It may be off by a rounding more, if it comes from a reciprocal.

    Below the least float64 it is zero. A budget is a float64 itself, so it cannot allow for that loss.
    """
    quotient = times_reciprocal(x, y)
    return where(abs(settled(quotient)) < constant(math.ulp(0.0)), 0 * quotient, quotient)


def floor_of_quotient(x: Operand, y: Operand) -> Ball:
    return floor(_rounded_quotient(x, y))


def remainder_with_rounded_slope(x: Operand, y: Operand) -> Ball:
    return remainder_by(x, y, _rounded_quotient(x, y))


def fmod_with_rounded_slope(x: Operand, y: Operand) -> Ball:
    return fmod_by(x, y, _rounded_quotient(x, y))


def quotient_after_remainder(x: Operand, y: Operand) -> Ball:
    """Python's way."""
    rest = apply(digits.FMOD, x, y)
    falls_short = where(as_ball(y) < 0, rest > 0, rest < 0)
    whole = to_integer(subtract(x, rest) / as_ball(y) - falls_short, "even")
    return where(as_ball(y).equals(0), divide(x, y), whole)


def with_rest_flushed(x: Operand, y: Operand, own: Binary, other: Binary) -> Ball:
    """A subnormal fmod counts as zero, so its sign is never corrected."""
    rest = settled(apply(digits.FMOD, exactly(x), exactly(y)))
    return where(abs(rest) < constant(stored_format(x, y).smallest_normal), other(x, y), own(x, y))


def rest_after_product(whole: Callable[[Ball], Ball]) -> Binary:
    return lambda x, y: subtract(x, whole(divide(x, y)) * as_ball(y))


def ignoring_nan(pick: Binary) -> Binary:
    return lambda x, y: where(is_nan(x), y, where(is_nan(y), x, pick(x, y)))


def root(x: Ball, y: float) -> Ball:
    """For an exponent of a half, of either sign."""
    return sqrt(x) if y > 0 else rsqrt(x)


def power_of_low_bits(x: Operand, y: Operand) -> Ball:
    """Of integers, with the exponent taken modulo 64."""
    low = apply(digits.WRAPPING_POWER, exactly(x), apply(digits.REMAINDER, exactly(y), 64))
    return where(exactly(x).equals(0), exactly(y).equals(0), low)


def power_by_squaring(x: Ball, y: int) -> Ball:
    if y < 0:
        return 1 / power_by_squaring(x, -y)
    return x if y == 1 else square(power_by_squaring(x, y // 2)) * (x if y % 2 else 1)


def power_through_log(x: Operand, y: Operand) -> Ball:
    exponent = as_ball(y) * functions.log(as_ball(x))
    return choose(abs(settled(exponent)) < INF, functions.exp(exponent), power(x, y))


def power_with_rounded_slope(x: Ball, y: Ball) -> Ball:
    lowered = with_slopes(rounded_to(y - 1, stored_format(x, y)))
    slope = where(y.equals(0), 0, y * power(x, lowered))
    is_changed = where(x < 0, abs(lowered - settled(y - 1)) > 0, 0)
    return choose(is_changed, with_slopes(power(held(x), y), (x, slope)), power(x, y))


def _in_range(size: Ball, stored: Format) -> Ball:
    return where(size > constant(stored.largest), INF, where(size * 2 < constant(stored.smallest), 0, size))


def root_of_squares(x: Operand, y: Operand) -> Ball:
    root = sqrt(_in_range(square(x) + square(y), stored_format(x, y)))
    return differentiated_as(root, hypot(x, y))


def log_of_exponentials(x: Operand, y: Operand) -> Ball:
    total = _in_range(functions.exp(as_ball(x)) + functions.exp(as_ball(y)), stored_format(x, y))
    return differentiated_as(functions.log(total), logaddexp(x, y))


def logaddexp_with_slopes_from_output(x: Operand, y: Operand) -> Ball:
    result = logaddexp(x, y)
    slopes = ((each, functions.exp(subtract(each, result))) for each in (x, y))
    return with_slopes(result, *slopes)


def lerp_from_nearer_end(x: Operand, y: Operand, weight: Operand) -> Ball:
    share = as_ball(weight)
    return where(abs(share) < 0.5, lerp_from_start(x, y, share), lerp_from_start(y, x, 1 - share))


def lerp_of_products(x: Operand, y: Operand, weight: Operand) -> Ball:
    share = as_ball(weight)
    return (1 - share) * x + share * y


def divide_with_slopes(x: Operand, y: Ball) -> Ball:
    quotient = divide(x, y)
    return with_slopes(quotient, (x, 1 / y), (y, -(quotient / y)))


def divide_with_inverse_square(x: Operand, y: Ball) -> Ball:
    """The slope by y is -x * y**-2, and that power has to stay in the range of y's format."""
    stored = stored_format(y)

    def shares(g: Ball) -> Sequence[Ball]:
        return -(g * x) * _in_range(1 / _in_range(square(y), stored), stored), g / y

    return with_gradient(divide(x, y), (y, as_ball(x)), shares)
