"""`round`."""

import numpy as np

from conformance.catalogue import common
from conformance.causes import Cause
from conformance.declarations import Operator, Question, Variant
from conformance.references.operators import arithmetic_variants, decimals
from conformance.signatures import ABSENT, Draw, Operand, Signature


def roundings(draw: Draw) -> Signature:
    places = draw.choice(
        ABSENT, 0, 1, 2, -1, -2, 5, *((-7, 12, 40) if draw.size in ("tiny", "medium") else ())
    )
    return draw.signature({"x": draw.operand(draw.vectorised())}, decimals=places)


def _to_places(*places: int) -> list[Signature]:
    return [Signature({"x": Operand((75,))}, {"decimals": each}) for each in places]


RULES = common.rounding_variants("even")
_ANSWERS = {variant.cause: variant.cause.name.replace("-", " ") for variant in RULES.values()}

GRADIENT_PASSES = Variant(
    Cause(
        "gradient-passes-through",
        "wrong",
        "The cotangent is passed through unchanged, where the derivative is zero.",
        "Stop the gradient at the result (detach, stop_gradient).",
    ),
    differentiate=lambda definition, arguments, cotangents, wrt: tuple(cotangents),
    only_gradient=True,
)
RECIPROCAL_SCALING = Variant(
    Cause(
        "reciprocal-scaling",
        "lossy",
        "A division by the scale is done by its rounded reciprocal, which moves ties.",
        "Divide by the scale itself.",
    ),
    {"_divide": arithmetic_variants.times_reciprocal},
    when=lambda arguments: arguments.get("decimals"),
)
TIES_QUESTION = Question(
    "rounding",
    "Where do ties go?",
    {"x": common.floats(0.5, 1.5, 2.5, -0.5, -1.5, 0.75)},
    "to even",
    _ANSWERS,
)

ROUND = Operator(
    decimals.round,
    roundings,
    ("int8", "int32", "int64"),
    variants=(*RULES.values(), GRADIENT_PASSES, RECIPROCAL_SCALING),
    questions=(
        TIES_QUESTION,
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
    staples=_to_places(0, 2),
    integer_staples=_to_places(-1),
    signed_zeros=True,
    has_inner_jump=lambda arguments: arguments.get("decimals") and not common.is_integer(arguments),
    **common.ELEMENTWISE,
)
