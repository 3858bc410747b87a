"""`softmax` and `log_softmax`, and the logits that cross entropy shares with them."""

import math
from functools import partial
from typing import Any

import numpy as np

from conformance.catalogue import common
from conformance.catalogue.common import floats
from conformance.catalogue.shortcuts import GRADIENT_FROM_OUTPUT
from conformance.causes import Cause
from conformance.declarations import Arguments, Bounds, Definition, Invariant, Operator, Question, Variant
from conformance.recipes import Source, recipe, role
from conformance.references.ball import Shape
from conformance.references.formats import FORMATS, Array
from conformance.references.operators import softmax, storage
from conformance.signatures import ABSENT, Draw, Signature

VANISHING = -10_000.0  # a logit that every format holds, and whose exponential is zero in all of them
_ARB_ELEMENTS = 64
_NORMAL_SPREAD = 600.0  # exp(-600) is still normal in double-double


@recipe(0.9, "")
def logits_spread_out(source: Source, count: int) -> Array:
    return source.bell(count) * source.pick(5.0, 15.0, 40.0)


@recipe(0.7, "")
def logits_beyond_exp(source: Source, count: int) -> Array:
    """Around where exp overflows or underflows, in this format or in float32."""
    reach = source.pick(source.format.max_exponent, 127) * 0.6931
    return 2 * source.bell(count) + reach * source.pick(1.0, -1.0, 1.25, -1.25)


@recipe(0.9, "")
def logits_confident(source: Source, count: int) -> Array:
    return source.bell(count) + (source.uniform(count) < 0.25) * source.pick(8.0, 18.0, 40.0)


def dropped_places(source: Source, count: int) -> Array:
    """Scattered ones, or padding at either end. Padding at the start leaves an online softmax no peak."""
    run = source.integer(1, count - 1)
    places = np.arange(count)
    return source.pick(source.uniform(count) < 0.3, places >= run, places < run)


def large_negative(source: Source) -> float:
    return source.pick(VANISHING, max(-1e9, -source.largest), -source.largest)


@recipe(0.9, "")
def logits_masked(source: Source, count: int) -> Array:
    return np.where(dropped_places(source, count), -math.inf, source.bell(count))


@recipe(0.9, "")
def logits_penalised(source: Source, count: int) -> Array:
    return np.where(dropped_places(source, count), large_negative(source), source.bell(count))


LOGITS = ("logits_spread_out", "logits_beyond_exp", "logits_confident", "logits_masked", "logits_penalised")


@role
def _logits(source: Source, shape: Shape) -> Array:
    """Only Arb can follow an exponential that underflows float64, and it needs the whole row for that."""
    values = source.values(shape)
    if source.dtype == np.float64 and values.size > _ARB_ELEMENTS:
        is_live = np.isfinite(values) & (values > VANISHING)
        if is_live.any() and np.ptp(values[is_live]) > _NORMAL_SPREAD:
            values[is_live] %= _NORMAL_SPREAD
    return values


def rows(draw: Draw) -> Signature:
    shape = draw.shape(least_rank=1)
    if draw.size != "strided" and not draw.one_in(3):
        return draw.signature(
            {"x": draw.operand(tuple(sorted(shape)), "logits")}, axis=draw.choice(-1, -1, ABSENT)
        )
    return draw.signature({"x": draw.operand(shape, "logits")}, axis=draw.axis(shape))


