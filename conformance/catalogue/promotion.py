"""The dtypes of arithmetic, and how libraries read its operands."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from conformance.catalogue import common
from conformance.catalogue.rewrites import instead, refusing
from conformance.causes import Cause
from conformance.declarations import Arguments, Definition, Variant
from conformance.references.formats import FORMATS, DType, promote

OPERANDS = ("x", "y", "weight", "min", "max")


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


def formula_variant(
    cause: Cause, formula: Definition, when: Callable[..., object] = gives_floats, **others: Any
) -> Variant:
    return Variant(cause, when=when, rewrite=instead(formula), **others)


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
        rewrite=refusing("A Python number is outside the range of the array's dtype."),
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
