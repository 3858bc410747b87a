"""Medians and quantiles."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from conformance.catalogue import common
from conformance.catalogue.common import EMPTY_AXIS, INTEGERS, INTEGERS_GIVE_FLOAT32, float_dtype, floats
from conformance.catalogue.rewrites import refusing
from conformance.catalogue.statistics import MISSING, reduced_axes, reductions, staple
from conformance.causes import Cause
from conformance.declarations import Arguments, Bounds, Invariant, Operator, Question, Variant
from conformance.references.ball import Ball
from conformance.references.formats import FORMATS, Array, DType
from conformance.references.operators import quantiles
from conformance.references.operators.lines import wrapped
from conformance.references.operators.quantiles import METHODS, Adjust, Blend, Method
from conformance.signatures import ABSENT, Draw, Signature

_USUAL_METHODS = ("linear", "lower", "higher", "nearest", "midpoint")

INTEGERS_WRAP = Cause(
    "integer-intermediate-wraps",
    "wrong",
    "A sum or a difference is taken in the input's integer dtype, where it wraps around.",
    "Convert to a float dtype first.",
)


def _picks(arguments: Arguments) -> bool:
    return METHODS[arguments.get("method", "linear")].picks


def _quantile_dtype(dtypes: Sequence[DType], params: Arguments) -> DType:
    return dtypes[0] if _picks(params) else float_dtype(dtypes, params)


def _at_some_q(draw: Draw) -> Signature:
    operands, params = reductions(draw)
    # Only NumPy has the other methods, and it has no gradients.
    methods = _USUAL_METHODS if draw.gradient or draw.one_in(2) else tuple(METHODS)
    return draw.signature(
        dict(operands),
        **params,
        q=draw.choice(0.5, 0.25, 0.9, 0.0, 1.0, 0.75, 0.1, 1 / 3, 0.99),
        method=draw.choice(ABSENT, ABSENT, *methods),
    )


def _blending(blend: Blend) -> dict[str, Adjust]:
    return {"_adjust": lambda method: method._replace(blend=blend)}


def _instead(other: Method) -> dict[str, Adjust]:
    return {"_adjust": lambda method: other}


def _wrapping_gap(arguments: Arguments) -> Arguments:
    dtype = common.first_dtype(arguments)
    return _blending(lambda a, b, weight: quantiles.from_nearer_end(a, b, weight, wrapped(b - a, dtype)))


def _blends_floats(arguments: Arguments) -> bool:
    return not _picks(arguments) and not common.is_integer(arguments)


def _constant_itself(arguments: Arguments, got: Array) -> Bounds | None:
    x = arguments["x"]
    axes = reduced_axes(arguments.get("axis"), x.ndim)
    if common.is_integer(arguments) or (is_constant := common.constant_lines(x, axes)) is None:
        return None
    value = np.asarray(x, np.float64).max(axes, keepdims=True)
    return Bounds(*(np.where(is_constant, value, end).reshape(got.shape) for end in (-np.inf, np.inf)))


_MEETS_INFINITY = Cause(
    "interpolation-meets-infinity",
    "wrong",
    "Beside an infinite element, or an infinite gap, the interpolation computes 0 * inf or inf - inf.",
    "Clip the input first, or use a method that picks an element.",
)
_SHARED = (
    EMPTY_AXIS,
    INTEGERS_GIVE_FLOAT32,
    Variant(
        Cause(
            "empty-is-refused",
            "convention",
            "An empty array raises an error instead of giving NaN.",
            "Test for an empty array before the call, and use NaN.",
        ),
        when=lambda arguments: not arguments["x"].size,
        rewrite=refusing("The array is empty."),
    ),
)
_QUANTILE_VARIANTS = (
    *_SHARED,
    Variant(
        Cause(
            "picked-integer-becomes-float",
            "convention",
            "An integer that is only picked comes as float64.",
            "Convert the result back. Beyond 2 ** 53, sort and index instead.",
        ),
        when=lambda arguments: common.is_integer(arguments) and _picks(arguments),
        dtype=lambda dtype: np.dtype(np.float64),
        combines=True,
    ),
    *(
        replace(variant, changes=_instead(quantiles.nearest(rule)))
        for rule, variant in common.rounding_variants(
            "even", lambda arguments: arguments.get("method") == "nearest"
        ).items()
        if rule in ("down", "up")
    ),
    Variant(
        INTEGERS_WRAP, _wrapping_gap, lambda arguments: common.is_integer(arguments) and not _picks(arguments)
    ),
    *(
        Variant(_MEETS_INFINITY, _blending(blend), _blends_floats, shows_as_nan=True)
        for blend in (
            quantiles.from_nearer_end,
            quantiles.rounding_up(quantiles.from_nearer_end),
            quantiles.rounding_up(quantiles.by_products),
        )
    ),
)
LOWER_MEDIAN = Variant(
    Cause(
        "lower-median",
        "convention",
        "The median is the lower of the two middle elements, in the input's dtype, instead of their mean.",
        "Use the quantile at 0.5.",
    ),
    _instead(METHODS["lower"]),
    dtype=lambda dtype: dtype,
    combines=True,
)
DOUBLED_MIDDLE = Variant(
    Cause(
        "middle-added-to-itself",
        "wrong",
        "A lone middle element is added to itself and halved, and that sum overflows.",
        "Convert to a wider dtype first.",
    ),
    lambda arguments: _blending(quantiles.doubled_middle(FORMATS[common.first_dtype(arguments)].largest)),
    lambda arguments: _blends_floats(arguments) and arguments.get("method", "midpoint") == "midpoint",
    shows_as_nan=True,
)
_CONSTANT_MOVES = Invariant(
    Cause(
        "constant-not-reproduced",
        "lossy",
        "Interpolating between equal values gives another value, outside the range of the data.",
        "Interpolate as a + weight * (b - a).",
    ),
    _constant_itself,
)


def _median(definition: Callable[..., Ball], *recipes: str) -> Operator:
    return Operator(
        definition,
        reductions,
        INTEGERS,
        float_dtype,
        variants=(*_SHARED, LOWER_MEDIAN, DOUBLED_MIDDLE),
        questions=(
            Question(
                "medians",
                "What is the median of an even count?",
                {"x": floats(1, 4)},
                "the mean of the middle two",
                {LOWER_MEDIAN.cause: "the lower one"},
            ),
        ),
        shares={"tiny": 0.75, "strided": 0, "huge": 0},
        staples=(staple((2, 3), axis=1),),
        # Libraries have a code path for each kind of call, and a fault of one path must show in it twice.
        recipes=(*recipes, *["largest"] * 3),
    )


def _quantile(definition: Callable[..., Ball], **declared: Any) -> Operator:
    return Operator(
        definition,
        _at_some_q,
        INTEGERS,
        _quantile_dtype,
        variants=(*_QUANTILE_VARIANTS, DOUBLED_MIDDLE),
        invariants=(_CONSTANT_MOVES,),
        choices={"method": tuple(METHODS)},
        rounds_to_integers=True,
        # The second has positions that float16 cannot hold.
        staples=(staple((4, 2), q=1.0, axis=1), staple((2**16 + 1,), q=0.9)),
        integer_staples=(staple((4, 2), q=0.3, axis=1),),
        **declared,
    )


MEDIAN = _median(quantiles.median)
NANMEDIAN = _median(quantiles.nanmedian, *MISSING)
QUANTILE = _quantile(
    quantiles.quantile,
    questions=(
        Question(
            "ties",
            "Which element is nearest to a place halfway between two?",
            {"x": floats(1, 2, 3, 4), "q": 0.5, "method": "nearest"},
            "the one with an even index",
            {common.rounding_variants("even")["down"].cause: "the lower one"},
        ),
    ),
    shares={"tiny": 1.5, "strided": 0, "huge": 0},
)
NANQUANTILE = _quantile(quantiles.nanquantile, recipes=MISSING, shares={"strided": 0, "huge": 0})
