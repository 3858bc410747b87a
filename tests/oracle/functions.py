"""Irrational functions of one `Real`, from mpmath, with their limits and derivatives."""

import math
from fractions import Fraction

import mpmath
import numpy as np

from oracle.real import INF, MODE, NAN, blur, exponent_of, picked, real, undefined, with_slopes

# As in the suite's specification, exp is 0 or infinite from here on: no float64 could bring it back.
EXP_REACH = 2800
LARGEST_EXPONENT = 8192
GUARD_BITS = 64  # mpmath bounds the absolute error near a zero of digamma
ODD = object()  # stands for a zero of the argument's sign


def approximate(function, *arguments):
    """An mpmath function of fractions."""
    given = []
    for each in arguments:
        with mpmath.workprec(MODE.bits + GUARD_BITS + each.numerator.bit_length()):
            given.append(mpmath.mpf(each.numerator) / each.denominator)
    with mpmath.workprec(MODE.bits + GUARD_BITS):
        result = +function(*given)
    if not isinstance(result, mpmath.mpf):
        return real(NAN)
    if not (result and mpmath.isfinite(result)) or abs(mpmath.mag(result)) > LARGEST_EXPONENT:
        return real(float(result))
    negative, mantissa, exponent, _ = result._mpf_
    return real(blur((-1) ** negative * int(mantissa) * Fraction(2) ** exponent, arguments))


def function(of, slope, limits, reach=None):
    """`slope` takes the argument and the result. `limits` are the values at -inf, 0 and inf.
    From ±reach on, the function cannot be told from its limit."""

    def apply(x):
        x = real(x)
        if x.is_special or (reach and abs(x.value) > reach):
            limit = NAN if x.is_nan else limits[1 if x == 0 else 1 + int(x.sign)]
            limit = limit(x) if callable(limit) else limit
            result = x.fixed if limit is ODD else real(limit)
        else:
            result = approximate(of, x.fraction)
        return undefined(x) if result.is_nan else with_slopes(result, (x, lambda: slope(x, result)))

    return apply


def pi():
    return approximate(lambda: mpmath.pi)


