"""Sums, means and spreads."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from conformance.catalogue import common
from conformance.catalogue.common import EMPTY_AXIS, INTEGERS, INTEGERS_GIVE_FLOAT32, float_dtype, floats
from conformance.causes import ACCEPTS_REFUSED, Cause
from conformance.declarations import Arguments, Bounds, Invariant, Operator, Question, Variant
from conformance.references.ball import Shape
from conformance.references.formats import FORMATS, Array, DType
from conformance.references.operators import statistics
from conformance.signatures import ABSENT, Draw, Signature


def reduced_axes(axis: Any, rank: int) -> tuple[int, ...]:
    return tuple(range(rank)) if axis is None or axis is ABSENT else normalize_axis_tuple(axis, rank)


def reduced_count(shape: Shape, axis: Any) -> int:
    return math.prod(shape[each] for each in reduced_axes(axis, len(shape)))


def reductions(draw: Draw) -> Signature:
    shape = draw.shape()
    return draw.signature({"x": draw.operand(shape)}, axis=draw.axes(shape), keepdims=draw.flag())


def spreads(draw: Draw) -> Signature:
    operands, params = reductions(draw)
    shape = operands["x"].shapes
    assert isinstance(shape, tuple)
    return draw.signature(
        dict(operands), **params, ddof=common.ddofs(draw, reduced_count(shape, params.get("axis")))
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


def along_one_axis(draw: Draw) -> Signature:
    shape = draw.shape(least_rank=1)
    axis = draw.choice(ABSENT, None) if draw.one_in(3) else draw.axis(shape)
    return draw.signature({"x": draw.operand(shape)}, axis=axis)


def total_dtype(dtypes: Sequence[DType], params: Arguments) -> DType:
    """As NumPy: integers widen to 64 bits."""
    return dtypes[0] if dtypes[0] in FORMATS else np.dtype(f"{dtypes[0].kind}8")


INTEGER_TOTALS = (
    Variant(
        Cause(
            "unsigned-total-is-signed",
            "convention",
            "Unsigned integers are summed into int64, where NumPy uses uint64.",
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
)
NAN_WITHOUT_FREEDOM = Variant(
    Cause(
        "no-freedom-gives-nan",
        "convention",
        "With n ≤ ddof the result is NaN, where NumPy's is infinite.",
        "Check n > ddof first.",
    ),
    {"_divide": statistics.per_degree_or_nan},
    when=lambda arguments: arguments.get("ddof", 0) > 0,
    shows_as_nan=True,
)
NEGATIVE_FREEDOM = Variant(
    Cause(
        "negative-freedom",
        "convention",
        "With n < ddof the divisor is negative, where NumPy's is zero.",
        "Check n > ddof first.",
    ),
    {"_divide": statistics.per_signed_degree},
    when=lambda arguments: arguments.get("ddof", 0) > 0,
)
ZERO_SUBGRADIENT = Variant(
    Cause(
        "zero-subgradient",
        "convention",
        "At zero variance, where std has no derivative, the gradient is 0; the plain formula gives NaN.",
        "Add a small eps under the root, so that every library agrees.",
    ),
    {"_root": statistics.root_flat_at_zero},
    only_gradient=True,
    singular=True,
)
SPREAD_VARIANTS = (
    EMPTY_AXIS,
    INTEGERS_GIVE_FLOAT32,
    *common.DDOF_VARIANTS,
    NAN_WITHOUT_FREEDOM,
    NEGATIVE_FREEDOM,
    Variant(
        Cause(
            "empty-gives-nan",
            "convention",
            "With no elements and a negative ddof the result is NaN, where NumPy's is 0.",
        ),
        {"ddof": 0},
        when=lambda arguments: arguments.get("ddof", 0) < 0 and not arguments["x"].size,
        shows_as_nan=True,
    ),
    *common.MOMENT_VARIANTS,
)


def _zero_for_constants(arguments: Arguments, got: Array) -> Bounds | None:
    x = arguments["x"]
    constant = common.constant_lines(x, reduced_axes(arguments.get("axis"), x.ndim))
    if constant is None:
        return None
    return Bounds(-np.inf, np.where(constant.reshape(got.shape) & np.isfinite(np.asarray(got)), 0, np.inf))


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


SPREAD_INVARIANTS = (
    Invariant(
        Cause("negative-variance", "lossy", "A variance is below zero.", "Clamp it at zero."),
        lambda arguments, got: Bounds(0, np.inf),
    ),
    Invariant(
        Cause(
            "constant-has-spread",
            "lossy",
            "Equal values get a spread above zero, because their mean is rounded.",
            "Subtract the first element before reducing.",
        ),
        _zero_for_constants,
    ),
)

SUM = Operator(statistics.sum, reductions, INTEGERS, total_dtype, variants=(EMPTY_AXIS, *INTEGER_TOTALS))
MEAN = Operator(
    statistics.mean,
    reductions,
    INTEGERS,
    float_dtype,
    variants=(EMPTY_AXIS, INTEGERS_GIVE_FLOAT32, RUNNING_MEAN),
)
VAR = Operator(
    statistics.var,
    spreads,
    INTEGERS,
    float_dtype,
    variants=SPREAD_VARIANTS,
    invariants=SPREAD_INVARIANTS,
    questions=(
        Question(
            "ddof", "What is the default?", {"x": floats(0, 2, 7)}, "0", {common.DEFAULT_DDOF.cause: "1"}
        ),
        Question("ddof", "Is a fraction honoured?", {"x": floats(0, 2, 7), "ddof": 0.5}, "yes"),
        Question(
            "ddof",
            "What if n = ddof?",
            {"x": floats(1, 2), "ddof": 2},
            "inf",
            {NAN_WITHOUT_FREEDOM.cause: "NaN"},
        ),
        Question(
            "ddof",
            "What if n < ddof?",
            {"x": floats(1, 2), "ddof": 3},
            "inf",
            {NAN_WITHOUT_FREEDOM.cause: "NaN", NEGATIVE_FREEDOM.cause: "negative"},
        ),
        Question(
            "axes",
            "What does axis=() reduce?",
            {"x": floats(0, 2, 7), "axis": (), "ddof": 0},
            "nothing",
            {EMPTY_AXIS.cause: "everything"},
        ),
        Question(
            "dtypes",
            "What does int32 give?",
            {"x": np.array([1, 2, 4], np.int32), "ddof": 0},
            "float64",
            {INTEGERS_GIVE_FLOAT32.cause: "float32"},
        ),
    ),
)
STD = Operator(
    statistics.std,
    spreads,
    INTEGERS,
    float_dtype,
    variants=(*SPREAD_VARIANTS, ZERO_SUBGRADIENT),
    invariants=SPREAD_INVARIANTS,
    questions=(
        Question(
            "gradients",
            "What is the gradient at zero variance?",
            {"x": floats(2, 2), "ddof": 0},
            "NaN",
            {ZERO_SUBGRADIENT.cause: "0"},
            gradient=True,
        ),
    ),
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
    questions=(
        Question(
            "dtypes",
            "What does int8 give?",
            {"x": np.array([100, 100], np.int8), "axis": 0},
            "int64",
            {INTEGER_TOTALS[1].cause: "int8, wrapping"},
        ),
    ),
)
