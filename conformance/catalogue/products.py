"""Similarities and products."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from conformance.catalogue import common
from conformance.catalogue.common import floats, has_eps
from conformance.catalogue.normalization import eps_underflows
from conformance.causes import Cause
from conformance.declarations import Arguments, Bounds, Differentiate, Invariant, Operator, Question, Variant
from conformance.graphs import reverse_pass
from conformance.references.ball import Ball, Shape, along_axis
from conformance.references.formats import FLOAT32, FORMATS
from conformance.references.operators import products
from conformance.signatures import ABSENT, Draw, Operand, Signature


def similarities(draw: Draw) -> Signature:
    shape = draw.shape(least_rank=1)
    kind = draw.choice("equal", "row", "thinned", "thinned")
    axis = draw.choice(ABSENT, -1) if kind == "row" else draw.axes(shape)
    if kind == "row":
        shape = tuple(sorted(shape if len(shape) > 1 else (draw.side(), *shape)))
    other = {"equal": shape, "row": draw.choice(shape[-1:], (1, shape[-1])), "thinned": draw.thinned(shape)}[
        kind
    ]
    x, y = (other, shape) if draw.one_in(2) else (shape, other)
    operands = {"x": draw.operand(x), "y": draw.operand(y, "partner")}
    eps = draw.choice(ABSENT, 1e-8, 0, 1e-3, 0.5)
    return draw.signature(
        operands, axis=-1 if axis in (None, ()) else axis, eps=eps, keepdims=draw.choice(ABSENT, ABSENT, True)
    )


def matrices(draw: Draw) -> Signature:
    inner = draw.length()
    # Libraries switch kernels with the sizes of the result too.
    rows, columns = (draw.choice(1, 3, 8, 17) if draw.size == "medium" else draw.side() for _ in range(2))
    batch = draw.choice((), (), (2,), (2, 3)) if draw.size in ("tiny", "medium") else ()
    x = draw.choice((*batch, rows, inner), (*batch, rows, inner), (inner,))
    y = draw.choice((*draw.thinned(batch), inner, columns), (inner, columns), (inner,))
    return draw.signature({"x": draw.operand(x), "y": draw.operand(y, "partner")})


def factors(draw: Draw) -> Signature:
    """Mostly two vectors, which is all that some libraries' dot takes."""
    inner = draw.length()
    x: Shape = (inner,)
    y = x
    if draw.size in ("tiny", "medium") and draw.one_in(2):
        rows, columns = draw.side(), draw.side()
        x = draw.choice((rows, inner), (2, rows, inner), (inner,), ())
        y = draw.choice((inner, columns), (3, inner, columns), (inner,))
    return draw.signature({"x": draw.operand(x), "y": draw.operand(y, "partner")})


def _broadcasts(arguments: Arguments) -> bool:
    return bool(arguments["x"].shape != arguments["y"].shape)


def _over_copies(combine: Callable[[Ball, tuple[int, ...]], Ball] | None) -> Differentiate:
    """A reverse pass that does something other than sum over the copies of a broadcast operand."""

    def differentiate(
        definition: Callable[..., Any], arguments: Arguments, cotangents: Sequence[Ball], wrt: tuple[str, ...]
    ) -> Any:
        shape = np.broadcast_shapes(arguments["x"].shape, arguments["y"].shape)
        copies = {name: arguments[name].broadcast_to(shape) for name in wrt}
        gradients = reverse_pass(definition, {**arguments, **copies}, cotangents, wrt)
        if combine is None:
            return gradients
        return tuple(
            _shrunk(gradient, arguments[name].shape, combine)
            for name, gradient in zip(wrt, gradients, strict=True)
        )

    return differentiate


def _shrunk(gradient: Ball, shape: Shape, combine: Callable[[Ball, tuple[int, ...]], Ball]) -> Ball:
    added = gradient.ndim - len(shape)
    axes = tuple(a for a, extent in enumerate((1,) * added + shape) if extent != gradient.shape[a])
    if not gradient.size:
        raise ValueError("There is no copy to take.")
    return (combine(gradient, axes) if axes else gradient).squeeze(range(added))


def _one_copy(last: bool) -> Callable[[Ball, tuple[int, ...]], Ball]:
    return lambda g, axes: g.take(
        {a: along_axis(np.array([(g.shape[a] - 1) * last]), a, g.ndim) for a in axes}
    )


NOT_SUMMED = Cause(
    "broadcast-gradient-not-summed",
    "wrong",
    "The gradient of a broadcast operand is not summed over its copies.",
    "Sum the gradient over the broadcast axes.",
)
NORMS_BEFORE_BROADCASTING = Variant(
    Cause(
        "norms-before-broadcasting",
        "convention",
        "Norms are taken before broadcasting, so they miss the copies along the reduced axis.",
        "Broadcast the operands first.",
    ),
    {"_norms_count_copies": False},
    _broadcasts,
)
EPS_PLACES = {
    divisor: Variant(
        Cause(
            name,
            "convention",
            f"The divisor is {divisor}, instead of each norm being at least eps.",
            "Floor each norm at eps.",
        ),
        {"_cosine": cosine},
        has_eps,
    )
    for name, divisor, cosine in (
        ("eps-floors-product", "max(|x| |y|, eps)", products.product_floored),
        ("eps-floors-squares", "sqrt(max(|x|², eps) max(|y|², eps))", products.squares_floored),
        ("eps-added-to-product", "|x| |y| + eps", products.eps_added),
    )
}
DEFAULT_EPS = common.default_eps(1e-8)
DEFAULT_AXIS = common.default_axis(1)


