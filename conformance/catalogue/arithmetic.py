"""Arithmetic, with broadcasting, Python numbers and promotion."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from conformance import causes
from conformance.catalogue import common, operands, promotion
from conformance.catalogue.common import floats
from conformance.catalogue.extremes import NAN_SKIPPED
from conformance.catalogue.operands import line
from conformance.catalogue.promotion import formula_variant, gives_floats, gives_integers
from conformance.catalogue.rewrites import differentiated_like
from conformance.catalogue.shortcuts import GRADIENT_FROM_OUTPUT, ROUNDED_EXPONENT
from conformance.causes import Cause
from conformance.declarations import Arguments, Definition, Operator, Question, Variant
from conformance.references.formats import Array
from conformance.references.operators import arithmetic, arithmetic_variants, casts
from conformance.signatures import Signature

_QUOTIENTS = ("long_quotients", "near_multiples")


def _binary(
    definition: Definition,
    *variants: Variant,
    second: str = "counterpart",
    numbers: Sequence[float] = operands.NUMBERS,
    staple_numbers: Sequence[float] = (),
    recipes: tuple[str, ...] = (),
    integers: tuple[str, ...] = common.INTEGERS,
    always_float: bool = False,
    **others: Any,
) -> Operator:
    alike = Signature({"x": line(), "y": line(second)}, {})
    return Operator(
        definition,
        operands.pairs(second, numbers),
        integers,
        dtype=promotion.promoted_float if always_float else promotion.promoted,
        variants=(*promotion.readings(always_float=always_float), *variants),
        scalars=("x", "y"),
        differentiable=("x", "y"),
        recipes=(*operands.PAIRS, *recipes),
        staples=(alike, *(Signature({"x": line()}, {"y": number}) for number in staple_numbers)),
        integer_staples=(alike,),
        signed_zeros=True,
        order_proof=lambda arguments: None,
        **common.ELEMENTWISE | others,
    )


def _always(arguments: Arguments) -> bool:
    return True


def _integers(*values: int) -> Array:
    return np.array(values, np.int32)


ADD = _binary(
    arithmetic.add,
    questions=(
        Question(
            "promotion",
            "What is float32 plus int32?",
            {"x": floats(0.5, 1.5), "y": _integers(1, 2)},
            "float64",
            {promotion.INTEGER_IS_WEAK.cause: "float32"},
        ),
        Question(
            "promotion",
            "And float32 plus a float64 array with no axes?",
            {"x": floats(0.5, 1.5), "y": np.array(2.0)},
            "float64",
            {promotion.NO_AXES_IS_WEAK.cause: "float32"},
        ),
    ),
)
SUBTRACT = _binary(arithmetic.subtract)
MULTIPLY = _binary(
    arithmetic.multiply,
    questions=(
        Question(
            "promotion",
            "What is int32 times the Python number 0.5?",
            {"x": _integers(1, 3), "y": 0.5},
            "float64",
            {common.INTEGERS_GIVE_FLOAT32.cause: "float32"},
        ),
    ),
)


def _has_array_divisor(arguments: Arguments) -> bool:
    return hasattr(arguments["y"], "dtype")


DIVIDE = _binary(
    arithmetic.divide,
    formula_variant(
        Cause(
            "times-reciprocal",
            "lossy",
            "A division is done as a product with the reciprocal, which rounds too and can leave the range.",
            "Divide, or scale both operands toward 1 first.",
        ),
        arithmetic_variants.times_reciprocal,
        _always,
    ),
    differentiated_like(
        Cause(
            "slope-before-cotangent",
            "lossy",
            "The slope is formed first, and leaves the range although the gradient does not.",
            "Divide the cotangent by the divisor, and then multiply by the result.",
        ),
        arithmetic_variants.divide_with_slopes,
        _has_array_divisor,
    ),
    differentiated_like(
        Cause(
            "inverse-square-leaves-range",
            "wrong",
            "The backward pass forms the divisor to the power -2 on its own, which overflows or underflows.",
            "Divide the cotangent by the divisor, and then multiply by the result.",
        ),
        arithmetic_variants.divide_with_inverse_square,
        _has_array_divisor,
    ),
    always_float=True,
    integers=("int32", "int64"),
)
RECIPROCAL = Operator(
    arithmetic.reciprocal,
    common.unary,
    ("int32",),
    common.float_dtype,
    variants=(common.INTEGERS_GIVE_FLOAT32,),
    recipes=operands.PAIRS,
    signed_zeros=True,
    **common.ELEMENTWISE,
)

_TOWARD_ZERO = Cause(
    "quotient-toward-zero",
    "convention",
    "The quotient is truncated toward zero, as in C, so a remainder has the sign of the dividend.",
    "Where the remainder and the divisor differ in sign, add the divisor to it and take 1 from the quotient.",
)
_DOWNWARD = Cause(
    "quotient-downward",
    "convention",
    "The quotient is floored, as in Python, so a remainder has the sign of the divisor.",
    "Use C's fmod.",
)
_REST_AFTER_PRODUCT = Cause(
    "remainder-from-rounded-quotient",
    "wrong",
    "The remainder is x - y * whole(x / y), which loses as many digits as the quotient has.",
    "Use fmod, which is exact.",
)
_ROUNDED_SLOPE = Cause(
    "slope-from-rounded-quotient",
    "lossy",
    "The divisor's gradient counts with a rounded x / y, so beside a jump it is that of the other side.",
    "Count with (x - result) / y, rounded to the nearest integer.",
)
_SIGNS: Arguments = {"x": floats(-7, 7, 7), "y": floats(3, -3, 3)}


def _are_float_arrays(arguments: Arguments) -> bool:
    """The rounding of a Python number would fit a vague formula's budget too."""
    return gives_floats(arguments) and all(hasattr(arguments[name], "dtype") for name in "xy")


