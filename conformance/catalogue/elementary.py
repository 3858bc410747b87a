"""Roots, exponentials, logarithms, trigonometric and special functions."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from conformance.catalogue import shortcuts
from conformance.catalogue.landmarks import EDGES, GAMMA, TAILS
from conformance.catalogue.shortcuts import (
    ABSOLUTE_NEAR_ZERO,
    FLUSHED_INTERMEDIATE,
    INFINITY_TIMES_ZERO,
    NO_LIMITS,
    cancels_near_zero,
    exact_at,
    from_output,
    function,
    nan_at,
    of_one,
    slope_variant,
    value_variant,
    within,
)
from conformance.causes import OVERFLOW, Cause
from conformance.declarations import Definition, Variant
from conformance.references.ball import (
    Ball,
    as_ball,
    constant,
    is_nan,
    loosen,
    maximum,
    rsqrt,
    settled,
    square,
    to_integer,
    where,
    with_slopes,
)
from conformance.references.formats import Array
from conformance.references.functions import cos, ln2, log, pi, sin
from conformance.references.operators import elementary
from conformance.references.operators.elementary import FUNCTION_ROUNDINGS
from conformance.references.operators.tails import INF, saturated, working_format
from conformance.signatures import Draw, Signature

_POSITIVE, _WITHIN_ONE = of_one("from_zero"), of_one("within_one")
_THROUGH_ZERO = (FLUSHED_INTERMEDIATE, ABSOLUTE_NEAR_ZERO)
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


ROUNDED_EXPONENT = Cause(
    "rounded-exponent",
    "lossy",
    "The result is exp of a rounded expression, such as x ln 2 for exp2, so the error grows with its size.",
    "Split the exponent into an exact part and a small rest, or compute it in a wider dtype.",
)


def _rounded_exponent(exponent: Callable[[Ball], Ball], roundings: int) -> Variant:
    """An absolute error in an exponent is a relative one in the result."""

    def formula(result: Ball, x: Ball) -> Ball:
        size = abs(exponent(x))
        return loosen(result, result * where(size < INF, size, 0) * roundings)

    return value_variant(ROUNDED_EXPONENT, formula)


def _exp2_through_exp(x: Ball) -> Ball:
    return elementary.exp(saturated(x, lambda exponent: exponent * 1.5, for_slope=True) * ln2())


def _exp2_rewritten(x: Ball) -> Ball:
    value = _exp2_through_exp(x)
    return with_slopes(value, (x, value * ln2()))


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
    (_rounded_exponent(lambda x: log(abs(x)) / 3, 1),),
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
    elementary.log2, ("powers_of_two", *EDGES), cases=_POSITIVE, invariants=(exact_at(_whole_log2),)
)
LOG10 = function(
    elementary.log10,
    ("powers_of_ten", *EDGES),
    (slope_variant(OVERFLOW, lambda y, x: 1 / (x * settled(log(as_ball(10))))),),
    cases=_POSITIVE,
    invariants=(exact_at(_whole_log10),),
)
LOG1P = function(
    elementary.log1p,
    EDGES,
    (cancels_near_zero(shortcuts.LOG_OF_ONE_PLUS, lambda y, x: log(1 + x)),),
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


def _within_a_turn(arguments: Any) -> Any:
    x = arguments["x"]
    return {"x": np.asarray(np.clip(x.astype(np.float64), -0.75, 0.75)).astype(x.dtype)}


_REDUCTION = Variant(_SHORT_PI, rewrite=_short_reduction, vague=True, control=_within_a_turn)
SIN = function(elementary.sin, ("quarter_turns",), (_REDUCTION, ABSOLUTE_NEAR_ZERO), invariants=_SIGNED_UNIT)
COS = function(elementary.cos, ("quarter_turns",), (_REDUCTION,), invariants=_SIGNED_UNIT)
TAN = function(elementary.tan, ("quarter_turns",), (_REDUCTION,))

ONE_MINUS_SQUARE = Cause(
    "one-minus-square",
    "lossy",
    "1 - x² is formed from a rounded square, which cancels near ±1.",
    "Use (1 - x)(1 + x).",
)
SQUARE_OUT_OF_RANGE = Cause(
    "square-out-of-range",
    "lossy",
    "The textbook derivative squares x, which overflows or underflows although the gradient does not.",
    "Use hypot, or scale the argument first.",
)


def _textbook_angle(x: Ball, y: Ball) -> Ball:
    squares = square(x) + square(y)
    return with_slopes(elementary.arctan2(x, y), (x, y * (1 / squares)), (y, -x * (1 / squares)))


def _pairs(second: str) -> Callable[[Draw], Signature]:
    def cases(draw: Draw) -> Signature:
        shape = draw.vectorised()
        other = draw.thinned(shape) if draw.size == "tiny" else shape
        return draw.signature({"x": draw.operand(shape), "y": draw.operand(other, second)})

    return cases


ARCSIN = function(
    elementary.arcsin,
    EDGES,
    (*_THROUGH_ZERO, slope_variant(ONE_MINUS_SQUARE, lambda y, x: rsqrt(1 - square(x)))),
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
    cases=_pairs("partner"),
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


def _hyperbolic(slope: Callable[[Ball], Ball]) -> tuple[Variant, ...]:
    return (
        value_variant(_HALF_OVERFLOWS, _halved_late, shows_as_nan=True),
        slope_variant(_HALF_OVERFLOWS, lambda y, x: _halved_late(slope(x), x), shows_as_nan=True),
        _rounded_exponent(lambda x: x, 1),
        slope_variant(ROUNDED_EXPONENT, lambda y, x: loosen(slope(x), slope(x) * where(abs(x) < INF, x, 0))),
    )


SINH = function(elementary.sinh, TAILS, (*_THROUGH_ZERO, *_hyperbolic(elementary.cosh)))
COSH = function(elementary.cosh, TAILS, _hyperbolic(elementary.sinh), invariants=(within(1, math.inf),))
TANH = function(
    elementary.tanh,
    TAILS,
    (
        *_THROUGH_ZERO,
        from_output(lambda y, x: 1 - square(y)),
        shortcuts.unguarded(lambda x: 2 * x, lambda y: y * math.nan),
    ),
    invariants=_SIGNED_UNIT,
)
ARCSINH = function(
    elementary.arcsinh,
    (),
    (*_THROUGH_ZERO, slope_variant(SQUARE_OUT_OF_RANGE, lambda y, x: rsqrt(square(x) + 1))),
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
    (*_THROUGH_ZERO, slope_variant(ONE_MINUS_SQUARE, lambda y, x: 1 / (1 - square(x)))),
    cases=_WITHIN_ONE,
)

ROUNDED_PHASE = Cause(
    "rounded-phase",
    "lossy",
    "π x is rounded before its sine is taken, which loses the phase of a large x and the zeros at integers.",
    "Take the nearest integer off x before multiplying by π.",
)


def _quotient_rule(result: Ball, x: Ball) -> Ball:
    phase = pi() * x
    return where(x.equals(0), 0, (phase * cos(phase) - sin(phase)) * (1 / (phase * x)))


SINC = function(
    elementary.sinc,
    ("whole_numbers", "half_integers"),
    (
        Variant(ROUNDED_PHASE, {"_sinpi": lambda x: sin(pi() * x), "_cospi": lambda x: cos(pi() * x)}),
        slope_variant(
            Cause(
                "quotient-rule-cancels",
                "lossy",
                "The two terms of the quotient rule cancel near zero, which leaves their rounding errors.",
                "Use the series -π² x / 3 + ... for small x.",
            ),
            _quotient_rule,
        ),
        *NO_LIMITS,
    ),
    signed_zeros=False,
    invariants=(within(-1, 1),),
)
ERF = function(elementary.erf, TAILS[:2], _THROUGH_ZERO, invariants=_SIGNED_UNIT)
ERFC = function(
    elementary.erfc,
    TAILS[:2],
    (
        _rounded_exponent(lambda x: square(maximum(x, 0)), 1),
        shortcuts.cancels_far_out(
            Cause("one-minus-erf", "wrong", "erfc is computed as 1 - erf, which cancels in the tail."),
            lambda y, x: 1 - elementary.erf(x),
        ),
    ),
    invariants=(within(0, 2),),
)


def _through_square(definition: Definition) -> Definition:
    """Rounding x² moves x by half a rounding."""
    return lambda x: definition(loosen(x, where(abs(x) < 1, x * 0.5, 0)))


ERFINV = function(
    elementary.erfinv,
    EDGES,
    (*_THROUGH_ZERO, Variant(ONE_MINUS_SQUARE, rewrite=_through_square)),
    cases=_WITHIN_ONE,
)
NDTR = function(
    elementary.ndtr,
    TAILS[:2],
    (Variant(shortcuts.ONE_PLUS_ERF, {"_cdf": shortcuts.cdf_through_erf}),),
    invariants=(within(0, 1),),
)

ABSOLUTE_NEAR_ROOT = Cause(
    "absolute-accuracy-near-a-root",
    "lossy",
    "Terms of ordinary size cancel where the function crosses zero, so the error is small only beside them.",
    "Expand around the root, or compute in a wider dtype.",
)
LOGIT = function(
    elementary.logit,
    ("around_half", *EDGES),
    (value_variant(ABSOLUTE_NEAR_ROOT, lambda y, x: log(x / (1 - x))),),
    cases=of_one("zero_to_one"),
)


def _flat_at_zero(x: Ball, y: Ball) -> Ball:
    return where(x.equals(0), 0, elementary.xlogy(x, y))


XLOGY = function(
    elementary.xlogy,
    ("axes_and_horizons", "inside_one", "beyond_domains"),
    (
        Variant(
            Cause(
                "zero-factor-masks-all",
                "wrong",
                "Where x is 0 the result is a constant 0, which drops a NaN in y and the slope log y.",
                "Mask only the product's value, and only where y is not NaN.",
            ),
            rewrite=lambda definition: _flat_at_zero,
        ),
        Variant(OVERFLOW, {"_share": lambda g, x, y: g * x / y}, only_gradient=True, shows_as_nan=True),
        nan_at(
            lambda x, y, **_: where(is_nan(y), 0, x.equals(0) * abs(log(y)).equals(INF)), INFINITY_TIMES_ZERO
        ),
    ),
    cases=_pairs("from_zero"),
    differentiable=("x", "y"),
    signed_zeros=False,
)

_SHIFT = 10  # Stirling's series serves from about here, and Lanczos's sum has terms of that size


def _shifted(of: Callable[[Ball], Ball]) -> Variant:
    """The function at a larger argument, less what the shift or the reflection added."""
    return value_variant(ABSOLUTE_NEAR_ROOT, lambda y, x: loosen(y, FUNCTION_ROUNDINGS * of(abs(x) + _SHIFT)))


def _reflected(of: Callable[[Ball], Ball]) -> Variant:
    def rewrite(definition: Definition) -> Definition:
        def rewritten(x: Ball) -> Ball:
            is_reflected = where(x < 0, where(to_integer(x, "even").equals(x), 0, 1), 0)
            result = definition(loosen(x, where(is_reflected, 2 * x, 0)))
            return loosen(result, FUNCTION_ROUNDINGS * of(abs(x) + _SHIFT))

        return rewritten

    return Variant(ROUNDED_PHASE, rewrite=rewrite)


GAMMALN = function(
    elementary.gammaln,
    GAMMA,
    (
        _shifted(elementary.gammaln),
        _reflected(elementary.gammaln),
        value_variant(
            Cause(
                "gammaln-of-minus-infinity",
                "convention",
                "At -inf, where there is no limit, the result is -inf; C's is +inf.",
            ),
            lambda y, x: where(x.equals(-INF), x, y),
            shows_as_nan=True,
            combines=True,
        ),
    ),
    signed_zeros=False,
)
DIGAMMA = function(
    elementary.digamma,
    GAMMA,
    (
        _shifted(elementary.digamma),
        _reflected(elementary.digamma),
        nan_at(
            lambda x: x.equals(0),
            Cause(
                "pole-gives-nan", "convention", "At ±0 the result is NaN, where the one-sided limit is ∓inf."
            ),
        ),
    ),
)