def _has_two_meanings(axis: Any, arguments: Arguments) -> bool:
    return isinstance(axis, int) and axis >= 0 and arguments["x"].ndim != arguments["y"].ndim


def _largest(arguments: Arguments) -> float:
    return max(FLOAT32.largest, FORMATS.get(common.first_dtype(arguments), FLOAT32).largest)


DEFAULT_EPS_FLOORS_PRODUCT = Variant(
    EPS_PLACES["max(|x| |y|, eps)"].cause,
    {"_cosine": products.product_floored, "eps": 1e-8},
    DEFAULT_EPS.when,
)
CLIPPED_PRODUCT = Variant(
    Cause(
        "norm-product-clipped",
        "wrong",
        "The product of the squared norms is clipped to the largest float, so a cosine can be far above 1.",
        "Take each root before multiplying, or scale the input down first.",
    ),
    lambda arguments: {"_cosine": products.product_clipped(_largest(arguments))},
)
AXIS_PER_OPERAND = Variant(
    Cause(
        "axis-counted-per-operand",
        "wrong",
        "With unequal ranks, each operand counts the axis from its own first, so a norm takes another axis.",
        "Pass a negative axis, or give both operands one rank.",
    ),
    lambda arguments: {} if "axis" in arguments else {"axis": 1},
    when=lambda arguments: _has_two_meanings(arguments.get("axis", 1), arguments),
    rewrite=products.axis_counted_per_operand,
    combines=True,
)

COSINE_SIMILARITY = Operator(
    products.cosine_similarity,
    similarities,
    dims={"x": "...", "y": "..."},
    dtype=common.float_dtype,
    variants=(
        DEFAULT_EPS,
        DEFAULT_AXIS,
        eps_underflows(0),
        common.EPS_IGNORED,
        *EPS_PLACES.values(),
        DEFAULT_EPS_FLOORS_PRODUCT,
        CLIPPED_PRODUCT,
        AXIS_PER_OPERAND,
        NORMS_BEFORE_BROADCASTING,
        Variant(
            Cause(
                "normalised-first",
                "lossy",
                "Each operand is divided by its norm first, which rounds every term of the sum.",
                "Take the dot product first, and divide it by the norms.",
            ),
            {"_cosine": products.normalised_first},
        ),
        Variant(
            Cause(
                "floor-missing-from-gradient",
                "wrong",
                "Where a norm is floored at eps, the backward pass still differentiates the true norm.",
                "Treat a floored norm as a constant, or keep norms above eps.",
            ),
            {"_cosine": products.floor_not_differentiated},
            only_gradient=True,
        ),
        *(
            Variant(NOT_SUMMED, when=_broadcasts, differentiate=_over_copies(combine), only_gradient=True)
            for combine in (
                None,
                _one_copy(last=False),
                _one_copy(last=True),
                lambda g, axes: g.mean(axes, keepdims=True),
            )
        ),
    ),
    invariants=(
        Invariant(
            Cause(
                "cosine-beyond-one",
                "lossy",
                "A cosine lies outside [-1, 1].",
                "Clamp it before taking an arccos.",
            ),
            lambda arguments, got: Bounds(-1, 1),
        ),
    ),
    questions=(
        Question(
            "epsilon",
            "What is the default?",
            {"x": floats(3e-9, 4e-9), "y": floats(1, 0), "axis": 0},
            "0",
            {DEFAULT_EPS.cause: "1e-08"},
        ),
        Question(
            "epsilon",
            "Where does it go?",
            {"x": floats(0.03, 0.04), "y": floats(8, 0), "axis": 0, "eps": 0.125},
            "max(|x|, eps) max(|y|, eps)",
            {variant.cause: divisor for divisor, variant in EPS_PLACES.items()},
        ),
        Question(
            "broadcasting",
            "When are the norms taken?",
            {"x": floats(1, 1, 1, 1), "y": floats(1), "axis": 0},
            "after broadcasting",
            {NORMS_BEFORE_BROADCASTING.cause: "before broadcasting"},
        ),
        Question(
            "broadcasting",
            "Is the gradient of one row against a matrix summed?",
            {"x": floats([1, 2], [3, -1], [0, 5]), "y": floats([2, 1]), "axis": 1},
            "yes",
            {NOT_SUMMED: "no"},
            gradient=True,
        ),
        Question(
            "axes",
            "Which is reduced by default?",
            {"x": floats([[1, 2], [3, 5]]), "y": floats([[2, 1], [0, 7]])},
            "the last",
            {DEFAULT_AXIS.cause: "the second"},
        ),
    ),
    differentiable=("x", "y"),
    # The default eps, and enough rows that some cosine of a row with itself rounds above 1.
    staples=(Signature({"x": Operand((6, 5)), "y": Operand((6, 5), "partner")}, {"axis": -1}),),
    shares={"tiny": 2},
)
MATMUL = Operator(
    products.matmul,
    matrices,
    ("int8", "int32"),
    questions=(
        Question(
            "broadcasting",
            "Do batch axes of length 1 stretch on both sides?",
            {
                "x": np.arange(8, dtype=np.float32).reshape(2, 1, 2, 2),
                "y": np.arange(12, dtype=np.float32).reshape(3, 2, 2),
            },
            "yes",
        ),
    ),
    differentiable=("x", "y"),
    dims={"x": "... m k", "y": "... k n"},
)
DOT = Operator(products.dot, factors, ("int8", "int32"), differentiable=("x", "y"), shares={"strided": 0})
