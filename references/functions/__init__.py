"""The elementary functions from `Ball` to `Ball`, each with a derivative that does not cancel."""

from __future__ import annotations

import math

from conformance.references.ball import (
    Ball,
    Operand,
    apply,
    as_ball,
    constant,
    is_nan,
    loosen,
    minimum,
    rsqrt,
    settled,
    square,
    where,
    with_slopes,
)
from conformance.references.functions import angles, exponentials, gamma, gauss, logarithms, powers
from conformance.references.primitives import STORED

LOGADDEXP = logarithms.LOGADDEXP


def _stored(value: Ball) -> Ball:
    """A mathematical constant, which an implementation rounds once."""
    return apply(STORED, settled(value))


def pi() -> Ball:
    return _stored(apply(angles.ARCCOS, -1))


def ln2() -> Ball:
    return _stored(apply(logarithms.LOG, 2))


def _peak_slope() -> Ball:
    """Of erf."""
    return _stored(2 * rsqrt(pi()))


def _anything() -> Ball:
    return loosen(constant(0.0), constant(math.inf))


def _open_if(condition: Ball, slope: Ball) -> Ball:
    """Where there is no derivative, any answer will do."""
    return where(condition, _anything(), slope)


def exp(x: Ball) -> Ball:
    value = apply(exponentials.EXP, x)
    return with_slopes(value, (x, value))


def exp2(x: Ball) -> Ball:
    value = apply(exponentials.EXP2, x)
    return with_slopes(value, (x, value * ln2()))


def expm1(x: Ball) -> Ball:
    return with_slopes(apply(exponentials.EXPM1, x), (x, apply(exponentials.EXP, x)))


def sinh(x: Ball) -> Ball:
    return with_slopes(apply(exponentials.SINH, x), (x, apply(exponentials.COSH, x)))


def cosh(x: Ball) -> Ball:
    return with_slopes(apply(exponentials.COSH, x), (x, apply(exponentials.SINH, x)))


def tanh(x: Ball) -> Ball:
    decay = apply(exponentials.EXP, -2 * abs(x))
    return with_slopes(apply(exponentials.TANH, x), (x, 4 * decay / square(1 + decay)))


def log(x: Ball) -> Ball:
    return with_slopes(apply(logarithms.LOG, x), (x, _open_if(x < 0, 1 / x)))


def log2(x: Ball) -> Ball:
    return with_slopes(apply(logarithms.LOG2, x), (x, _open_if(x < 0, _stored(1 / ln2()) / x)))


def log10(x: Ball) -> Ball:
    factor = _stored(1 / apply(logarithms.LOG, 10))
    return with_slopes(apply(logarithms.LOG10, x), (x, _open_if(x < 0, factor / x)))


def log1p(x: Ball) -> Ball:
    return with_slopes(apply(logarithms.LOG1P, x), (x, _open_if(x < -1, 1 / (1 + x))))


def arcsinh(x: Ball) -> Ball:
    return with_slopes(apply(logarithms.ARCSINH, x), (x, 1 / apply(powers.HYPOT, x, 1)))


def arccosh(x: Ball) -> Ball:
    return with_slopes(apply(logarithms.ARCCOSH, x), (x, _open_if(x < 1, rsqrt(x - 1) * rsqrt(x + 1))))


def arctanh(x: Ball) -> Ball:
    return with_slopes(apply(logarithms.ARCTANH, x), (x, _open_if(abs(x) > 1, 1 / ((1 - x) * (1 + x)))))


def logaddexp(x: Operand, y: Operand) -> Ball:
    x, y = as_ball(x), as_ball(y)

    def weight(gap: Ball) -> Ball:
        """The logistic function. It is NaN between equal infinities."""
        decay = apply(exponentials.EXP, -abs(gap))
        return _open_if(is_nan(gap), where(gap < 0, decay, 1) / (1 + decay))

    return with_slopes(apply(LOGADDEXP, x, y), (x, weight(x - y)), (y, weight(y - x)))


def sin(x: Ball) -> Ball:
    return with_slopes(apply(angles.SIN, x), (x, apply(angles.COS, x)))


def cos(x: Ball) -> Ball:
    return with_slopes(apply(angles.COS, x), (x, -apply(angles.SIN, x)))


