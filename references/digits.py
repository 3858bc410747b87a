"""Primitives that work on digits and exponents, and so have exact results.

Where a compiled tier has too few digits for one, it gives an infinite radius and the question climbs.
"""

from __future__ import annotations

import math
from functools import partial
from typing import NamedTuple

from conformance.references import primitives
from conformance.references.primitives import MARGIN, Local, Primitive, _crosses, _difference
from conformance.references.scalar import (
    INF,
    Condition,
    Scalar,
    binade,
    exponent,
    floor,
    fma,
    is_finite,
    is_nan,
    larger,
    negation,
    powtwo,
    rint,
    smaller,
    where,
)
from conformance.references.tiers import FLOAT64_TIER, DoubleDouble, Float64, Number, Tier

_ROUNDS = 5  # of 53 bits each. They let double-double span any quotient of two float32s.
_LIMB = 2.0**22  # three limbs hold 64 bits, and three products of limbs add up exactly
_EXPONENT_BITS = 7  # of a whole exponent, beyond which only Arb raises to it
_MOST_SHIFT = 3000.0  # it takes any float64 out of range, and a third of it is in range


def _is_compiled(tier: Tier) -> bool:
    return isinstance(tier, Float64 | DoubleDouble)


def _with_remainders(tier: Tier) -> Tier:
    """Worst-case errors would never show a step to be exact."""
    return tier if tier.careful else FLOAT64_TIER


def _signed(tier: Tier, negative: Condition, x: Number) -> Number:
    return tier.select(negative, tier.negate(x), x)


def _size(tier: Tier, x: Number) -> Number:
    return _signed(tier, tier.is_negative(x), x)


def _floor(tier: Tier, x: Number) -> Local:
    tier = _with_remainders(tier)
    whole = tier.floor(x)
    fraction, _ = tier.add(x, tier.negate(whole))
    distance = smaller(tier.head(fraction), _difference(tier, tier.number(1.0), fraction))

    def spread(dx: Scalar) -> Scalar:
        return where(_crosses(distance, dx), 1 + where(dx < 0.5, 0.0, dx), 0.0)

    return Local(whole, spread, special=negation(is_finite(tier.head(x))))


class _Division(NamedTuple):
    """Of two magnitudes."""

    dividend: Number
    divisor: Number
    rest: Number  # at least zero, and less than the divisor
    doubt: Scalar  # zero if the rest is exact, else infinite
    is_undefined: Condition
    falls_short: Condition  # the signs differ and there is a rest, so the floor is one more in magnitude

    def shift(self, tier: Tier, da: Scalar, db: Scalar) -> tuple[Scalar, Condition]:
        """How far the rest moves with the operands, and whether it can reach a multiple of the divisor."""
        divisor, rest = tier.head(self.divisor), tier.head(self.rest)
        moved = da + where(db > 0, tier.times(tier.head(self.dividend) / divisor + 1, db), 0.0)
        moved = where(db * MARGIN < divisor, moved, INF)
        return moved, _crosses(smaller(rest, _difference(tier, self.divisor, self.rest)), moved)


def _divided(tier: Tier, a: Number, b: Number) -> _Division:
    dividend, divisor = _size(tier, a), _size(tier, b)
    size, step, reduced = tier.head(dividend), tier.head(divisor), dividend
    if isinstance(tier, DoubleDouble):  # what a correctly rounded quotient leaves over is a float64
        left = size
        for _ in range(_ROUNDS):
            left = fma(-rint(left / step), step, left)
        reduced = tier.select((tier.tail(a) == 0) & (tier.tail(b) == 0), tier.number(left), dividend)
    count = tier.floor(tier.add(tier.divide(reduced, divisor)[0], tier.number(0.5))[0])
    taken, first = tier.multiply(count, divisor)
    rest, second = tier.add(reduced, tier.negate(taken))
    raised, third = tier.add(rest, divisor)
    is_low = tier.head(rest) < 0
    rest = tier.select(is_low, raised, rest)
    is_exact = (first + second + where(is_low, third, 0.0) == 0) & negation(tier.head(rest) < 0)
    is_known = (is_exact & (_difference(tier, rest, divisor) < 0)) | (step == INF)
    rest = tier.select(step == INF, dividend, rest)
    is_undefined = negation(size < INF) | is_nan(step) | (step == 0)
    falls_short = (tier.is_negative(a) != tier.is_negative(b)) & (tier.head(rest) > 0)
    return _Division(dividend, divisor, rest, where(is_known, 0.0, INF), is_undefined, falls_short)


