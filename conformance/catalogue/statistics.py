"""Sums and means, and the cases that reductions share."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from conformance.catalogue import common, moments, samples
from conformance.catalogue.common import EMPTY_AXIS, INTEGERS, INTEGERS_GIVE_FLOAT32, float_dtype, floats
from conformance.causes import ACCEPTS_REFUSED, Cause
from conformance.declarations import Arguments, Bounds, Invariant, Operator, Question, Variant
from conformance.references.ball import Shape
from conformance.references.formats import FORMATS, Array, DType
from conformance.references.operators import statistics
from conformance.signatures import ABSENT, Draw, Operand, Signature


def reduced_axes(axis: Any, rank: int) -> tuple[int, ...]:
    return tuple(range(rank)) if axis is None or axis is ABSENT else normalize_axis_tuple(axis, rank)


def reduced_count(shape: Shape, axis: Any) -> int:
    return math.prod(shape[each] for each in reduced_axes(axis, len(shape)))


def reductions(draw: Draw, role: str = "values") -> Signature:
    shape = draw.shape()
    return draw.signature({"x": draw.operand(shape, role)}, axis=draw.axes(shape), keepdims=draw.flag())


def shape_of(signature: Signature) -> Shape:
    shape = signature.operands["x"].shapes
    assert isinstance(shape, tuple)
    return shape


def staple(shape: Shape, role: str = "values", **params: Any) -> Signature:
    return Signature({"x": Operand(shape, role)}, params)


def totals(draw: Draw) -> Signature:
    """The longest are reduced whole: threads then share one sum, and a 16-bit count overflows."""
    if draw.size != "huge":
        return reductions(draw)
    return staple((2**16 + 1 if draw.gradient else draw.length(),))


def masked(cases: Callable[[Draw], Signature]) -> Callable[[Draw], Signature]:
    def with_mask(draw: Draw) -> Signature:
        signature = cases(draw)
        odds = 1 if draw.gradient and draw.size == "medium" else 4
        if draw.size in ("strided", "huge") or not draw.one_in(odds):
            return signature
        shape = draw.thinned(shape_of(signature)) if draw.one_in(3) else shape_of(signature)
        return Signature(
            {**signature.operands, "where": draw.operand(shape, "kept", "bool")}, signature.params
        )

    return with_mask


def spreads(draw: Draw) -> Signature:
    operands, params = signature = reductions(draw)
    shape = shape_of(signature)
    return draw.signature(
        dict(operands), **params, ddof=moments.ddofs(draw, reduced_count(shape, params.get("axis")))
    )


def averages(draw: Draw) -> Signature:
    shape = draw.shape()
    axis = draw.axes(shape)
    operands = {"x": draw.operand(shape)}
    kind = draw.choice("full", "per axis", "full", "per axis", "none")
    if kind != "none":
        per_axis = kind == "per axis" and axis not in (None, ABSENT, ())
        own = tuple(shape[each] for each in reduced_axes(axis, len(shape))) if per_axis else shape
        operands["weights"] = draw.operand(own, "weights")
    return draw.signature(
        operands, axis=axis, returned=ABSENT if draw.gradient else draw.flag(), keepdims=draw.flag()
    )


def along_one_axis(draw: Draw, role: str = "values") -> Signature:
    shape = draw.shape(least_rank=1)
    axis = draw.choice(ABSENT, None) if draw.one_in(3) else draw.axis(shape)
    return draw.signature({"x": draw.operand(shape, role)}, axis=axis)


def total_dtype(dtypes: Sequence[DType], params: Arguments) -> DType:
    """As NumPy: integers widen to 64 bits."""
    return dtypes[0] if dtypes[0] in FORMATS else np.dtype(f"{dtypes[0].kind}8")


INTEGER_TOTALS = (
    Variant(
        Cause(
            "unsigned-total-is-signed",
            "convention",
            "Unsigned integers are totalled in int64, where NumPy uses uint64.",
            "Convert the result to uint64 where the type matters; totals below 2 ** 63 are equal.",
        ),
        when=lambda arguments: common.first_dtype(arguments).kind == "u",
        dtype=lambda dtype: np.dtype(np.int64),
    ),
    Variant(
        Cause(
            "integer-total-not-widened",
            "convention",
            "The total keeps the input's integer dtype and wraps around, where NumPy widens it to 64 bits.",
            "Convert to int64 first.",
        ),
        when=common.is_integer,
        dtype=lambda dtype: dtype,
    ),
)
RUNNING_MEAN = Variant(
    Cause(
        "running-mean",
        "lossy",
        "The mean is updated one element at a time, and each update rounds.",
        "Sum first, then divide.",
    ),
    {"_mean": statistics.running_mean},
    when=lambda arguments: "where" not in arguments,
)


def _never_decreases(arguments: Arguments, got: Array) -> Bounds | None:
    x, axis = arguments["x"], arguments.get("axis") or 0
    if (
        not x.size
        or not np.min(np.asarray(x[(*[slice(8)] * x.ndim, ...)])) >= 0
        or not np.asarray(x).min() >= 0
    ):
        return None
    before = np.roll(np.asarray(got), 1, axis)
    np.moveaxis(before, axis, 0)[0] = 0
    return Bounds(before, np.inf)


MISSING = (samples.missing.__name__, samples.missing_stretch.__name__)
_TOTALS: dict[str, Any] = {"shares": {"strided": 2, "huge": 4}, "recipes": ("rise_and_fall",)}
_SKIPPING: dict[str, Any] = {"shares": {"tiny": 0.5, "huge": 4}, "recipes": ("rise_and_fall", *MISSING)}
_LONG_MASK = Signature({"x": Operand((2050,)), "where": Operand((2050,), "kept", dtype="bool")}, {})

SUM = Operator(
    statistics.sum,
    masked(totals),
    INTEGERS,
    total_dtype,
    variants=(EMPTY_AXIS, *INTEGER_TOTALS),
    tensors=("where",),
    staples=(_LONG_MASK,),
    **_TOTALS,
)
MEAN = Operator(
    statistics.mean,
    masked(totals),
    INTEGERS,
    float_dtype,
    variants=(EMPTY_AXIS, INTEGERS_GIVE_FLOAT32, RUNNING_MEAN),
    tensors=("where",),
    **_TOTALS,
)
NANSUM = Operator(
    statistics.nansum,
    totals,
    ("uint8", "int32"),
    total_dtype,
    variants=(EMPTY_AXIS, *INTEGER_TOTALS),
    questions=(Question("NaN", "What is the sum of nothing but NaN?", {"x": floats(np.nan, np.nan)}, "0"),),
    **_SKIPPING,
)
NANMEAN = Operator(
    statistics.nanmean,
    totals,
    ("uint8", "int64"),
    float_dtype,
    variants=(EMPTY_AXIS, INTEGERS_GIVE_FLOAT32),
    **_SKIPPING,
)


def average_dtype(dtypes: Sequence[DType], params: Arguments) -> DType:
    """As NumPy: integer values give at least float64, whatever the weights are."""
    return float_dtype(dtypes if dtypes[0] in FORMATS else [np.dtype(np.float64)], params)


AVERAGE = Operator(
    statistics.average,
    averages,
    ("uint8", "int32"),
    average_dtype,
    variants=(
        INTEGERS_GIVE_FLOAT32,
        Variant(ACCEPTS_REFUSED, {"_refuses_zero": False}, when=lambda arguments: "weights" in arguments),
    ),
    questions=(
        Question(
            "broadcasting",
            "Do 1-D weights follow axis=0 of a square matrix?",
            {"x": floats([1, 2], [4, 8]), "weights": floats(1, 3), "axis": 0},
            "yes",
        ),
        Question(
            "weights",
            "What if they sum to zero?",
            {"x": floats(1, 2), "weights": floats(1, -1)},
            "an error",
            {ACCEPTS_REFUSED: "±inf or NaN"},
        ),
    ),
    tensors=("weights",),
    differentiable=("x", "weights"),
)
INT8_TOTAL = Question(
    "dtypes",
    "What does int8 give?",
    {"x": np.array([100, 100], np.int8), "axis": 0},
    "int64",
    {INTEGER_TOTALS[1].cause: "int8, wrapping"},
)
CUMSUM = Operator(
    statistics.cumsum,
    along_one_axis,
    INTEGERS,
    total_dtype,
    variants=INTEGER_TOTALS,
    invariants=(
        Invariant(
            Cause(
                "running-sum-decreases",
                "lossy",
                "The running sum of non-negative values goes down, because prefixes are grouped differently.",
                "Take a running maximum afterwards if order matters.",
            ),
            _never_decreases,
        ),
    ),
    questions=(INT8_TOTAL,),
    recipes=("idle_stretches",),
)