def _may_flush(arguments: Arguments) -> bool:
    """float16 is worked on in float32, where its subnormals are normal."""
    return gives_floats(arguments) and promotion.result_dtype(arguments) != np.float16


FLOOR_DIVIDE = _binary(
    arithmetic.floor_divide,
    formula_variant(_TOWARD_ZERO, arithmetic_variants.truncated_quotient, _always),
    formula_variant(
        causes.FLUSH,
        partial(
            arithmetic_variants.with_rest_flushed,
            own=arithmetic.floor_divide,
            other=arithmetic_variants.nearest_quotient,
        ),
        _may_flush,
    ),
    formula_variant(
        Cause(
            "quotient-after-remainder",
            "lossy",
            "The quotient is (x - fmod(x, y)) / y. Both steps round, so a long quotient can be off by one.",
            "Divide in a wider dtype, or as integers.",
        ),
        arithmetic_variants.quotient_after_remainder,
    ),
    formula_variant(
        Cause(
            "floor-of-rounded-quotient",
            "lossy",
            "The quotient is rounded before it is floored, so 1 // 0.1 is 10 although 0.1 goes in 9 times.",
            "Take the exact remainder off first.",
        ),
        arithmetic_variants.floor_of_quotient,
    ),
    second="divisor",
    recipes=_QUOTIENTS,
    shares={**common.ELEMENTWISE["shares"], "medium": 0.5},
    questions=(Question("division", "What is -7 // 3?", _SIGNS, "-3", {_TOWARD_ZERO: "-2"}),),
)
REMAINDER = _binary(
    arithmetic.remainder,
    formula_variant(_TOWARD_ZERO, arithmetic.fmod, _always),
    formula_variant(
        causes.FLUSH,
        partial(arithmetic_variants.with_rest_flushed, own=arithmetic.remainder, other=arithmetic.fmod),
        _may_flush,
    ),
    formula_variant(
        _REST_AFTER_PRODUCT,
        arithmetic_variants.rest_after_product(casts.floor),
        _are_float_arrays,
        vague=True,
    ),
    differentiated_like(_ROUNDED_SLOPE, arithmetic_variants.remainder_with_rounded_slope, _are_float_arrays),
    second="divisor",
    recipes=_QUOTIENTS,
    questions=(
        Question(
            "division",
            "Whose sign has a remainder?",
            _SIGNS,
            "the divisor's",
            {_TOWARD_ZERO: "the dividend's"},
        ),
    ),
)
FMOD = _binary(
    arithmetic.fmod,
    formula_variant(_DOWNWARD, arithmetic.remainder, _always),
    formula_variant(
        _REST_AFTER_PRODUCT,
        arithmetic_variants.rest_after_product(casts.trunc),
        _are_float_arrays,
        vague=True,
    ),
    differentiated_like(_ROUNDED_SLOPE, arithmetic_variants.fmod_with_rounded_slope, _are_float_arrays),
    second="divisor",
    recipes=_QUOTIENTS,
)


