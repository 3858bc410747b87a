"""Products, and the scans other than `cumsum`."""

from functools import partial
from typing import Any

import numpy as np

from conformance.catalogue.common import EMPTY_AXIS, INTEGERS, INTEGERS_GIVE_FLOAT32, float_dtype, floats
from conformance.catalogue.extremes import NAN_SKIPPED, skipping_nan
from conformance.catalogue.norms import LOGITS
from conformance.catalogue.statistics import (
    INT8_TOTAL,
    INTEGER_TOTALS,
    along_one_axis,
    reductions,
    total_dtype,
)
from conformance.causes import Cause
from conformance.declarations import Arguments, Operator, Question, Variant
from conformance.references.operators import running
from conformance.references.operators.specials import INF


def _signs(arguments: Arguments) -> Arguments:
    return {"x": np.where(arguments["x"] < 0, -1, 1).astype(arguments["x"].dtype)}


_PRODUCTS: dict[str, Any] = {"order_proof": _signs, "shares": {"huge": 0}}

DIVIDED_BY_ELEMENT = Variant(
    Cause(
        "product-divided-by-element",
        "wrong",
        "The gradient is the product divided by each element, which is NaN at a zero or an infinity.",
        "Multiply the other elements instead.",
    ),
    rewrite=lambda definition: running.prod_divided,
    only_gradient=True,
    shows_as_nan=True,
)

PROD = Operator(
    running.prod,
    partial(reductions, role="factors"),
    INTEGERS,
    total_dtype,
    variants=(EMPTY_AXIS, *INTEGER_TOTALS, DIVIDED_BY_ELEMENT),
    **_PRODUCTS,
)
CUMPROD = Operator(
    running.cumprod,
    partial(along_one_axis, role="factors"),
    INTEGERS,
    total_dtype,
    variants=INTEGER_TOTALS,
    questions=(INT8_TOTAL,),
    **_PRODUCTS,
)
CUMMAX = Operator(
    running.cummax,
    along_one_axis,
    INTEGERS,
    variants=(skipping_nan(-INF),),
    questions=(
        Question(
            "NaN", "Does it propagate?", {"x": floats(1, np.nan, 2), "axis": 0}, "yes", {NAN_SKIPPED: "no"}
        ),
    ),
    shares={"tiny": 0.5, "strided": 0, "huge": 0},
)
LOGCUMSUMEXP = Operator(
    running.logcumsumexp,
    along_one_axis,
    (),
    float_dtype,
    variants=(INTEGERS_GIVE_FLOAT32,),
    recipes=LOGITS,
    shares={"long": 0.5, "strided": 0, "huge": 0},
)
