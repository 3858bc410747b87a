"""log and its relatives: the inverse hyperbolic functions, and logaddexp."""

from __future__ import annotations

from functools import partial

from flint import arb

from conformance.references.functions.bounds import SATURATION, exp_above, nearest_zero, pole_spread
from conformance.references.functions.exponentials import approximate_exp
from conformance.references.functions.formulas import (
    NAN,
    Case,
    Function,
    finished,
    keeping_zero,
    magnitude,
    odd,
    past,
    size_of,
    with_cases,
    within_four_ulp,
)
from conformance.references.functions.polynomials import Polynomial
from conformance.references.functions.real import LN2, LOG2_E, Estimate, Real, constant
from conformance.references.primitives import MARGIN, Local
from conformance.references.scalar import (
    INF,
    Scalar,
    exponent,
    is_nan,
    larger,
    negation,
    powtwo,
    smaller,
    sqrt,
    where,
)
from conformance.references.tiers import Number, Rounded, Tier

# x = 2**n (1 + f) with 1 + f within a factor of sqrt 2 of 1, s = f / (2 + f), and log(1 + f) = s P(s**2).
# f is exact, and nothing cancels more than a bit, so a logarithm is within LOG_SHARE of the tolerance.
_LOG_RATIO = Polynomial(lambda square: 2 * square.sqrt().atanh() / square.sqrt(), 0.0, 0.0295)
LOG_SHARE = 0.25
_LOG10_E = constant(lambda: 1 / arb.const_log10())
_VAST = 2.0**100  # from here arcsinh and arccosh are log(2 x)


def split(x: Real) -> tuple[Scalar, Real]:
    """n and f, for a finite x > 0."""
    is_small = x.head < 1
    x = x.scaled(where(is_small, 2.0**64, 0.25))  # away from both ends of the range
    count = exponent(x.head * 2.0**0.5)
    return count + where(is_small, -64.0, 2.0), x.scaled(powtwo(-count)) - 1


def joined(count: Scalar, f: Real) -> Real:
    """log(2**count (1 + f))."""
    return f.like(count).times_plus(LN2, _near_one(f))


def _near_one(f: Real) -> Real:
    s = f / (f + 2)
    return s * _LOG_RATIO(s * s)


def approximate_log(x: Real) -> Real:
    return joined(*split(x))


def approximate_log1p(x: Real) -> Real:
    count, f = split(x + 1)
    return joined(count, f.unless(count == 0, x))


def _approximate_log2(x: Real) -> Real:
    count, f = split(x)
    return _near_one(f).times_plus(LOG2_E, count)


def _approximate_arcsinh(x: Real) -> Real:
    square = x * x
    return _log1p_or_doubled(x + square / ((square + 1).sqrt() + 1), x)


def _approximate_arccosh(x: Real) -> Estimate:
    excess = x - 1
    return Estimate(_log1p_or_doubled(excess + (excess * (excess + 2)).sqrt(), x), 2.0**-530)


def _log1p_or_doubled(operand: Real, x: Real) -> Real:
    is_vast = x.head > _VAST
    return x.like(where(is_vast, 1.0, 0.0)).times_plus(LN2, approximate_log1p(operand.unless(is_vast, x)))


def _approximate_arctanh(x: Real) -> Real:
    return approximate_log1p(x.scaled(2.0) / (1 - x)).scaled(0.5)


LOGARITHM = Function(arb.log, approximate_log)
_LOGARITHM_2 = Function(lambda x: x.log_base(2), _approximate_log2)
_LOGARITHM_10 = Function(lambda x: x.log_base(10), lambda x: approximate_log(x) * _LOG10_E)


def _from_pole(tier: Tier, result: Rounded, room: Scalar, slope: float = 1.0) -> Local:
    """A logarithm of `room`, times `slope`."""
    return finished(
        tier,
        result,
        lambda dx: tier.times(pole_spread(tier, room, dx), slope),
        Case(negation(room > 0), NAN),
        Case(room == 0, -INF),
        Case(room == INF, INF),
        rooms=(abs(room),),
    )


def _log(logarithm: Function, slope: float, tier: Tier, x: Number) -> Local:
    is_one = (tier.head(x) == 1) & (tier.tail(x) == 0)
    return _from_pole(tier, with_cases(tier, logarithm(tier, x), Case(is_one, 0.0)), tier.head(x), slope)


