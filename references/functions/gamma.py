"""gammaln and its first two derivatives.

gammaln and digamma cross zero, where the usual formulas subtract terms that are not small. Cephes, which
SciPy and PyTorch use, promises there only an absolute error: its criterion is relative where the result
exceeds 1, and absolute below. So the allowance is on the result or 1, whichever is larger, and for
x < 0 also on the value at 1 - x, which the reflection formula subtracts.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from flint import arb

from conformance.references.functions.angles import approximate_cospi, approximate_sinpi
from conformance.references.functions.bounds import log_above, pole_spread
from conformance.references.functions.formulas import (
    NAN,
    Case,
    Function,
    distance_to_whole,
    finished,
    past,
    with_cases,
    within_four_ulp,
)
from conformance.references.functions.logarithms import approximate_log
from conformance.references.functions.polynomials import Polynomial
from conformance.references.functions.real import PI, Estimate, Real, constant
from conformance.references.primitives import MARGIN, Local
from conformance.references.scalar import INF, Condition, Scalar, is_nan, larger, where
from conformance.references.tiers import Number, Tier


def _exact_gammaln(x: arb) -> arb:
    return x.lgamma() if x > 0 else (arb.pi() / abs(x.sin_pi())).log() - (1 - x).lgamma()


def _exact_trigamma(x: arb) -> arb:
    return arb(2).zeta(x) if x > 0 else (arb.pi() / x.sin_pi()) ** 2 - arb(2).zeta(1 - x)


_STIRLING_FROM = 8.0
_HALF_LOG_TWO_PI = constant(lambda: (2 * arb.pi()).log() / 2)


def _stirling_fit(remainder: Callable[[arb], arb]) -> Polynomial:
    """What Stirling's series has past its first terms, as a polynomial in 1 / z**2."""
    return Polynomial(lambda square: remainder(square.rsqrt()), 0.0, _STIRLING_FROM**-2)


_GAMMALN_REST = _stirling_fit(lambda z: (z.lgamma() - (z - 0.5) * z.log() + z - (2 * arb.pi()).log() / 2) * z)
_DIGAMMA_REST = _stirling_fit(lambda z: (z.log() - z.digamma() - 0.5 / z) * z * z)
_TRIGAMMA_REST = _stirling_fit(lambda z: (_exact_trigamma(z) - 0.5 / (z * z)) * z)


class _Reduced(NamedTuple):
    """x is reflected to a positive v. If that is below 8, the recurrence takes it to z = v + 8."""

    z: Real
    is_reflected: Condition
    is_shifted: Condition
    pairs: list[Real]  # (v + k)(v + 7 - k) for k up to 3
    pair_sum: Real  # 2 v + 7, the sum of the two factors of each
    sine: Real  # of pi x
    doubt: Scalar  # infinite so near a pole that tails underflow


def _reduced(x: Real) -> _Reduced:
    is_reflected = x.head < 0
    v, sine = x.unless(is_reflected, 1 - x), approximate_sinpi(x)
    is_shifted, outer = v.head < _STIRLING_FROM, v * (v + 7)
    return _Reduced(
        v + where(is_shifted, _STIRLING_FROM, 0.0),
        is_reflected,
        is_shifted,
        [outer, outer + 6, outer + 10, outer + 12],
        v.scaled(2.0) + 7,
        sine,
        where(where(is_reflected, abs(sine.head), x.head) > 2.0**-900, 0.0, INF),
    )


def _sum(terms: list[Real], doubt: Scalar) -> Estimate:
    """Each term is within half the tolerance, but they may cancel."""
    mass = sum((abs(term.head) for term in terms), 0.0)
    return Estimate(sum(terms[1:], terms[0]), mass * (terms[0].tolerance / 2) + doubt)


def _approximate_gammaln(x: Real) -> Estimate:
    z, is_reflected, is_shifted, (a, b, c, d), _, sine, doubt = _reduced(x)
    w = 1 / z
    stirling = (z - 0.5).times_plus(
        approximate_log(z), w.times_plus(_GAMMALN_REST(w * w), _HALF_LOG_TWO_PI) - z
    )
    product = x.like(1.0).unless(is_shifted, (a * b) * (c * d))
    divisor = product.unless(is_reflected, abs(sine) / (product * PI))
    # Stirling's two largest terms cancel by less than half.
    return _sum([stirling.unless(is_reflected, -stirling), -approximate_log(divisor)], doubt)


