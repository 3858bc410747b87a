"""power, cbrt and hypot."""

from __future__ import annotations

from conformance.references.functions.bounds import SATURATION, exp_above, exp_spread, log_above, pole_spread
from conformance.references.functions.exponentials import approximate_exp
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
from conformance.references.functions.logarithms import LOG_SHARE, LOGARITHM, approximate_log, joined, split
from conformance.references.functions.real import Estimate, Real
from conformance.references.primitives import MARGIN, Local
from conformance.references.scalar import (
    INF,
    Scalar,
    binade,
    is_finite,
    is_nan,
    larger,
    negation,
    powtwo,
    rint,
    smaller,
    where,
)
from conformance.references.tiers import TINY, Number, Tier


def _approximate_power(x: Real, y: Real) -> Estimate:
    """The error of y log x becomes a relative one. y magnifies what underflows in log x, too."""
    exponent = y * approximate_log(x)
    value = approximate_exp(exponent)
    drift = abs(exponent.head) * (LOG_SHARE * x.tolerance) + where(abs(y.head) < 2.0**900, 0.0, 2.0**-40)
    return Estimate(value, (value.head + x.tier.tiny) * smaller(drift, 1.0))


def _approximate_cbrt(x: Real) -> Real:
    count, f = split(x)
    third = rint(count / 3)
    return approximate_exp(joined(count - 3 * third, f) / 3).scaled(powtwo(third))


def common_binade(a: Real, b: Real) -> Scalar:
    """A power of two whose reciprocal is exact, and brings the larger magnitude to between 2**-52 and 4."""
    return smaller(larger(binade(larger(abs(a.head), abs(b.head))), TINY), 1 / TINY)


def _approximate_hypot(a: Real, b: Real) -> Real:
    unit = common_binade(a, b)
    a, b = a.scaled(1 / unit), b.scaled(1 / unit)
    return a.times_plus(a, b * b).sqrt().scaled(unit)


def _power(tier: Tier, x: Number, y: Number) -> Local:
    base = magnitude(tier, x)
    size, power, from_one = tier.head(base), tier.head(y), past(tier, base, 1.0)
    is_signed, is_negative = tier.is_negative(x), tier.head(x) < 0
    off_whole = distance_to_whole(tier, y)
    is_odd = (off_whole == 0) & (distance_to_whole(tier, tier.multiply(y, tier.number(0.5))[0]) > 0)
    logarithm = where(size == 0, -INF, where(size == INF, INF, tier.head(LOGARITHM(tier, base)[0])))
    exponent = power * logarithm

    is_undefined = is_nan(size) | is_nan(power) | (is_negative & (size < INF) & (off_whole > 0))
    is_one = (power == 0) | ((from_one == 0) & negation(is_negative & is_undefined))
    result = Function(lambda x, y: x**y, _approximate_power)(tier, base, y)
    result = with_cases(tier, result, Case(exponent < -SATURATION, 0.0), Case(is_one, 1.0))

    def spread(dx: Scalar, dy: Scalar) -> Scalar:
        shift = tier.times(abs(power) + dy, pole_spread(tier, size, dx)) + tier.times(abs(logarithm), dy)
        moved = exp_spread(tier, exponent, size_of(tier, result), shift)
        # A whole positive power goes on through zero.
        farthest = 2 * exp_above(tier, power * log_above(size + dx + TINY))
        through_zero = where((off_whole == 0) & (power > 0) & (dy == 0), farthest, INF)
        return where(size > dx * MARGIN, where(is_negative & (dy > 0), INF, moved), through_zero)

    # So much of the exponent may go before it falls short of saturation.
    spare = 1 - SATURATION / larger(abs(exponent), SATURATION)
    is_saturated = (abs(exponent) > SATURATION) | (abs(power) == INF)
    rooms = (
        where(is_saturated, size * smaller(abs(logarithm), 1.0) * spare / 4, size),
        where(is_signed, off_whole, abs(power) * spare / 2),
    )
    is_edge = (size == 0) | negation(is_finite(size) & is_finite(power))
    local = finished(
        tier,
        result,
        spread,
        Case(is_edge & (exponent < 0), 0.0),
        Case(exponent > SATURATION, INF),
        Case(is_undefined, NAN),
        Case(is_edge & is_one, 1.0),
        rooms=rooms,
    )
    return local._replace(value=negated_if(tier, is_signed & is_odd, local.value))


def _cbrt(tier: Tier, x: Number) -> Local:
    head = tier.head(x)
    result = with_cases(tier, Function(lambda x: x.root(3), _approximate_cbrt)(tier, x), Case(head == 0, 0.0))

    def spread(dx: Scalar) -> Scalar:
        """1 - c = (1 - c**3) / (1 + c + c**2), where c is the cube root of 1 - share."""
        share = tier.over(dx, head)
        return where(share < 1, tier.times(size_of(tier, result), share / (3 - 2 * share)), INF)

    return finished(tier, result, spread, Case(head == INF, INF), Case(is_nan(head), NAN), rooms=(head,))


def _hypot(tier: Tier, a: Number, b: Number) -> Local:
    first, second = abs(tier.head(a)), abs(tier.head(b))
    value, own_error = Function(lambda a, b: (a * a + b * b).sqrt(), _approximate_hypot)(tier, a, b)
    is_on_axis = (first == 0) | (second == 0)
    value = tier.select(is_on_axis, magnitude(tier, tier.select(first == 0, b, a)), value)
    own_error = where(tier.careful and is_on_axis, 0.0, own_error)

    def along(size: Scalar, width: Scalar) -> Scalar:
        return tier.times(width, smaller(tier.over(size + width, tier.head(value)), 1.0))

    return finished(
        tier,
        (value, own_error),
        lambda da, db: along(first, da) + along(second, db),
        Case(is_nan(first) | is_nan(second), NAN),
        Case((first == INF) | (second == INF), INF),
        rooms=(INF, INF),
    )


POWER = within_four_ulp("power", _power, 2)
CBRT = within_four_ulp("cbrt", odd(_cbrt), 1)
HYPOT = within_four_ulp("hypot", _hypot, 2)