def _remainder(floors: bool, tier: Tier, a: Number, b: Number) -> Local:
    tier = _with_remainders(tier)
    division = _divided(tier, a, b)
    rest, own_error, special = division.rest, division.doubt, division.is_undefined
    divisor = tier.head(division.divisor)
    if floors:
        other, error = tier.add(division.divisor, tier.negate(rest))
        rest = tier.select(division.falls_short, other, rest)
        own_error = own_error + where(division.falls_short, error, 0.0)
        special = special | (division.falls_short & (divisor == INF))
    value = _signed(tier, tier.is_negative(b if floors else a), rest)

    def spread(da: Scalar, db: Scalar) -> Scalar:
        moved, jumps = division.shift(tier, da, db)
        is_smooth = not floors and tier.head(division.dividend) + 2 * moved < divisor  # through zero
        return where(jumps & negation(is_smooth), divisor + moved, moved)

    return Local(tier.select(division.is_undefined, tier.number(math.nan), value), spread, own_error, special)


def _floor_divide(tier: Tier, a: Number, b: Number) -> Local:
    tier = _with_remainders(tier)
    division = _divided(tier, a, b)
    divisor = tier.head(division.divisor)
    multiple, first = tier.add(division.dividend, tier.negate(division.rest))
    quotient, second = tier.divide(tier.select(divisor == 0, division.dividend, multiple), division.divisor)
    whole = primitives.TO_INTEGER["even"].formula(tier, quotient)
    count, third = tier.add(whole.value, tier.number(where(division.falls_short, 1.0, 0.0)))
    own_error = division.doubt + whole.own_error + whole.spread(tier.over(first, divisor) + second) + third
    count = tier.select(
        divisor == 0, quotient, tier.select(division.is_undefined, tier.number(math.nan), count)
    )

    def spread(da: Scalar, db: Scalar) -> Scalar:
        moved, jumps = division.shift(tier, da, db)
        steps = tier.over(moved, divisor - db)
        return where(jumps, 1 + where(steps < 0.5, 0.0, steps), 0.0)

    value = _signed(tier, tier.is_negative(a) != tier.is_negative(b), count)
    return Local(value, spread, own_error, division.is_undefined)


def _exponent(tier: Tier, x: Number) -> Local:
    """As frexp's: one more than the floor of log2 |x|, and zero for zero, infinities and NaN."""
    size = _size(tier, x)
    head = tier.head(size)
    lift = where(head < 1, 2.0**64, 1.0)  # out of the subnormals
    is_ordinary = (head > 0) & (head < INF)
    lifted = where(is_ordinary, head * lift, 1.0)
    low = binade(lifted)
    is_below = (lifted == low) & (tier.tail(size) < 0)
    value = exponent(lifted) - exponent(lift) + where(is_below, 0.0, 1.0)
    distance = where(is_ordinary, smaller(lifted - low, low - (lifted - low)) / lift, head)
    return Local(
        tier.number(where(is_ordinary, value, 0.0)),
        lambda dx: where(_crosses(distance - abs(tier.tail(x)), dx) & (dx > 0), INF, 0.0),
    )


def _scale(saturates: bool, tier: Tier, x: Number, n: Number) -> Local:
    """x * 2**n for a whole n. If it saturates, what no format holds is exactly zero or infinite."""
    tier = _with_remainders(tier)
    shift = tier.head(n)
    if _is_compiled(tier):
        shift = larger(smaller(shift, _MOST_SHIFT), -_MOST_SHIFT)
    third = where(shift < 0, -1.0, 1.0) * floor(abs(shift) / 3)
    factors = powtwo(third), powtwo(third), powtwo(shift - 2 * third)
    value, lost = x, 0.0
    for factor in factors:
        value, error = tier.multiply(value, tier.number(factor))
        lost = lost + error
    size = abs(tier.head(value))
    own_error = where(shift < 0, lost, size - size)  # upward it is exact, short of an overflow
    if saturates:
        reached = tier.head(_exponent(tier, x).value) + shift
        is_ordinary = is_finite(tier.head(x)) & (tier.head(x) != 0)
        is_beyond = is_ordinary & ((reached > 1024) | (reached < -1075))
        end = _signed(tier, tier.is_negative(x), tier.number(where(reached > 0, INF, 0.0)))
        value, own_error = tier.select(is_beyond, end, value), where(is_beyond, 0.0, own_error)

    def spread(dx: Scalar, dn: Scalar) -> Scalar:
        for factor in factors:
            dx = tier.times(dx, factor)
        return where(dn > 0, INF, dx)

    return Local(value, spread, own_error, negation(is_finite(tier.head(x))))


