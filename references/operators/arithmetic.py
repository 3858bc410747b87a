"""Arithmetic on arrays that broadcast, and on Python numbers."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from conformance.references import digits, functions, primitives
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
    loosen,
    refuse_if,
    rsqrt,
    settled,
    sqrt,
    square,
    to_integer,
    where,
    with_gradient,
    with_slopes,
)
from conformance.references.ball import maximum as larger
from conformance.references.ball import minimum as smaller
from conformance.references.formats import FORMATS, Format, promote
from conformance.references.operators.casts import floor, rounded_to
from conformance.references.operators.tails import stored_format
from conformance.references.regions import exact_dtype

Binary = Callable[[Operand, Operand], Ball]

_INF = constant(math.inf)


def are_integers(*operands: Operand) -> bool:
    """Whether they promote to an integer dtype."""
    dtypes = [exact_dtype(each) for each in operands if isinstance(each, Ball)]
    known = [dtype for dtype in dtypes if dtype is not None]
    if len(known) < len(dtypes) or any(isinstance(each, float) for each in operands):
        return False
    return not known or promote(*known) not in FORMATS


def _exactly(operand: Operand) -> Ball:
    """With no allowance for reading a number. At a jump that would hide what its rounding does."""
    if isinstance(operand, Ball):
        return operand
    return constant(operand if isinstance(operand, int) and 2**53 < abs(operand) < 2**64 else float(operand))


def _with_kinks(value: Ball, is_kink: Ball, *slopes: tuple[Operand, Operand]) -> Ball:
    """Where there is no derivative, the gradient is zero and has no bound."""
    pairs = [(x, slope) for x, slope in slopes if isinstance(x, Ball)]

    def shares(g: Ball) -> Sequence[Ball]:
        return [loosen(where(is_kink, 0, g * slope), where(is_kink, _INF, 0)) for _, slope in pairs]

    return with_gradient(value, [x for x, _ in pairs], shares)


def add(x: Operand, y: Operand) -> Ball:
    return apply(primitives.ADD, x, y)


def subtract(x: Operand, y: Operand) -> Ball:
    return apply(primitives.SUBTRACT, x, y)


def multiply(x: Operand, y: Operand) -> Ball:
    return apply(digits.WRAPPING_MULTIPLY if are_integers(x, y) else primitives.MULTIPLY, x, y)


def divide(x: Operand, y: Operand) -> Ball:
    return apply(primitives.DIVIDE, x, y)


def reciprocal(x: Ball) -> Ball:
    inverse = 1 / x
    return with_slopes(inverse, (x, -(inverse / x)))


def _unless_zero_divisor(x: Operand, y: Operand, result: Ball) -> Ball:
    if not are_integers(x, y):
        return result
    return refuse_if(_exactly(y).equals(0), "An integer is divided by zero.", result)


def floor_divide(x: Operand, y: Operand) -> Ball:
    quotient = apply(digits.FLOOR_DIVIDE, _exactly(x), _exactly(y))
    return _unless_zero_divisor(x, y, with_slopes(quotient))


def _modulo(x: Operand, y: Operand, rest: Ball, count: Ball, is_jump: Ball) -> Ball:
    is_kink = where(abs(rest) < _INF, is_jump, 1)  # remainder(-1, inf) is infinite, and has no slope
    return _unless_zero_divisor(x, y, _with_kinks(rest, is_kink, (x, 1), (y, -count)))


def _remainder(x: Operand, y: Operand, quotient: Ball) -> Ball:
    rest = apply(digits.REMAINDER, _exactly(x), _exactly(y))
    return _modulo(x, y, rest, floor(quotient), rest.equals(0))


def _fmod(x: Operand, y: Operand, quotient: Ball) -> Ball:
    rest = apply(digits.FMOD, _exactly(x), _exactly(y))
    is_jump = where(_exactly(x).equals(0), 0, rest.equals(0))
    return _modulo(x, y, rest, to_integer(quotient, "truncate"), is_jump)


def remainder(x: Operand, y: Operand) -> Ball:
    return _remainder(x, y, divide(x, y))


def fmod(x: Operand, y: Operand) -> Ball:
    return _fmod(x, y, divide(x, y))


def power(x: Operand, y: Operand) -> Ball:
    if are_integers(x, y):
        result = apply(digits.WRAPPING_POWER, _exactly(x), _exactly(y))
        return refuse_if(_exactly(y) < 0, "An integer has no negative integer power.", result)
    is_whole = not isinstance(y, Ball) and y % 1 == 0  # the sign hangs on its last digit
    return functions.power(as_ball(x), _exactly(y) if is_whole else as_ball(y))


def hypot(x: Operand, y: Operand) -> Ball:
    return functions.hypot(as_ball(x), as_ball(y))


def logaddexp(x: Operand, y: Operand) -> Ball:
    return functions.logaddexp(as_ball(x), as_ball(y))


def lerp(x: Operand, y: Operand, weight: Operand) -> Ball:
    share = as_ball(weight)
    plain = lerp_from_start(x, y, share)
    ends = (where(part.equals(0), -0.0, part * end) for part, end in ((1 - share, x), (share, y)))
    has_infinite_end = larger(abs(as_ball(x)), abs(as_ball(y))).equals(_INF)
    return differentiated_as(where(has_infinite_end, add(*ends), plain), plain)


def _picked(x: Operand, y: Operand, pick: Binary) -> Ball:
    a, b = _exactly(x), _exactly(y)
    picked = pick(a, b)
    is_kink = where(is_nan(picked), 1, a.equals(b))
    return _with_kinks(picked, is_kink, (x, picked.equals(a)), (y, picked.equals(b)))


def maximum(x: Operand, y: Operand) -> Ball:
    return _picked(x, y, larger)


def minimum(x: Operand, y: Operand) -> Ball:
    return _picked(x, y, smaller)


def clip(
    x: Ball,
    *,
    min: Ball | float | None = None,
    max: Ball | float | None = None,
    _pick: Callable[[Binary], Binary] = lambda pick: pick,
) -> Ball:
    raised = x if min is None else _pick(maximum)(x, min)
    return raised if max is None else _pick(minimum)(raised, max)


# Other ways to compute them, for variants.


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
    return _remainder(x, y, _rounded_quotient(x, y))


def fmod_with_rounded_slope(x: Operand, y: Operand) -> Ball:
    return _fmod(x, y, _rounded_quotient(x, y))


def quotient_after_remainder(x: Operand, y: Operand) -> Ball:
    """Python's way."""
    rest = apply(digits.FMOD, x, y)
    falls_short = where(as_ball(y) < 0, rest > 0, rest < 0)
    whole = to_integer(subtract(x, rest) / as_ball(y) - falls_short, "even")
    return where(as_ball(y).equals(0), divide(x, y), whole)


