"""The normalisation layers of neural networks."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import ml_dtypes
import numpy as np

from conformance.catalogue import common, moments
from conformance.catalogue import normalization as normalize
from conformance.catalogue.common import floats
from conformance.catalogue.statistics import reduced_axes, staple
from conformance.causes import ACCEPTS_REFUSED, Cause
from conformance.declarations import Arguments, Bounds, Invariant, Operator, Question, Variant
from conformance.recipes import Source, role
from conformance.references.ball import Shape
from conformance.references.formats import Array, DType, promote
from conformance.references.operators import layers, normalization, statistics
from conformance.signatures import ABSENT, Draw, Layout, Operand, Signature

_MOST_POSITIONS = 20001  # in one image, since batch and channels multiply it


@role
def _learned(source: Source, shape: Shape) -> Array:
    """A layer's weight or bias: near its initial value, trained, or whole numbers with zeros."""
    count = math.prod(shape)
    values = source.pick(source.bell(count), 1 + source.bell(count) / 8, source.whole(count, -1, 3))
    return source.stored(values, shape)


@role
def _running_variances(source: Source, shape: Shape) -> Array:
    count = math.prod(shape)
    return source.stored(source.uniform(count) * source.among(count, 1, 1, 100, 1e-5, 0), shape)


def _learned_operands(draw: Draw, shape: Shape, *names: str) -> dict[str, Operand]:
    chosen = draw.choice(names, (), names, names[:1], names[1:])
    return {name: Operand(shape, "learned") for name in chosen}


def _epsilon(draw: Draw) -> Any:
    return draw.choice(ABSENT, 1e-5, 1e-3, 1e-5, 0.25, 1e-12, 0)


def _rows(draw: Draw, *learned: str) -> Signature:
    """Mostly the last axis, as kernels have it. A tall shape makes the sums over rows long instead."""
    shape = draw.shape(least_rank=1)
    kind = draw.choice("wide", "any", "wide", "tall" if draw.gradient and learned else "wide")
    axis = draw.axes(shape) if kind == "any" or draw.size == "strided" else draw.choice(ABSENT, -1)
    if kind != "any" and draw.size != "strided":
        shape = tuple(sorted(shape)) if kind == "wide" else (max(shape), draw.choice(3, 5))
    axis = -1 if axis in (None, ()) else axis
    extents = tuple(shape[each] for each in sorted(reduced_axes(-1 if axis is ABSENT else axis, len(shape))))
    operands = {"x": draw.operand(shape), **_learned_operands(draw, extents, *learned)}
    return draw.signature(operands, axis=axis, eps=_epsilon(draw))


def images(draw: Draw, shape: Shape, role: str = "values") -> Operand:
    """Libraries have kernels of their own for channels-last, and copy any other layout."""
    if len(shape) > 2 and draw.one_in(2):
        return Operand(shape, role, Layout((0, *range(2, len(shape)), 1)))
    return draw.operand(shape, role)