def _exponent_is(test: Callable[[float], bool]) -> Callable[[Arguments], bool]:
    def applies(arguments: Arguments) -> bool:
        is_number = type(arguments["y"]) in (int, float) and hasattr(arguments["x"], "dtype")
        return is_number and gives_floats(arguments) and test(arguments["y"])

    return applies


_AS_ROOT = Cause(
    "power-as-square-root",
    "wrong",
    "A Python exponent of a half is sent to the square root, which differs from a power at -inf and -0.",
    "Pass the exponent as an array of the same shape.",
)

POWER = _binary(
    arithmetic.power,
    # Two variants, since a library may have either shortcut without the other.
    formula_variant(_AS_ROOT, arithmetic_variants.root, _exponent_is(lambda y: y == 0.5), shows_as_nan=True),
    formula_variant(_AS_ROOT, arithmetic_variants.root, _exponent_is(lambda y: y == -0.5), shows_as_nan=True),
    formula_variant(
        Cause(
            "power-by-squaring",
            "lossy",
            "A whole exponent is done by multiplications, whose errors grow with it and which can overflow.",
            "Pass the exponent as a float array.",
        ),
        arithmetic_variants.power_by_squaring,
        _exponent_is(lambda y: isinstance(y, int) and abs(y) > 1),
    ),
    formula_variant(ROUNDED_EXPONENT, arithmetic_variants.power_through_log),
    differentiated_like(
        Cause(
            "exponent-less-one-rounds",
            "lossy",
            "The slope is y * x ** (y - 1), and y - 1 rounds, which can change its parity.",
            "Use y * x ** y / x where x is not zero.",
        ),
        arithmetic_variants.power_with_rounded_slope,
        _are_float_arrays,
    ),
    formula_variant(
        Cause(
            "exponent-modulo-64",
            "wrong",
            "Only the low six bits of an integer exponent are used, so 2 ** 64 is 1 where wrapping gives 0.",
            "Keep integer exponents below 64.",
        ),
        arithmetic_variants.power_of_low_bits,
        lambda arguments: gives_integers(arguments) and hasattr(arguments["y"], "dtype"),
    ),
    second="exponents",
    numbers=(2, 3, -1, -0.5, -2, 0.1, 0, 10, 1.5, 2**24 + 1),
    staple_numbers=(0.5, 2049),
    recipes=("large_powers",),
)
HYPOT = _binary(
    arithmetic.hypot,
    formula_variant(
        Cause(
            "squares-overflow",
            "wrong",
            "The result is sqrt(x² + y²), whose squares overflow although the result does not.",
            "Divide by the larger operand first.",
        ),
        arithmetic_variants.root_of_squares,
        shows_as_nan=True,
    ),
    always_float=True,
    integers=("int32",),
)
LOGADDEXP = _binary(
    arithmetic.logaddexp,
    formula_variant(
        Cause(
            "log-of-exponentials",
            "wrong",
            "The result is log(exp(x) + exp(y)), whose exponentials overflow or underflow.",
            "Use max(x, y) + log1p(exp(-|x - y|)).",
        ),
        arithmetic_variants.log_of_exponentials,
        shows_as_nan=True,
    ),
    differentiated_like(GRADIENT_FROM_OUTPUT, arithmetic_variants.logaddexp_with_slopes_from_output),
    always_float=True,
    integers=("int32",),
)

MAXIMUM = _binary(
    arithmetic.maximum,
    formula_variant(NAN_SKIPPED, arithmetic_variants.ignoring_nan(arithmetic.maximum)),
    questions=(
        Question(
            "non-finite input",
            "What is the larger of NaN and 1?",
            {"x": floats(np.nan, 1, 2), "y": floats(1, np.nan, 3)},
            "NaN",
            {NAN_SKIPPED: "1"},
        ),
    ),
)
MINIMUM = _binary(
    arithmetic.minimum, formula_variant(NAN_SKIPPED, arithmetic_variants.ignoring_nan(arithmetic.minimum))
)
