"""Evenly spaced values, and looking values up among sorted ones."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from conformance.catalogue import common
from conformance.catalogue.resampling import NOT_FINITE_NEIGHBOUR
from conformance.causes import Cause
from conformance.declarations import Arguments, Bounds, Invariant, Operator, Question, Variant
from conformance.recipes import Source, role
from conformance.references.ball import Shape
from conformance.references.formats import DTYPES, FORMATS, Array, DType
from conformance.references.operators import grids
from conformance.signatures import ABSENT, OWN_DTYPE, Draw, Signature

_ENDS = (0, 1, -1, 10, 0.1, -2.5, 255, math.pi, 1000, 1e-3)
_INTEGERS = ("int32", "int64")


def _count(draw: Draw) -> int:
    return min(draw.length(), 20001)


def linspaces(draw: Draw) -> Signature:
    params = {"num": draw.choice(_count(draw), _count(draw), _count(draw), ABSENT)}
    params["endpoint"] = draw.choice(ABSENT, ABSENT, False, True)
    if not draw.integer and (draw.gradient or draw.one_in(2)):
        return draw.signature({"start": draw.operand(()), "stop": draw.operand((), "partner")}, **params)
    ends = (0, -7, 10, 1000, -2.5, 2**24 + 1) if draw.integer else _ENDS
    start, stop = draw.choice(*ends), draw.choice(*reversed(ends))
    if draw.integer and params["num"] is not ABSENT and draw.one_in(2):  # every third point is whole
        stop = start + draw.choice(1, -1, 7) * params["num"]
        params |= {"num": 3 * params["num"] + 1, "endpoint": ABSENT}
    return draw.signature({}, start=start, stop=stop, dtype=OWN_DTYPE, **params)


def _range(start: float, step: float, count: float, **params: Any) -> Signature:
    """With a stop as a user would write it, which the last step may reach, miss or pass by a rounding."""
    stop = start + count * step
    stop = stop if isinstance(stop, int) else round(stop, 6)
    return Signature({}, {"start": start, "stop": stop, "step": step, "dtype": OWN_DTYPE, **params})


def aranges(draw: Draw) -> Signature:
    if draw.integer:
        start, step = draw.choice(0, -3, 5, 0.5, 2**24 + 1), draw.choice(1, 3, -2, 1.5, 0.25, -0.3, 2.0)
    else:
        start, step = draw.choice(*_ENDS), draw.choice(0.1, 1, 0.01, -0.3, 1 / 3, 0.5, 0.001)
    count = _count(draw)
    return _range(start, step, draw.choice(count, count, count + 0.5))


def _sorted(values: Array) -> Array:
    """NaN last, which ml_dtypes' formats do not promise."""
    return values[
        np.argsort(values if values.dtype not in FORMATS else values.astype(np.float64), kind="stable")
    ]


@role
def _sorted_values(source: Source, shape: Shape) -> Array:
    return _sorted(source.values(shape))


@role
def _knots(source: Source, shape: Shape) -> Array:
    """Of the recipe's kind if those values are finite and distinct, and otherwise whole numbers."""
    values = _sorted(source.values(shape))
    wide = values.astype(np.float64)
    if np.isfinite(wide).all() and (wide[:-1] < wide[1:]).all() and source.integer(0, 2):
        return values
    return source.stored(source.whole(shape[0], 1, 3).cumsum() - shape[0], shape)


@role
def _queries(source: Source, shape: Shape) -> Array:
    """Values of the recipe's kind, mixed with the sorted operand's own and with points between those."""
    count = math.prod(shape)
    own, knots = source.values(shape).ravel(), next(iter(source.arrays.values()))
    if not knots.size:
        return own.reshape(shape)
    places = source.whole(count, 0, knots.size - 1).astype(int)
    low, high = (knots[each].astype(np.float64) for each in (places, np.minimum(places + 1, knots.size - 1)))
    share, kind = source.uniform(count), source.whole(count, 0, source.pick(2, 3))
    with np.errstate(all="ignore"):
        between = source.stored((1 - share) * low + share * high, (count,))
    return np.where(kind == 0, own, np.where(kind == 3, knots[places], between)).reshape(shape)


def interpolations(draw: Draw) -> Signature:
    count = draw.choice(2, 3, 5, 1) if draw.size == "tiny" else draw.choice(9, 16, 33, 64)
    xp, fp = draw.operand((count,), "knots"), draw.operand((count,), "partner")
    shape = draw.shape() if draw.size != "long" else (draw.choice(257, 1000),)
    return draw.signature({"xp": xp, "x": draw.operand(shape, "queries"), "fp": fp})