def _feature_maps(draw: Draw, channels: int, ranks: Sequence[int]) -> dict[str, Operand]:
    """With one of these numbers of spatial axes. The gradient is not drawn for refused shapes."""
    length = min(max(draw.length(), 1 + draw.gradient), _MOST_POSITIONS)
    rank, width = draw.choice(*ranks), draw.choice(2, 3, 1, 8) if length > 8 else draw.choice(1, 2)
    spatial = ((), (length,), (-(-length // width) + (length <= 8) * (width > 1), width))[rank]
    shape = (draw.side() if rank else length, channels, *spatial)
    return {"x": images(draw, shape), **_learned_operands(draw, (channels,), "weight", "bias")}


def _channels(draw: Draw) -> int:
    """Channels-last kernels are vectorised across them."""
    return draw.choice(3, 8, 17) if draw.size == "medium" else draw.choice(2, 3, 1)


def groupings(draw: Draw) -> Signature:
    groups = draw.choice(2, 1, 3)
    channels = groups * max(_channels(draw), 2)  # instance_norm has the groups of one channel
    operands = _feature_maps(draw, channels, (2, 1, 2, 0) if draw.size == "tiny" else (2, 1))
    return draw.signature(operands, groups=groups, eps=_epsilon(draw))


def instances(draw: Draw) -> Signature:
    return draw.signature(_feature_maps(draw, _channels(draw), (2, 1, 2)), eps=_epsilon(draw))


def batches(draw: Draw) -> Signature:
    channels = _channels(draw)
    operands = _feature_maps(draw, channels, (2, 0, 2, 1))
    kind = draw.choice("plain", "inference", "plain" if draw.gradient else "updating", "updating")
    if kind == "inference" or (kind == "updating" and not draw.gradient):
        operands["running_mean"] = Operand((channels,), draw.choice("learned", "centres"))
        operands["running_var"] = Operand((channels,), "running_variances")
    return draw.signature(
        operands,
        training=False if kind == "inference" else ABSENT,
        momentum=draw.choice(ABSENT, 0.01, 0.75, 1.0) if kind == "updating" else ABSENT,
        eps=draw.choice(ABSENT, 1e-5, 1e-3, 0.25),
    )


def dtype_of_first(dtypes: Sequence[DType], params: Arguments) -> DType:
    """As PyTorch: float32 parameters do not widen 16-bit activations."""
    return common.float_dtype(dtypes[:1], params)


def _batch_dtypes(dtypes: Sequence[DType], params: Arguments) -> DType | tuple[DType, ...]:
    own = dtype_of_first(dtypes, params)
    return (own, *dtypes[1:]) if len(dtypes) > 1 and params.get("training", True) else own


def _uses_eps(arguments: Arguments) -> bool:
    return arguments.get("eps") != 0


def _measures(arguments: Arguments) -> bool:
    return bool(arguments.get("training", True))


def _updates(arguments: Arguments) -> bool:
    return _measures(arguments) and arguments.get("running_mean") is not None


def _machine_eps(arguments: Arguments) -> Arguments:
    return {"eps": float(ml_dtypes.finfo(promote(arguments["x"].dtype, np.dtype(np.float32))).eps)}


EPS_IGNORED = replace(common.EPS_IGNORED, when=_uses_eps)
EPS_PLACES = {divisor: replace(each, when=_uses_eps) for divisor, each in normalize.EPS_PLACES.items()}
MACHINE_EPS = Variant(
    Cause(
        "default-eps-machine",
        "convention",
        "eps defaults to the machine epsilon of float32, or of float64 for float64 input.",
        "Pass eps explicitly.",
    ),
    _machine_eps,
    when=lambda arguments: "eps" not in arguments,
    combines=True,
)
ZERO_GAIN = Variant(
    Cause(
        "zero-spread-gives-zero",
        "convention",
        "With eps 0, input that has no spread is normalised to 0 instead of 0/0 = NaN.",
        "Pass a positive eps.",
    ),
    {"_gain": normalization.eps_left_out},
    when=lambda arguments: not _uses_eps(arguments),
    singular=True,
)
GAIN_VARIANTS = (EPS_IGNORED, ZERO_GAIN, *EPS_PLACES.values(), normalize.ESTIMATED_RSQRT)
UNBIASED = Variant(
    Cause(
        "unbiased-variance",
        "convention",
        "The layer divides its sum of squares by n - 1 instead of n.",
        "Divide by n (correction=0 in PyTorch).",
    ),
    {"_moments": layers.unbiased},
    _measures,
)
CENTRING_VARIANTS = (
    normalize.DEFAULT_EPSILONS[1e-6],
    normalize.DEFAULT_EPSILONS[1e-3],
    *GAIN_VARIANTS,
    UNBIASED,
    *(replace(each, when=_measures) for each in moments.MOMENT_VARIANTS),
    # Kernels that fold the shift mostly take their moments in one sweep too.
    replace(normalize.FOLDED_SHIFT, changes={"_affine": layers.all_folded, "_moments": statistics.welford}),
    Variant(
        Cause(
            "statistics-not-differentiated",
            "wrong",
            "The backward pass treats the mean and the variance as constants.",
            "Subtract mean(g) and y mean(g y) from the weighted cotangent g.",
        ),
        {"_moments": layers.detached},
        _measures,
        only_gradient=True,
    ),
)
WEIGHT_OFFSET = Variant(
    Cause(
        "weight-plus-one",
        "convention",
        "The result is scaled by 1 + weight instead of weight.",
        "Subtract 1 from the weight before the call.",
    ),
    lambda arguments: {"weight": arguments["weight"] + 1},
    when=lambda arguments: arguments.get("weight") is not None,
)
NORM_EPS_PLACES = {
    divisor: Variant(
        Cause(
            name,
            "convention",
            f"The divisor is {divisor} instead of max(|x|, eps).",
            "Floor the norm at eps.",
        ),
        {"_gain": gain},
        _uses_eps,
    )
    for name, divisor, gain in (
        ("eps-added-to-norm", "|x| + eps", normalization.eps_outside_root),
        ("eps-added-to-squared-norm", "sqrt(|x|² + eps)", normalization.eps_inside_root),
        ("eps-floors-squared-norm", "sqrt(max(|x|², eps))", normalization.eps_floors_variance),
    )
}
SECOND_AXIS = common.default_axis(1)
ACCEPTS_LONE = Variant(ACCEPTS_REFUSED, {"_refuses_lone": False}, _measures)
BIASED_RUNNING_VARIANCE = Variant(
    Cause(
        "biased-running-variance",
        "convention",
        "The running variance is updated from the variance with divisor n instead of n - 1.",
        "Scale the batch's variance by n / (n - 1) for the update.",
    ),
    {"_running_ddof": 0},
    _updates,
    combines=True,
)
MOMENTUM_KEEPS_OLD = Variant(
    Cause(
        "momentum-weighs-old-value",
        "convention",
        "momentum is the weight of the old running value instead of the new one.",
        "Pass 1 - momentum.",
    ),
    {"_update": layers.momentum_keeps_old},
    _updates,
    combines=True,
)


def _zero_for_constants(arguments: Arguments, got: Array) -> Bounds | None:
    if arguments.get("bias") is not None:
        return None
    return normalize.CONSTANT_NOT_ZEROED.bounds({"x": arguments["x"], "axis": arguments.get("axis", -1)}, got)


def _without_offset(arguments: Arguments) -> Arguments | None:
    """Nothing is subtracted from x, and the squares of an offset do not add up exactly."""
    return None if (arguments["x"] > 0).all() else {}


def _where_eps_goes(arguments: Arguments, own: str, places: dict[str, Variant]) -> Question:
    answers = {variant.cause: divisor for divisor, variant in places.items()}
    return Question("epsilon", "Where does it go?", {**arguments, "eps": 2**-8}, own, answers)


_BATCH = {"x": floats([0], [2], [7]), "running_mean": floats(1), "running_var": floats(2)}
_AFFINE, _RUNNING = ("weight", "bias"), ("running_mean", "running_var")
_LAYER: dict[str, Any] = {
    "dtype": dtype_of_first,
    "tensors": _AFFINE,
    "differentiable": ("x", *_AFFINE),
    "recipes": ("vast_constant",),
}
_ROWS: dict[str, Any] = {"shares": {"huge": 0}, "staples": (staple((2, 3), axis=-1),)}
_UNCENTRED = {**_ROWS, "order_proof": _without_offset}
_FEATURE_MAPS = {**_LAYER, "shares": {"medium": 2, "strided": 0, "huge": 0}}
_BATCHES: dict[str, Any] = {**_FEATURE_MAPS, "dtype": _batch_dtypes, "tensors": (*_AFFINE, *_RUNNING)}

L2_NORMALIZE = Operator(
    layers.l2_normalize,
    _rows,
    dtype=common.float_dtype,
    variants=(
        SECOND_AXIS,
        normalize.eps_underflows(1e-12),
        EPS_IGNORED,
        ZERO_GAIN,
        *NORM_EPS_PLACES.values(),
    ),
    invariants=(
        Invariant(
            Cause(
                "unit-vector-beyond-one",
                "lossy",
                "An element of a unit vector lies outside [-1, 1].",
                "Clip the result to [-1, 1].",
            ),
            lambda arguments, got: Bounds(-1, 1),
        ),
    ),
    questions=(
        _where_eps_goes({"x": floats([0.002, 0.001])}, "max(|x|, eps)", NORM_EPS_PLACES),
        Question(
            "axes",
            "Which is reduced by default?",
            {"x": floats([[1, 2], [3, 5]])},
            "the last",
            {SECOND_AXIS.cause: "the second"},
        ),
    ),
    **_UNCENTRED,
)
RMS_NORM = Operator(
    layers.rms_norm,
    lambda draw: _rows(draw, "weight"),
    dtype=dtype_of_first,
    variants=(normalize.DEFAULT_EPSILONS[1e-5], MACHINE_EPS, *GAIN_VARIANTS, WEIGHT_OFFSET),
    questions=(
        Question(
            "epsilon",
            "What is the default?",
            {"x": normalize.NEAR_EPS},
            "1e-06",
            {normalize.DEFAULT_EPSILONS[1e-5].cause: "1e-05", MACHINE_EPS.cause: "machine epsilon"},
        ),
        _where_eps_goes({"x": normalize.NEAR_EPS}, "sqrt(var + eps)", EPS_PLACES),
    ),
    tensors=("weight",),
    differentiable=("x", "weight"),
    **_UNCENTRED,
)
LAYER_NORM = Operator(
    layers.layer_norm,
    lambda draw: _rows(draw, *_AFFINE),
    variants=(*CENTRING_VARIANTS, WEIGHT_OFFSET),
    invariants=(Invariant(normalize.CONSTANT_NOT_ZEROED.cause, _zero_for_constants),),
    questions=(
        Question("ddof", "What is the divisor?", {"x": floats(0, 2, 7)}, "n", {UNBIASED.cause: "n - 1"}),
        _where_eps_goes({"x": normalize.NEAR_EPS}, "sqrt(var + eps)", EPS_PLACES),
    ),
    **_LAYER | _ROWS,
)
GROUP_NORM = Operator(layers.group_norm, groupings, variants=CENTRING_VARIANTS, **_FEATURE_MAPS)
INSTANCE_NORM = Operator(
    layers.instance_norm, instances, variants=(*CENTRING_VARIANTS, ACCEPTS_LONE), **_FEATURE_MAPS
)
BATCH_NORM = Operator(
    layers.batch_norm,
    batches,
    variants=(*CENTRING_VARIANTS, ACCEPTS_LONE, BIASED_RUNNING_VARIANCE, MOMENTUM_KEEPS_OLD),
    questions=(
        Question(
            "ddof",
            "What is the divisor of the running variance?",
            {**_BATCH, "momentum": 0.5},
            "n - 1",
            {BIASED_RUNNING_VARIANCE.cause: "n"},
        ),
        Question(
            "weights",
            "What does momentum weigh?",
            {**_BATCH, "x": floats([2], [2]), "momentum": 0.25},
            "the new value",
            {MOMENTUM_KEEPS_OLD.cause: "the old value"},
        ),
    ),
    typed=("x", *_RUNNING),
    **_BATCHES,
)