def _approximate_digamma(x: Real) -> Estimate:
    z, is_reflected, is_shifted, (a, b, c, d), pair_sum, sine, doubt = _reduced(x)
    w, zero = 1 / z, x.like(0.0)
    stirling = approximate_log(z) - w * w.times_plus(_DIGAMMA_REST(w * w), 0.5)
    steps = pair_sum * ((a + b) / (a * b) + (c + d) / (c * d))
    cotangent = approximate_cospi(x) * PI / sine
    return _sum([stirling, zero.unless(is_shifted, -steps), zero.unless(is_reflected, -cotangent)], doubt)


def _approximate_trigamma(x: Real) -> Estimate:
    z, is_reflected, is_shifted, pairs, pair_sum, sine, doubt = _reduced(x)
    w, square = 1 / z, pair_sum * pair_sum
    stirling = w * (w.scaled(0.5) + _TRIGAMMA_REST(w * w))
    first, *others = (inverse * square.times_plus(inverse, -2.0) for inverse in (1 / pair for pair in pairs))
    value = stirling.unless(is_shifted, stirling + sum(others, first))
    cosecant = x.like(PI) / sine  # its square is at least six times the value
    return Estimate(value.unless(is_reflected, cosecant * cosecant - value), doubt)


def _room(tier: Tier, x: Number) -> Scalar:
    """The distance to the nearest pole. They are at zero and the negative integers."""
    head = tier.head(x)
    return where((head > 0) | (head == -INF), abs(head), distance_to_whole(tier, x))


def _gammaln(tier: Tier, x: Number) -> Local:
    head, room = tier.head(x), _room(tier, x)
    result = Function(_exact_gammaln, _approximate_gammaln)(tier, x)
    result = with_cases(tier, result, Case((past(tier, x, 1.0) == 0) | (past(tier, x, 2.0) == 0), 0.0))
    reflected = where(head < 0, -head * larger(log_above(1 + abs(head)) - 0.5, 0.0), 0.0)
    return finished(
        tier,
        result,
        lambda dx: pole_spread(tier, room, dx) + dx * log_above(2 + abs(head) + dx),  # by |digamma|
        Case((room == 0) | (room == INF), INF),
        Case(is_nan(head), NAN),
        rooms=(room,),
        scale=larger(abs(tier.head(result[0])), 1.0) + reflected,
    )


def _digamma(tier: Tier, x: Number) -> Local:
    head, room = tier.head(x), _room(tier, x)
    result = Function(arb.digamma, _approximate_digamma)(tier, x)

    def spread(dx: Scalar) -> Scalar:
        """trigamma is below 1/x + 1/x**2, and for x < 0 below 1/room**2 + 6."""
        left = abs(room - dx * MARGIN)
        return tier.times(pole_spread(tier, room, dx), where(head < 0, 6 * left, 1.0) + 1 / left)

    return finished(
        tier,
        result,
        spread,
        Case((room == 0) | (head == -INF) | is_nan(head), NAN),
        Case(head == 0, where(tier.is_negative(x), INF, -INF)),
        Case(head == INF, INF),
        rooms=(room,),
        scale=larger(abs(tier.head(result[0])), 1.0) + where(head < 0, log_above(1 + abs(head)), 0.0),
    )


def _trigamma(tier: Tier, x: Number) -> Local:
    head, room = tier.head(x), _room(tier, x)

    def spread(dx: Scalar) -> Scalar:
        """The slope is below 1/room**2 + 2/room**3."""
        left = abs(room - dx * MARGIN)
        return tier.times(pole_spread(tier, room, dx), (1 + 2 / left) / left)

    return finished(
        tier,
        Function(_exact_trigamma, _approximate_trigamma)(tier, x),
        spread,
        Case(room == 0, INF),
        Case(head == INF, 0.0),
        Case((head == -INF) | is_nan(head), NAN),
        rooms=(room,),
    )


GAMMALN = within_four_ulp("gammaln", _gammaln, 1)
DIGAMMA = within_four_ulp("digamma", _digamma, 1)
TRIGAMMA = within_four_ulp("trigamma", _trigamma, 1)
