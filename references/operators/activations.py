"""Activation functions. At a kink the gradient is PyTorch's, and is not demanded."""

from __future__ import annotations

import math
from fractions import Fraction

from conformance.references.ball import (
    Ball,
    Operand,
    Refused,
    as_ball,
    constant,
    is_nan,
    maximum,
    minimum,
    sqrt,
    square,
    where,
    with_gradient,
    with_slopes,
)
from conformance.references.functions import exp, expm1, log1p, pi, tanh
from conformance.references.operators.elementary import (
    Function,
    logistic_slope,
    normal_cdf,
    normal_density,
)
from conformance.references.operators.specials import INF, any_number_if
from conformance.references.operators.tails import Decay, exponential, gaussian, horizon, saturated

# Klambauer et al. define these as a fixed point, and give them to 32 digits.
_SELU_ALPHA = Fraction("1.6732632423543772848170429916717")
_SELU_SCALE = Fraction("1.0507009873554804934193349852946")
SELU_DEPTH = _SELU_SCALE * _SELU_ALPHA


def _piecewise(x: Ball, value: Ball, slope: Ball, *kinks: float) -> Ball:
    """NaN lies in no piece. On a flat piece, a cotangent that is not finite may give zero or NaN."""

    def share(g: Ball) -> list[Ball]:
        is_lost = where(slope.equals(0), is_nan(g * 0), is_nan(x))
        is_open = maximum(is_lost, is_nan(x))
        for kink in kinks:
            is_open = where(x.equals(kink), 1, is_open)
        return [any_number_if(is_open, where(is_lost, 0, g * slope))]

    return with_gradient(value, [x], share)


def relu(x: Ball) -> Ball:
    return _piecewise(x, maximum(x, 0), x > 0, 0)


def leaky_relu(x: Ball, *, negative_slope: float = 0.01) -> Ball:
    if not negative_slope:
        return relu(x)
    is_positive = x > 0
    value, slope = where(is_positive, x, x * negative_slope), where(is_positive, 1, negative_slope)
    return _piecewise(x, value, slope, *[0] * (negative_slope != 1))


def _exponential_unit(x: Ball, above: Operand, below: Operand, decay: Decay, *kinks: float) -> Ball:
    is_positive, far = x > 0, saturated(x, decay, for_slope=True)
    value = where(is_positive, x * above, expm1(minimum(x, 0)) * below)
    return _piecewise(x, value, where(is_positive, above, exp(minimum(far, 0)) * below), *kinks)


def elu(x: Ball, *, alpha: float = 1.0) -> Ball:
    return _exponential_unit(x, 1, alpha, lambda e: e + math.log(max(abs(alpha), 1)), *[0] * (alpha != 1))


def _in_two_parts(number: Fraction) -> Ball:
    """Two float64s hold 32 digits, and their sum is charged what reading one constant is."""
    return constant(float(number)) + constant(float(number - Fraction(float(number))))


def selu(x: Ball) -> Ball:
    above, below = _in_two_parts(_SELU_SCALE), _in_two_parts(SELU_DEPTH)
    return _exponential_unit(x, above, below, exponential, 0)


def logistic(z: Ball) -> Ball:
    return 1 / (1 + exp(-z))


def _gate_as_slope(z: Ball) -> Ball:
    """The logistic function with no exponential that overflows, as backward passes have it."""
    small = exp(-abs(z))
    return where(z < 0, small, 1) / (1 + small)


def _gated(x: Ball, gate: Function, gate_slope: Function, decay: Decay = exponential) -> Ball:
    """x times a gate that rises from 0 to 1. Beyond the horizon the gate is 0, and x must stay finite."""
    value = maximum(x, constant(-horizon(x, decay))) * gate(saturated(x, decay))
    far = saturated(x, decay, for_slope=True)
    return with_slopes(value, (x, gate(far) + where(abs(far).equals(INF), 0, far * gate_slope(far))))


def _cubic_decay(exponent: float) -> float:
    return math.cbrt(exponent / 0.07)  # the cubic's leading coefficient is 0.0713


def _cubic(z: Ball, degree: int = 1) -> Ball:
    """2 sqrt(2/pi) (1 + 0.044715 z²). With a degree of 3, it is the slope of z times that."""
    return sqrt(8 / pi()) * (1 + square(z) * (as_ball(8943 * degree) / 400 / 500))


def gelu(
    x: Ball,
    *,
    approximate: str = "none",
    _cdf: Function = normal_cdf,
    _logistic: Function = logistic,
    _logistic_slope: Function = logistic_slope,
) -> Ball:
    if approximate == "none":
        return _gated(x, _cdf, normal_density, gaussian)
    return _gated(  # (1 + tanh(u)) / 2 is logistic(2u)
        x,
        lambda z: _logistic(z * _cubic(z)),
        lambda z: _logistic_slope(z * _cubic(z)) * _cubic(z, 3),
        _cubic_decay,
    )


def silu(x: Ball) -> Ball:
    return _gated(x, logistic, logistic_slope)


def _smooth_ramp(z: Ball) -> Ball:
    return maximum(z, 0) + log1p(exp(-abs(z)))


def mish_gate(z: Ball) -> Ball:
    return tanh(_smooth_ramp(z))


def mish(x: Ball) -> Ball:
    return _gated(x, mish_gate, lambda z: 4 * logistic_slope(2 * _smooth_ramp(z)) * logistic(z))


def softplus(x: Ball, *, beta: float = 1.0) -> Ball:
    def decay(exponent: float) -> float:
        return (exponent - math.log(min(abs(beta), 1))) / abs(beta) if beta else math.inf

    value = (maximum(x * beta, 0) + log1p(exp(-abs(saturated(x, decay) * beta)))) / beta
    return with_slopes(value, (x, _gate_as_slope(saturated(x, decay, for_slope=True) * beta)))


def sigmoid(x: Ball) -> Ball:
    return with_slopes(logistic(saturated(x)), (x, logistic_slope(saturated(x, for_slope=True))))


def log_sigmoid(x: Ball) -> Ball:
    value = -(maximum(-x, 0) + log1p(exp(-abs(saturated(x)))))
    return with_slopes(value, (x, _gate_as_slope(-saturated(x, for_slope=True))))


def hardswish(x: Ball) -> Ball:
    floored = maximum(x, -3)
    raised = floored + 3  # it may round to 6, and so take the slope from the other side of that kink
    slope = where(x > -3, where(raised < 6, x / 3 + 0.5, 1), 0)
    return _piecewise(x, floored * minimum(raised, 6) / 6, slope, -3, 3)


def hardtanh(x: Ball, *, min_val: float = -1.0, max_val: float = 1.0) -> Ball:
    if min_val > max_val:
        raise Refused("min_val is above max_val.")
    slope = where(x > min_val, x < max_val, 0)
    return _piecewise(x, minimum(maximum(x, min_val), max_val), slope, min_val, max_val)
