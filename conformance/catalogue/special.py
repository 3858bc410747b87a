"""Special functions: sinc, the error function and its kin, logit, xlogy and the gamma function."""

from collections.abc import Callable
from functools import partial

import numpy as np

from conformance.catalogue import rewrites, shortcuts
from conformance.catalogue.landmarks import EDGES, GAMMA, TAILS
from conformance.catalogue.pointwise import function, of_one, of_two, within
from conformance.catalogue.rewrites import nan_at, slope_variant, value_variant
from conformance.catalogue.shortcuts import (
    INFINITY_TIMES_ZERO,
    NO_LIMITS,
    ONE_MINUS_SQUARE,
    THROUGH_ZERO,
    rounded_exponent,
)
from conformance.causes import Cause
from conformance.declarations import Definition, Variant
from conformance.references.ball import (
    Ball,
    constant,
    differentiated_as,
    is_nan,
    loosen,
    maximum,
    square,
    to_integer,
    where,
    with_slopes,
)
from conformance.references.functions import cos, log, pi, sin
from conformance.references.operators import elementary
from conformance.references.operators.elementary import FUNCTION_ROUNDINGS, GAMMA_SHIFT, Function
from conformance.references.operators.specials import INF
from conformance.references.operators.tails import working_format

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
ERF = function(elementary.erf, TAILS[:2], THROUGH_ZERO, invariants=(within(-1, 1),))
ERFC = function(
    elementary.erfc,
    TAILS[:2],
    (
        rounded_exponent(lambda x: square(maximum(x, 0)), 1),
        shortcuts.cancels_far_out(
            Cause(
                "one-minus-erf",
                "wrong",
                "erfc is computed as 1 - erf, which cancels in the tail.",
                "Call erfc itself.",
            ),
            lambda y, x: 1 - elementary.erf(x),
        ),
    ),
    invariants=(within(0, 2),),
)


def _through_square(x: Ball) -> Ball:
    """Rounding x² moves x by half a rounding."""
    return elementary.erfinv(loosen(x, where(abs(x) < 1, x * 0.5, 0)))


ERFINV = function(
    elementary.erfinv,
    EDGES,
    (
        Variant(ONE_MINUS_SQUARE, rewrite=lambda definition: _through_square),
        shortcuts.overreaching_log1p(lambda x: -square(x), lambda y, x: _through_square(x)),
        *THROUGH_ZERO,
    ),
    cases=of_one("within_one"),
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


_COTANGENT_FIRST = Cause(
    "cotangent-meets-one-operand",
    "lossy",
    "The cotangent is combined with one operand before the other, and that intermediate leaves the range.",
    "Form the slope first.",
)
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
        Variant(_COTANGENT_FIRST, {"_share": lambda g, x, y: g * x / y}, only_gradient=True),
        Variant(_COTANGENT_FIRST, {"_share": lambda g, x, y: g / y * x}, only_gradient=True),
        nan_at(
            lambda x, y, **_: where(is_nan(y), 0, x.equals(0) * abs(log(y)).equals(INF)), INFINITY_TIMES_ZERO
        ),
    ),
    cases=of_two("from_zero"),
    differentiable=("x", "y"),
    signed_zeros=False,
)


def _shifted(of: Function) -> Variant:
    """The function at a larger argument, less what the shift or the reflection added."""
    return value_variant(
        ABSOLUTE_NEAR_ROOT, lambda y, x: loosen(y, FUNCTION_ROUNDINGS * of(abs(x) + GAMMA_SHIFT))
    )


def _is_reflected(x: Ball) -> Ball:
    return where(x < 0, where(to_integer(x, "even").equals(x), 0, 1), 0)


def _with_rounded_phase(of: Function, x: Ball) -> Ball:
    """The reflection formula takes the sine of π x, in which both π and the product round."""
    result = of(loosen(x, where(_is_reflected(x), 2 * x, 0)))
    return loosen(result, FUNCTION_ROUNDINGS * of(abs(x) + GAMMA_SHIFT))


def _reflected(of: Function) -> Variant:
    return Variant(ROUNDED_PHASE, rewrite=lambda definition: partial(_with_rounded_phase, of))


def _digamma_with(slack: Function) -> Callable[[Definition], Definition]:
    """Its slope may be off by this many roundings more."""

    def rewritten(x: Ball) -> Ball:
        result = _with_rounded_phase(elementary.digamma, x)
        return differentiated_as(result, result + with_slopes(x, (x, loosen(constant(0.0), slack(x)))))

    return lambda definition: rewritten


def _omitted_term(x: Ball) -> Ball:
    """Of the asymptotic series after six shifts, 1 / (30 z⁹) is the first that single precision can spare."""
    z = where(x < 0.5, 1 - x, x) + 6
    return square(square(square(1 / z))) / z / 30 / constant(working_format(x).unit)


_SHORT_SERIES = Variant(
    Cause(
        "series-cut-short",
        "wrong",
        "An asymptotic series stops where float32 needs no more, so small arguments get about ten digits.",
        "Shift the argument further, or take more terms.",
    ),
    rewrite=_digamma_with(_omitted_term),
    only_gradient=True,
    **rewrites.harmless_on(lambda x: abs(x) + 100),
)
_NOT_REFLECTED = Variant(
    Cause(
        "negative-argument-not-reflected",
        "wrong",
        "A method that suits positive arguments is used on negative ones, where it gives other numbers.",
        "Use the reflection formula for x < 0.",
    ),
    rewrite=_digamma_with(lambda x: where(x < 0, INF, 0)),
    only_gradient=True,
    **rewrites.harmless_on(np.abs),
)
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
                "Use where(isinf(x), inf, gammaln(x)).",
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
        _SHORT_SERIES,
        _NOT_REFLECTED,
        NO_LIMITS[1],
        nan_at(
            lambda x: x.equals(0),
            Cause(
                "pole-gives-nan",
                "convention",
                "At ±0 the result is NaN, where the one-sided limit is ∓inf.",
                "Use where(x == 0, -1 / x, digamma(x)).",
            ),
        ),
    ),
)
