"""The trigonometric functions and their inverses."""

from __future__ import annotations

import math
from functools import cache

from flint import arb

from conformance.references.functions.bounds import nearest_zero
from conformance.references.functions.formulas import (
    NAN,
    Case,
    Function,
    distance_to_whole,
    finished,
    magnitude,
    negated_if,
    odd,
    past,
    size_of,
    with_cases,
    within_four_ulp,
)
from conformance.references.functions.polynomials import Polynomial
from conformance.references.functions.powers import common_binade
from conformance.references.functions.real import PI, Estimate, Real, ample_precision, expansion
from conformance.references.primitives import MARGIN, Local
from conformance.references.scalar import (
    INF,
    Scalar,
    floor,
    fma,
    is_finite,
    is_nan,
    larger,
    negation,
    rint,
    smaller,
    sqrt,
    where,
)
from conformance.references.tiers import Number, Rounded, Tier, exact_sum

# Sines and cosines are all ±sin(r) = ±r P(r**2), with |r| a little over pi / 2 at most.
_SINE_RATIO = Polynomial(lambda square: square.sqrt().sinc(), 0.0, 2.56)
_REDUCIBLE = 2.0**45  # up to here x / pi is rounded by less than 2**-7
_UNIT_BITS = 112
# The inverses are all a multiple of pi / 4, plus arctan(t) = t P(t**2) with |t| at most tan(pi / 8).
_ARCTAN_RATIO = Polynomial(lambda square: square.sqrt().atan() / square.sqrt(), 0.0, 0.1717)
_EIGHTH_TURN = math.tan(math.pi / 8)


def _sine(r: Real, half_turns: Scalar) -> Real:
    """sin(r + half_turns pi)."""
    half = half_turns * 0.5
    return (r * _SINE_RATIO(r * r)).scaled(where(half == floor(half), 1.0, -1.0))


@cache
def _turns_per_unit(bits: int) -> list[float]:
    """What 2**bits radians have beyond their whole turns."""
    with ample_precision(bits + 400):
        turns = arb(2) ** bits / (2 * arb.pi())
        return expansion(turns - turns.floor(), 5)


def _within_few_turns(angle: Real) -> Real:
    """The head less whole turns, to within 2**-90, plus the tail (Payne and Hanek).

    The head counts units of 2**bits, and wholly so unless bits is 0. There are under 2**165 of them,
    and the turns of each are known to 2**-265. Every product and every fraction is exact.
    """
    units, parts = angle.head, _turns_per_unit(0)
    for bits in range(_UNIT_BITS, 1024 - 52, _UNIT_BITS):
        is_whole = abs(angle.head) > 2.0 ** (bits + 52)
        units = where(is_whole, angle.head * 2.0**-bits, units)
        parts = [where(is_whole, *pair) for pair in zip(_turns_per_unit(bits), parts, strict=True)]
    head = tail = 0.0
    for part in parts:
        product = units * part
        for term in (product, fma(units, part, -product)):
            head, carry = exact_sum(head, term - rint(term))
            tail = tail + carry
    return (angle.like(head) + tail).scaled(2.0).times_plus(PI, angle.tail)


def _shifted_sine(x: Real, shift: float) -> Estimate:
    """sin(x + shift pi). Float64 leaves huge angles to double-double."""
    lost: Scalar = 0.0
    if x.is_double:
        is_huge = abs(x.head) > _REDUCIBLE / 2
        lost = where(is_huge, 2.0**-90 + abs(x.tail) * 2.0**-100, 0.0)
        x = x.unless(is_huge, _within_few_turns(x))
    half_turns = rint(x.head * (1 / math.pi) + shift)
    count = half_turns - shift
    lost = lost + abs(count) * (2.0**-148 if x.is_double else 2.0**-100)
    return Estimate(_sine(x.reduced(count, PI), half_turns), where(abs(x.head) < _REDUCIBLE, lost, INF))


def _approximate_tan(x: Real) -> Estimate:
    (sine, sine_error), (cosine, cosine_error) = _shifted_sine(x, 0.0), _shifted_sine(x, 0.5)
    value, divisor = sine / cosine, abs(cosine.head) - 2 * cosine_error
    return Estimate(value, where(divisor > 0, (sine_error + abs(value.head) * cosine_error) / divisor, INF))


