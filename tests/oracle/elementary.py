"""Elementary and special functions, and activations."""

from fractions import Fraction

import mpmath

from oracle import functions
from oracle.formulas import elementwise, of, promoted
from oracle.functions import approximate, expm1, log, log1p, logaddexp, ndtr, pi, sigmoid, sqrt, tanh
from oracle.real import MODE, NAN, above, real, undefined, with_slopes
from oracle.rows import largest, smallest

# Klambauer et al., 2017, to the digits that PyTorch's documentation gives.
SELU_ALPHA = Fraction("1.6732632423543772848170429916717")
SELU_SCALE = Fraction("1.0507009873554804934193349852946")

for name in (
    *("sqrt", "cbrt", "exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "sin", "cos", "tan", "arcsin"),
    *("arccos", "arctan", "sinh", "cosh", "tanh", "arcsinh", "arccosh", "arctanh", "sinc", "erf", "erfc"),
    *("erfinv", "ndtr", "gammaln", "digamma", "sigmoid"),
):
    elementwise(name)(getattr(functions, name))


@elementwise()
def rsqrt(x):
    result = 1 / sqrt(x.fixed)
    return with_slopes(result, (x, lambda: -result / x / 2))


@elementwise()
def logit(x):
    p = x.fixed
    result = log1p((2 * p - 1) / (1 - p)) if 0.25 < p < 0.75 else log(p) - log1p(-p)
    return undefined(x) if result.is_nan else with_slopes(result, (x, lambda: 1 / (p * (1 - p))))


@elementwise(gradients=("x", "y"))
def arctan2(x, y):
    if x.is_nan or y.is_nan:
        return undefined(x, y)
    if not (x.is_finite or y.is_finite):
        angle = pi() * (0.25 if y > 0 else 0.75)
    elif x == 0 or not y.is_finite:
        angle = pi() * int(y.sign < 0)
    elif y == 0 or not x.is_finite:
        angle = pi() / 2
    else:
        angle = approximate(mpmath.atan2, abs(x.fraction), y.fraction)

    def over_square(side):
        return side / (x * x + y * y) if x.is_finite and y.is_finite else 0

    return with_slopes(angle * x.sign, (x, lambda: over_square(y)), (y, lambda: over_square(-x)))


@elementwise(gradients=("x", "y"))
def xlogy(x, y):
    if x == 0 and not y.is_nan:
        return with_slopes(0, (x, lambda: log(y)))
    if y < 0:
        return undefined(x, y)
    if not (x.is_finite or MODE.leans_up()):  # an infinite result has its limit's slope, or none
        return with_slopes(x.fixed * log(y.fixed), (x, lambda: NAN), (y, lambda: x / y))
    return with_slopes(x.fixed * log(y.fixed), (x, lambda: log(y)), (y, lambda: x / y))


@elementwise(dtype=of(promoted, "x"))
def relu(x):
    return largest([x, real(0)])


@elementwise()
def leaky_relu(x, negative_slope=0.01):
    if x.is_nan:
        return undefined(x)
    return x if above(x, 0) else x * negative_slope if negative_slope != 0 else real(0)


@elementwise()
def elu(x, alpha=1.0):
    return x if above(x, 0) else alpha * expm1(x)


@elementwise()
def selu(x):
    return SELU_SCALE * elu(x, SELU_ALPHA)


def gated(x, gate):
    """x times a gate that rises from 0 to 1 faster than any power."""
    if not abs(x) > functions.EXP_REACH:
        return x * gate(x)
    return x if x > 0 else real(-0.0)


@elementwise()
def gelu(x, approximate="none"):
    def by_tanh(x):  # (1 + tanh(z)) / 2 is sigmoid(2 z)
        return sigmoid(sqrt(8 / pi()) * (x + Fraction("0.044715") * x * x * x))

    return gated(x, {"none": ndtr, "tanh": by_tanh}[approximate])


@elementwise()
def silu(x):
    return gated(x, sigmoid)


@elementwise()
def mish(x):
    return gated(x, lambda x: tanh(logaddexp(x, 0)))


@elementwise()
def softplus(x, beta=1.0):
    scaled = x.fixed * beta
    result = (x.fixed if scaled > 0 else 0) + logaddexp(-abs(scaled), 0) / beta
    return with_slopes(result, (x, lambda: sigmoid(scaled)))


@elementwise()
def log_sigmoid(x):
    return -logaddexp(-x, 0)


@elementwise()
def hardswish(x):
    return x if above(x, 3) else x * (x + 3) / 6 if x.is_nan or above(x, -3) else real(-0.0)


@elementwise()
def hardtanh(x, min_val=-1.0, max_val=1.0):
    if min_val > max_val:
        raise ValueError("min_val is above max_val.")
    return smallest([largest([x, real(min_val)]), real(max_val)])