def _log1p(tier: Tier, x: Number) -> Local:
    result = keeping_zero(tier, Function(arb.log1p, approximate_log1p)(tier, x), x)
    return _from_pole(tier, result, past(tier, x, -1.0))


def _arcsinh(tier: Tier, x: Number) -> Local:
    head = tier.head(x)
    result = with_cases(tier, Function(arb.asinh, _approximate_arcsinh)(tier, x), Case(head == 0, 0.0))

    def spread(dx: Scalar) -> Scalar:
        least = nearest_zero(head, dx)
        return tier.over(dx, where(least > _VAST, least, sqrt(1 + least * least)))

    return finished(tier, result, spread, Case(head == INF, INF), Case(is_nan(head), NAN), rooms=(head,))


def _arccosh(tier: Tier, x: Number) -> Local:
    room = past(tier, x, 1.0)
    result = with_cases(tier, Function(arb.acosh, _approximate_arccosh)(tier, x), Case(room == 0, 0.0))

    def spread(dx: Scalar) -> Scalar:
        left = room - dx * MARGIN
        return where(left > 0, tier.over(dx, where(left > _VAST, left, sqrt(left * (left + 2)))), INF)

    outside = Case((room < 0) | is_nan(room), NAN)
    return finished(tier, result, spread, outside, Case(room == INF, INF), rooms=(abs(room),))


def _arctanh(tier: Tier, x: Number) -> Local:
    room = -past(tier, x, 1.0)
    result = with_cases(
        tier, Function(arb.atanh, _approximate_arctanh)(tier, x), Case(tier.head(x) == 0, 0.0)
    )
    return finished(
        tier,
        result,
        lambda dx: tier.over(pole_spread(tier, room, dx), 2 - smaller(room, 1.0)),
        Case(negation(room > 0), NAN),
        Case(room == 0, INF),
        rooms=(abs(room),),
    )


_SOFT_EXCESS = Function(
    lambda gap: (-gap).exp().log1p(), lambda gap: approximate_log1p(approximate_exp(-gap))
)


def _logaddexp(tier: Tier, a: Number, b: Number) -> Local:
    """The larger operand, plus log1p(exp(-gap))."""
    difference, gap_error = tier.add(a, tier.negate(b))
    is_second, gap = tier.head(difference) < 0, abs(tier.head(difference))
    is_far = gap > SATURATION
    excess = with_cases(tier, _SOFT_EXCESS(tier, magnitude(tier, difference)), Case(is_far, 0.0))
    excess_size = size_of(tier, excess)
    value, own_error = tier.add(tier.select(is_second, b, a), excess[0])
    own_error = own_error + excess[1] + where(is_far, 0.0, 2 * excess_size * gap_error)

    def spread(da: Scalar, db: Scalar) -> Scalar:
        """The two slopes sum to 1, and that of the smaller operand is below exp(-gap)."""
        upper, lower = where(is_second, db, da), where(is_second, da, db)
        weight = smaller(exp_above(tier, -nearest_zero(gap, lower)), 1.0)
        return upper + tier.times(weight, larger(lower - upper, 0.0))

    # The two terms may cancel, so the allowance is on each. The second also suffers the rounding of the gap.
    scale = abs(tier.head(value)) + abs(tier.head(excess[0])) * (1 + smaller(gap, SATURATION) * 0.125)
    first, second = tier.head(a), tier.head(b)
    return finished(
        tier,
        (value, own_error),
        spread,
        Case((first == -INF) & (second == -INF), -INF),
        Case((first == INF) | (second == INF), INF),
        Case(is_nan(first) | is_nan(second), NAN),
        rooms=(INF, INF),
        scale=scale,
    )


LOG = within_four_ulp("log", partial(_log, LOGARITHM, 1.0), 1)
LOG2 = within_four_ulp("log2", partial(_log, _LOGARITHM_2, LOG2_E.head), 1)
LOG10 = within_four_ulp("log10", partial(_log, _LOGARITHM_10, _LOG10_E.head), 1)
LOG1P = within_four_ulp("log1p", _log1p, 1)
ARCSINH = within_four_ulp("arcsinh", odd(_arcsinh), 1)
ARCCOSH = within_four_ulp("arccosh", _arccosh, 1)
ARCTANH = within_four_ulp("arctanh", odd(_arctanh), 1)
LOGADDEXP = within_four_ulp("logaddexp", _logaddexp, 2)
