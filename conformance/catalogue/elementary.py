"""Roots, exponentials, logarithms, trigonometric and hyperbolic functions."""

import math
from collections.abc import Callable

import numpy as np

from conformance.catalogue import rewrites, shortcuts
from conformance.catalogue.landmarks import EDGES, TAILS
from conformance.catalogue.pointwise import exact_at, function, of_one, of_two, within
from conformance.catalogue.rewrites import slope_variant, value_variant
from conformance.catalogue.shortcuts import (
    ABSOLUTE_NEAR_ZERO,
    FLUSHED_INTERMEDIATE,
    ONE_MINUS_SQUARE,
    ROUNDED_EXPONENT,
    THROUGH_ZERO,
    cancels_near_zero,
    from_output,
    rounded_exponent,
)
from conformance.causes import OVERFLOW, UNDERFLOW, Cause
from conformance.declarations import Definition, Variant
from conformance.references.ball import (
    Ball,
    as_ball,
    constant,
    loosen,
    rsqrt,
    settled,
    square,
    where,
    with_slopes,
)
from conformance.references.formats import Array
from conformance.references.functions import ln2, log
from conformance.references.operators import elementary
from conformance.references.operators.elementary import Function
from conformance.references.operators.specials import INF
from conformance.references.operators.tails import saturated, working_format

_POSITIVE, _WITHIN_ONE = of_one("from_zero"), of_one("within_one")
_WITH_BYTES = ("uint8", "int32")
_SIGNED_UNIT = (within(-1, 1),)


def _whole_root(degree: int) -> Callable[[Array], Array]:
    def root(x: Array) -> Array:
        whole = np.rint(abs(x) ** (1 / degree))
        return np.where((whole**degree == abs(x)) & (abs(x) < 2**53), np.copysign(whole, x), np.nan)

    return root


def _whole_log2(x: Array) -> Array:
    digits, exponents = np.frexp(x)
    return np.where(digits == 0.5, exponents - 1, np.nan)


def _whole_log10(x: Array) -> Array:
    powers = np.array([float(10**exponent) for exponent in range(23)])
    exponents = np.searchsorted(powers[:-1], x)
    return np.where(powers[exponents] == x, exponents, np.nan)


def _whole_exp2(x: Array) -> Array:
    return np.where((x == np.rint(x)) & (abs(x) < 1023), np.ldexp(1.0, x.astype(np.int32)), np.nan)


def _exp2_through_exp(x: Ball) -> Ball:
    return elementary.exp(saturated(x, lambda exponent: exponent * 1.5, for_slope=True) * ln2())


def _exp2_rewritten(x: Ball) -> Ball:
    value = _exp2_through_exp(x)
    return with_slopes(value, (x, value * ln2()))


def _scaled_argument(base: int, cause: Cause) -> Variant:
    """The textbook slope multiplies x by ln(base) first, which may leave the range."""
    return slope_variant(cause, lambda y, x: 1 / (x * settled(log(as_ball(base)))))


SQRT = function(
    elementary.sqrt,
    ("perfect_powers", *EDGES),
    cases=_POSITIVE,
    integers=_WITH_BYTES,
    invariants=(exact_at(_whole_root(2)),),
)
RSQRT = function(elementary.rsqrt, ("powers_of_two", *EDGES), cases=_POSITIVE)
CBRT = function(
    elementary.cbrt,
    ("perfect_powers", "domain_edges"),
    (rounded_exponent(lambda x: log(abs(x)) / 3, 1),),
    invariants=(exact_at(_whole_root(3)),),
)
EXP = function(elementary.exp, TAILS, integers=_WITH_BYTES)
EXP2 = function(
    elementary.exp2,
    ("right_tail", "left_tail", "far_tails", "exponent_limits", "whole_numbers"),
    (Variant(ROUNDED_EXPONENT, rewrite=lambda definition: _exp2_rewritten),),
    invariants=(exact_at(_whole_exp2),),
)
EXPM1 = function(
    elementary.expm1,
    TAILS,
    (
        FLUSHED_INTERMEDIATE,
        from_output(lambda y, x: y + 1),
        cancels_near_zero(shortcuts.EXP_MINUS_ONE, lambda y, x: elementary.exp(x) - 1),
    ),
    invariants=(within(-1, math.inf),),
)
LOG = function(elementary.log, EDGES, cases=_POSITIVE, integers=_WITH_BYTES)
LOG2 = function(
    elementary.log2,
    ("powers_of_two", *EDGES),
    (_scaled_argument(2, UNDERFLOW),),
    cases=_POSITIVE,
    invariants=(exact_at(_whole_log2),),
)
LOG10 = function(
    elementary.log10,
    ("powers_of_ten", *EDGES),
    (_scaled_argument(10, OVERFLOW),),
    cases=_POSITIVE,
    invariants=(exact_at(_whole_log10),),
)
LOG1P = function(
    elementary.log1p,
    EDGES,
    (
        shortcuts.overreaching_log1p(lambda x: x),
        cancels_near_zero(shortcuts.LOG_OF_ONE_PLUS, lambda y, x: log(1 + x)),
    ),
    cases=of_one("from_minus_one"),
)