def searches(draw: Draw) -> Signature:
    x = draw.operand((draw.length(),), "sorted_values")
    shape = draw.shape() if draw.size == "tiny" else (draw.choice(19, 70),)
    side = draw.choice(ABSENT, "right", "left", "right")
    return draw.signature({"x": x, "y": draw.operand(shape, "queries")}, side=side)


def _grid_dtype(dtypes: Sequence[DType], params: Arguments) -> DType:
    if params.get("dtype"):
        return DTYPES[params["dtype"]]
    return common.float_dtype(dtypes, params) if dtypes else DTYPES["float64"]


def _range_dtype(dtypes: Sequence[DType], params: Arguments) -> DType:
    ends = (params.get(name, 0.0) for name in ("start", "stop", "step"))
    return DTYPES[grids.arange_dtype(next(ends), next(ends), next(ends), params.get("dtype"))]


def _gives_integers(arguments: Arguments) -> bool:
    return "int" in (arguments.get("dtype") or "")


def _has_fractions(arguments: Arguments) -> bool:
    return bool(arguments["start"] % 1 or arguments["step"] % 1)


def _truncates_fractions(arguments: Arguments) -> bool:
    return _gives_integers(arguments) and _has_fractions(arguments)


def _gives_floats(arguments: Arguments) -> bool:
    return _range_dtype((), arguments) in FORMATS


def _exact_ends(arguments: Arguments, got: Array) -> Bounds | None:
    ends = [np.asarray(arguments[name]).astype(got.dtype) for name in ("start", "stop")]
    if got.size < 2 or got.dtype not in FORMATS or not np.isfinite(ends).all():
        return None
    low, high = (np.full(got.shape, end, f"f{max(got.itemsize, 4)}") for end in (-np.inf, np.inf))
    low[0] = high[0] = ends[0]
    if arguments.get("endpoint", True):
        low[-1] = high[-1] = ends[1]
    return Bounds(low, high)


def _within_the_values(arguments: Arguments, got: Array) -> Bounds | None:
    values = np.asarray(arguments["fp"]).astype(np.float64)
    return (
        Bounds(values.min(), values.max())
        if values.min() < values.max() and not np.isnan(got).any()
        else None
    )


def _least_width(arguments: Arguments) -> Arguments:
    """The spacing of the dtype at its own epsilon."""
    knots = FORMATS[arguments["xp"].dtype]
    return {"_least_width": knots.gap(2 * knots.unit)}


_FLOAT32 = Cause(
    "default-dtype-float32",
    "convention",
    "Without a dtype, the result is float32 whatever the arguments are.",
    "Pass dtype explicitly.",
)
_TRUNCATED = Cause(
    "grid-truncated",
    "convention",
    "For an integer dtype, points are truncated toward zero instead of floored.",
    "Compute in floating point, and floor.",
)
_ROUNDS_FIRST = Cause(
    "rounded-before-integer",
    "lossy",
    "Points are computed in floating point, so one that is whole or nearly so can land on the next integer.",
    "Compute the points in integers.",
)
_SPREADS_SPECIALS = Variant(NOT_FINITE_NEIGHBOUR, {"_spreads_specials": True}, shows_as_nan=True)
_STEP_TRUNCATED = Cause(
    "step-truncated",
    "wrong",
    "For an integer dtype, the start and the step are truncated instead of each element.",
    "Compute the range in floating point, and convert it.",
)


def _default_float32(when: Any) -> Variant:
    return Variant(_FLOAT32, when=when, dtype=lambda dtype: DTYPES["float32"], combines=True)


