"""Rounding to whole numbers, casts, and the parts of a float."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from conformance import causes
from conformance.catalogue import (
    boundaries,  # noqa: F401 (it registers recipes)
    common,
    operands,
)
from conformance.catalogue.common import floats
from conformance.catalogue.decimals import GRADIENT_PASSES, RECIPROCAL_SCALING, RULES, TIES_QUESTION
from conformance.catalogue.operands import line
from conformance.catalogue.rewrites import differentiated_like, instead
from conformance.causes import Cause
from conformance.declarations import Arguments, Definition, Operator, Question, Variant
from conformance.references.ball import Ball, to_integer
from conformance.references.formats import DTYPES, FLOAT16, FLOAT32, FLOAT64, FORMATS, Format
from conformance.references.operators import casts
from conformance.references.operators.tails import stored_format
from conformance.signatures import ABSENT, Draw, Signature

_ONE_LINE = {**common.ELEMENTWISE, "shares": {**common.ELEMENTWISE["shares"], "tiny": 0.125}}


_THROUGH_INT32 = Cause(
    "through-int32",
    "wrong",
    "The whole number is held in an int32, which large values, infinities and NaN do not fit.",
    "Return values from 2 ** (precision - 1) upward as they are.",
)
_INTEGERS_GIVE_FLOATS = Cause(
    "integers-become-floats",
    "convention",
    "Integer input is returned as floats, which cannot hold every 64-bit integer.",
    "Skip the call for integers.",
)


def _to_whole(definition: Definition, *variants: Variant, questions: tuple[Question, ...] = ()) -> Operator:
    through_int32 = (
        partial(casts.through_int32, rounding=definition, saturates=each) for each in (False, True)
    )
    return Operator(
        definition,
        common.unary,
        ("int32", "int64"),
        variants=(
            *variants,
            *(Variant(_THROUGH_INT32, when=common.is_float, rewrite=instead(each)) for each in through_int32),
            Variant(_INTEGERS_GIVE_FLOATS, when=common.is_integer, dtype=lambda _: DTYPES["float64"]),
            Variant(_INTEGERS_GIVE_FLOATS, when=common.is_integer, dtype=lambda _: DTYPES["float32"]),
            GRADIENT_PASSES,
        ),
        questions=questions,
        recipes=(*operands.PAIRS, "beside_whole_numbers"),
        signed_zeros=True,
        **_ONE_LINE,
    )


_TRUNCATES = Variant(
    Cause(
        "truncation",
        "convention",
        "Values are truncated toward zero instead of rounded.",
        "Step by one where truncation moved the value the wrong way.",
    ),
    rewrite=instead(casts.trunc),
)

RINT = _to_whole(
    casts.rint,
    *RULES.values(),
    Variant(
        Cause(
            "floor-of-sum",
            "wrong",
            "The result is floor(x + 0.5), so ties go up and the sum can round across a whole number.",
            "Use the processor's own rounding to even.",
        ),
        when=common.is_float,
        rewrite=instead(casts.floor_of_sum),
    ),
    questions=(TIES_QUESTION,),
)
FLOOR = _to_whole(casts.floor, _TRUNCATES)
CEIL = _to_whole(casts.ceil, _TRUNCATES)
TRUNC = _to_whole(casts.trunc)


def _casts(draw: Draw) -> Signature:
    whole = ("int32", "uint8", "int64", "int8", "uint32")
    others = ("float32", "bfloat16", "float16", "float64") if draw.integer else ("float32", "float64")
    return draw.signature({"x": draw.operand(draw.vectorised())}, dtype=draw.choice(*whole, *others))


def _to(*dtypes: str) -> list[Signature]:
    return [Signature({"x": line()}, {"dtype": dtype}) for dtype in dtypes]


def _target(arguments: Arguments) -> Format | None:
    return FORMATS.get(DTYPES[arguments["dtype"]])


def _first(
    cause: Cause, step: Callable[[Ball, Arguments], Ball], when: Callable[[Arguments], object]
) -> Variant:
    return Variant(cause, lambda arguments: {"_first": lambda x: step(x, arguments)}, when)


def _to_nearest(ties: str) -> Variant:
    cause = Cause(
        "cast-rounds",
        "convention",
        "A float goes to the nearest integer instead of being truncated.",
        "Truncate first.",
    )
    return _first(
        cause,
        lambda x, arguments: to_integer(x, ties),
        lambda arguments: common.is_float(arguments) and not _target(arguments),
    )


def _through(name: str, between: Format) -> Variant:
    def lies_between(arguments: Arguments) -> bool:
        source, target = common.first_dtype(arguments), _target(arguments)
        digits = FORMATS[source].precision if source in FORMATS else 8 * source.itemsize
        return (
            target is not None
            and target.precision < between.precision < digits
            and target.max_exponent <= between.max_exponent
        )

    cause = Cause(
        f"rounds-twice-through-{name}",
        "wrong",
        f"The value is rounded to {name} first, which can land on a tie or on the threshold of overflow.",
        "Round once, or round to odd in the first step.",
    )
    return _first(cause, lambda x, arguments: casts.rounded_to(x, between), lies_between)


_SATURATES = Cause(
    "cast-saturates",
    "convention",
    "A value beyond the target's range becomes its largest or lowest, and does not overflow or wrap.",
    "Check the range before the cast.",
)

CAST = Operator(
    casts.cast,
    _casts,
    ("uint8", "int32", "int64"),
    lambda dtypes, params: DTYPES[params["dtype"]],
    variants=(
        _through("float32", FLOAT32),
        _through("float16", FLOAT16),
        _through("float64", FLOAT64),
        Variant(_SATURATES, {"_saturates": True}, combines=True),
        _first(
            causes.FLUSH,
            lambda x, arguments: casts.flushed(x, FLOAT32),
            lambda arguments: common.is_float(arguments) and _target(arguments),
        ),
        _first(
            RULES["away"].cause,
            lambda x, arguments: casts.rounded_to(x, FORMATS[DTYPES[arguments["dtype"]]], "away"),
            lambda arguments: (target := _target(arguments)) and target.has_infinity,
        ),
        *map(_to_nearest, ("even", "away")),
    ),
    questions=(
        Question(
            "casts",
            "What is 1000 in float8_e4m3fn, which has no infinity?",
            {"x": floats(1000, -1000, 1), "dtype": "float8_e4m3fn"},
            "NaN",
            {_SATURATES: "448"},
        ),
    ),
    differentiable=(),
    recipes=(*operands.PAIRS, "beside_cast_ties", "beside_cast_overflow", "beside_cast_underflow"),
    staples=_to("float32", "float16", "bfloat16", "float8_e4m3fn", "float8_e5m2", "int32"),
    integer_staples=_to("float32", "bfloat16"),
    signed_zeros=True,
    **_ONE_LINE,
)


def _quantizations(draw: Draw) -> Signature:
    dtype = draw.choice(ABSENT, "uint8", "int8", "int32")
    return draw.signature(
        {"x": draw.operand(draw.vectorised())},
        scale=draw.choice(0.1, 1.0, 1 / 255, 0.25, 3.0),
        zero_point=draw.choice(ABSENT, 1, 127, 10),
        dtype=dtype,
    )


_SHIFTS_FIRST = Cause(
    "zero-point-before-rounding",
    "convention",
    "The zero point is added before the rounding, so an odd one sends ties the other way.",
    "Round first, then add the zero point.",
)

QUANTIZE = Operator(
    casts.quantize,
    _quantizations,
    dtype=lambda dtypes, params: DTYPES[params.get("dtype", "int8")],
    variants=(
        # First, since with an odd zero point it gives the same ties as the rule "to odd".
        Variant(_SHIFTS_FIRST, {"_shifts_first": True}, lambda arguments: arguments.get("zero_point")),
        *RULES.values(),
        replace(RECIPROCAL_SCALING, when=lambda arguments: True),
    ),
    questions=(
        Question(
            "rounding",
            "Is the zero point added before or after the rounding?",
            {"x": floats(0.5, 1.5, 2.5, 0.75), "scale": 1.0, "zero_point": 1},
            "after",
            {_SHIFTS_FIRST: "before"},
        ),
    ),
    differentiable=(),
    recipes=(*operands.PAIRS, "beside_half_steps"),
    staples=(
        Signature({"x": line()}, {"scale": 0.5, "zero_point": 3}),
        Signature({"x": line()}, {"scale": 0.1, "zero_point": 128, "dtype": "uint8"}),
    ),
    rounds_to_integers=True,
    **_ONE_LINE,
)
FREXP = Operator(
    casts.frexp,
    common.unary,
    dtype=lambda dtypes, params: (common.float_dtype(dtypes, params), DTYPES["int32"]),
    differentiable=(),
    recipes=(*operands.PAIRS, "across_binades"),
    signed_zeros=True,
    **common.ELEMENTWISE,
)


def _scalings(draw: Draw) -> Signature:
    shape = draw.vectorised()
    x = {"x": draw.operand(shape)}
    if draw.size == "tiny" and draw.one_in(2):
        return draw.signature(x, y=draw.choice(3, -20, 17, 130, -160, 1030))
    return draw.signature(
        x | {"y": draw.operand(draw.thinned(shape) if draw.size == "tiny" else shape, "shifts", "int32")}
    )


_FACTOR_LEAVES_RANGE = Cause(
    "power-of-two-leaves-range",
    "wrong",
    "2 ** y is formed on its own, and overflows or underflows where x * 2 ** y does not.",
    "Scale in two or three steps.",
)

LDEXP = Operator(
    casts.ldexp,
    _scalings,
    dtype=common.float_dtype,
    variants=(
        Variant(
            _FACTOR_LEAVES_RANGE,
            shows_as_nan=True,
            rewrite=instead(lambda x, y: casts.times_power(x, y, stored_format(x))),
        ),
        Variant(
            _FACTOR_LEAVES_RANGE,
            when=lambda arguments: common.first_dtype(arguments).itemsize != 4,
            rewrite=instead(partial(casts.times_power, stored=FLOAT32)),
            shows_as_nan=True,
        ),
        differentiated_like(
            Cause(
                "slope-in-integers",
                "wrong",
                "The slope 2 ** y is computed in integers, so it is zero for a negative y and wraps from 31.",
                "Multiply by 2.0 ** y instead, where a gradient is needed.",
            ),
            casts.ldexp_with_int32_slope,
        ),
        differentiated_like(
            Cause(
                "slope-through-frexp",
                "wrong",
                "The slope is a product of two powers of two, which are inexact and can leave the range.",
                "Apply ldexp to the cotangent.",
            ),
            partial(casts.ldexp_through_frexp, passes_edges=False),
        ),
        differentiated_like(
            Cause(
                "slope-of-special-case",
                "wrong",
                "Zeros and infinities are returned as they are, and so get a slope of 1 instead of 2 ** y.",
                "Apply ldexp to the cotangent.",
            ),
            partial(casts.ldexp_through_frexp, passes_edges=True),
        ),
    ),
    scalars=("y",),
    recipes=(*operands.PAIRS, "across_binades"),
    signed_zeros=True,
    order_proof=lambda arguments: None,
    **common.ELEMENTWISE,
)


def _neighbours(draw: Draw) -> Signature:
    shape = draw.vectorised()
    toward = draw.operand(draw.thinned(shape), "counterpart")
    return draw.signature({"x": draw.operand(shape), "y": toward})


NEXTAFTER = Operator(
    casts.nextafter,
    _neighbours,
    differentiable=(),
    recipes=(*operands.PAIRS, "across_binades"),
    staples=(Signature({"x": line(), "y": line("counterpart")}, {}),),
    signed_zeros=True,
    elementwise=True,
    shares=common.ELEMENTWISE["shares"] | {"medium": 0},
)
