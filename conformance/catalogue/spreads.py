"""Variances and standard deviations."""

from typing import Any

import numpy as np

from conformance.catalogue import common, moments
from conformance.catalogue.common import EMPTY_AXIS, INTEGERS, INTEGERS_GIVE_FLOAT32, float_dtype, floats
from conformance.catalogue.statistics import MISSING, masked, reduced_axes, spreads, staple
from conformance.causes import Cause
from conformance.declarations import Arguments, Bounds, Invariant, Operator, Question, Variant
from conformance.references.formats import Array
from conformance.references.operators import statistics

NAN_WITHOUT_FREEDOM = Variant(
    Cause(
        "no-freedom-gives-nan",
        "convention",
        "With n ≤ ddof the result is NaN, where NumPy's is infinite.",
        "Check n > ddof first.",
    ),
    {"_divide": statistics.per_degree_or_nan},
    when=lambda arguments: arguments.get("ddof", 0) > 0 or "where" in arguments,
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
WRAPPED_FREEDOM = Variant(
    Cause(
        "freedom-wraps",
        "convention",
        "With n < ddof the divisor wraps around to about 2^64, where NumPy's is zero.",
        "Check n > ddof first.",
    ),
    {"_divide": statistics.per_unsigned_degree},
    when=NEGATIVE_FREEDOM.when,
)
ZERO_SUBGRADIENT = Variant(
    Cause(
        "zero-subgradient",
        "convention",
        "A spread or norm of zero has no derivative. The gradient is 0, where the plain formula gives NaN.",
        "Add a small eps under the root, so that every library agrees.",
    ),
    {"_root": statistics.root_flat_at_zero},
    only_gradient=True,
    singular=True,
)
SPREAD_VARIANTS = (
    EMPTY_AXIS,
    INTEGERS_GIVE_FLOAT32,
    *moments.DDOF_VARIANTS,
    NAN_WITHOUT_FREEDOM,
    NEGATIVE_FREEDOM,
    WRAPPED_FREEDOM,
    Variant(
        Cause(
            "empty-gives-nan",
            "convention",
            "With no elements and a negative ddof the result is NaN, where NumPy's is 0.",
            "Test for an empty array before the call, or keep ddof at 0 or above.",
        ),
        {"ddof": 0},
        when=lambda arguments: arguments.get("ddof", 0) < 0,
        shows_as_nan=True,
    ),
    *moments.MOMENT_VARIANTS,
)


def _zero_for_constants(arguments: Arguments, got: Array) -> Bounds | None:
    x = arguments["x"]
    constant = common.constant_lines(x, reduced_axes(arguments.get("axis"), x.ndim))
    if constant is None:
        return None
    return Bounds(-np.inf, np.where(constant.reshape(got.shape) & np.isfinite(np.asarray(got)), 0, np.inf))


def _sums_to_zero(arguments: Arguments, got: Array) -> Bounds | None:
    """A shift changes no variance. Where most of the gradient is on one side, centring must mend it."""
    if "where" in arguments or not got.size:
        return None
    axes, got = reduced_axes(arguments.get("axis"), got.ndim), np.asarray(got)
    bias = got.mean(axes, np.float64, keepdims=True)
    is_lopsided = abs(bias) > abs(got).mean(axes, np.float64, keepdims=True) / 2
    if not is_lopsided.any():
        return None
    wide, room = got.astype(np.float64), np.where(is_lopsided, abs(bias) / 2, np.inf)
    return Bounds(wide - bias - room, wide - bias + room) if np.isfinite(wide).all() else None


def _unmasked(arguments: Arguments) -> Arguments:
    """The mean of what a mask keeps is not a whole number."""
    return {"where": np.ones_like(arguments["where"])} if "where" in arguments else {}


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
LOPSIDED_GRADIENT = Invariant(
    Cause(
        "gradient-does-not-sum-to-zero",
        "lossy",
        "The mean is rounded by as much as the values differ, so the gradient does not sum to zero.",
        "Subtract the first element before reducing.",
    ),
    _sums_to_zero,
    gradient=True,
)
MASK_LEAKS = Variant(
    Cause(
        "masked-nan-in-gradient",
        "wrong",
        "The mask is applied after squaring, so a NaN or an infinity behind it reaches the gradient.",
        "Replace the masked elements by zero before the call.",
    ),
    {"_moments": statistics.masked_late},
    when=lambda arguments: "where" in arguments,
    only_gradient=True,
    shows_as_nan=True,
)
_MASKED: dict[str, Any] = {
    "tensors": ("where",),
    "order_proof": _unmasked,
    "shares": {"strided": 2},
    "staples": (staple((7,), ddof=0), staple((2, 3), axis=(), ddof=0), staple((2, 5), axis=-1, ddof=1)),
}

VAR = Operator(
    statistics.var,
    masked(spreads),
    INTEGERS,
    float_dtype,
    variants=(*SPREAD_VARIANTS, MASK_LEAKS),
    invariants=(*SPREAD_INVARIANTS, LOPSIDED_GRADIENT),
    **_MASKED,
    questions=(
        Question(
            "ddof", "What is the default?", {"x": floats(0, 2, 7)}, "0", {moments.DEFAULT_DDOF.cause: "1"}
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
    masked(spreads),
    INTEGERS,
    float_dtype,
    variants=(*SPREAD_VARIANTS, MASK_LEAKS, ZERO_SUBGRADIENT),
    invariants=SPREAD_INVARIANTS,
    **_MASKED,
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


INFINITE_WITHOUT_FREEDOM = Variant(
    Cause(
        "no-freedom-gives-inf",
        "convention",
        "With n ≤ ddof the result is infinite, where NumPy's nanvar of floats is NaN.",
        "Check n > ddof first.",
    ),
    {"_divide": statistics.per_degree},
    when=lambda arguments: arguments.get("ddof", 0) > 0,
    shows_as_nan=True,
)
_SKIPPING_VARIANTS = (
    *(variant for variant in SPREAD_VARIANTS if variant is not NAN_WITHOUT_FREEDOM),
    INFINITE_WITHOUT_FREEDOM,
)
_SKIPPING: dict[str, Any] = {"recipes": MISSING, "shares": {"tiny": 0.75, "huge": 0}}

NANVAR = Operator(
    statistics.nanvar,
    spreads,
    ("uint8", "int64"),
    float_dtype,
    variants=_SKIPPING_VARIANTS,
    invariants=(*SPREAD_INVARIANTS, LOPSIDED_GRADIENT),
    questions=(
        Question(
            "ddof",
            "What if only ddof elements are not NaN?",
            {"x": floats(1, 2, np.nan), "ddof": 2},
            "NaN",
            {INFINITE_WITHOUT_FREEDOM.cause: "inf"},
        ),
    ),
    **_SKIPPING,
)
NANSTD = Operator(
    statistics.nanstd,
    spreads,
    ("uint8", "int64"),
    float_dtype,
    variants=(*_SKIPPING_VARIANTS, ZERO_SUBGRADIENT),
    invariants=SPREAD_INVARIANTS,
    **_SKIPPING,
)
