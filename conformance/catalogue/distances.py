"""Distances between points."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from conformance.catalogue import common
from conformance.catalogue.common import floats
from conformance.causes import Cause
from conformance.declarations import Arguments, Operator, Question, Variant
from conformance.recipes import ROLES, Source, role
from conformance.references.ball import Shape
from conformance.references.formats import Array
from conformance.references.operators import distances
from conformance.signatures import ABSENT, Draw, Signature


@role
def _neighbours(source: Source, shape: Shape) -> Array:
    """Half the time, points near those of the first operand, however far from the origin they are."""
    if source.first is None or not source.first.size or source.integer(0, 1):
        return ROLES["partner"](source, shape)
    steps = source.bell(math.prod(shape)).reshape(shape) * source.pick(1.0, 2.0**-6)
    return source.stored(np.resize(source.first, shape).astype(np.float64) + steps, shape)


def _order(draw: Draw) -> Any:
    if draw.size != "tiny":
        return draw.choice(ABSENT, 2, 1, 3)
    return draw.choice(ABSENT, 1, 2, math.inf, 3, 0.5, 1.5, 0, 30)


def point_sets(draw: Draw) -> Signature:
    """Libraries switch to a matrix product from a few dozen points on, so medium sets have that many."""
    batch = draw.choice((), (), (2,)) if draw.size == "tiny" else ()
    counts, features, p = [draw.side(), draw.side()], draw.length(), _order(draw)
    if draw.size == "medium":
        counts[draw.between(0, 1)] = max(features, 26) + 7 * draw.between(0, 1)
        features, p = draw.choice(3, 1, 8, 17), draw.choice(ABSENT, 2)
    elif draw.size == "tiny" and draw.one_in(4):
        counts[0] = draw.choice(25, 26)
    x, y = (*batch, counts[0], features), (*draw.thinned(batch), counts[1], features)
    return draw.signature({"x": draw.operand(x), "y": draw.operand(y, "neighbours")}, p=p)


def point_pairs(draw: Draw) -> Signature:
    shape = tuple(sorted(max(extent, 1) for extent in draw.shape(least_rank=1)))
    other = shape[-1:] if draw.one_in(4) else shape
    return draw.signature(
        {"x": draw.operand(shape), "y": draw.operand(other, "neighbours")},
        p=_order(draw),
        eps=draw.choice(ABSENT, 0, 1e-6, 0.25),
        keepdims=draw.flag(),
    )


def _on_a_small_grid(arguments: Arguments) -> Arguments:
    """The same points, moved to the origin and snapped to whole numbers whose products are exact."""
    points = {name: np.nan_to_num(arguments[name].astype(np.float64)) / 2 for name in ("x", "y")}
    origin = next((each.flat[0] for each in points.values() if each.size), 0)
    reach = max(np.abs(each - origin).max(initial=0) for each in points.values()) or 1
    # The second set lies between the first one's points, so that no distance is zero.
    return {
        name: (2 * np.rint((each - origin) / reach * 2) + (name == "y")).astype(arguments[name].dtype)
        for name, each in points.items()
    }


def _few_differences(arguments: Arguments) -> Arguments:
    """Powers and roots are inexact, so all but a few differences are zero."""
    x = arguments["x"].copy()
    x[..., 3:-3] = 0
    return {"x": x, "y": np.zeros_like(arguments["y"])}


def _pairs_without_drift(arguments: Arguments) -> Arguments | None:
    return None if arguments.get("eps") != 0 else _few_differences(arguments)  # eps is in every term


BY_MATRIX_PRODUCT = Variant(
    Cause(
        "distance-by-matrix-product",
        "wrong",
        "Squared distances are computed as |x|² + |y|² - 2 x·y, which cancels for points that are close.",
        "Subtract first (compute_mode='donot_use_mm_for_euclid_dist' in PyTorch).",
    ),
    {"_distance": distances.from_products},
    when=lambda arguments: arguments.get("p", 2) == 2,
    control=_on_a_small_grid,
    vague=True,
)
EPS_IGNORED = replace(common.EPS_IGNORED, when=lambda arguments: arguments.get("eps") != 0)
_SHARED: dict[str, Any] = {"dtype": common.float_dtype, "differentiable": ("x", "y")}

CDIST = Operator(
    distances.cdist,
    point_sets,
    variants=(BY_MATRIX_PRODUCT,),
    shares={"long": 0.5, "strided": 0, "huge": 0},
    dims={"x": "... p m", "y": "... r m"},
    order_proof=_few_differences,
    **_SHARED,
)
PAIRWISE_DISTANCE = Operator(
    distances.pairwise_distance,
    point_pairs,
    variants=(EPS_IGNORED,),
    questions=(
        Question(
            "epsilon",
            "How far is a point from itself?",
            {"x": floats([1, 2]), "y": floats([1, 2])},
            "the norm of eps",
            {EPS_IGNORED.cause: "0"},
        ),
    ),
    shares={"strided": 0, "huge": 0},
    order_proof=_pairs_without_drift,
    **_SHARED,
)
