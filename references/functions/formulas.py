"""What the formulas of all the functions are put together from."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial, reduce
from operator import add, or_
from typing import NamedTuple

from flint import arb, ctx

from conformance.references.exact import ArbTier, wide
from conformance.references.functions.real import Estimate, Real
from conformance.references.primitives import Local, Primitive
from conformance.references.scalar import INF, Condition, Scalar, Term, fma, smaller, to_arf, where
from conformance.references.tiers import Number, Rounded, Tier

NAN = math.nan

# 4 ulp, of at most two unit roundoffs each. It is the stated accuracy of the vector libraries that
# frameworks build on: SLEEF's 3.5 ulp functions, SVML's low-accuracy ones, and glibc's libmvec.
within_four_ulp = partial(Primitive, roundings=8)


class Function(NamedTuple):
    """Two ways to a function's value. Neither need be right at an infinity or outside the domain."""

    exact: Callable[..., arb]
    compiled: Callable[..., Real | Estimate]

    def __call__(self, tier: Tier, *operands: Number) -> Rounded:
        if isinstance(tier, ArbTier):
            return self._in_arb(tier, *operands)
        result = self.compiled(*(Real(tier, tier.head(x), tier.tail(x)) for x in operands))
        value, extra_error = result if isinstance(result, Estimate) else (result, 0.0)
        error = fma(abs(value.head), value.tolerance, extra_error + tier.tiny)
        return tier.number(value.head, value.tail), error

    def _in_arb(self, tier: ArbTier, *operands: Number) -> Rounded:
        if all(x.head.is_finite() for x in operands):
            with ctx.workprec(tier.precision):
                ball = self.exact(*(arb(x.exact) for x in operands))
                if ball.is_finite():
                    return wide(ball.mid()), to_arf(ball.rad())
        return wide(NAN), INF


class Case(NamedTuple):
    """Where a function's value is known exactly. Of two that apply, the later one counts."""

    applies: Condition
    value: Scalar


def with_cases(tier: Tier, result: Rounded, *cases: Case) -> Rounded:
    value, own_error = result
    for case in cases:
        value = tier.select(case.applies, tier.number(case.value), value)
    # The hasty tier counts on a floor under every step's error.
    return value, where(
        reduce(or_, (case.applies for case in cases)), 0.0 if tier.careful else tier.tiny, own_error
    )


def finished(
    tier: Tier,
    result: Rounded,
    spread: Callable[..., Scalar],
    *specials: Case,
    rooms: tuple[Scalar, ...],
    scale: Scalar = None,
) -> Local:
    """`spread` is asked only about finite widths that are not all zero. See `Local` for the rest."""

    def guarded(*widths: Scalar) -> Scalar:
        total = reduce(add, widths)
        if type(total) is not Term and not 0 < total < INF:
            return total
        return where(total == 0, 0.0, where(total < INF, spread(*widths), INF))

    special = reduce(or_, (case.applies for case in specials))
    if not tier.careful:
        return Local(result[0], guarded, where(special, INF, result[1]), special, rooms, scale)
    value, own_error = with_cases(tier, result, *specials)
    return Local(value, guarded, own_error, special, rooms, scale)


def negated_if(tier: Tier, condition: Condition, x: Number) -> Number:
    return tier.select(condition, tier.negate(x), x)


def magnitude(tier: Tier, x: Number) -> Number:
    return tier.absolute(x)


def odd(formula: Callable[[Tier, Number], Local]) -> Callable[[Tier, Number], Local]:
    """An odd function from its formula for x >= +0."""

    def on_both_sides(tier: Tier, x: Number) -> Local:
        local = formula(tier, magnitude(tier, x))
        return local._replace(value=negated_if(tier, tier.is_negative(x), local.value))

    return on_both_sides


def keeping_zero(tier: Tier, result: Rounded, x: Number) -> Rounded:
    """For a function that takes each signed zero to itself."""
    is_zero = tier.head(x) == 0
    value, own_error = with_cases(tier, result, Case(is_zero, 0.0))
    return tier.select(is_zero, x, value), own_error


def past(tier: Tier, x: Number, point: float) -> Scalar:
    """x - point, with the right sign however small it is."""
    return tier.head(tier.add(x, tier.number(-point))[0])


def distance_to_whole(tier: Tier, x: Number) -> Scalar:
    """NaN for an infinity."""
    above, below = (tier.add(each, tier.negate(tier.floor(each)))[0] for each in (x, tier.negate(x)))
    return smaller(tier.head(above), tier.head(below))  # the larger of them may be rounded


def size_of(tier: Tier, result: Rounded) -> Scalar:
    return abs(tier.head(result[0])) + result[1]
