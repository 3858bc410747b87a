"""Scaled dot-product attention."""

import math
from dataclasses import replace

import numpy as np

from conformance.catalogue import softmax as logits
from conformance.catalogue.common import floats
from conformance.catalogue.layers import dtype_of_first
from conformance.causes import Cause
from conformance.declarations import Arguments, Operator, Question, Variant
from conformance.recipes import Source, role
from conformance.references.ball import Ball, Shape, constant, minimum, settled, where
from conformance.references.formats import FLOAT32, Array
from conformance.references.operators import attention, softmax
from conformance.references.operators.specials import INF, either
from conformance.references.operators.storage import stored_in
from conformance.signatures import ABSENT, Draw, Signature

# Queries and keys on both sides of the usual blocks of 32 to 512.
_LONG = ((2, 513), (3, 1025), (1, 2050), (257, 3), (65, 130), (130, 130), (33, 515))
_FEW = 3  # positions at each end that order-proof input keeps


def _dropped(source: Source, shape: Shape) -> Array:
    """The same keys for every row, or others for each. Now and then a whole row goes."""
    keys = shape[-1]
    dropped = np.broadcast_to(logits.dropped_places(source, keys), shape).copy()
    if source.integer(0, 1):
        dropped = source.uniform(dropped.size).reshape(shape) < 0.4
    lines = dropped.reshape(-1, keys)
    lines[lines.all(1), source.integer(0, keys - 1)] = False
    if source.integer(0, 5) == 0:
        lines[source.place(len(lines))] = True
    return dropped


@role
def _kept_keys(source: Source, shape: Shape) -> Array:
    return ~_dropped(source, shape)


@role
def _score_offsets(source: Source, shape: Shape) -> Array:
    bias = source.bell(math.prod(shape)).reshape(shape) * source.integer(0, 1)
    low = source.pick(-math.inf, logits.large_negative(source))
    return source.stored(np.where(_dropped(source, shape), low, bias), shape)


def _moderate(source: Source, shape: Shape) -> Array:
    return source.stored(source.bell(math.prod(shape)) * source.pick(1.0, 1.0, 0.125, 3.0), shape)


@role
def _activations(source: Source, shape: Shape) -> Array:
    """Mostly ordinary: with large queries and large keys alike, rounding leaves the weights open."""
    return source.values(shape) if source.integer(0, 2) == 0 else _moderate(source, shape)


@role
def _many_activations(source: Source, shape: Shape) -> Array:
    """Only Arb can follow weights that underflow float64, which takes too long beyond tiny heads."""
    return _moderate(source, shape) if source.dtype == np.float64 else _activations(source, shape)


def _lengths(draw: Draw) -> tuple[int, int]:
    if draw.size == "long":
        return draw.choice(*_LONG)
    keys = max(draw.length(), 1)
    return draw.choice(min(keys, 33), draw.side(), min(keys + 2, 17)), keys


def heads(draw: Draw) -> Signature:
    """Fused kernels mostly want four axes, and values as wide as the keys."""
    queries, keys = _lengths(draw)
    features = draw.choice(*{"tiny": (4, 2, 3, 1), "medium": (8, 16, 5, 32), "long": (4, 8)}[draw.size])
    batch = draw.choice((1, 2), (2, 1), (1, 1), (), (2,)) if draw.size == "tiny" else (1, draw.choice(1, 2))
    shared = draw.thinned(batch) if draw.one_in(6) else batch
    width = draw.side() if draw.one_in(6) else features
    scored = "activations" if draw.size == "tiny" else "many_activations"
    operands = {
        "query": draw.operand((*batch, queries, features), scored),
        "key": draw.operand((*shared, keys, features), scored),
        "value": draw.operand((*shared, keys, width)),
    }
    kind = draw.choice("plain", "causal", "kept", "added", "plain", "causal", "kept", "added", "both")
    shape = draw.choice((queries, keys), (*batch, queries, keys), (1, keys))
    if kind in ("kept", "both"):
        operands["mask"] = draw.operand(shape, "kept_keys", dtype="bool")
    if kind == "added":
        operands["mask"] = draw.operand(shape, "score_offsets")
    return draw.signature(
        operands,
        causal=True if kind in ("causal", "both") else ABSENT,
        scale=draw.choice(ABSENT, ABSENT, ABSENT, 1.0, 0.3, 0.02),
    )


def _few_positions(arguments: Arguments) -> Arguments:
    """Equal scores, so that the weights add up exactly, and so few other terms that their order is free."""
    arrays = {name: arguments[name].copy() for name in ("key", "value", "cotangent") if name in arguments}
    for array in arrays.values():
        array[..., _FEW:-_FEW, :] = 0
    mask = arguments.get("mask")
    if mask is not None and mask.dtype.kind != "b":
        arrays["mask"] = np.zeros_like(mask)
    return {"query": np.zeros_like(arguments["query"]), **arrays}


