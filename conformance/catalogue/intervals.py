"""`lerp` and `clip`: a value between two ends."""

from functools import partial

import numpy as np

from conformance.catalogue import common, operands, promotion
from conformance.catalogue.common import floats
from conformance.catalogue.extremes import NAN_SKIPPED
from conformance.catalogue.operands import line
from conformance.catalogue.promotion import formula_variant
from conformance.causes import Cause
from conformance.declarations import Arguments, Bounds, Invariant, Operator, Question
from conformance.references.formats import Array
from conformance.references.operators import arithmetic, arithmetic_variants
from conformance.signatures import ABSENT, Draw, Signature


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
    dtype=promotion.promoted_float,
    variants=(
        *promotion.NUMBER_VARIANTS,
        formula_variant(_ENDS_SUBTRACTED, arithmetic_variants.lerp_from_nearer_end),
        formula_variant(_ENDS_SUBTRACTED, arithmetic.lerp_from_start),
        formula_variant(
            Cause(
                "ends-weighted",
                "lossy",
                "The result is (1 - weight) * x + weight * y, which cancels for a weight outside [0, 1].",
                "Use x + weight * (y - x).",
            ),
            arithmetic_variants.lerp_of_products,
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
    recipes=operands.PAIRS,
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
    promotion.promoted,
    variants=(
        *promotion.readings(),
        formula_variant(
            _LOWER_BOUND_WINS,
            lambda x, min, max: arithmetic.maximum(arithmetic.minimum(x, max), min),
            lambda arguments: arguments.get("min") is not None and arguments.get("max") is not None,
        ),
        formula_variant(NAN_SKIPPED, partial(arithmetic.clip, _pick=arithmetic_variants.ignoring_nan)),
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
    recipes=operands.PAIRS,
    staples=(_BOUNDED,),
    order_proof=lambda arguments: None,
    **common.ELEMENTWISE,
)
