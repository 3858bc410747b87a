"""Arithmetic, rounding and casts."""

import math
from fractions import Fraction

import numpy as np

from oracle import functions
from oracle.exact import is_integer
from oracle.formulas import broadcasting, each_of, elementwise, formula, inexact, load, of, promoted
from oracle.real import MODE, NAN, Real, exponent_of, real, undefined, with_slopes
from oracle.rows import largest, smallest, weighted

BOTH = ("x", "y")
PROMOTING = {"gradients": BOTH, "dtype": of(promoted, *BOTH)}
FARTHEST_SHIFT = 2200  # takes any float64 out of range

elementwise("add", **PROMOTING)(lambda x, y: x + y)
elementwise("subtract", **PROMOTING)(lambda x, y: x - y)
elementwise("multiply", **PROMOTING)(lambda x, y: x * y)
elementwise("maximum", **PROMOTING)(lambda x, y: largest([x, y]))
elementwise("minimum", **PROMOTING)(lambda x, y: smallest([x, y]))
elementwise("divide", BOTH)(lambda x, y: x / y)
elementwise("logaddexp", BOTH)(functions.logaddexp)
elementwise("reciprocal")(lambda x: 1 / x)


def floor_divide(x, y):
    if x.is_special or y.is_special:
        stand_ins = (float(each.value) if each.is_special else each.sign for each in (x, y))
        return real(float(np.floor_divide(*stand_ins)))
    return real(x.fraction // y.fraction)


def modulo(x, y, whole, sign):
    """x - y whole(x / y), where a result of zero takes `sign`."""
    if not x.is_finite or y.is_nan or y == 0:
        return undefined(x, y)
    if y.is_finite:
        times = whole(x.fraction / y.fraction)
        result = x.fraction - times * y.fraction or sign * 0.0
    else:
        times = whole(Fraction(int(x.sign * y.sign) if x != 0 else 0, 2))
        result = y if times else x if x != 0 else sign * 0.0
    if real(result).is_special and not MODE.leans_up():  # a jump, or an infinite result
        return with_slopes(result, (x, lambda: NAN), (y, lambda: NAN))
    return with_slopes(result, (x, lambda: 1), (y, lambda: -times))


def remainder(x, y):
    return modulo(x, y, math.floor, y.sign)


def fmod(x, y):
    return modulo(x, y, math.trunc, x.sign)


def on_integers(function, is_refused, reason):
    def apply(x, y):
        if np.any(is_refused(y)):
            raise ValueError(reason)
        return broadcasting(function)(x=x, y=y)

    return apply


def integer_power(x, y):
    return pow(int(x.fraction), int(y.fraction), 2**64)


for division in (floor_divide, remainder, fmod):
    whole = on_integers(division, lambda y: y == 0, "An integer is divided by zero.")
    elementwise(on_integers=whole, **PROMOTING)(division)
whole = on_integers(integer_power, lambda y: y < 0, "An integer has no negative integer power.")
elementwise(on_integers=whole, **PROMOTING)(functions.power)


@elementwise(gradients=BOTH)
def hypot(x, y):
    sizes = [abs(x.fixed), abs(y.fixed)]
    scale = real(math.inf) if math.inf in sizes else largest(sizes)
    result = (
        scale if scale.is_special else scale * functions.sqrt(sum(v / scale * (v / scale) for v in sizes))
    )
    return with_slopes(result, (x, lambda: x / result), (y, lambda: y / result))


@elementwise(gradients=("x", "y", "weight"))
def lerp(x, y, weight):
    if (x.is_finite and y.is_finite) or x.is_nan or y.is_nan:
        return x + weight * (y - x)
    return weighted([(1 - weight, x), (weight, y)])


@elementwise(dtype=of(promoted, "x", "min", "max"))
def clip(x, min=None, max=None):
    x = x if min is None else largest([x, min])
    return x if max is None else smallest([x, max])


def to_whole(x, rule):
    return real(rule(x.fraction) or x.sign * 0.0) if x.is_finite else x.fixed


for name, rule in {"rint": round, "floor": math.floor, "ceil": math.ceil, "trunc": math.trunc}.items():
    elementwise(name, dtype=of(promoted, "x"))(lambda x, rule=rule: to_whole(x, rule))


def cast(x, dtype):
    """On plain arrays: what a cast does depends on the kind of its input."""
    values = load(x)
    if is_integer(dtype) and x.dtype.kind not in "iub":
        info = np.iinfo(dtype)
        wholes = each_of(lambda value: to_whole(value, math.trunc), values)
        return each_of(lambda whole: whole if info.min <= whole <= info.max else 0, wholes)
    return values


formula(gradients=(), dtype=lambda arguments: np.dtype(arguments["dtype"]), plain=True)(cast)


@elementwise(gradients=(), dtype=lambda arguments: np.dtype(arguments.get("dtype", "int8")))
def quantize(x, scale, zero_point=0, dtype="int8"):
    if not scale > 0:
        raise ValueError("The scale must be positive.")
    info, level = np.iinfo(dtype), to_whole(x / scale, round)
    if not level.is_finite:
        return 0 if level.is_nan else Real(info.max if level > 0 else info.min)
    return Real(min(max(level.fraction + real(zero_point).fraction, info.min), info.max))  # too wide to round


@formula(gradients=(), dtype=lambda arguments: (inexact(arguments["x"]), np.dtype("int32")))
def frexp(x):
    def exponent(value):
        if value.is_special:
            return 0
        guess = exponent_of(value.fraction)
        return guess + (abs(value.fraction) >= Fraction(2) ** guess)

    exponents = each_of(exponent, x)
    return each_of(lambda value, power: scaled(value, -power), x, exponents), exponents


def scaled(x, power):
    factor = Fraction(2) ** min(max(power, -FARTHEST_SHIFT), FARTHEST_SHIFT)
    return x.fixed if x.is_special else real(x.fraction * factor)


@elementwise()
def ldexp(x, y):
    power = int(y.fraction)
    return Real(scaled(x, power).value, (x, lambda g: scaled(g, power)))


@formula(gradients=(), dtype=of(inexact, *BOTH), plain=True)
def nextafter(x, y):
    """The bits of a magnitude count the floats below it."""
    dtype = inexact(x, y)
    unsigned = f"u{dtype.itemsize}"

    def step(start, goal):
        if start.is_nan or goal.is_nan or start == goal:
            return goal if start == goal else NAN
        outward = start == 0 or (goal > start) == (start > 0)
        bits = int(np.array(abs(float(start.value))).astype(dtype).view(unsigned)) + (1 if outward else -1)
        return float(np.array(bits, unsigned).view(dtype)) * (goal if start == 0 else start).sign

    return each_of(lambda a, b: step(real(a), real(b)), load(x), load(y))