def tan(x: Ball) -> Ball:
    value = apply(angles.TAN, x)
    return with_slopes(value, (x, 1 + square(value)))


def sinpi(x: Ball) -> Ball:
    return with_slopes(apply(angles.SINPI, x), (x, pi() * apply(angles.COSPI, x)))


def cospi(x: Ball) -> Ball:
    return with_slopes(apply(angles.COSPI, x), (x, -pi() * apply(angles.SINPI, x)))


def _arcsin_slope(x: Ball) -> Ball:
    return _open_if(abs(x) > 1, rsqrt((1 - x) * (1 + x)))


def arcsin(x: Ball) -> Ball:
    return with_slopes(apply(angles.ARCSIN, x), (x, _arcsin_slope(x)))


def arccos(x: Ball) -> Ball:
    return with_slopes(apply(angles.ARCCOS, x), (x, -_arcsin_slope(x)))


def arctan(x: Ball) -> Ball:
    return with_slopes(apply(angles.ARCTAN, x), (x, 1 / (1 + square(x))))


def _cosine(leg: Ball, length: Ball) -> Ball:
    """leg / length. It has no limit at the origin, and libraries give NaN at infinity."""
    return _open_if(length.equals(constant(math.inf)), leg / length)


def arctan2(y: Operand, x: Operand) -> Ball:
    """The angle of the point (x, y)."""
    y, x = as_ball(y), as_ball(x)
    length = apply(powers.HYPOT, y, x)
    slopes = (y, _cosine(x, length) / length), (x, -_cosine(y, length) / length)
    return with_slopes(apply(angles.ARCTAN2, y, x), *slopes)


def hypot(x: Operand, y: Operand) -> Ball:
    x, y = as_ball(x), as_ball(y)
    length = apply(powers.HYPOT, x, y)
    return with_slopes(length, (x, _cosine(x, length)), (y, _cosine(y, length)))


def cbrt(x: Ball) -> Ball:
    value = apply(powers.CBRT, x)
    return with_slopes(value, (x, 1 / (3 * square(value))))


def power(x: Operand, y: Operand) -> Ball:
    """At x = 0 the slope by y is 0 for y > 0, and at y = 0 the slope by x is 0. Neither exists at (0, 0)."""
    x, y = as_ball(x), as_ball(y)
    value, is_zero = apply(powers.POWER, x, y), x.equals(0)
    lowered = y - 1  # it is whole wherever a negative base has a value
    by_base = where(y.equals(0), 0, y * apply(powers.POWER, x, where(x < 0, settled(lowered), lowered)))
    by_exponent = where(is_zero, where(y > 0, 0, _anything()), value * apply(logarithms.LOG, x))
    by_exponent = where(where(x.equals(constant(math.inf)), y < 0, 0), 0, by_exponent)  # the limit
    has_no_slope = where(is_nan(x), 1, where(is_zero, y < 1, is_nan(value)))
    return with_slopes(value, (x, _open_if(has_no_slope, by_base)), (y, _open_if(x < 0, by_exponent)))


def _bell(x: Ball) -> Ball:
    return _peak_slope() * apply(exponentials.EXP, -square(minimum(abs(x), 64)))  # saturated from 53 on


def erf(x: Ball) -> Ball:
    return with_slopes(apply(gauss.ERF, x), (x, _bell(x)))


def erfc(x: Ball) -> Ball:
    return with_slopes(apply(gauss.ERFC, x), (x, -_bell(x)))


def erfinv(x: Ball) -> Ball:
    value = apply(gauss.ERFINV, x)
    return with_slopes(value, (x, _open_if(abs(x) > 1, 1 / _bell(value))))


def _off_poles(x: Ball, slope: Ball) -> Ball:
    return _open_if(where(x > 0, 0, apply(angles.SINPI, x).equals(0)), slope)


def gammaln(x: Ball) -> Ball:
    return with_slopes(apply(gamma.GAMMALN, x), (x, _off_poles(x, apply(gamma.DIGAMMA, x))))


def digamma(x: Ball) -> Ball:
    return with_slopes(apply(gamma.DIGAMMA, x), (x, _off_poles(x, apply(gamma.TRIGAMMA, x))))
