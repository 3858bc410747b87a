"""exp and its relatives, the hyperbolic functions among them."""

from __future__ import annotations

import math

from flint import arb

from conformance.references.functions.bounds import SATURATION, exp_above, exp_spread, nearest_zero
from conformance.references.functions.formulas import (
    NAN,
    Case,
    Function,
    distance_to_whole,
    finished,
    keeping_zero,
    magnitude,
    odd,
    size_of,
    with_cases,
    within_four_ulp,
)
from conformance.references.functions.polynomials import Polynomial
from conformance.references.functions.real import LN2, LOG2_E, Estimate, Real
from conformance.references.primitives import Local
from conformance.references.scalar import INF, Scalar, is_nan, powtwo, rint, smaller, where
from conformance.references.tiers import Number, Rounded, Tier

# x = n ln 2 + r, with r exact to 3 u, and exp(r) = 1 + r P(r). No step cancels more than a bit or two,
# so each approximation here is within a quarter of the tolerance.
_EXPM1_RATIO = Polynomial(lambda r: r.expm1() / r, -0.35, 0.35)
_LARGEST = 709.0  # up to here n is at most 1023


def _split(x: Real) -> tuple[Scalar, Real]:
    """2**n and r."""
    count = rint(x.head * LOG2_E.head)
    return powtwo(count), x.reduced(count, LN2)


def _scaled_exp(power: Scalar, r: Real) -> Real:
    return r.times_plus(_EXPM1_RATIO(r), 1.0).scaled(power)


def approximate_exp(x: Real) -> Real:
    """Zero where it is below the tier's `tiny`, and infinite from a little short of overflow."""
    value = _scaled_exp(*_split(x)).unless(x.head < math.log(x.tier.tiny) - 2.0**-20, 0.0)
    return value.unless(x.head > _LARGEST, INF)


def _approximate_exp2(x: Real) -> Estimate:
    count = rint(x.head)
    value = _scaled_exp(powtwo(count), (x - count) * LN2).unless(x.head < math.log2(x.tier.tiny), 0.0)
    return Estimate(value, where(count < 1024, 0.0, INF))


def _moderate_expm1(x: Real) -> Real:
    power, r = _split(x)
    return (r * _EXPM1_RATIO(r)).times_plus(power, x.like(power) - 1)


def _approximate_expm1(x: Real) -> Real:
    return _moderate_expm1(x).unless(x.head < -100, -1.0).unless(x.head > _LARGEST, INF)


def _approximate_sinh(x: Real) -> Real:
    grown = _approximate_expm1(x)
    return (grown + grown / (grown + 1)).scaled(0.5)


def _approximate_cosh(x: Real) -> Real:
    grown = approximate_exp(x)
    return (grown + 1 / grown).scaled(0.5)


def _approximate_tanh(x: Real) -> Real:
    grown = _moderate_expm1(x.scaled(2.0))
    return (grown / (grown + 2)).unless(x.head > 50, 1.0)


def _growing(tier: Tier, result: Rounded, x: Scalar, slope: Scalar, rate: float = 1.0) -> Local:
    """A function whose slope is `rate * slope`, at most `rate * exp(rate * x)`, and grows no faster."""
    return finished(
        tier,
        result,
        lambda dx: exp_spread(tier, rate * x, slope, rate * dx if rate != 1 else dx),
        Case(rate * x > SATURATION, INF),
        Case(is_nan(x), NAN),
        rooms=(x - SATURATION / rate,),
    )


def _exp(tier: Tier, x: Number) -> Local:
    head = tier.head(x)
    result = Function(arb.exp, approximate_exp)(tier, x)
    result = with_cases(tier, result, Case(head == 0, 1.0), Case(head < -SATURATION, 0.0))
    return _growing(tier, result, head, size_of(tier, result))


def _exp2(tier: Tier, x: Number) -> Local:
    head = tier.head(x)
    value, own_error = Function(lambda x: 2**x, _approximate_exp2)(tier, x)
    if tier.careful:
        own_error = where((distance_to_whole(tier, x) == 0) & (abs(head) < 1023), 0.0, own_error)
    result = with_cases(tier, (value, own_error), Case(head * LN2.head < -SATURATION, 0.0))
    return _growing(tier, result, head, size_of(tier, result), LN2.head)


def _expm1(tier: Tier, x: Number) -> Local:
    head = tier.head(x)
    result = keeping_zero(tier, Function(arb.expm1, _approximate_expm1)(tier, x), x)
    return _growing(
        tier, with_cases(tier, result, Case(head < -SATURATION, -1.0)), head, exp_above(tier, head)
    )


def _sinh(tier: Tier, x: Number) -> Local:
    head = tier.head(x)
    result = with_cases(tier, Function(arb.sinh, _approximate_sinh)(tier, x), Case(head == 0, 0.0))
    size = size_of(tier, result)
    return _growing(tier, result, head, size + 1 / (1 + size))  # cosh x = sinh x + exp(-x)


def _cosh(tier: Tier, x: Number) -> Local:
    x = magnitude(tier, x)
    head = tier.head(x)
    result = with_cases(tier, Function(arb.cosh, _approximate_cosh)(tier, x), Case(head == 0, 1.0))
    local = _growing(tier, result, head, size_of(tier, result))
    # tanh is below both 1 and its argument.
    return local._replace(spread=lambda dx: tier.times(local.spread(dx), smaller(head + dx, 1.0)))


def _tanh(tier: Tier, x: Number) -> Local:
    head = tier.head(x)
    result = Function(arb.tanh, _approximate_tanh)(tier, x)
    result = with_cases(tier, result, Case(head == 0, 0.0), Case(2 * head > SATURATION, 1.0))

    def spread(dx: Scalar) -> Scalar:
        decay = smaller(exp_above(tier, -2 * nearest_zero(head, dx)), 1.0)
        return smaller(tier.times(dx, 4 * decay / ((1 + decay) * (1 + decay))), 2.0)

    return finished(tier, result, spread, Case(head == INF, 1.0), Case(is_nan(head), NAN), rooms=(head,))


EXP = within_four_ulp("exp", _exp, 1)
EXP2 = within_four_ulp("exp2", _exp2, 1)
EXPM1 = within_four_ulp("expm1", _expm1, 1)
SINH = within_four_ulp("sinh", odd(_sinh), 1)
COSH = within_four_ulp("cosh", _cosh, 1)
TANH = within_four_ulp("tanh", odd(_tanh), 1)