LINSPACE = Operator(
    grids.linspace,
    linspaces,
    _INTEGERS,
    dtype=_grid_dtype,
    variants=(
        _default_float32(lambda arguments: not arguments.get("dtype")),
        Variant(_TRUNCATED, {"_floors": False}, _gives_integers, combines=True),
        Variant(_ROUNDS_FIRST, {"_rounds_first": True}, _gives_integers),
        _SPREADS_SPECIALS,
    ),
    invariants=(
        Invariant(
            Cause(
                "inexact-end", "lossy", "The first or last point is not the one that was given.", "Store it."
            ),
            _exact_ends,
        ),
    ),
    questions=(
        Question(
            "grids", "What dtype is the default?", {"start": 0, "stop": 1}, "float64", {_FLOAT32: "float32"}
        ),
        Question(
            "grids",
            "How do points become integers?",
            {"start": -3, "stop": 3, "num": 5, "dtype": "int32"},
            "floored",
            {_TRUNCATED: "truncated"},
        ),
    ),
    scalars=("start", "stop"),
    differentiable=("start", "stop"),
    shares={"medium": 2, "strided": 0, "huge": 0},
    order_proof=lambda arguments: None,  # the weights are rounded
    rounds_to_integers=True,
)
ARANGE = Operator(
    grids.arange,
    aranges,
    _INTEGERS,
    dtype=_range_dtype,
    variants=(
        _default_float32(lambda arguments: not arguments.get("dtype") and _gives_floats(arguments)),
        Variant(_ROUNDS_FIRST, {"_rounds_first": True}, _truncates_fractions),
        Variant(
            Cause(
                "step-from-first-two",
                "lossy",
                "The step is the difference of the first two stored elements, so its error adds up.",
                "Use start + step * arange(n), or linspace.",
            ),
            {"_elements": grids.from_first_two},
            _gives_floats,
        ),
        Variant(_STEP_TRUNCATED, {"_elements": grids.from_first_two}, _truncates_fractions),
        Variant(_STEP_TRUNCATED, {"_elements": grids.from_stored_arguments}, _truncates_fractions),
        Variant(  # and the length follows from those
            _STEP_TRUNCATED,
            lambda arguments: {name: math.trunc(arguments[name]) for name in ("start", "stop", "step")},
            _gives_integers,
        ),
        Variant(
            Cause(
                "step-accumulated",
                "wrong",
                "The step is added again and again, instead of being multiplied by the index.",
                "Compute start + i * step.",
            ),
            {"_elements": grids.accumulated},
            _gives_floats,
        ),
    ),
    questions=(
        Question(
            "grids",
            "What dtype does a fractional step give?",
            {"start": 0, "stop": 1, "step": 0.25},
            "float64",
            {_FLOAT32: "float32"},
        ),
    ),
    scalars=("start", "stop", "step"),
    differentiable=(),
    shares={"medium": 3, "long": 2, "strided": 0, "huge": 0},
    # A step that is small beside the start, and fractions for an integer dtype.
    staples=(_range(100, 0.01, 500), _range(0, 0.1, 20000)),
    integer_staples=(_range(0, 1.5, 9), _range(-2, 0.25, 15)),
    rounds_to_integers=True,
)
INTERP = Operator(
    grids.interp,
    interpolations,
    dtype=common.float_dtype,
    variants=(
        _SPREADS_SPECIALS,
        Variant(
            Cause(
                "close-knots-merged",
                "wrong",
                "Knots that are closer than a fixed threshold count as one, whatever their scale.",
                "Scale x and xp up.",
            ),
            _least_width,
            lambda arguments: arguments["xp"].dtype in FORMATS,
        ),
    ),
    invariants=(
        Invariant(
            Cause(
                "outside-the-values",
                "lossy",
                "A result lies beyond the values that it is between.",
                "Clip it.",
            ),
            _within_the_values,
        ),
    ),
    differentiable=("x", "fp"),
    typed=("x", "xp", "fp"),
    shares={"long": 0.5, "strided": 0, "huge": 0},
    order_proof=lambda arguments: None,
)
SEARCHSORTED = Operator(
    grids.searchsorted,
    searches,
    ("uint8", "int64"),
    dtype=common.index_dtype,
    variants=(
        Variant(
            Cause(
                "int32-indices", "convention", "Indices are int32, where NumPy's are int64.", "Convert them."
            ),
            dtype=lambda dtype: DTYPES["int32"],
            combines=True,
        ),
        Variant(
            Cause(
                "nan-not-ordered",
                "convention",
                "NaN is not taken for the largest value, so a NaN in the sorted array misleads the search.",
                "Remove NaN from the sorted array first.",
            ),
            {"_orders_nan": False},
            lambda arguments: arguments["x"].dtype in FORMATS,
        ),
        Variant(
            Cause("other-side", "convention", "Equal values are placed on the other side.", "Swap side."),
            lambda arguments: {"side": "left" if arguments.get("side") == "right" else "right"},
        ),
    ),
    differentiable=(),
    choices={"side": ("left", "right")},
    shares={"strided": 0, "huge": 0},
)