def _even_rows(arguments: Arguments) -> Arguments:
    """A power of two of equal logits, at both ends of the row, so that every share is exact."""
    x = arguments["x"]
    if not x.size or not isinstance(axis := arguments.get("axis", -1), int):
        return {}
    even, extent = np.zeros_like(x), x.shape[axis]
    kept = min(1 << extent.bit_length() - 1, 2**14)  # whose reciprocal is normal in float16
    np.moveaxis(even, axis, 0)[kept // 2 : extent - kept + kept // 2] = VANISHING
    return {"x": even}


def below_zero(arguments: Arguments) -> Arguments:
    x = arguments["x"].astype(np.float64)
    peak = x.max(arguments.get("axis", -1), keepdims=True, initial=-math.inf)
    return {"x": (x - peak).astype(arguments["x"].dtype)}


def is_narrow(arguments: Arguments) -> bool:
    return common.first_dtype(arguments) in FORMATS and common.first_dtype(arguments).itemsize < 4


def stores_narrowly(arguments: Arguments) -> Arguments:
    return {"_store": partial(storage.stored_in, FORMATS[common.first_dtype(arguments)])}


ROUNDED_BEFORE_SHIFT = Variant(
    Cause(
        "logits-rounded-before-shift",
        "lossy",
        "Logits are scaled for exp2, or met by their logsumexp, before the largest is subtracted. "
        "That rounds at the size of the logits instead of their differences.",
        "Subtract the largest logit first.",
    ),
    {"_shift": softmax.rounded_before_shift},
)
THROUGH_MAXIMUM = Cause(
    "gradient-through-maximum",
    "lossy",
    "The maximum that is subtracted is differentiated too, so its element collects the row's errors.",
    "Detach the maximum.",
)


def through_maximum(default_axis: int | None) -> Variant:
    def rewrite(definition: Definition) -> Definition:
        return lambda x, **rest: definition(softmax.through_peak(x, rest.get("axis", default_axis)), **rest)

    return Variant(THROUGH_MAXIMUM, rewrite=rewrite, only_gradient=True)


LOGIT_VARIANTS = (
    ROUNDED_BEFORE_SHIFT,
    through_maximum(-1),
    Variant(GRADIENT_FROM_OUTPUT, stores_narrowly, is_narrow, only_gradient=True),
    Variant(
        Cause(
            "no-max-subtraction",
            "wrong",
            "The logits are exponentiated as they are, which overflows or underflows.",
            "Subtract the largest logit first.",
        ),
        {"_shift": softmax.unshifted},
        shows_as_nan=True,
        control=below_zero,
        vague=True,
    ),
    Variant(
        Cause(
            "logits-clipped",
            "wrong",
            "A logit counts as at most 64 below the largest, so no probability falls under about 1.6e-28.",
            "Subtract the logsumexp instead.",
        ),
        {"_shift": softmax.clipped},
    ),
)
ALL_AXES = Variant(
    Cause(
        "default-axis-all",
        "convention",
        "axis defaults to all axes instead of the last.",
        "Pass axis explicitly.",
    ),
    {"axis": None},
    when=lambda arguments: "axis" not in arguments and arguments["x"].ndim > 1,
    combines=True,
)


def empty_row_gives(result: str) -> Cause:
    return Cause(
        f"masked-row-gives-{result.lower().replace(' ', '-')}",
        "convention",
        f"A row in which everything is masked gets {result}.",
        "Keep one element of each row, or overwrite such rows afterwards.",
    )


EMPTY_ROW_ZEROS = Variant(empty_row_gives("zeros"), {"_shares": softmax.zeros_if_empty})
_DEFAULT_AXIS = Question(
    "axes",
    "Which are reduced by default?",
    {"x": floats([0, 2], [1, 5])},
    "the last",
    {ALL_AXES.cause: "all"},
)
_SHARED: dict[str, Any] = {
    "dtype": common.float_dtype,
    "recipes": LOGITS,
    "shares": {"medium": 2, "huge": 0},
    "order_proof": _even_rows,
}

SOFTMAX = Operator(
    softmax.softmax,
    rows,
    variants=(ALL_AXES, *LOGIT_VARIANTS, EMPTY_ROW_ZEROS),
    invariants=(
        Invariant(
            Cause("probability-beyond-one", "lossy", "A probability lies outside [0, 1].", "Clamp it."),
            lambda arguments, got: Bounds(0, 1),
        ),
    ),
    questions=(
        _DEFAULT_AXIS,
        Question(
            "masks",
            "What does a row of -inf give?",
            {"x": floats(-math.inf, -math.inf)},
            "NaN",
            {EMPTY_ROW_ZEROS.cause: "zeros"},
        ),
    ),
    **_SHARED,
)
LOG_SOFTMAX = Operator(
    softmax.log_softmax,
    rows,
    variants=(ALL_AXES, *LOGIT_VARIANTS),
    invariants=(
        Invariant(
            Cause("log-probability-above-zero", "lossy", "A log-probability is positive.", "Clamp it."),
            lambda arguments, got: Bounds(-math.inf, 0),
        ),
    ),
    questions=(_DEFAULT_AXIS,),
    **_SHARED,
)