def _half_turns(x: Real) -> tuple[Real, Scalar]:
    """x as r + n, exactly but for an even number. |r| is 1/2 at most."""
    if x.is_double:
        head, tail = (part - 2 * rint(part * 0.5) for part in (x.head, x.tail))
        x = x.like(head) + tail
    count = rint(x.head)
    return x - count, count


def approximate_sinpi(x: Real) -> Real:
    r, count = _half_turns(x)
    return _sine(r * PI, count)


def approximate_cospi(x: Real) -> Real:
    r, count = _half_turns(x)
    return _sine((0.5 - abs(r)) * PI, count)


def _angle(y: Real, x: Real) -> Real:
    """For y >= 0, with the larger magnitude near 1. A difference in t errs by u of the result."""
    size = abs(x)
    is_low, is_high = y.head < _EIGHTH_TURN * size.head, size.head < _EIGHTH_TURN * y.head
    rise = (y - size).unless(is_low, y).unless(is_high, -size)
    t = rise / (y + size).unless(is_low, size).unless(is_high, y)
    start, is_left = where(is_low, 0.0, where(is_high, 0.5, 0.25)), x.head < 0
    rest = (t * _ARCTAN_RATIO(t * t)).scaled(where(is_left, -1.0, 1.0))
    return x.like(where(is_left, 1 - start, start)).times_plus(PI, rest)


def _approximate_arctan2(y: Real, x: Real) -> Real:
    scale = 1 / common_binade(y, x)
    return _angle(y.scaled(scale), x.scaled(scale))


def _other_leg(x: Real) -> Real:
    return ((1 - x) * (1 + x)).sqrt()


def _wave(tier: Tier, result: Rounded, head: Scalar, rate: float = 1.0) -> Local:
    def spread(dx: Scalar) -> Scalar:
        least = nearest_zero(abs(tier.head(result[0])), result[1] + 2.0**-52)
        slope = sqrt(larger(1 - least * least, 0.0) + 2.0**-52) + dx * (rate / 2)
        return smaller(tier.times(dx, rate * smaller(slope, 1.0)), 2.0)

    return finished(tier, result, spread, Case(negation(is_finite(head)), NAN), rooms=(INF,))


def _sin(tier: Tier, x: Number) -> Local:
    result = Function(arb.sin, lambda x: _shifted_sine(x, 0.0))(tier, x)
    return _wave(tier, with_cases(tier, result, Case(tier.head(x) == 0, 0.0)), tier.head(x))


def _cos(tier: Tier, x: Number) -> Local:
    result = Function(arb.cos, lambda x: _shifted_sine(x, 0.5))(tier, x)
    return _wave(tier, with_cases(tier, result, Case(tier.head(x) == 0, 1.0)), tier.head(x))


def _sinpi(tier: Tier, x: Number) -> Local:
    result = Function(arb.sin_pi, approximate_sinpi)(tier, x)
    result = with_cases(tier, result, Case(distance_to_whole(tier, x) == 0, 0.0))
    return _wave(tier, result, tier.head(x), math.pi)


def _cospi(tier: Tier, x: Number) -> Local:
    result = Function(arb.cos_pi, approximate_cospi)(tier, x)
    is_whole, is_halved = (distance_to_whole(tier, each) == 0 for each in (x, tier.add(x, x)[0]))
    extreme = where(tier.head(result[0]) < 0, -1.0, 1.0)
    result = with_cases(tier, result, Case(is_halved, 0.0), Case(is_whole, extreme))
    return _wave(tier, result, tier.head(x), math.pi)


def _tan(tier: Tier, x: Number) -> Local:
    head = tier.head(x)
    result = with_cases(tier, Function(arb.tan, _approximate_tan)(tier, x), Case(head == 0, 0.0))
    size = size_of(tier, result)

    def spread(dx: Scalar) -> Scalar:
        """By the addition theorem."""
        step = dx * (1 + 0.56 * dx * dx)  # tan(dx), up to 1
        left = 1 - size * step * MARGIN
        return where((dx < 1) & (left > 0), step * (1 + size * size) / left, INF)

    return finished(tier, result, spread, Case(negation(is_finite(head)), NAN), rooms=(INF,))


