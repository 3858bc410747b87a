"""The operands of arithmetic: their hard values, their forms, and how libraries read them."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from conformance.catalogue import common
from conformance.causes import Cause
from conformance.declarations import Arguments, Definition, Variant
from conformance.graphs import reverse_pass
from conformance.recipes import ROLES, Source, recipe, role
from conformance.references.ball import Guarded, Refused, Shape
from conformance.references.formats import FORMATS, Array, DType, promote
from conformance.signatures import Draw, Operand, Signature

OPERANDS = ("x", "y", "weight", "min", "max")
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


def line(role: str = "values", dtype: str | None = None) -> Operand:
    return Operand((PAIRINGS,), role, dtype=dtype)


def pairs(
    second: str = "counterpart", numbers: Sequence[float] = NUMBERS, *, takes_numbers: bool = True
) -> Callable[[Draw], Signature]:
    """What a staple of two like arrays leaves: broadcasting, mixed dtypes and Python numbers."""

    def cases(draw: Draw) -> Signature:
        shape = draw.vectorised()
        if draw.size == "tiny":
            forms = ["broadcast", "broadcast", *([] if draw.gradient else ["mixed"])]
        else:
            forms = ["alike"] if draw.gradient or not takes_numbers else []
        with_numbers = ["second", "second", "first"] * takes_numbers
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


def _numbers(arguments: Arguments) -> dict[str, float]:
    return {name: arguments[name] for name in OPERANDS if type(arguments.get(name)) in (int, float)}


def _dtypes(arguments: Arguments) -> list[DType]:
    return [arguments[name].dtype for name in OPERANDS if hasattr(arguments.get(name), "dtype")]


def promoted(dtypes: Sequence[DType], params: Arguments) -> DType:
    """As NumPy 2: a Python number counts only if it is a float among integers."""
    numbers = _numbers(params).values()
    dtype = promote(*dtypes) if dtypes else np.result_type(*numbers)
    return np.dtype(np.float64) if dtype not in FORMATS and float in map(type, numbers) else dtype


def promoted_float(dtypes: Sequence[DType], params: Arguments) -> DType:
    return common.float_dtype([promoted(dtypes, params)], params)


def result_dtype(arguments: Arguments) -> DType:
    return promoted(_dtypes(arguments), arguments)


def gives_floats(arguments: Arguments) -> bool:
    return result_dtype(arguments) in FORMATS


def gives_integers(arguments: Arguments) -> bool:
    return not gives_floats(arguments)


def instead(other: Definition) -> Callable[[Definition], Definition]:
    """For `Variant.rewrite`: another formula, which refuses what the definition refuses."""

    def rewrite(definition: Definition) -> Definition:
        def rewritten(**arguments: Any) -> Any:
            own, result = definition(**arguments), other(**arguments)
            if isinstance(own, Guarded) and not isinstance(result, Guarded):
                return own.over((result, own.operands[1]), result.shape)
            return result

        return rewritten

    return rewrite


def formula_variant(
    cause: Cause, formula: Definition, when: Callable[..., object] = gives_floats, **others: Any
) -> Variant:
    return Variant(cause, when=when, rewrite=instead(formula), **others)


def differentiated_like(
    cause: Cause, other: Definition, when: Callable[[Arguments], object] = lambda arguments: True
) -> Variant:
    """The reverse pass is that of another formula."""
    return Variant(
        cause, when=when, differentiate=lambda _, *rest: reverse_pass(other, *rest), only_gradient=True
    )


def _converted(arguments: Arguments, dtype: DType) -> Mapping[str, float]:
    """The Python numbers that change when they are converted, and what they become."""
    kind = float if dtype in FORMATS else int
    with np.errstate(over="ignore"):
        stored = {
            name: kind(np.asarray(float(number) if kind is float else number % 2**64).astype(dtype))
            for name, number in _numbers(arguments).items()
        }
    return {name: value for name, value in stored.items() if value != arguments[name] and value == value}


def _conversion(
    cause: Cause, dtype: Callable[[Arguments], DType], when: Callable[[Arguments], bool]
) -> Variant:
    return Variant(
        cause,
        lambda arguments: _converted(arguments, dtype(arguments)),
        lambda arguments: when(arguments) and _converted(arguments, dtype(arguments)),
        combines=True,
    )


def _is_out_of_range(arguments: Arguments) -> bool:
    changed = _converted(arguments, result_dtype(arguments)).values()
    return any(gives_integers(arguments) or math.isinf(value) for value in changed)


def _refuses(**arguments: Any) -> None:
    raise Refused("A Python number is outside the range of the array's dtype.")


_NUMBER_ROUNDED = Cause(
    "python-number-rounded",
    "lossy",
    "A Python number is rounded to a narrow float first. An odd one may become even, a large one infinite.",
    "Convert the array to a dtype that holds the number.",
)
NUMBER_VARIANTS = (
    _conversion(_NUMBER_ROUNDED, result_dtype, gives_floats),
    _conversion(
        _NUMBER_ROUNDED,
        lambda arguments: np.dtype(np.float32),
        lambda arguments: gives_floats(arguments) and result_dtype(arguments).itemsize != 4,
    ),
    _conversion(
        Cause(
            "python-number-wraps",
            "convention",
            "A Python integer that the array's dtype cannot hold wraps around before it is used.",
            "Convert the array to a dtype that holds the number.",
        ),
        result_dtype,
        gives_integers,
    ),
    Variant(
        Cause(
            "python-number-refused",
            "convention",
            "A Python number outside the range of the array's dtype is an error.",
            "Convert the array to a dtype that holds the number.",
        ),
        when=_is_out_of_range,
        rewrite=lambda definition: _refuses,
    ),
)


def _widens(arguments: Arguments, by: Callable[[Any], bool]) -> bool:
    """Whether x holds floats, and its promotion is due to an array y that passes the test."""
    x, y = arguments["x"], arguments.get("y", 0)
    if not (hasattr(x, "dtype") and hasattr(y, "dtype")):
        return False
    return x.dtype in FORMATS and promote(x.dtype, y.dtype) != x.dtype and by(y)


INTEGER_IS_WEAK = Variant(
    Cause(
        "integers-take-the-float-dtype",
        "convention",
        "Beside an integer array, a float array keeps its dtype. NumPy widens it to hold the integers.",
        "Convert both to the dtype that you want.",
    ),
    when=lambda arguments: _widens(arguments, lambda y: y.dtype not in FORMATS),
    dtype=lambda dtype: dtype,
    combines=True,
)
NO_AXES_IS_WEAK = Variant(
    Cause(
        "0-d-array-is-weak",
        "convention",
        "An array with no axes does not widen the result, as if it were a Python number.",
        "Convert both to the dtype that you want.",
    ),
    when=lambda arguments: _widens(
        arguments, lambda y: y.dtype in FORMATS and y.ndim == 0 < arguments["x"].ndim
    ),
    dtype=lambda dtype: dtype,
    combines=True,
)


def readings(*, always_float: bool = False) -> tuple[Variant, ...]:
    """The ways in which libraries read the operands, before any arithmetic."""

    def makes_floats(arguments: Arguments) -> bool:
        return FORMATS.keys().isdisjoint(_dtypes(arguments)) and (always_float or gives_floats(arguments))

    to_float32 = replace(common.INTEGERS_GIVE_FLOAT32, when=makes_floats)
    return *NUMBER_VARIANTS, INTEGER_IS_WEAK, NO_AXES_IS_WEAK, to_float32