def sqrt(x):
    x = real(x)
    if x.is_special or x < 0 or MODE.working:
        root = real(float(np.sqrt(-1.0 if x < 0 else x.value)))
        return with_slopes(root, (x, lambda: 0.5 / abs(root)))
    top, bottom = x.fraction.as_integer_ratio()
    shift = max(MODE.bits + GUARD_BITS - (top * bottom).bit_length() // 2, 0)
    square = top * bottom << 2 * shift
    whole = math.isqrt(square)
    root = Fraction(whole, bottom << shift)
    root = real(root if whole * whole == square else blur(root, x.fraction))
    # In this form the root is a common factor of a quotient's gradient, whose terms then cancel exactly.
    return with_slopes(root, (x, lambda: root / (2 * x)))


def _power(x, y):
    if x.is_special or y.is_special or x == 1:
        # Only a number's kind counts here: its sign, its side of 1, and whether it is whole or odd.
        base = x.value if x.is_special else x.sign * (1 if abs(x) == 1 else 2 if abs(x) > 1 else 0.5)
        exponent = y.value if y.is_special else y.sign * float(abs(y.fraction) % 2 or 2)
        return real(float(np.float64(base) ** np.float64(exponent)))
    x, y = x.fraction, y.fraction
    if y.denominator == 1 and abs(y) * (x.numerator.bit_length() + abs(exponent_of(x))) < 4096:
        return real(x**y)
    if x < 0 and y.denominator > 1:
        return real(NAN)
    size = approximate(lambda a, b: mpmath.exp(min(max(b * mpmath.log(a), -1e4), 1e4)), abs(x), y)
    return -size if x < 0 and y % 2 else size


def power(x, y):
    x, y = real(x), real(y)
    result = _power(x.fixed, y.fixed)

    def along_x():
        return 0 if y == 0 else y * (result / x if MODE.working and not x.is_special else _power(x, y - 1))

    return with_slopes(result, (x, along_x), (y, lambda: 0 if result == 0 and x >= 0 else result * log(x)))


def _erfinv(x):
    """Newton's method from Pólya's lower bound. It rises to the root, since erf is concave."""
    if abs(x) >= 1:
        return x * mpmath.inf if abs(x) == 1 else mpmath.nan
    half_root_pi = mpmath.sqrt(mpmath.pi) / 2
    y = step = mpmath.sqrt(-mpmath.log1p(-x * x)) * half_root_pi
    while abs(step) > mpmath.ldexp(y, -MODE.bits // 2 - 8):
        step = (abs(x) - mpmath.erf(y)) * mpmath.exp(y * y) * half_root_pi
        y += step
    return y * mpmath.sign(x)


def _is_pole(x):
    return x <= 0 and mpmath.isint(x)


def _gammaln(x):
    return mpmath.inf if _is_pole(x) else mpmath.loggamma(x).real


def _digamma(x):
    return mpmath.nan if _is_pole(x) else mpmath.digamma(x)


def _trigamma(x):
    return mpmath.psi(1, x) if x > 0 else (mpmath.pi / mpmath.sinpi(x)) ** 2 - mpmath.psi(1, 1 - x)


def _sinc_slope(x):
    with mpmath.extraprec(max(-2 * mpmath.mag(x), 0)):
        return (mpmath.cospi(x) - mpmath.sinpi(x) / (mpmath.pi * x)) / x


def _logarithm(base):
    return function(
        lambda x: mpmath.log(x, base),
        lambda x, y: 1 / abs(x) / (log(base) if base else 1),
        (NAN, -INF, INF),
    )


def _bell(x):
    return 2 / sqrt(pi()) * exp(-x * x)


def quarter_turn(x):
    return x.sign * pi() / 2


exp = function(mpmath.exp, lambda x, y: y, (0, 1, INF), EXP_REACH)
exp2 = function(lambda x: 2**x, lambda x, y: y * log(2), (0, 1, INF), 2 * EXP_REACH)
expm1 = function(mpmath.expm1, lambda x, y: exp(x), (-1, ODD, INF), EXP_REACH)
log, log2, log10 = _logarithm(None), _logarithm(2), _logarithm(10)
log1p = function(mpmath.log1p, lambda x, y: 1 / (1 + x), (NAN, ODD, INF))
cbrt = function(
    lambda x: mpmath.sign(x) * mpmath.cbrt(abs(x)), lambda x, y: 1 / (3 * y * y), (-INF, ODD, INF)
)
sin = function(mpmath.sin, lambda x, y: cos(x), (NAN, ODD, NAN))
cos = function(mpmath.cos, lambda x, y: -sin(x), (NAN, 1, NAN))
tan = function(mpmath.tan, lambda x, y: 1 + y * y, (NAN, ODD, NAN))
arcsin = function(mpmath.asin, lambda x, y: 1 / sqrt((1 - x) * (1 + x)), (NAN, ODD, NAN))
arccos = function(mpmath.acos, lambda x, y: -1 / sqrt((1 - x) * (1 + x)), (NAN, lambda x: pi() / 2, NAN))
arctan = function(mpmath.atan, lambda x, y: 1 / (1 + x * x), (quarter_turn, ODD, quarter_turn))
sinh = function(mpmath.sinh, lambda x, y: cosh(x), (-INF, ODD, INF), EXP_REACH)
cosh = function(mpmath.cosh, lambda x, y: sinh(x), (INF, 1, INF), EXP_REACH)
tanh = function(mpmath.tanh, lambda x, y: 1 / cosh(x) / cosh(x), (-1, ODD, 1), EXP_REACH)
arcsinh = function(mpmath.asinh, lambda x, y: 1 / sqrt(1 + x * x), (-INF, ODD, INF))
arccosh = function(mpmath.acosh, lambda x, y: 1 / sqrt(x - 1) / sqrt(x + 1), (NAN, NAN, INF))
arctanh = function(mpmath.atanh, lambda x, y: 1 / ((1 - x) * (1 + x)), (NAN, ODD, NAN))
sinc = function(lambda x: mpmath.sinpi(x) / (mpmath.pi * x), lambda x, y: sinc_slope(x), (0, 1, 0))
sinc_slope = function(_sinc_slope, None, (0, 0, 0))
erf = function(mpmath.erf, lambda x, y: _bell(x), (-1, ODD, 1), math.sqrt(EXP_REACH))
erfc = function(mpmath.erfc, lambda x, y: -_bell(x), (2, 1, 0), math.sqrt(EXP_REACH))
erfinv = function(_erfinv, lambda x, y: 1 / _bell(y), (NAN, ODD, NAN))
gammaln = function(_gammaln, lambda x, y: digamma(x), (INF, INF, INF))
digamma = function(_digamma, lambda x, y: trigamma(x), (NAN, lambda x: -x.sign * INF, INF))
trigamma = function(_trigamma, None, (NAN, INF, 0))


def sigmoid(x):
    small = exp(-abs(x.fixed))
    result = (1 if x > 0 else small) / (1 + small)
    return with_slopes(result, (x, lambda: small / ((1 + small) * (1 + small))))


def logaddexp(x, y):
    x, y = real(x), real(y)
    if x.is_nan or y.is_nan:
        return undefined(x, y)
    top, gap = max(x, y).fixed, x.fixed - y.fixed
    if gap.is_nan:  # between equal infinities each slope is anything from 0 to 1
        return picked(x, [x, y])
    result = top + log1p(exp(-abs(gap))) if top.is_finite else top
    return with_slopes(result, (x, lambda: sigmoid(gap)), (y, lambda: sigmoid(-gap)))


def ndtr(x):
    return erfc(-x / sqrt(2)) / 2