def _on_unit_interval(tier: Tier, result: Rounded, x: Number) -> Local:
    room = -past(tier, magnitude(tier, x), 1.0)

    def spread(dx: Scalar) -> Scalar:
        left = room - dx * MARGIN
        return where(left > 0, tier.over(dx, sqrt(left * (2 - left))), INF)

    return finished(tier, result, spread, Case((room < 0) | is_nan(room), NAN), rooms=(abs(room),))


def _arcsin(tier: Tier, x: Number) -> Local:
    result = Function(arb.asin, lambda x: _angle(x, _other_leg(x)))(tier, x)
    return _on_unit_interval(tier, with_cases(tier, result, Case(tier.head(x) == 0, 0.0)), x)


def _arccos(tier: Tier, x: Number) -> Local:
    result = Function(arb.acos, lambda x: Estimate(_angle(_other_leg(x), x), 2.0**-530))(tier, x)
    return _on_unit_interval(tier, with_cases(tier, result, Case(past(tier, x, 1.0) == 0, 0.0)), x)


def _arctan(tier: Tier, x: Number) -> Local:
    head = tier.head(x)
    is_infinite = head == INF
    rise, run = tier.select(is_infinite, tier.number(1.0), x), tier.number(where(is_infinite, 0.0, 1.0))
    result = with_cases(tier, Function(arb.atan2, _angle)(tier, rise, run), Case(head == 0, 0.0))

    def spread(dx: Scalar) -> Scalar:
        least = nearest_zero(head, dx)
        unit = larger(least, 1.0)  # keeps the square from overflowing
        return tier.over(tier.over(dx, unit), smaller(least, 1.0) * least + 1 / unit)

    return finished(tier, result, spread, Case(is_nan(head), NAN), rooms=(head,))


def _arctan2(tier: Tier, y: Number, x: Number) -> Local:
    rise, run = abs(tier.head(y)), abs(tier.head(x))
    is_left = tier.is_negative(x)
    # At infinity and at the origin, a point in the same direction stands in.
    is_far, is_level = (rise == INF) | (run == INF), (rise == 0) | ((run == INF) & (rise < INF))
    is_replaced = is_far | is_level
    across = where((run == INF) | is_level, where(is_left, -1.0, 1.0), 0.0)
    point = (
        tier.select(is_replaced, tier.number(where(is_level, 0.0, 1.0)), magnitude(tier, y)),
        tier.select(is_replaced, tier.number(across), x),
    )
    result = Function(arb.atan2, _approximate_arctan2)(tier, *point)
    value, own_error = with_cases(tier, result, Case(is_level & negation(is_left), 0.0))

    def spread(dy: Scalar, dx: Scalar) -> Scalar:
        """The tangent of the angle between two points is their cross product over their dot product."""
        unit = larger(rise, run)
        up, out = tier.over(rise, unit), tier.over(run, unit)
        cross = tier.over(tier.times(out, dy) + tier.times(up, dx), unit)
        dot = up * up + out * out - (out * dx + up * dy) / unit * MARGIN
        turn = where(is_far, 0.0, where(dot > 0, tier.over(cross, dot), INF))
        return where(is_left & (dy > 0) & negation(rise > dy * MARGIN), INF, turn)  # the branch cut

    result = negated_if(tier, tier.is_negative(y), value), own_error
    return finished(tier, result, spread, Case(is_nan(rise) | is_nan(run), NAN), rooms=(INF, INF))


SIN = within_four_ulp("sin", odd(_sin), 1)
COS = within_four_ulp("cos", _cos, 1)
TAN = within_four_ulp("tan", odd(_tan), 1)
SINPI = within_four_ulp("sinpi", odd(_sinpi), 1)
COSPI = within_four_ulp("cospi", _cospi, 1)
ARCSIN = within_four_ulp("arcsin", odd(_arcsin), 1)
ARCCOS = within_four_ulp("arccos", _arccos, 1)
ARCTAN = within_four_ulp("arctan", odd(_arctan), 1)
ARCTAN2 = within_four_ulp("arctan2", _arctan2, 2)