def _is_masked(arguments: Arguments) -> bool:
    return arguments.get("mask") is not None


def _length_gap(arguments: Arguments) -> int:
    return int(arguments["key"].shape[-2] - arguments["query"].shape[-2])


EMPTY_ROWS = {
    "NaN": Variant(
        logits.empty_row_gives("NaN"),
        {"_shares": softmax.nan_if_empty},
        _is_masked,
        combines=True,
        shows_as_nan=True,
    ),
    # Masked scores are replaced by one large constant, so no gradient flows through them.
    "equal weights": Variant(
        logits.empty_row_gives("equal weights"),
        {"_shares": softmax.uniform_if_empty, "_masks_slopes": True},
        _is_masked,
        combines=True,
    ),
}
BOTTOM_RIGHT = Variant(
    Cause(
        "causal-from-bottom-right",
        "convention",
        "The causal mask lines the last query up with the last key, instead of the first with the first.",
        "Pass the mask explicitly where there are more keys than queries, or fewer.",
    ),
    lambda arguments: {"_diagonal": _length_gap(arguments)},
    when=lambda arguments: arguments.get("causal") and _length_gap(arguments),
    combines=True,
)
TRUE_DROPS = Variant(
    Cause("mask-inverted", "convention", "True in a mask drops a key instead of keeping it.", "Pass ~mask."),
    {"_mask_keeps": False},
    when=lambda arguments: _is_masked(arguments) and arguments["mask"].dtype.kind == "b",
)
UNSCALED = Variant(
    Cause(
        "scores-unscaled", "convention", "The scores are not scaled.", "Scale the queries before the call."
    ),
    {"scale": 1},
    when=lambda arguments: arguments.get("scale") != 1,
)
_HEAD = {"query": floats([1, 0]), "key": floats([2, 0], [0, 1]), "value": floats([1, 2], [5, -3])}

# An exponential's 8 roundings, and as many for the sum and the division, cost float32 four bits.
_FLOAT32_SOFTMAX = replace(FLOAT32, precision=FLOAT32.precision - 4)


def _in_float32(x: Ball) -> Ball:
    """What is subnormal there may be flushed."""
    flushed = minimum(abs(settled(x)), constant(FLOAT32.smallest_normal))
    return where(settled(x.equals(-INF)), x, stored_in(_FLOAT32_SOFTMAX, x) + either(0, settled(flushed)))


ATTENTION = Operator(
    attention.attention,
    heads,
    dtype=dtype_of_first,
    variants=(
        Variant(
            Cause(
                "rounded-attention-weights",
                "lossy",
                "The weights, and their gradients, are rounded to 16 bits for the next matrix product.",
                "Use float32 where those digits matter. Fused 16-bit kernels work this way.",
            ),
            logits.stores_narrowly,
            logits.is_narrow,
        ),
        Variant(
            Cause(
                "softmax-in-float32",
                "wrong",
                "The softmax is computed in float32, so a float64 result has only seven good digits.",
                "Write the attention out, with the softmax in the input's dtype.",
            ),
            {"_in_softmax": _in_float32},
            when=lambda arguments: arguments["query"].dtype == np.float64,
            pervasive=True,
            vague=True,
        ),
        Variant(logits.THROUGH_MAXIMUM, {"_through_peak": True}, only_gradient=True),
        *EMPTY_ROWS.values(),
        BOTTOM_RIGHT,
        TRUE_DROPS,
        UNSCALED,
        Variant(
            Cause("scale-ignored", "wrong", "scale has no effect.", "Pass scale on to the kernel."),
            {"scale": None},
            when=lambda arguments: arguments.get("scale") is not None,
        ),
        Variant(
            Cause(
                "causal-sees-next-key",
                "wrong",
                "The causal mask is off by one, so each query also sees the key after its own.",
                "Keep key j for query i only if j <= i.",
            ),
            {"_diagonal": 1},
            when=lambda arguments: arguments.get("causal"),
        ),
    ),
    questions=(
        Question(
            "masks",
            "What does a row with nothing kept give?",
            {**_HEAD, "mask": np.zeros((1, 2), np.bool_)},
            "zeros",
            {variant.cause: result for result, variant in EMPTY_ROWS.items()},
        ),
        Question(
            "masks",
            "How is the causal mask aligned?",
            {**_HEAD, "causal": True},
            "top left",
            {BOTTOM_RIGHT.cause: "bottom right"},
        ),
    ),
    tensors=("mask",),
    dims={"query": "... l e", "key": "... s e", "value": "... s v", "mask": "... l s"},
    differentiable=("query", "key", "value"),
    recipes=("logits_spread_out",),
    shares={"tiny": 1.25, "strided": 0, "huge": 0},
    order_proof=_few_positions,
)
