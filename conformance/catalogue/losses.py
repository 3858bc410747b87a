"""Loss functions."""

import math
from collections.abc import Callable
from operator import mul
from typing import Any

import numpy as np

from conformance.catalogue import common
from conformance.catalogue import softmax as logits
from conformance.catalogue.common import floats
from conformance.causes import Cause
from conformance.declarations import Arguments, Operator, Question, Variant
from conformance.recipes import Source, recipe, role
from conformance.references.ball import Shape
from conformance.references.formats import FORMATS, Array
from conformance.references.operators import losses
from conformance.signatures import ABSENT, Draw, Operand, Signature

_FEW = 3  # terms at each end that order-proof input keeps
_MOST_TERMS = 20001  # for a loss that takes logarithms of each


@recipe(0.9, "")
def probabilities_saturated(source: Source, count: int) -> Array:
    """What a sigmoid gives for large logits: 0, 1, and their neighbours."""
    step = source.format.unit
    return source.among(count, 0.0, 1.0, 1 - step, 1 - 5 * step, step, step**2, 0.5)


@recipe(0.7, "")
def probabilities_tiny(source: Source, count: int) -> Array:
    reach = min(source.format.max_exponent, source.pick(24, 60, 160))
    return np.ldexp(source.uniform(count), -source.whole(count, reach // 2, reach).astype(np.int32))


@role
def _predictions(source: Source, shape: Shape) -> Array:
    """The recipe's values, folded into [0, 1]. Anything else would trip an assertion on a GPU."""
    size = np.abs(np.nan_to_num(source.values(shape).astype(np.float64), nan=0.5))
    return source.stored(np.where(size > 1, size / (1 + size), size), shape)


@role
def _binary_labels(source: Source, shape: Shape) -> Array:
    count = math.prod(shape)
    agreeing = (source.arrays["x"] > 0.5).ravel() * 1.0  # small losses show what large ones drown
    kinds = (
        source.whole(count, 0, 1),
        agreeing,
        agreeing,
        source.among(count, 0.1, 0.9),
        source.uniform(count),
    )
    return source.stored(source.pick(*kinds), shape)


@role
def _class_indices(source: Source, shape: Shape) -> Array:
    (count,), x = shape, source.arrays["x"]
    best = x.astype(np.float64).argmax(1)
    classes = source.pick(source.whole(count, 0, x.shape[1] - 1), best)
    is_ignored = source.uniform(count) < source.pick(0, 0, 0, 0.3, 0.3, 1)
    return source.stored(np.where(is_ignored, source.params.get("ignore_index", -100), classes), shape)


@role
def _distributions(source: Source, shape: Shape) -> Array:
    """Along the last axis: dense, with zeros, or nearly all in one place."""
    shares = source.uniform(math.prod(shape)).reshape(shape or (1,))
    shares = source.pick(
        shares, shares * (shares > 0.5), 1.0 * (shares == shares.max(-1, keepdims=True, initial=0))
    )
    total = np.cumsum(shares, -1)[..., -1:]  # in one fixed order
    return source.stored(shares / np.where(total > 0, total, 1), shape)


@role
def _log_probabilities(source: Source, shape: Shape) -> Array:
    count = math.prod(shape)
    near = np.maximum(-np.abs(source.arrays["x"].astype(np.float64)).ravel(), -60)
    values = source.pick(
        -4 * np.abs(source.bell(count)), near, source.among(count, -math.inf, 0.0, -0.7, -3.0)
    )
    return source.stored(values, shape)


@role
def _loss_weights(source: Source, shape: Shape) -> Array:
    count = math.prod(shape)
    return source.stored(source.pick(source.uniform(count) * 4 + 0.25, source.whole(count, 0, 3)), shape)


def _reduction(draw: Draw, *more: str) -> Any:
    return draw.choice(ABSENT, "none", "sum", *more, "none" if draw.size in ("tiny", "medium") else "mean")


def _terms(draw: Draw) -> Shape:
    return tuple(min(extent, _MOST_TERMS) for extent in draw.shape())


def _some_weights(draw: Draw, shape: Shape, *names: str) -> dict[str, Operand]:
    return {name: Operand(shape, "loss_weights") for name in names if draw.one_in(3)}


def classifications(draw: Draw) -> Signature:
    length, side = min(max(draw.length(), 1), 50257), draw.side() + 1  # the largest is a vocabulary
    shape = (length, side) if draw.one_in(3) else (side - 1, length)
    is_soft = draw.one_in(4)
    target = (
        draw.operand(shape, "distributions")
        if is_soft
        else Operand(shape[:1], "class_indices", dtype="int64")
    )
    return draw.signature(
        {"x": draw.operand(shape, "logits"), "target": target, **_some_weights(draw, shape[1:], "weight")},
        ignore_index=ABSENT if is_soft else draw.choice(ABSENT, ABSENT, 0, -1),
        label_smoothing=draw.choice(ABSENT, ABSENT, 0.1, ABSENT, 0.5, 1.0),
        reduction=_reduction(draw),
    )


def _binary(draw: Draw, kind: str, *weights: str) -> Signature:
    shape = _terms(draw)
    operands = {"x": draw.operand(shape, kind), "target": draw.operand(shape, "binary_labels")}
    return draw.signature(operands | _some_weights(draw, shape[-1:], *weights), reduction=_reduction(draw))


def divergences(draw: Draw) -> Signature:
    shape, log_target = _terms(draw), draw.flag()
    target = draw.operand(shape, "log_probabilities" if log_target is True else "distributions")
    return draw.signature(
        {"x": draw.operand(shape), "target": target},
        log_target=log_target,
        reduction=_reduction(draw, "batchmean"),
    )


def regressions(draw: Draw, **params: Any) -> Signature:
    shape = draw.shape()
    operands = {"x": draw.operand(shape), "target": draw.operand(shape, "neighbours")}
    return draw.signature(operands, reduction=_reduction(draw), **params)


def _few_terms(free: tuple[float, float], costly: tuple[float, float]) -> Callable[[Arguments], Arguments]:
    """Order-proof input from two pairs of x and target: one whose loss is exactly 0, and one for the ends."""

    def arrays(arguments: Arguments) -> Arguments:
        made = {}
        for name, inner, outer in zip(("x", "target"), free, costly, strict=True):
            made[name] = np.full(arguments[name].shape, outer, arguments[name].dtype)
            made[name].reshape(-1)[_FEW:-_FEW] = inner
        return made

    return arrays


def _few_divergences(arguments: Arguments) -> Arguments:
    return _few_terms((0, 0), (-1, -0.5 if arguments.get("log_target") else 0.5))(arguments)


def _few_rows(arguments: Arguments) -> Arguments | None:
    """Equal logits, and few targets that count. Smoothing makes every class an inexact term."""
    if arguments.get("label_smoothing"):
        return None
    target = arguments["target"]
    is_soft = target.dtype in FORMATS
    target = np.full(target.shape, 0.5 if is_soft else arguments["x"].shape[1] - 1, target.dtype)
    target.reshape(-1)[_FEW:-_FEW] = 0 if is_soft else arguments.get("ignore_index", -100)
    weights = {"weight": np.ones_like(arguments["weight"])} if arguments.get("weight") is not None else {}
    return {"x": np.zeros_like(arguments["x"]), "target": target, **weights}


def _takes_mean(arguments: Arguments) -> bool:
    return bool(arguments.get("reduction", "mean") == "mean")


ZERO_TIMES_INFINITY = Variant(
    Cause(
        "zero-times-infinity",
        "wrong",
        "A term whose weight is zero is multiplied out, so a masked logit or an ignored row gives NaN.",
        "Select the terms that count, or mask with a large finite number.",
    ),
    {"_times": mul},
    shows_as_nan=True,
)
MEAN_OVER_EVERY_ROW = Variant(
    Cause(
        "mean-over-every-row",
        "convention",
        "The mean divides by the number of rows, instead of the weights of the targets that are not ignored.",
        "Take the sum, and divide it yourself.",
    ),
    {"_counts_every_row": True},
    when=lambda arguments: _takes_mean(arguments) and arguments["target"].ndim == 1,
)
UNCLAMPED_LOGS = Variant(
    Cause("logs-not-clamped", "convention", "The logarithms are not clamped at -100.", "Clamp them."),
    {"_lowest_log": -math.inf},
)
FLOORED_DIVISOR = Variant(
    Cause(
        "gradient-divisor-floored",
        "convention",
        "The gradient is (x - target) / max(x (1 - x), 1e-12). Near 0 and 1 that is not the loss's slope.",
        "Use the loss on logits.",
    ),
    {"_least_divisor": float(np.float32(1e-12))},
    only_gradient=True,
)
MEAN_PER_SAMPLE = Variant(
    Cause(
        "mean-over-first-axis",
        "convention",
        "The mean divides by the length of the first axis instead of the number of elements.",
        "Take the sum, and divide it yourself.",
    ),
    {"reduction": "batchmean"},
    when=lambda arguments: _takes_mean(arguments) and arguments["x"].ndim > 1,
)
HALVED = Variant(
    Cause("halved-squares", "convention", "Each square is halved.", "Double it."), {"_factor": 0.5}
)
SMOOTH_L1 = Variant(
    Cause("smooth-l1", "convention", "The loss is divided by delta, as smooth L1 is.", "Multiply by delta."),
    {"_per_delta": True},
    when=lambda arguments: arguments.get("delta", 1) != 1,
)
_LOSS: dict[str, Any] = {
    "dtype": common.float_dtype,
    "choices": {"reduction": losses.REDUCTIONS},
    "shares": {"strided": 0, "huge": 0},
}
_WITH_BATCH_MEAN: dict[str, Any] = {**_LOSS, "choices": {"reduction": (*losses.REDUCTIONS, "batchmean")}}

CROSS_ENTROPY = Operator(
    losses.cross_entropy,
    classifications,
    variants=(*logits.LOGIT_VARIANTS, ZERO_TIMES_INFINITY, MEAN_OVER_EVERY_ROW),
    questions=(
        Question(
            "weights",
            "What does the mean divide by?",
            {"x": floats([1, 2], [4, 0]), "target": np.array([0, 1]), "weight": floats(1, 3)},
            "the targets' weights",
            {MEAN_OVER_EVERY_ROW.cause: "the rows"},
        ),
    ),
    tensors=("weight",),
    recipes=logits.LOGITS,
    order_proof=_few_rows,
    **_LOSS,
)
BINARY_CROSS_ENTROPY = Operator(
    losses.binary_cross_entropy,
    lambda draw: _binary(draw, "predictions", "weight"),
    variants=(
        Variant(
            Cause(
                "log-of-one-minus-x",
                "lossy",
                "log(1 - x) rounds 1 - x first, which loses the digits of a small x.",
                "Use log1p(-x).",
            ),
            {"_log_complement": losses.log_of_difference},
        ),
        UNCLAMPED_LOGS,
        FLOORED_DIVISOR,
    ),
    questions=(
        Question(
            "limits",
            "What does a certain, wrong prediction cost?",
            {"x": floats(0), "target": floats(1)},
            "100",
            {UNCLAMPED_LOGS.cause: "inf"},
        ),
        Question(
            "gradients",
            "What is the gradient at a certain, wrong prediction?",
            {"x": floats(0), "target": floats(1)},
            "0",
            {FLOORED_DIVISOR.cause: "-1e12"},
            gradient=True,
        ),
    ),
    tensors=("weight",),
    recipes=("probabilities_saturated", "probabilities_tiny"),
    order_proof=_few_terms((0, 0), (0.25, 1)),
    **_LOSS,
)
BINARY_CROSS_ENTROPY_WITH_LOGITS = Operator(
    losses.binary_cross_entropy_with_logits,
    lambda draw: _binary(draw, "values", "weight", "pos_weight"),
    variants=(
        Variant(
            Cause(
                "confident-logit-cancels",
                "lossy",
                "The loss is x + softplus(-x), or its gradient sigmoid(x) - target. Those cancel for a "
                "confident, right prediction.",
                "Use softplus(x) and sigmoid(x) for target 0, and their mirror images for target 1.",
            ),
            {"_loss": losses.with_cancellation},
        ),
    ),
    tensors=("weight", "pos_weight"),
    recipes=logits.LOGITS[:3],
    order_proof=_few_terms((-logits.VANISHING, 1), (-1, 0.5)),
    **_LOSS,
)
KL_DIV = Operator(
    losses.kl_div,
    divergences,
    variants=(ZERO_TIMES_INFINITY, MEAN_PER_SAMPLE),
    questions=(
        Question(
            "weights",
            "What does the mean divide by?",
            {"x": floats([-1, -2, -3], [-3, -1, -1]), "target": floats([0.5, 0.5, 0], [0.25, 0.25, 0.5])},
            "the elements",
            {MEAN_PER_SAMPLE.cause: "the rows"},
        ),
    ),
    recipes=("logits_masked", "logits_penalised"),
    order_proof=_few_divergences,
    **_WITH_BATCH_MEAN,
)
MSE_LOSS = Operator(
    losses.mse_loss, regressions, variants=(HALVED,), order_proof=_few_terms((1, 1), (3, 1)), **_LOSS
)
HUBER_LOSS = Operator(
    losses.huber_loss,
    lambda draw: regressions(draw, delta=draw.choice(ABSENT, 0.1, 2.0, 300.0)),
    variants=(SMOOTH_L1,),
    questions=(
        Question(
            "weights",
            "What is the slope beyond delta?",
            {"x": floats(9), "target": floats(0), "delta": 2.0},
            "delta",
            {SMOOTH_L1.cause: "1"},
        ),
    ),
    order_proof=_few_terms((1, 1), (3, 1)),
    **_LOSS,
)
