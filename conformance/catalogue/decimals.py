"""`round`."""

import numpy as np

from conformance.catalogue import common
from conformance.causes import Cause
from conformance.declarations import Operator, Question, Variant
from conformance.references.operators import decimals
from conformance.signatures import ABSENT, Draw, Signature


def roundings(draw: Draw) -> Signature:
    places = draw.choice(
        ABSENT, 0, 1, 2, -1, -2, 5, *((-7, 12, 40) if draw.size in ("tiny", "medium") else ())
    )
    return draw.signature({"x": draw.operand(draw.shape())}, decimals=places)


RULES = common.rounding_variants("even")
_ANSWERS = {variant.cause: variant.cause.name.replace("-", " ") for variant in RULES.values()}

ROUND = Operator(
    decimals.round,
    roundings,
    ("int8", "int32", "int64"),
    variants=(
        *RULES.values(),
        Variant(
            Cause(
                "gradient-passes-through",
                "wrong",
                "The cotangent is passed through unchanged, where the derivative is zero.",
            ),
            differentiate=lambda definition, arguments, cotangents, wrt: tuple(cotangents),
            only_gradient=True,
        ),
        Variant(
            Cause(
                "reciprocal-scaling",
                "lossy",
                "A division by a power of ten is done by its rounded reciprocal, which moves ties.",
            ),
            {"_divide": decimals.times_reciprocal},
            when=lambda arguments: arguments.get("decimals"),
        ),
    ),
    questions=(
        Question(
            "rounding",
            "Where do ties go?",
            {"x": common.floats(0.5, 1.5, 2.5, -0.5, -1.5, 0.75)},
            "to even",
            _ANSWERS,
        ),
        Question(
            "rounding",
            "And at two decimals?",
            {"x": common.floats(0.125, 0.375, -0.125, -0.375, 0.129), "decimals": 2},
            "to even",
            _ANSWERS,
        ),
        Question(
            "rounding",
            "And for integers, to tens?",
            {"x": np.array([25, 35, -25, -35, 26], np.int32), "decimals": -1},
            "to even",
            _ANSWERS,
        ),
    ),
    signed_zeros=True,
    has_inner_jump=lambda arguments: arguments.get("decimals") and not common.is_integer(arguments),
)
