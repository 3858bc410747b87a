"""The operands of arithmetic: their hard values and their forms."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from conformance.recipes import ROLES, Source, recipe, role
from conformance.references.ball import Shape
from conformance.references.formats import Array
from conformance.signatures import Draw, Operand, Signature

# Every pair of 13 values, and a scalar tail behind vectors of any width.
PAIRINGS = 175
PAIRS = ("special_pairs", "extreme_pairs", "subnormal_pairs", "integer_pairs")
# The last three are not values of bfloat16 and float16, of float16's range, and of float32.
NUMBERS = (0.1, 3, 2, 0.5, -1, 0, -0.3, 2049, 70000, 2**24 + 1)
WHOLE_NUMBERS = (3, 2, 7, 100, -3, 0.5)


def _every_pair(source: Source, count: int, values: Array) -> Array:
    """Two operands of one shape meet in every pairing, once there is room for that."""
    shuffled, places = values[np.argsort(source.raw(len(values)), kind="stable")], np.arange(count)
    turns = 0 if source.first is None else places // len(values)
    return np.asarray(shuffled[(places + turns) % len(values)])


@recipe(0.4, "+f")
def special_pairs(source: Source, count: int) -> Array:
    sizes = np.array([0.0, 0.5, 1.0, 2.0, 3.0, np.inf])
    return _every_pair(source, count, np.concatenate([sizes, -sizes, [np.nan]]))


@recipe(0.25, "+f")
def extreme_pairs(source: Source, count: int) -> Array:
    """Normal numbers, whose sums, products and quotients leave the range."""
    top, bottom = source.largest, source.format.smallest_normal
    sizes = [top, 0.6 * top, top / 256, 1.5 * math.sqrt(top), 3.0, 2.0**-10, 0.7 * math.sqrt(bottom)]
    return _every_pair(source, count, np.array([*sizes, bottom, -top, -0.6 * top, -1.0, -0.1, -5 * bottom]))


@recipe(0.15, "+f")
def subnormal_pairs(source: Source, count: int) -> Array:
    """No quotient of these overflows, which would be another cause."""
    least, normal = source.format.smallest, source.format.smallest_normal
    values = [-least, least, -3 * least, normal - least, -normal, 1.5 * normal, -20 * normal]
    return _every_pair(source, count, np.array(values))


@recipe(0.4, "+i")
def integer_pairs(source: Source, count: int) -> Array:
    low, high = np.iinfo(source.dtype).min, np.iinfo(source.dtype).max
    root = math.isqrt(high) + 1
    values = [low, low + 1, high, high - 1, high // 2 + 1, root, -root, 0, 1, -1, 2, 3, -7]
    return _every_pair(source, count, np.array([max(value, low) for value in values], source.dtype))


@recipe(0.5, "+f")
def long_quotients(source: Source, count: int) -> Array:
    """Quotients that use the last digits of the format, or a few more."""
    signs = source.among(count, 1, 1, -1)
    if source.first is not None:
        return signs * source.among(count, 3.0, 5.0, 7.0, 1.5, 10.0)
    return signs * np.ldexp(1 + source.uniform(count), source.precision + source.pick(-1, 0, 1, 4))


@recipe(0.8, "+f")
def near_multiples(source: Source, count: int) -> Array:
    """Such as 1 and 0.1, whose quotient is whole only after it is rounded."""
    if source.first is not None:
        return source.among(count, 0.1, 0.2, 0.3, -0.1, 0.01, 0.6)
    return source.whole(count, -20, 60) * source.pick(0.6, 3.0)


@recipe(0.5, "+f")
def large_powers(source: Source, count: int) -> Array:
    """Bases near 1 or not, and exponents that take them most of the way across the range."""
    if source.first is None or not source.first.size:
        return 1 + (source.uniform(count) * 2.5 - 0.5) * source.pick(1.0, 2.0 ** -(source.precision // 2))
    # |log2 x| is at most 2 |x - 1| from a half upward.
    slope = np.maximum(2 * np.abs(np.resize(source.first, count).astype(np.float64) - 1), 2.0**-12)
    return np.asarray((2 * source.uniform(count) - 1) * (source.format.max_exponent - 2) / slope)


@role
def _counterpart(source: Source, shape: Shape) -> Array:
    """A recipe that an operator asks for by name fills both operands."""
    is_own = "+" in source.recipe.kinds or source.first is None
    return ROLES["values" if is_own else "partner"](source, shape)


@role
def _divisor(source: Source, shape: Shape) -> Array:
    """One integer zero has the whole call refused, so they stay only where all are zero."""
    values = _counterpart(source, shape)
    if source.is_float or not values.any():
        return values
    return np.where(values == 0, values.dtype.type(5), values)


@role
def _exponents(source: Source, shape: Shape) -> Array:
    count = math.prod(shape)
    if source.is_float and "+" in source.recipe.kinds:
        return source.values(shape)
    if source.is_float:
        return source.stored(source.pick(2 * source.bell(count), source.whole(count, -4, 5)), shape)
    widths = source.among(count, 7, 8, 31, 32, 33, 62, 63, 64, 65, 100, 127)
    if "+" in source.recipe.kinds:
        return source.stored(np.where(source.uniform(count) < 0.1, 2.0**20 + widths, widths), shape)
    return source.stored(source.whole(count, source.pick(0, 0, 0, 0, -1), source.pick(3, 20)), shape)


@role
def _shares(source: Source, shape: Shape) -> Array:
    """How far to go from one end to the other."""
    count = math.prod(shape)
    options = source.uniform(count), source.among(count, 0.0, 1.0, 0.5, 0.25), 2 * source.bell(count)
    return source.stored(source.pick(*options), shape)


@role
def _short_integers(source: Source, shape: Shape) -> Array:
    """Every dtype holds them, so only the promotion shows."""
    return source.stored(source.whole(math.prod(shape), 1, 9), shape)


def line(role: str = "values") -> Operand:
    return Operand((PAIRINGS,), role)


def pairs(second: str, numbers: Sequence[float]) -> Callable[[Draw], Signature]:
    """What a staple of two like arrays leaves: broadcasting, mixed dtypes and Python numbers."""

    def cases(draw: Draw) -> Signature:
        shape = draw.vectorised()
        if draw.size == "tiny":
            forms = ["broadcast", "broadcast", *([] if draw.gradient else ["mixed"])]
        else:
            forms = ["alike"] if draw.gradient else []
        with_numbers = ["second", "second", "first"]
        form = draw.choice(*forms, *([] if draw.gradient and draw.size != "tiny" else with_numbers))
        if form in ("first", "second"):
            number = draw.choice(*(WHOLE_NUMBERS if draw.integer else numbers))
            if form == "first":
                return draw.signature({"y": draw.operand(shape, second)}, x=number)
            return draw.signature({"x": draw.operand(shape)}, y=number)
        if form == "mixed":
            other = draw.choice(*(("int8", "uint8") if draw.integer else ("float32", "int32", "float16")))
            filler = "short_integers" if other == "int32" else second
            return draw.signature({"x": draw.operand(shape), "y": draw.operand(shape, filler, other)})
        thin = draw.choice(draw.thinned(shape), draw.thinned(shape), ())
        shapes = (shape, shape) if form == "alike" else draw.choice((shape, thin), (thin, shape))
        return draw.signature({"x": draw.operand(shapes[0]), "y": draw.operand(shapes[1], second)})

    return cases
