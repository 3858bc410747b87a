"""Arrays of exact fractions, and their rounding to a dtype."""

import math
from fractions import Fraction

import ml_dtypes
import mpmath
import numpy as np

# A float64 variance and its eps can lie 3,122 bits apart, and the smaller may still decide a tie.
ROOT_BITS = 4096

lcm = np.frompyfunc(math.lcm, 2, 1, identity=1)


def is_integer(dtype):
    return np.dtype(dtype).kind in "iu"


def integers(values):
    return np.asarray(values, dtype=object)


def ties_even(numerator, denominator):
    floor, rest = divmod(numerator, denominator)
    return floor + (2 * rest + floor % 2 > denominator)


def ties_away(numerator, denominator):
    magnitude = (2 * abs(numerator) + denominator) // (2 * denominator)
    return -magnitude if numerator < 0 else magnitude


def nearest_magnitude(numerator, denominator, info):
    """|numerator / denominator| on the format's grid, as a Python float, which holds it exactly."""

    def over_power_of_two(power):
        return abs(numerator) << max(-power, 0), denominator << max(power, 0)

    if not numerator:
        return 0.0
    exponent = numerator.bit_length() - denominator.bit_length()
    top, bottom = over_power_of_two(exponent)
    exponent -= top < bottom
    quantum = max(exponent, info.minexp) - info.nmant
    steps = ties_even(*over_power_of_two(quantum))
    return math.inf if steps.bit_length() + quantum > info.maxexp else math.ldexp(steps, quantum)


def root_of(numerator, denominator):
    """Exact when the root is rational, so that true ties and true zeros survive."""
    if numerator <= 0:
        return 0, 1
    whole = math.isqrt(numerator * denominator)
    if whole * whole == numerator * denominator:
        return whole, denominator
    with mpmath.workprec(ROOT_BITS):
        root = mpmath.sqrt(mpmath.mpf(numerator) / denominator)
    return (int(root.man) * Fraction(2) ** int(root.exp)).as_integer_ratio()


class Exact:
    """Python integers over positive denominators, which broadcast so that a row can share one.

    `Fraction` would spend its time on a gcd per element. `sign` is a float array of ±1, ±0, ±inf and NaN:
    doing each operation on it too leaves infinities, NaN and the sign of zero to IEEE's own rules.
    """

    def __init__(self, numerator, denominator, sign):
        finite = np.isfinite(sign)
        self.numerator = np.where(finite, integers(numerator), 0)
        self.denominator = integers(denominator)
        true_sign = np.asarray(np.sign(self.numerator), dtype=float)
        self.sign = np.where(~finite | ((sign == 0) & (true_sign == 0)), sign, true_sign)
        self.shape = self.sign.shape

    def __neg__(self):
        return Exact(-self.numerator, self.denominator, -self.sign)

    def __add__(self, other):
        other = exact(other)
        common = integers(lcm(self.denominator, other.denominator))
        return Exact(self.over(common) + other.over(common), common, self.sign + other.sign)

    def __sub__(self, other):
        return self + -exact(other)

    def __mul__(self, other):
        other = exact(other)
        numerator = self.numerator * other.numerator
        return Exact(numerator, self.denominator * other.denominator, self.sign * other.sign)

    def __truediv__(self, other):
        return self * exact(other).reciprocal()

    def over(self, common):
        """The numerators once the denominator is `common`."""
        return integers(self.numerator * integers(common // self.denominator))

    def reciprocal(self):
        zero = self.numerator == 0
        numerator = np.where(zero, 0, integers(self.denominator * integers(np.sign(self.numerator))))
        return Exact(numerator, np.where(zero, 1, integers(abs(self.numerator))), 1 / self.sign)

    def sqrt(self):
        return Exact(*np.frompyfunc(root_of, 2, 2)(self.numerator, self.denominator), np.sqrt(self.sign))

    def replace(self, mask, other):
        pairs = zip(exact(other).parts(), self.parts(), strict=True)
        return Exact(*(np.where(mask, new, old) for new, old in pairs))

    def parts(self):
        return self.numerator, self.denominator, self.sign

    def block(self, shape, start, stop):
        """A run of elements, after broadcasting to `shape`."""
        return Exact(*(np.broadcast_to(part, shape).flat[start:stop] for part in self.parts()))

    def sum(self, axes):
        """Keeps the reduced axes. A sum of nothing is +0; a sum of nothing but -0 is -0."""
        denominator = np.array(self.denominator, ndmin=len(self.shape))
        common = integers(lcm.reduce(denominator, axes, keepdims=True, initial=1))
        zero = -0.0 if self.sign.size else 0.0
        numerator = np.add.reduce(self.over(common), axes, keepdims=True, initial=0)
        return Exact(numerator, common, np.add.reduce(self.sign, axes, keepdims=True, initial=zero))

    def cumsum(self, axis):
        """For an array with one denominator, as `exact` makes them."""
        return Exact(self.numerator.cumsum(axis), self.denominator.item(), self.sign.cumsum(axis))

    def sum_into(self, bins, count):
        """Adds each element to its bin. For an array with one denominator."""
        numerator, sign = np.zeros(count, dtype=object), np.zeros(count)
        np.add.at(numerator, bins, self.numerator)
        np.add.at(sign, bins, self.sign)
        return Exact(numerator, self.denominator.item(), sign)

    def rint(self, rule):
        numerator = np.frompyfunc(rule, 2, 1)(self.numerator, self.denominator)
        return Exact(numerator, 1, np.where(np.isfinite(self.sign), self.sign * 0, self.sign))

    def to(self, dtype):
        """Floats round to nearest, ties to even. Integers, which must be whole already, wrap."""
        if is_integer(dtype):
            info = np.iinfo(dtype)
            wrapped = (self.numerator // self.denominator - info.min) % 2**info.bits + info.min
            return np.array(wrapped, dtype=dtype)
        info = ml_dtypes.finfo(dtype)
        nearest = np.frompyfunc(lambda top, bottom: nearest_magnitude(top, bottom, info), 2, 1)
        magnitude = np.asarray(nearest(self.numerator, self.denominator), dtype=float)
        # The cast has nothing left to round.
        return np.where(np.isfinite(self.sign), np.copysign(magnitude, self.sign), self.sign).astype(dtype)

    def saturated(self, dtype):
        """As `to`, but integers round ties away from zero and saturate, and NaN becomes 0."""
        if not is_integer(dtype):
            return self.to(dtype)
        info = np.iinfo(dtype)
        whole = self.rint(ties_away)
        whole = whole.replace((whole - info.max).sign > 0, info.max)
        return whole.replace((whole - info.min).sign < 0, info.min).to(dtype)


def exact(values):
    """The exact value of a number or an array."""
    if isinstance(values, Exact):
        return values
    if isinstance(values, int | Fraction):
        return Exact(values.numerator, values.denominator, 0.0)
    values = np.asarray(values)
    if is_integer(values.dtype):
        return Exact(values.astype(object), 1, np.zeros(values.shape))
    values = values.astype(float)
    mantissa, exponent = np.frexp(np.where(np.isfinite(values), values, 0))
    exponent = exponent - 53
    lowest = int(exponent.min(initial=0))
    digits = np.asarray(np.ldexp(mantissa, 53), dtype=np.int64).astype(object)
    return Exact(digits << np.asarray(exponent - lowest).astype(object), 1 << -lowest, values)


def round_to(value, dtype):
    """The scalar of a float dtype that is nearest to a `Fraction`, ties to even."""
    return exact(value).to(dtype)[()]
