"""The error function, its complement and its inverse."""

from __future__ import annotations

import math

from flint import arb

from conformance.references.functions.bounds import SATURATION, exp_above, nearest_zero, pole_spread
from conformance.references.functions.exponentials import approximate_exp
from conformance.references.functions.formulas import (
    NAN,
    Case,
    Function,
    finished,
    odd,
    past,
    size_of,
    with_cases,
    within_four_ulp,
)
from conformance.references.functions.logarithms import approximate_log1p
from conformance.references.functions.polynomials import Polynomial
from conformance.references.functions.real import Estimate, Real
from conformance.references.primitives import Local
from conformance.references.scalar import INF, Scalar, is_nan, negation, smaller, where
from conformance.references.tiers import Number, Rounded, Tier

_PEAK_SLOPE = 2 / math.sqrt(math.pi)
_SATURATED = math.sqrt(SATURATION)
_UNDERFLOWS = 27.0

# erf(x) = x P(x**2) below 1/2, and beyond that erfc is the smaller of the two: exp(-x**2) w Q(w).
# In w = 1 / (x + 4), one polynomial covers the whole half-line.
_SHIFT = 4.0
_ERF_RATIO = Polynomial(lambda square: square.sqrt().erf() / square.sqrt(), 0.0, 0.25)


def _erfc_ratio(w: arb) -> arb:
    x = 1 / w - _SHIFT
    return x.erfc() * (x * x).exp() / w


_ERFC_RATIO = Polynomial(_erfc_ratio, 1 / (_UNDERFLOWS + _SHIFT), 1 / _SHIFT, centre=0.14)


def _erfinv_ratio(depth: arb) -> arb:
    x = (-(-depth).expm1()).sqrt()
    return x.erfinv() / x


# erfinv(x) / x is smooth in the depth -log(1 - x**2), and grows as its root s (Giles, 2010).
_SHALLOW, _DEEPEST = 4.0, 39.0  # the last float64 below 1 has a depth of 36
_ERFINV_SHALLOW = Polynomial(_erfinv_ratio, 0.0, _SHALLOW, centre=_SHALLOW / 2)
_ERFINV_DEEP = Polynomial(lambda w: _erfinv_ratio(w**-2) * w, 0.16, 0.5, centre=0.33)  # in w = 1 / s


def _upper_tail(x: Real) -> Estimate:
    """erfc for x >= 0. The rounding of x**2 becomes a relative error."""
    x = x.unless(x.head > _UNDERFLOWS, _UNDERFLOWS)
    square, w = x * x, 1 / (x + _SHIFT)
    value = approximate_exp(-square) * (w * _ERFC_RATIO(w))
    return Estimate(value, 0.0 if x.is_double else value.head * square.head * 2.0**-52)


def _approximate_erf(x: Real) -> Real:
    return (1 - _upper_tail(x).value).unless(x.head < 0.5, x * _ERF_RATIO(x * x))


def _approximate_erfc(x: Real) -> Estimate:
    value, extra_error = _upper_tail(abs(x))
    return Estimate(value.unless(x.head < 0, 2 - value), extra_error)


def _approximate_erfinv(x: Real) -> Estimate:
    depth = approximate_log1p(x * x / ((1 - x) * (1 + x)))
    s = depth.sqrt()
    ratio = (s * _ERFINV_DEEP(1 / s)).unless(depth.head < _SHALLOW, _ERFINV_SHALLOW(depth))
    return Estimate(x * ratio, where(depth.head < _DEEPEST, 0.0, INF))


def _bell_integral(tier: Tier, result: Rounded, head: Scalar, low: float, high: float) -> Local:
    """A function that goes from `low` at -inf to `high` at inf, with the slope of ±erf."""

    def spread(dx: Scalar) -> Scalar:
        least = nearest_zero(abs(head), dx)
        return smaller(tier.times(dx, _PEAK_SLOPE * exp_above(tier, -least * least)), 2.0)

    limit = where(head < 0, low, high)
    result = with_cases(tier, result, Case(head == 0, (low + high) / 2), Case(abs(head) > _SATURATED, limit))
    return finished(
        tier, result, spread, Case(abs(head) == INF, limit), Case(is_nan(head), NAN), rooms=(INF,)
    )


def _erf(tier: Tier, x: Number) -> Local:
    return _bell_integral(tier, Function(arb.erf, _approximate_erf)(tier, x), tier.head(x), -1.0, 1.0)


def _erfc(tier: Tier, x: Number) -> Local:
    return _bell_integral(tier, Function(arb.erfc, _approximate_erfc)(tier, x), tier.head(x), 2.0, 0.0)


def _erfinv(tier: Tier, x: Number) -> Local:
    room = -past(tier, x, 1.0)
    result = with_cases(
        tier, Function(arb.erfinv, _approximate_erfinv)(tier, x), Case(tier.head(x) == 0, 0.0)
    )
    size = size_of(tier, result)

    def spread(dx: Scalar) -> Scalar:
        """The reciprocal of the slope is concave, and zero at 1. So the slope times the room only falls."""
        return tier.times(pole_spread(tier, room, dx), room * exp_above(tier, size * size) / _PEAK_SLOPE)

    outside = Case(negation(room > 0), NAN)
    return finished(tier, result, spread, outside, Case(room == 0, INF), rooms=(abs(room),))


ERF = within_four_ulp("erf", odd(_erf), 1)
ERFC = within_four_ulp("erfc", _erfc, 1)
ERFINV = within_four_ulp("erfinv", odd(_erfinv), 1)
