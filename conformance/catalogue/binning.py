"""Sums over a grid: `histogram` and `trapezoid`."""

from functools import partial

import numpy as np

from conformance.catalogue import common
from conformance.catalogue.common import INTEGERS, INTEGERS_GIVE_FLOAT32, float_dtype, floats
from conformance.catalogue.quantiles import INTEGERS_WRAP
from conformance.causes import Cause
from conformance.declarations import Arguments, Definition, Operator, Question, Variant
from conformance.references.ball import minimum
from conformance.references.formats import FORMATS
from conformance.references.operators import binning
from conformance.references.operators.lines import wrapped
from conformance.signatures import ABSENT, Draw, Signature


def _histograms(draw: Draw) -> Signature:
    return draw.signature(
        {"x": draw.operand(draw.shape(least_rank=1))},
        bins=draw.choice(10, 4, ABSENT, 3, 7, 1, 49, 256),
        range=draw.choice(ABSENT, (0.0, 1.0), ABSENT, (-4.0, 4.0), (0.0, 256.0), (-0.3, 0.9), (1.0, 1.0)),
    )


def _saturating(arguments: Arguments) -> Arguments:
    most = 2 ** FORMATS[common.first_dtype(arguments)].precision
    return {"_counted": lambda counts: minimum(counts, most)}


DEFAULT_BINS = common.other_default(
    Cause("default-bins-100", "convention", "bins defaults to 100 instead of 10.", "Pass bins explicitly."),
    "bins",
    100,
)
CLOSED_RIGHT = Variant(
    Cause(
        "bins-closed-right",
        "convention",
        "A value on an edge counts in the bin below instead of above.",
        "Find the bin with searchsorted(edges, x, side='right') - 1, and close only the last bin.",
    ),
    {"_closed_right": True},
)
HISTOGRAM = Operator(
    binning.histogram,
    _histograms,
    INTEGERS,
    common.index_dtype,
    variants=(
        DEFAULT_BINS,
        CLOSED_RIGHT,
        Variant(
            Cause(
                "rounded-edges",
                "lossy",
                "The edges come from a rounded step, so a value on or beside one may land in the other bin.",
                "Pass the edges themselves.",
            ),
            {"_edges": binning.rounded_edges},
        ),
        Variant(
            Cause(
                "count-in-narrow-float",
                "wrong",
                "Counts are held in the input's float dtype, and stop growing where adding 1 rounds away.",
                "Convert to float64 first.",
            ),
            _saturating,
            when=common.is_float,
            combines=True,
        ),
    ),
    questions=(
        Question("bins", "How many by default?", {"x": floats(0, 1)}, "10", {DEFAULT_BINS.cause: "100"}),
        Question(
            "bins",
            "Where does a value on an edge count?",
            {"x": floats(0, 1, 2), "bins": 2},
            "above",
            {CLOSED_RIGHT.cause: "below"},
        ),
    ),
    differentiable=(),
    recipes=("on_edges",),
    rounds_to_integers=True,
    shares={"tiny": 0.5, "medium": 3, "strided": 2, "huge": 0},
)


def _areas(draw: Draw) -> Signature:
    shape = draw.shape(least_rank=1)
    axis = ABSENT if draw.one_in(3) and shape[-1] == max(shape) else draw.axis(shape)
    operands = {"y": draw.operand(shape)}
    if draw.one_in(2):
        return draw.signature(operands, axis=axis, dx=draw.choice(ABSENT, 0.1, 0.5, -2.0))
    points = draw.choice((shape[-1 if axis is ABSENT else axis],), shape)
    return draw.signature({**operands, "x": draw.operand(points, "abscissae")}, axis=axis)


def _whole_widths(arguments: Arguments) -> Arguments | None:
    if "x" not in arguments:
        return None if arguments.get("dx", 1) * 2 % 1 else {}
    x = arguments["x"]
    places = np.indices(x.shape)[arguments.get("axis", -1) if x.ndim > 1 else 0]
    return {"x": (places % 3).astype(x.dtype)}


def _wrapping_steps(arguments: Arguments) -> Arguments:
    return {"_held": partial(wrapped, dtype=common.first_dtype(arguments))}


def _wrapping_total(definition: Definition) -> Definition:
    return lambda **arguments: wrapped(2 * definition(**arguments), np.dtype(np.int64)) / 2


TRAPEZOID = Operator(
    binning.trapezoid,
    _areas,
    INTEGERS,
    float_dtype,
    variants=(
        INTEGERS_GIVE_FLOAT32,
        Variant(INTEGERS_WRAP, _wrapping_steps, common.is_integer),
        Variant(
            INTEGERS_WRAP,
            _wrapping_steps,
            lambda arguments: "x" in arguments and common.first_dtype(arguments) == np.int64,
            rewrite=_wrapping_total,
        ),
        Variant(
            INTEGERS_WRAP,
            lambda arguments: {"_dtype": common.first_dtype(arguments)},
            lambda arguments: "x" not in arguments and common.is_integer(arguments) and arguments["y"].size,
            rewrite=lambda definition: binning.wrapping_ends,
        ),
        Variant(
            Cause(
                "heights-summed-first",
                "lossy",
                "The heights are summed before neighbours can cancel or the spacing can scale them.",
                "Pass the points as x.",
            ),
            {"_areas": binning.summed_apart},
            when=lambda arguments: "x" not in arguments,
        ),
    ),
    tensors=("x",),
    differentiable=("y",),
    typed=("y", "x"),
    shares={"huge": 0},
    order_proof=_whole_widths,
)