def _next_after(tier: Tier, x: Number, y: Number, *grid: Number) -> Local:
    """`grid` is the format's epsilon, and its smallest and largest values."""
    epsilon, smallest, largest = map(tier.head, grid)
    size, way = abs(tier.head(x)), _difference(tier, y, x)
    negative = (tier.head(x) < 0) | ((size == 0) & (way < 0))
    outward = (size == 0) | ((way < 0) == negative)
    gap = larger(binade(where(outward, size, size * (1 - 2.0**-53))) * epsilon, smallest)
    moved = where(outward, where(size < largest, size + gap, INF), where(size < INF, size - gap, largest))
    value = tier.select(way == 0, y, _signed(tier, negative, tier.number(moved)))
    is_undefined = is_nan(tier.head(x)) | is_nan(tier.head(y))
    return Local(
        tier.select(is_undefined, tier.number(math.nan), value),
        lambda dx, dy, *_: dx + where(_crosses(abs(way), dx + dy), 2 * gap + dy, 0.0),
    )


_Limbs = tuple[Scalar, Scalar, Scalar]


def _carried(low: Scalar, middle: Scalar, high: Scalar) -> _Limbs:
    """The same number modulo 2**64, with each limb in its range."""
    carry = floor(low * (1 / _LIMB))
    low, middle = low - carry * _LIMB, middle + carry
    carry = floor(middle * (1 / _LIMB))
    middle, high = middle - carry * _LIMB, high + carry
    return low, middle, high - floor(high * 2.0**-20) * 2.0**20


def _limbs(tier: Tier, x: Number) -> _Limbs:
    low, middle, high = _carried(tier.head(x), 0.0, 0.0)
    return _carried(low + tier.tail(x), middle, high)


def _product(a: _Limbs, b: _Limbs) -> _Limbs:
    return _carried(a[0] * b[0], a[0] * b[1] + a[1] * b[0], a[0] * b[2] + a[1] * b[1] + a[2] * b[0])


def _only_if_exact(da: Scalar, db: Scalar) -> Scalar:
    return where(da + db > 0, INF, 0.0)


def _joined(tier: Tier, limbs: _Limbs, doubt: Scalar = 0.0) -> Local:
    low, middle, high = limbs
    value, own_error = tier.add(tier.number(high * _LIMB**2), tier.number(middle * _LIMB + low))
    return Local(value, _only_if_exact, own_error + doubt)


def _wrapping_multiply(tier: Tier, a: Number, b: Number) -> Local:
    return _joined(tier, _product(_limbs(tier, a), _limbs(tier, b)))


def _wrapping_power(tier: Tier, a: Number, b: Number) -> Local:
    """The exponent is not negative."""
    if not _is_compiled(tier):
        base, count = (int(float(tier.head(each))) + int(float(tier.tail(each))) for each in (a, b))
        return Local(tier.number(pow(base, count, 2**64)), _only_if_exact)
    square, power, left = _limbs(tier, a), (1.0, 0.0, 0.0), tier.head(b)
    for _ in range(_EXPONENT_BITS):
        half = floor(left * 0.5)
        pairs = zip(_product(power, square), power, strict=True)
        low, middle, high = (where(left > 2 * half, *pair) for pair in pairs)
        power, square, left = (low, middle, high), _product(square, square), half
    return _joined(tier, power, where(left == 0, 0.0, INF))


# A result that is representable costs nothing, and any other one rounding.
_rounded_once = partial(Primitive, arity=2, roundings=1, correctly_rounded=True, jumps=True)

FLOOR = Primitive("floor", _floor, 1, needs_signs=False, jumps=True)
FMOD = Primitive("fmod", partial(_remainder, False), 2, jumps=True)
REMAINDER = _rounded_once("remainder", partial(_remainder, True))
FLOOR_DIVIDE = _rounded_once("floor_divide", _floor_divide)
EXPONENT = Primitive("exponent", _exponent, 1)
SCALE = Primitive("scale", partial(_scale, False), 2, needs_signs=False)
SATURATING_SCALE = Primitive("saturating_scale", partial(_scale, True), 2, needs_signs=False)
NEXT_AFTER = Primitive("next_after", _next_after, 5)
INTEGER_ADD = Primitive("integer_add", primitives.ADD.formula, 2, needs_signs=False)
# These two are modulo 2**64, and a result's dtype wraps them further.
WRAPPING_MULTIPLY = Primitive("wrapping_multiply", _wrapping_multiply, 2)
WRAPPING_POWER = Primitive("wrapping_power", _wrapping_power, 2)