_SHORT_PI = Cause(
    "short-argument-reduction",
    "wrong",
    "Multiples of π are taken off with too few digits, so the error grows with the argument.",
    "Reduce the argument with more digits of π, or in a wider dtype.",
)


def _short_reduction(definition: Definition) -> Definition:
    return lambda x: definition(loosen(x, where(abs(x) < INF, x, 0)))


_REDUCTION = Variant(
    _SHORT_PI, rewrite=_short_reduction, **rewrites.harmless_on(lambda x: np.clip(x, -0.75, 0.75))
)
SIN = function(elementary.sin, ("quarter_turns",), (_REDUCTION, ABSOLUTE_NEAR_ZERO), invariants=_SIGNED_UNIT)
COS = function(elementary.cos, ("quarter_turns",), (_REDUCTION,), invariants=_SIGNED_UNIT)
TAN = function(elementary.tan, ("quarter_turns",), (_REDUCTION,))

SQUARE_OUT_OF_RANGE = Cause(
    "square-out-of-range",
    "lossy",
    "The textbook derivative squares x, which overflows or underflows although the gradient does not.",
    "Use hypot, or scale the argument first.",
)


def _textbook_angle(x: Ball, y: Ball) -> Ball:
    squares = square(x) + square(y)
    return with_slopes(elementary.arctan2(x, y), (x, y * (1 / squares)), (y, -x * (1 / squares)))


ARCSIN = function(
    elementary.arcsin,
    EDGES,
    (*THROUGH_ZERO, slope_variant(ONE_MINUS_SQUARE, lambda y, x: rsqrt(1 - square(x)))),
    cases=_WITHIN_ONE,
)
ARCCOS = function(
    elementary.arccos,
    EDGES,
    (slope_variant(ONE_MINUS_SQUARE, lambda y, x: -rsqrt(1 - square(x))),),
    cases=_WITHIN_ONE,
)
ARCTAN = function(
    elementary.arctan,
    ("inside_one", "outside_one"),
    (FLUSHED_INTERMEDIATE, slope_variant(SQUARE_OUT_OF_RANGE, lambda y, x: 1 / (1 + square(x)))),
)
ARCTAN2 = function(
    elementary.arctan2,
    ("axes_and_horizons",),
    (Variant(SQUARE_OUT_OF_RANGE, rewrite=lambda definition: _textbook_angle, only_gradient=True),),
    cases=of_two("partner"),
    differentiable=("x", "y"),
)

_HALF_OVERFLOWS = Cause(
    "overflow-before-halving",
    "lossy",
    "exp(|x|) overflows before it is halved, so the largest finite results come out infinite.",
    "Compute exp(|x| / 2), halve it, and multiply by it again.",
)


def _halved_late(result: Ball, x: Ball) -> Ball:
    """That far out the other exponential is nothing. Doubling the result gives the one that is left."""
    edge = math.log(working_format(x).largest) - 1
    return where(abs(x) > constant(edge), result * 2 / 2, result)


def _hyperbolic(slope: Function) -> tuple[Variant, ...]:
    return (
        value_variant(_HALF_OVERFLOWS, _halved_late, shows_as_nan=True),
        slope_variant(_HALF_OVERFLOWS, lambda y, x: _halved_late(slope(x), x), shows_as_nan=True),
        rounded_exponent(lambda x: x, 1),
        slope_variant(ROUNDED_EXPONENT, lambda y, x: loosen(slope(x), slope(x) * where(abs(x) < INF, x, 0))),
    )


SINH = function(elementary.sinh, TAILS, (*THROUGH_ZERO, *_hyperbolic(elementary.cosh)))
COSH = function(elementary.cosh, TAILS, _hyperbolic(elementary.sinh), invariants=(within(1, math.inf),))
TANH = function(
    elementary.tanh,
    TAILS,
    (
        *THROUGH_ZERO,
        from_output(lambda y, x: 1 - square(y)),
        shortcuts.unguarded(lambda x: 2 * x, lambda y: y * math.nan),
    ),
    invariants=_SIGNED_UNIT,
)
ARCSINH = function(
    elementary.arcsinh,
    (),
    (*THROUGH_ZERO, slope_variant(SQUARE_OUT_OF_RANGE, lambda y, x: rsqrt(square(x) + 1))),
)
ARCCOSH = function(
    elementary.arccosh,
    EDGES,
    (
        slope_variant(SQUARE_OUT_OF_RANGE, lambda y, x: rsqrt((x - 1) * (x + 1))),
        slope_variant(ONE_MINUS_SQUARE, lambda y, x: rsqrt(square(x) - 1)),
    ),
    cases=of_one("from_one"),
)
ARCTANH = function(
    elementary.arctanh,
    EDGES,
    (
        shortcuts.overreaching_log1p(lambda x: -abs(x)),
        *THROUGH_ZERO,
        slope_variant(ONE_MINUS_SQUARE, lambda y, x: 1 / (1 - square(x))),
    ),
    cases=_WITHIN_ONE,
)
