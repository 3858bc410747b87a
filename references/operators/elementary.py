"""Roots, exponentials, logarithms, trigonometric and special functions."""

from __future__ import annotations

import math
from collections.abc import Callable

from conformance.references import ball, functions
from conformance.references.ball import (
    Ball,
    Operand,
    apply,
    constant,
    differentiated_as,
    is_nan,
    loosen,
    maximum,
    settled,
    square,
    where,
    with_gradient,
    with_slopes,
)
from conformance.references.functions import ln2, pi
from conformance.references.operators.specials import INF, any_number_if
from conformance.references.operators.tails import Decay, exponential, gaussian, saturated
from conformance.references.primitives import Local, Primitive
from conformance.references.tiers import Number, Tier

Function = Callable[[Ball], Ball]

FUNCTION_ROUNDINGS = 8  # the 4 ulp that an elementary function is allowed
GAMMA_SHIFT = 10  # Stirling's series serves from about here, and Lanczos's sum has terms of that size
_SERIES_BELOW = 2.0**-16  # above it, double-double keeps 70 bits of sinc's slope
_SERIES_REST = 2.0**-130  # the first term that is left out there is below 2**-135
_SERIES_ROUNDINGS = 2 * FUNCTION_ROUNDINGS  # about what the quotient is allowed where it takes over


def sqrt(x: Ball) -> Ball:
    return ball.sqrt(x)


def rsqrt(x: Ball) -> Ball:
    y = ball.rsqrt(x)
    return with_slopes(y, (x, y * y * y * -0.5))


def cbrt(x: Ball) -> Ball:
    return functions.cbrt(x)


def _growing(
    x: Ball, function: Function, slope: Function, decay: Decay = exponential, factor: Operand = 1
) -> Ball:
    def share(g: Ball) -> list[Ball]:
        far = saturated(x, decay, for_slope=True)
        # A finite x has a finite slope, so a zero cotangent gives zero; overflow makes it NaN in practice.
        is_lost = where(g.equals(0), where(far.equals(x), 0, abs(x) < INF), 0)
        return [any_number_if(is_lost, g * slope(where(is_lost, x / abs(x), far)) * factor)]

    return with_gradient(function(saturated(x, decay)), [x], share)


def exp(x: Ball) -> Ball:
    return _growing(x, functions.exp, functions.exp)


def exp2(x: Ball) -> Ball:
    return _growing(x, functions.exp2, functions.exp2, lambda exponent: exponent / math.log(2), ln2())


def expm1(x: Ball) -> Ball:
    return _growing(x, functions.expm1, functions.exp)


def log(x: Ball) -> Ball:
    return functions.log(x)


def log2(x: Ball) -> Ball:
    return functions.log2(x)


def log10(x: Ball) -> Ball:
    return functions.log10(x)


def log1p(x: Ball) -> Ball:
    return functions.log1p(x)


def sin(x: Ball) -> Ball:
    return functions.sin(x)


def cos(x: Ball) -> Ball:
    return functions.cos(x)


def tan(x: Ball) -> Ball:
    return functions.tan(x)


def arcsin(x: Ball) -> Ball:
    return functions.arcsin(x)


def arccos(x: Ball) -> Ball:
    return functions.arccos(x)


def arctan(x: Ball) -> Ball:
    return functions.arctan(x)


def arctan2(x: Ball, y: Ball) -> Ball:
    return functions.arctan2(x, y)


def sinh(x: Ball) -> Ball:
    return _growing(x, functions.sinh, functions.cosh)


def cosh(x: Ball) -> Ball:
    return _growing(x, functions.cosh, functions.sinh)


def logistic_slope(z: Ball) -> Ball:
    tail = functions.exp(-abs(z))
    return tail / square(1 + tail)


def tanh(x: Ball) -> Ball:
    far = saturated(x, lambda exponent: exponent / 2, for_slope=True)
    return with_slopes(functions.tanh(x), (x, 4 * logistic_slope(2 * far)))


def arcsinh(x: Ball) -> Ball:
    return functions.arcsinh(x)


def arccosh(x: Ball) -> Ball:
    return functions.arccosh(x)


def arctanh(x: Ball) -> Ball:
    return functions.arctanh(x)