def with_rest_flushed(x: Operand, y: Operand, own: Binary, other: Binary) -> Ball:
    """A subnormal fmod counts as zero, so its sign is never corrected."""
    rest = settled(apply(digits.FMOD, _exactly(x), _exactly(y)))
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
    low = apply(digits.WRAPPING_POWER, _exactly(x), apply(digits.REMAINDER, _exactly(y), 64))
    return where(_exactly(x).equals(0), _exactly(y).equals(0), low)


def power_by_squaring(x: Ball, y: int) -> Ball:
    if y < 0:
        return 1 / power_by_squaring(x, -y)
    return x if y == 1 else square(power_by_squaring(x, y // 2)) * (x if y % 2 else 1)


def power_through_log(x: Operand, y: Operand) -> Ball:
    exponent = as_ball(y) * functions.log(as_ball(x))
    return choose(abs(settled(exponent)) < _INF, functions.exp(exponent), power(x, y))


def power_with_rounded_slope(x: Ball, y: Ball) -> Ball:
    lowered = with_slopes(rounded_to(y - 1, stored_format(x, y)))
    slope = where(y.equals(0), 0, y * power(x, lowered))
    is_changed = where(x < 0, abs(lowered - settled(y - 1)) > 0, 0)
    return choose(is_changed, with_slopes(power(held(x), y), (x, slope)), power(x, y))


def _in_range(size: Ball, stored: Format) -> Ball:
    return where(size > constant(stored.largest), _INF, where(size * 2 < constant(stored.smallest), 0, size))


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


def lerp_from_start(x: Operand, y: Operand, weight: Operand) -> Ball:
    return add(x, as_ball(weight) * subtract(y, x))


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
