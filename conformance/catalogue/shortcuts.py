"""The shortcuts that libraries take in elementary functions and activations."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from conformance import causes
from conformance.catalogue.rewrites import Formula, harmless_on, nan_at, slope_variant, value_variant
from conformance.causes import Cause
from conformance.declarations import Variant
from conformance.references.ball import (
    Ball,
    constant,
    doubt,
    loosen,
    settled,
    sqrt,
    where,
)
from conformance.references.functions import erf, tanh
from conformance.references.operators.elementary import FUNCTION_ROUNDINGS, Function
from conformance.references.operators.specials import INF
from conformance.references.operators.storage import stored_in
from conformance.references.operators.tails import stored_format, working_format

GRADIENT_FROM_OUTPUT = Cause(
    "gradient-from-output",
    "lossy",
    "The derivative is rebuilt from the rounded output, so it loses its digits where the output saturates.",
    "Compute the derivative from the input.",
)


def from_output(slope: Formula) -> Variant:
    """The forward pass has stored the result in the arrays' own format."""

    def formula(result: Ball, x: Ball, **params: Any) -> Ball:
        return slope(stored_in(stored_format(x), result), x=x, **params)

    return slope_variant(GRADIENT_FROM_OUTPUT, formula)


ONE_PLUS_ERF = Cause(
    "one-plus-erf",
    "lossy",
    "The normal distribution is taken from 1 + erf (or 1 + tanh), which cancels in the negative tail.",
    "Use erfc(-x / √2) / 2, or sigmoid(2u) for the tanh form.",
)


def cdf_through_erf(z: Ball) -> Ball:
    return (1 + erf(z * sqrt(0.5))) * 0.5


def logistic_through_tanh(z: Ball) -> Ball:
    return (1 + tanh(z * 0.5)) * 0.5


def slope_through(logistic: Function) -> Function:
    def slope(z: Ball) -> Ball:
        gate = logistic(z)
        return gate * (1 - gate)

    return slope


def cancels_near_zero(cause: Cause, formula: Formula) -> Variant:
    away = harmless_on(lambda x: np.where(abs(x) < 0.5, np.copysign(0.75, x) + x / 4, x))
    return value_variant(cause, formula, **away)


def cancels_far_out(cause: Cause, formula: Formula) -> Variant:
    return value_variant(cause, formula, **harmless_on(lambda x: np.clip(x, -1, 1)))


_BEYOND_INTERVAL = Cause(
    "log1p-approximation-overreaches",
    "wrong",
    "log1p loses digits between 1 - √2 and 1/√2 - 1, where an approximation for [1/√2, √2] no longer holds.",
    "Use log(1 + x) below 1/√2 - 1.",
)


def overreaching_log1p(argument: Function, rest: Formula = lambda result, x: result) -> Variant:
    """`argument` is what log1p gets. It keeps at least half of its digits."""

    def formula(result: Ball, x: Ball) -> Ball:
        is_beyond = where(argument(x) > 1 - math.sqrt(2), argument(x) < math.sqrt(0.5) - 1, 0)
        return loosen(rest(result, x), where(is_beyond, result * constant(working_format(x).unit ** -0.5), 0))

    return value_variant(_BEYOND_INTERVAL, formula, **harmless_on(lambda x: np.clip(x, -0.25, 0.25)))


ABSOLUTE_NEAR_ZERO = cancels_near_zero(
    Cause(
        "absolute-accuracy-near-zero",
        "wrong",
        "Near zero the error is a few ulp of 1, not of the result, so small arguments lose all their digits.",
        "Use an odd polynomial for small arguments, or another dtype's kernel.",
    ),
    lambda result, x: loosen(result, where(abs(x) < 1, FUNCTION_ROUNDINGS, 0)),
)
EXP_MINUS_ONE = Cause(
    "exp-minus-one", "wrong", "expm1 is computed as exp(x) - 1, which cancels near zero.", "Use expm1."
)
LOG_OF_ONE_PLUS = Cause(
    "log-of-one-plus", "wrong", "log1p is computed as log(1 + x), which drops a small x.", "Use log1p."
)
_UNGUARDED_EXPONENTIAL = Cause(
    "unguarded-exponential",
    "wrong",
    "An exponential of a large argument overflows, where the result is an ordinary number.",
    "Use a form that needs only exp(-|x|).",
)


def unguarded(exponent: Callable[..., Ball], lost: Formula) -> Variant:
    def formula(result: Ball, x: Ball, **params: Any) -> Ball:
        overflows = exponent(x, **params) > constant(math.log(working_format(x).largest))
        return where(overflows, lost(result), result)

    return value_variant(_UNGUARDED_EXPONENTIAL, formula, shows_as_nan=True)


def _through_a_quarter(result: Ball, x: Ball, **params: Any) -> Ball:
    is_near = abs(result) < constant(4 * working_format(x).smallest_normal)
    return where(is_near, result + doubt(settled(result) * 0.25) * 4, result)


# For results that are proportional to a small argument. It matters only where subnormals are flushed.
FLUSHED_INTERMEDIATE = value_variant(causes.FLUSH, _through_a_quarter)
THROUGH_ZERO = (FLUSHED_INTERMEDIATE, ABSOLUTE_NEAR_ZERO)

INFINITY_TIMES_ZERO = Cause(
    "infinity-times-zero",
    "wrong",
    "At an infinite input the formula meets inf * 0 or inf / inf, and gives NaN instead of the limit.",
    "Clamp the input to a large finite value first.",
)


NO_LIMITS = (
    nan_at(lambda x, **_: x.equals(constant(-math.inf)), INFINITY_TIMES_ZERO),
    nan_at(lambda x, **_: x.equals(constant(math.inf)), INFINITY_TIMES_ZERO),
)


ROUNDED_EXPONENT = Cause(
    "rounded-exponent",
    "lossy",
    "The result is exp of a rounded expression, such as x ln 2 for exp2, so the error grows with its size.",
    "Split the exponent into an exact part and a small rest, or compute it in a wider dtype.",
)


def rounded_exponent(exponent: Function, roundings: int) -> Variant:
    """An absolute error in an exponent is a relative one in the result."""

    def formula(result: Ball, x: Ball) -> Ball:
        size = abs(exponent(x))
        return loosen(result, result * where(size < INF, size, 0) * roundings)

    return value_variant(ROUNDED_EXPONENT, formula)


ONE_MINUS_SQUARE = Cause(
    "one-minus-square",
    "lossy",
    "1 - x² is formed from a rounded square, which cancels near ±1.",
    "Use (1 - x)(1 + x).",
)
