"""The largest and smallest elements, and where they are."""

from collections.abc import Callable
from typing import Any

import numpy as np

from conformance.catalogue.common import EMPTY_AXIS, INTEGERS, floats, index_dtype, is_float
from conformance.catalogue.statistics import MISSING, reductions
from conformance.causes import Cause
from conformance.declarations import Definition, Operator, Question, Variant
from conformance.references.ball import Ball
from conformance.references.operators import extremes
from conformance.references.operators.specials import INF
from conformance.signatures import ABSENT, Draw, Signature

NAN_SKIPPED = Cause(
    "nan-skipped",
    "convention",
    "A NaN loses every comparison, so it is passed over instead of becoming the result.",
    "Check for NaN first.",
)
LAST_OF_TIES = Variant(
    Cause(
        "last-of-ties",
        "convention",
        "Among equal elements the last is chosen, instead of the first.",
        "Replace the best so far only by a strictly better element, or break ties by the lower index.",
    ),
    {"_last": True},
)


def skipping_nan(stand_in: Ball) -> Variant:
    def rewrite(definition: Definition) -> Definition:
        return lambda x, **params: definition(extremes.without_nan(x, stand_in), **params)

    return Variant(NAN_SKIPPED, when=is_float, rewrite=rewrite)


def _along_one_axis_or_all(draw: Draw) -> Signature:
    shape = draw.shape()
    axis = draw.choice(ABSENT, None) if not shape or draw.one_in(3) else draw.axis(shape)
    return draw.signature({"x": draw.operand(shape)}, axis=axis, keepdims=draw.flag())


_COMPARING: dict[str, Any] = {"shares": {"tiny": 0.5, "huge": 0}, "recipes": MISSING}


def _extreme(definition: Callable[..., Ball], *variants: Variant, **declared: Any) -> Operator:
    return Operator(
        definition, reductions, INTEGERS, variants=(EMPTY_AXIS, *variants), **_COMPARING, **declared
    )


def _place(definition: Callable[..., Ball], stand_in: Ball) -> Operator:
    return Operator(
        definition,
        _along_one_axis_or_all,
        INTEGERS,
        index_dtype,
        variants=(LAST_OF_TIES, skipping_nan(stand_in)),
        questions=(
            Question(
                "ties", "Which of equal elements?", {"x": floats(1, 1)}, "first", {LAST_OF_TIES.cause: "last"}
            ),
            Question("NaN", "Is a NaN chosen?", {"x": floats(1, np.nan, 2)}, "yes", {NAN_SKIPPED: "no"}),
        ),
        differentiable=(),
        recipes=MISSING,
    )


MAX = _extreme(
    extremes.max,
    skipping_nan(-INF),
    questions=(Question("NaN", "Does it propagate?", {"x": floats(1, np.nan)}, "yes", {NAN_SKIPPED: "no"}),),
)
MIN = _extreme(extremes.min, skipping_nan(INF))
PTP = _extreme(extremes.ptp)
NANMAX = _extreme(extremes.nanmax)
NANMIN = _extreme(extremes.nanmin)
ARGMAX = _place(extremes.argmax, -INF)
ARGMIN = _place(extremes.argmin, INF)