def _truncated_series(tier: Tier, x: Number) -> Local:
    return Local(x, lambda dx: dx, _SERIES_REST)


_TRUNCATED_SERIES = Primitive("truncated_series", _truncated_series, 1)  # the rest goes into the radius


def sinc_slope(x: Ball, sinpi: Function = functions.sinpi, cospi: Function = functions.cospi) -> Ball:
    """The quotient cancels below 1/2, so there it gives only the value, and the budget is a series'."""
    is_tiny = abs(x) < constant(_SERIES_BELOW)
    t, z = square(pi() * where(is_tiny, x, 0)), where(is_tiny, 1, x)
    series = apply(_TRUNCATED_SERIES, 1 - t / 10 * (1 - t / 28 * (1 - t / 54))) * square(pi()) / -3
    quotient = (cospi(z) - sinpi(z) / z / pi()) / z
    ratio = settled(where(is_tiny, series, quotient / z))
    near = loosen(ratio, _SERIES_ROUNDINGS * ratio) * x
    return where(abs(x) < 0.5, near, where(abs(x).equals(INF), 0, quotient))


def sinc(x: Ball, *, _sinpi: Function = functions.sinpi, _cospi: Function = functions.cospi) -> Ball:
    value = where(x.equals(0), 1, where(abs(x).equals(INF), 0, _sinpi(x) / (pi() * x)))
    return with_slopes(value, (x, sinc_slope(x, _sinpi, _cospi)))


def _erf_slope(x: Ball) -> Ball:
    return functions.exp(-square(saturated(x, math.sqrt, for_slope=True))) * (2 / ball.sqrt(pi()))


def erf(x: Ball) -> Ball:
    return with_slopes(functions.erf(x), (x, _erf_slope(x)))


def erfc(x: Ball) -> Ball:
    return with_slopes(functions.erfc(saturated(x, math.sqrt)), (x, -_erf_slope(x)))


def erfinv(x: Ball) -> Ball:
    return functions.erfinv(x)


def normal_cdf(z: Ball) -> Ball:
    return functions.erfc(z * -ball.sqrt(0.5)) * 0.5


def normal_density(z: Ball) -> Ball:
    return functions.exp(square(z) * -0.5) * (1 / ball.sqrt(2 * pi()))


def ndtr(x: Ball, *, _cdf: Function = normal_cdf) -> Ball:
    slope = normal_density(saturated(x, gaussian, for_slope=True))
    return with_slopes(_cdf(saturated(x, gaussian)), (x, slope))


def logit(x: Ball) -> Ball:
    """Near 1/2 the odds are near 1, so there it takes the logarithm from their exact distance to 1."""
    rest = 1 - x
    value = where(x < 0.25, functions.log(x / rest), functions.log1p((x - 0.5) * 2 / rest))
    return with_slopes(value, (x, any_number_if(maximum(x < 0, x > 1), 1 / (x * rest))))


def xlogy(
    x: Ball, y: Ball, *, _share: Callable[[Ball, Ball, Ball], Ball] = lambda g, x, y: g * (x / y)
) -> Ball:
    logarithm = functions.log(y)
    is_smooth = where(y > 0, maximum(abs(x), y) < INF, 0)

    def shares(g: Ball) -> list[Ball]:
        return [
            where(is_smooth, each, loosen(constant(0.0), INF)) for each in (g * logarithm, _share(g, x, y))
        ]

    return with_gradient(where(where(is_nan(y), 0, x.equals(0)), 0, x * logarithm), [x, y], shares)


def _relative_near_roots(y: Ball) -> Ball:
    """The primitive is allowed 4 ulp of 1 there, which is customary, but hides the loss of every digit."""
    value = settled(y)
    return differentiated_as(where(abs(value) < 1, loosen(value, FUNCTION_ROUNDINGS * value), y), y)


def gammaln(x: Ball) -> Ball:
    return _relative_near_roots(functions.gammaln(x))


def digamma(x: Ball) -> Ball:
    """The slope is a sum of the terms that shift x to where the series serves, and each rounds."""
    shifted = with_gradient(x, [x], lambda g: [loosen(g, GAMMA_SHIFT * g)])
    return _relative_near_roots(functions.digamma(shifted))
