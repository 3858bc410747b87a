"""Arithmetic, with broadcasting, Python numbers and promotion."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from conformance import causes
from conformance.catalogue import common, operands
from conformance.catalogue.common import floats
from conformance.catalogue.elementary import ROUNDED_EXPONENT
from conformance.catalogue.extremes import NAN_SKIPPED
from conformance.catalogue.operands import differentiated_like, gives_floats, gives_integers, instead, line
from conformance.catalogue.shortcuts import GRADIENT_FROM_OUTPUT
from conformance.causes import Cause
from conformance.declarations import Arguments, Bounds, Definition, Invariant, Operator, Question, Variant
from conformance.references.formats import Array
from conformance.references.operators import arithmetic, casts
from conformance.signatures import ABSENT, Draw, Signature

_PAIRS = ("special_pairs", "extreme_pairs", "subnormal_pairs", "integer_pairs")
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
        dtype=operands.promoted_float if always_float else operands.promoted,
        variants=(*operands.readings(always_float=always_float), *variants),
        scalars=("x", "y"),
        differentiable=("x", "y"),
        recipes=(*_PAIRS, *recipes),
        staples=(alike, *(Signature({"x": line()}, {"y": number}) for number in staple_numbers)),
        integer_staples=(alike,),
        signed_zeros=True,
        order_proof=lambda arguments: None,
        **common.ELEMENTWISE | others,
    )


def _formula(
    cause: Cause, formula: Definition, when: Callable[..., object] = gives_floats, **others: Any
) -> Variant:
    return Variant(cause, when=when, rewrite=instead(formula), **others)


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
            {operands.INTEGER_IS_WEAK.cause: "float32"},
        ),
        Question(
            "promotion",
            "And float32 plus a float64 array with no axes?",
            {"x": floats(0.5, 1.5), "y": np.array(2.0)},
            "float64",
            {operands.NO_AXES_IS_WEAK.cause: "float32"},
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
    _formula(
        Cause(
            "times-reciprocal",
            "lossy",
            "A division is done as a product with the reciprocal, which rounds too and can leave the range.",
            "Divide, or scale both operands toward 1 first.",
        ),
        arithmetic.times_reciprocal,
        _always,
    ),
    differentiated_like(
        Cause(
            "slope-before-cotangent",
            "lossy",
            "The slope is formed first, and leaves the range although the gradient does not.",
            "Divide the cotangent by the divisor, and then multiply by the result.",
        ),
        arithmetic.divide_with_slopes,
        _has_array_divisor,
    ),
    differentiated_like(
        Cause(
            "inverse-square-leaves-range",
            "wrong",
            "The backward pass forms the divisor to the power -2 on its own, which overflows or underflows.",
            "Divide the cotangent by the divisor, and then multiply by the result.",
        ),
        arithmetic.divide_with_inverse_square,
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
    recipes=_PAIRS,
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
_SIGNS: Arguments = {"x": floats(-7, 7, 7), "y": floats(3, -3, 3)}


def _may_flush(arguments: Arguments) -> bool:
    """float16 is worked on in float32, where its subnormals are normal."""
    return gives_floats(arguments) and operands.result_dtype(arguments) != np.float16


FLOOR_DIVIDE = _binary(
    arithmetic.floor_divide,
    _formula(_TOWARD_ZERO, arithmetic.truncated_quotient, _always),
    _formula(
        causes.FLUSH,
        partial(arithmetic.with_rest_flushed, own=arithmetic.floor_divide, other=arithmetic.nearest_quotient),
        _may_flush,
    ),
    _formula(
        Cause(
            "quotient-after-remainder",
            "lossy",
            "The quotient is (x - fmod(x, y)) / y. Both steps round, so a long quotient can be off by one.",
            "Divide in a wider dtype, or as integers.",
        ),
        arithmetic.quotient_after_remainder,
    ),
    _formula(
        Cause(
            "floor-of-rounded-quotient",
            "lossy",
            "The quotient is rounded before it is floored, so 1 // 0.1 is 10 although 0.1 goes in 9 times.",
            "Take the exact remainder off first.",
        ),
        arithmetic.floor_of_quotient,
    ),
    second="divisor",
    recipes=_QUOTIENTS,
    shares={**common.ELEMENTWISE["shares"], "medium": 0.5},
    questions=(Question("division", "What is -7 // 3?", _SIGNS, "-3", {_TOWARD_ZERO: "-2"}),),
)
REMAINDER = _binary(
    arithmetic.remainder,
    _formula(_TOWARD_ZERO, arithmetic.fmod, _always),
    _formula(
        causes.FLUSH,
        partial(arithmetic.with_rest_flushed, own=arithmetic.remainder, other=arithmetic.fmod),
        _may_flush,
    ),
    _formula(_REST_AFTER_PRODUCT, arithmetic.rest_after_product(casts.floor), vague=True),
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
    _formula(_DOWNWARD, arithmetic.remainder, _always),
    _formula(_REST_AFTER_PRODUCT, arithmetic.rest_after_product(casts.trunc), vague=True),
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
    _formula(_AS_ROOT, arithmetic.root, _exponent_is(lambda y: y == 0.5), shows_as_nan=True),
    _formula(_AS_ROOT, arithmetic.root, _exponent_is(lambda y: y == -0.5), shows_as_nan=True),
    _formula(
        Cause(
            "power-by-squaring",
            "lossy",
            "A whole exponent is done by multiplications, whose errors grow with it and which can overflow.",
            "Pass the exponent as a float array.",
        ),
        arithmetic.power_by_squaring,
        _exponent_is(lambda y: isinstance(y, int) and abs(y) > 1),
    ),
    _formula(ROUNDED_EXPONENT, arithmetic.power_through_log),
    differentiated_like(
        Cause(
            "exponent-less-one-rounds",
            "lossy",
            "The slope is y * x ** (y - 1), and y - 1 rounds, which can change its parity.",
            "Use y * x ** y / x where x is not zero.",
        ),
        arithmetic.power_with_rounded_slope,
        lambda arguments: hasattr(arguments["x"], "dtype") and hasattr(arguments["y"], "dtype"),
    ),
    _formula(
        Cause(
            "exponent-modulo-64",
            "wrong",
            "Only the low six bits of an integer exponent are used, so 2 ** 64 is 1 where wrapping gives 0.",
            "Keep integer exponents below 64.",
        ),
        arithmetic.power_of_low_bits,
        lambda arguments: gives_integers(arguments) and hasattr(arguments["y"], "dtype"),
    ),
    second="exponents",
    numbers=(2, 3, -1, -0.5, -2, 0.1, 0, 10, 1.5, 2**24 + 1),
    staple_numbers=(0.5, 2049),
    recipes=("large_powers",),
)
HYPOT = _binary(
    arithmetic.hypot,
    _formula(
        Cause(
            "squares-overflow",
            "wrong",
            "The result is sqrt(x² + y²), whose squares overflow although the result does not.",
            "Divide by the larger operand first.",
        ),
        arithmetic.root_of_squares,
        shows_as_nan=True,
    ),
    always_float=True,
    integers=("int32",),
)
LOGADDEXP = _binary(
    arithmetic.logaddexp,
    _formula(
        Cause(
            "log-of-exponentials",
            "wrong",
            "The result is log(exp(x) + exp(y)), whose exponentials overflow or underflow.",
            "Use max(x, y) + log1p(exp(-|x - y|)).",
        ),
        arithmetic.log_of_exponentials,
        shows_as_nan=True,
    ),
    differentiated_like(GRADIENT_FROM_OUTPUT, arithmetic.logaddexp_with_slopes_from_output),
    always_float=True,
    integers=("int32",),
)

MAXIMUM = _binary(
    arithmetic.maximum,
    _formula(NAN_SKIPPED, arithmetic.ignoring_nan(arithmetic.maximum)),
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
MINIMUM = _binary(arithmetic.minimum, _formula(NAN_SKIPPED, arithmetic.ignoring_nan(arithmetic.minimum)))


def _interpolations(draw: Draw) -> Signature:
    shape = draw.vectorised()
    end, weight = (draw.thinned(shape) if draw.size == "tiny" else shape for _ in range(2))
    arrays = {"x": draw.operand(shape), "y": draw.operand(end, "counterpart")}
    if draw.one_in(2):
        return draw.signature(arrays, weight=draw.choice(0.1, 1, 0.999, 0.5, 0, 1.5))
    return draw.signature(arrays | {"weight": draw.operand(weight, "shares")})


def _ends(arguments: Arguments, got: Array) -> Bounds:
    is_at_end = np.asarray(arguments["weight"]) == 1
    end = np.asarray(arguments["y"]).astype(np.float64)
    is_at_end = is_at_end & np.isfinite(end)
    return Bounds(np.where(is_at_end, end, -np.inf), np.where(is_at_end, end, np.inf))


_ENDS_SUBTRACTED = Cause(
    "ends-subtracted",
    "lossy",
    "The difference of the ends is scaled and added to one of them, so an infinite end can give NaN.",
    "Mask infinite ends before the call.",
)

LERP = Operator(
    arithmetic.lerp,
    _interpolations,
    dtype=operands.promoted_float,
    variants=(
        *operands.NUMBER_VARIANTS,
        _formula(_ENDS_SUBTRACTED, arithmetic.lerp_from_nearer_end),
        _formula(_ENDS_SUBTRACTED, arithmetic.lerp_from_start),
        _formula(
            Cause(
                "ends-weighted",
                "lossy",
                "The result is (1 - weight) * x + weight * y, which cancels for a weight outside [0, 1].",
                "Use x + weight * (y - x).",
            ),
            arithmetic.lerp_of_products,
        ),
    ),
    invariants=(
        Invariant(
            Cause(
                "end-missed", "lossy", "A weight of 1 does not give y itself.", "Step from the nearer end."
            ),
            _ends,
        ),
    ),
    scalars=("x", "y", "weight"),
    differentiable=("x", "y", "weight"),
    recipes=_PAIRS,
    staples=(Signature({"x": line(), "y": line("counterpart"), "weight": line("shares")}, {}),),
    order_proof=lambda arguments: None,
    **common.ELEMENTWISE,
)


def _clips(draw: Draw) -> Signature:
    shape = draw.vectorised()
    x = {"x": draw.operand(shape)}
    if draw.one_in(3):
        names = draw.choice(("min", "max"), ("min",), ("max",))
        return draw.signature(x | {name: draw.operand(draw.thinned(shape), "partner") for name in names})
    whole = ((0, 6), (ABSENT, 100), (3, ABSENT), (5, 2))
    fractions = () if draw.integer else ((-0.1, 0.1), (1e-7, 1 - 1e-7), (0, 70000))
    low, high = draw.choice(*whole, (-0.5, 2.5), *fractions)
    return draw.signature(x, min=low, max=high)


_LOWER_BOUND_WINS = Cause(
    "lower-bound-wins",
    "convention",
    "Where the bounds cross, the result is min instead of max.",
    "Apply the lower bound first.",
)
_BOUNDED = Signature({"x": line(), "min": line("counterpart"), "max": line("counterpart")}, {})

CLIP = Operator(
    arithmetic.clip,
    _clips,
    ("uint8", "int64"),
    operands.promoted,
    variants=(
        *operands.readings(),
        _formula(
            _LOWER_BOUND_WINS,
            lambda x, min, max: arithmetic.maximum(arithmetic.minimum(x, max), min),
            lambda arguments: arguments.get("min") is not None and arguments.get("max") is not None,
        ),
        _formula(NAN_SKIPPED, partial(arithmetic.clip, _pick=arithmetic.ignoring_nan)),
    ),
    questions=(
        Question(
            "bounds",
            "Which bound wins if min is above max?",
            {"x": floats(0, 3, 9), "min": 5, "max": 2},
            "max",
            {_LOWER_BOUND_WINS: "min"},
        ),
    ),
    tensors=("min", "max"),
    scalars=("min", "max"),
    typed=("x", "min", "max"),
    recipes=_PAIRS,
    staples=(_BOUNDED,),
    order_proof=lambda arguments: None,
    **common.ELEMENTWISE,
)
