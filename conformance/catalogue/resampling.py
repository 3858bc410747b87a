"""Resizing and pooling."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from conformance.catalogue import common
from conformance.causes import Cause
from conformance.declarations import Arguments, Operator, Question, Variant
from conformance.references.formats import Array
from conformance.references.operators import resampling
from conformance.signatures import ABSENT, Draw, Operand, Signature

Order = Callable[[Array, Array, Array], Array]

# The usual ways to compute (i + 1/2) n / m, from the output's centre and the two lengths.
_ORDERS: tuple[Order, ...] = (
    lambda centre, n, m: centre * (n / m),
    lambda centre, n, m: centre * (n / m) - 0.5 + 0.5,
    lambda centre, n, m: (centre.astype(np.float64) * (n / m) - 0.5).astype(n.dtype) + 0.5,  # fused
    lambda centre, n, m: centre * n * (1 / m),
    lambda centre, n, m: centre * (n * (1 / m)),
    lambda centre, n, m: centre / (m / n),
    lambda centre, n, m: centre / m * n,
)
_FORMATS = (np.float32, np.float64)
_SEARCHED = 64  # lengths


@cache
def short_falls() -> list[list[tuple[int, int]]]:
    """For each order and format, the lengths (n, m) at which a position on a pixel boundary falls short."""
    # (2 i + 1) n / 2 m is whole only for an even n, and then at the odd multiples of m / gcd(n / 2, m).
    places = [
        (odd / 2, n, m)
        for n in range(2, _SEARCHED + 1, 2)
        for m in range(1, _SEARCHED + 1)
        if (first := m // int(np.gcd(n // 2, m))) % 2
        for odd in range(first, 2 * m, 2 * first)
    ]
    exact = np.array(places).T
    boundary = exact[0] * exact[1] / exact[2]
    short = (order(*exact.astype(dtype)) < boundary for dtype in _FORMATS for order in _ORDERS)
    return [sorted({places[at][1:] for at in np.flatnonzero(each)}) for each in short]


def _lengths(draw: Draw, *, is_main: bool) -> tuple[int, int]:
    if is_main and draw.size == "long":
        long, short = draw.choice(257, 1000, 2050, 4097), draw.choice(3, 64, 224, 299)
        return draw.choice((long, short), (short, long), (long, long // 3))
    if is_main and draw.size == "medium":
        return draw.choice(*draw.choice(*short_falls()))
    return draw.between(1, 7), draw.between(1, 9)


def _resize(draw: Draw, **params: Any) -> Signature:
    rank = draw.choice(2, 1, 2, 3) if draw.size == "tiny" else draw.choice(2, 1)
    main = draw.between(0, rank - 1)
    old, new = zip(*(_lengths(draw, is_main=axis == main) for axis in range(rank)), strict=True)
    leading = draw.choice((1, 3), (), (2,), (2, 4)) if draw.size == "tiny" else draw.choice((), (1, 3))
    return draw.signature({"x": draw.operand((*leading, *old))}, size=new, **params)


def linear_resizes(draw: Draw) -> Signature:
    corners = draw.flag()
    return _resize(draw, align_corners=corners, antialias=draw.choice(False, ABSENT, corners is not True))


def poolings(draw: Draw) -> Signature:
    leading = draw.choice((1, 2), (2,), (2, 9) if draw.size == "tiny" else (1, 1))
    if draw.size == "long":  # global pooling, whose one sum is long
        whole = draw.choice((56, 56), (45, 91), (128, 130))
        return draw.signature({"x": draw.operand((*leading, *whole))}, kernel_size=whole)
    kernels = draw.choice((2, 2), (3, 3), (3, 3), (1, 4), (5, 2))
    pads = tuple(draw.between(0, kernel // 2) for kernel in kernels)
    image = [kernel - pad + draw.between(0, 4) for kernel, pad in zip(kernels, pads, strict=True)]
    image[1] += draw.length() if draw.size == "medium" else 0
    return draw.signature(
        {"x": draw.operand((*leading, *image))},
        kernel_size=kernels[0] if kernels[0] == kernels[1] else kernels,
        stride=draw.choice(ABSENT, 1, 2, (2, 3)),
        padding=pads if any(pads) else ABSENT,
        ceil_mode=draw.flag(),
        count_include_pad=draw.choice(ABSENT, False, True),
    )


def _toggled(name: str, default: bool, cause: Cause) -> Variant:
    return Variant(cause, lambda arguments: {name: not arguments.get(name, default)})


NOT_FINITE_NEIGHBOUR = Cause(
    "non-finite-neighbour",
    "lossy",
    "Interpolating gives NaN beside a value that is not finite, even one that has no weight.",
    "Replace non-finite values before interpolating.",
)
_CORNER = Cause(
    "nearest-from-corner",
    "convention",
    "The source pixel is floor(i n / m), which ignores the half pixel to each centre.",
    "Use mode='nearest-exact' in PyTorch.",
)
_ANTIALIAS = Cause(
    "default-antialias",
    "convention",
    "antialias defaults to True, so shrinking averages over a wider window.",
    "Pass antialias explicitly.",
)
_ROUNDED = Cause(
    "source-position-rounded",
    "wrong",
    "A source position on or beside a pixel boundary is rounded across it, to the wrong pixel.",
    "Compute the index in integers: (2 i + 1) n // (2 m).",
)


def _in_floats(order: Order, dtype: type[np.floating[Any]]) -> Variant:
    def sources(n: int, m: int) -> Array:
        positions = order((np.arange(m) + 0.5).astype(dtype), np.array(n, dtype), np.array(m, dtype))
        return np.minimum(positions.astype(int), n - 1)

    def differs(arguments: Arguments) -> bool:
        pairs = zip(arguments["x"].shape[::-1], np.ravel(arguments["size"])[::-1].tolist(), strict=False)
        return any(n * m > 0 and (sources(n, m) != resampling.from_centres(n, m)).any() for n, m in pairs)

    return Variant(_ROUNDED, {"_pick": resampling.picked(sources)}, differs)


_SHARES = {"medium": 1.5, "long": 0.5, "strided": 0, "huge": 0}

RESIZE_NEAREST = Operator(
    resampling.resize_nearest,
    _resize,
    ("uint8",),
    variants=(
        Variant(_CORNER, {"_pick": resampling.picked(resampling.from_corners)}),
        *(_in_floats(order, dtype) for dtype in _FORMATS for order in _ORDERS),
        Variant(_ROUNDED, {"_pick": resampling.either_side}, vague=True),  # in some other order
    ),
    questions=(
        Question(
            "resizing",
            "Where does nearest measure from?",
            {"x": common.floats(1, 2, 3), "size": (2,)},
            "pixel centres",
            {_CORNER: "pixel corners"},
        ),
    ),
    shares={**_SHARES, "tiny": 0.5},
    # The least pair of each order, so that none is left to chance.
    staples=[
        Signature({"x": Operand((n,))}, {"size": (m,)})
        for n, m in sorted({min(pairs, key=sum) for pairs in short_falls()})
    ],
)
RESIZE_LINEAR = Operator(
    resampling.resize_linear,
    linear_resizes,
    dtype=common.float_dtype,
    variants=(
        common.other_default(_ANTIALIAS, "antialias", True),
        _toggled(
            "align_corners",
            False,
            Cause("other-alignment", "convention", "align_corners is taken the other way.", "Swap it."),
        ),
        Variant(
            NOT_FINITE_NEIGHBOUR,
            {"_weightless": resampling.neighbours_count},
            common.is_float,
            shows_as_nan=True,
        ),
        Variant(
            Cause(
                "complementary-weight",
                "lossy",
                "One weight is 1 minus the other, and so has its error.",
                "Compute each weight from the distance to its own neighbour, or in a wider dtype.",
            ),
            {"_complements": True},
            lambda arguments: arguments["x"].dtype.itemsize == 2,  # wider ones have the position's slack
        ),
        Variant(
            Cause(
                "dense-weights",
                "wrong",
                "The weights form a dense matrix, so one infinity or NaN makes its whole line NaN.",
                "Replace non-finite values before resizing.",
            ),
            {"_weightless": resampling.whole_line_counts},
            common.is_float,
            shows_as_nan=True,
        ),
    ),
    questions=(
        Question(
            "resizing",
            "Does shrinking antialias by default?",
            {"x": common.floats(1, 2, 4, 16, 64, 256), "size": (2,)},
            "no",
            {_ANTIALIAS: "yes"},
        ),
    ),
    shares=_SHARES,
    order_proof=lambda arguments: None,  # the weights are rounded
)
AVG_POOL2D = Operator(
    resampling.avg_pool2d,
    poolings,
    dtype=common.float_dtype,
    variants=(
        _toggled(
            "count_include_pad",
            True,
            Cause(
                "other-padding-count", "convention", "count_include_pad is taken the other way.", "Swap it."
            ),
        ),
        Variant(
            Cause(
                "overhang-counted",
                "convention",
                "With ceil_mode, the divisor counts the part of a window that lies beyond the padding.",
                "Clip the window to the padded input before counting.",
            ),
            {"_counts_overhang": True},
            lambda arguments: arguments.get("ceil_mode"),
        ),
    ),
    shares={"strided": 0, "huge": 0},
    order_proof=lambda arguments: None if "cotangent" in arguments else {},  # shares are divided first
)
