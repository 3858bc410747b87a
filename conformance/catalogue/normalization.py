"""`normalize`."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from conformance.catalogue import common, moments
from conformance.catalogue.common import floats, has_eps
from conformance.catalogue.statistics import reduced_axes, reduced_count, staple
from conformance.causes import Cause
from conformance.declarations import Arguments, Bounds, Invariant, Operator, Question, Variant
from conformance.recipes import Source, recipe
from conformance.references.formats import DTYPES, FORMATS, Array, DType, promote
from conformance.references.operators import normalization
from conformance.signatures import ABSENT, Draw, Operand, Signature


@recipe(0.25, "", extreme=True)
def vast_constant(source: Source, count: int) -> Array:
    """Its square overflows, although neither its sum nor its spread does."""
    return np.full(count, math.sqrt(source.largest) * source.pick(2.0, 5.3, -40.0))


def normalizations(draw: Draw) -> Signature:
    """Half are plain calls, which libraries have functions for; the rest use one feature each."""
    shape = draw.shape(least_rank=1)
    axis = draw.axes(shape)
    axes = reduced_axes(axis, len(shape))
    operands = {"x": draw.operand(shape)}
    params: dict[str, Any] = {"axis": axis, "eps": draw.choice(ABSENT, 1e-5, 0, 1e-3, 1e-5, 0.25)}
    features = ("ddof", "affine", "supplied", "ragged", *(() if draw.gradient else ("integer", "integer")))
    feature = draw.choice("plain", "trailing") if draw.one_in(2) else draw.choice(*features)
    if feature == "trailing":
        shape = tuple(sorted(shape))
        operands["x"], params["axis"] = draw.operand(shape), -1
    if feature in ("ddof", "ragged"):
        params["ddof"] = moments.ddofs(draw, reduced_count(shape, axis))
    if feature == "affine":
        params |= {"scale": draw.choice(2.0, 0.1, -3.0), "shift": draw.choice(ABSENT, 1.0, 127.5)}
    if feature == "integer":
        params |= {"dtype": draw.choice("uint8", "int8", "int32"), "scale": draw.choice(ABSENT, 64.0, 200.0)}
        params["shift"] = draw.choice(ABSENT, 128.0)
        if draw.one_in(2):  # exact arithmetic, so that ties stay ties
            params |= {"mean": 0.0, "stddev": draw.choice(1.0, 2.0), "eps": ABSENT, "scale": ABSENT}
    if feature == "supplied":
        kept = tuple(1 if each in axes else extent for each, extent in enumerate(shape))
        for name, role, scalars in (
            ("mean", "centres", (0.0, 0.1, 128.0)),
            ("stddev", "spreads", (2.0, 0.3, 0.0)),
        ):
            kind = draw.choice("tensor", "scalar", "computed")
            if kind == "tensor":
                operands[name] = draw.operand(kept, role)
            elif kind == "scalar":
                params[name] = draw.choice(*scalars)
    if feature == "ragged":
        other = tuple(draw.side() if each in axes else extent for each, extent in enumerate(shape))
        operands["x"] = Operand([shape, other, *[shape] * draw.between(0, 1)])
        params["batch"] = draw.choice(True, True, ABSENT)
    return draw.signature(operands, **params)


def normalized_dtype(dtypes: Sequence[DType], params: Arguments) -> DType:
    """As DALI: integers give float32."""
    if params.get("dtype"):
        return DTYPES[params["dtype"]]
    return dtype if (dtype := promote(*dtypes)) in FORMATS else np.dtype(np.float32)


def _gives_integers(arguments: Arguments) -> bool:
    return bool(arguments.get("dtype")) and DTYPES[arguments["dtype"]] not in FORMATS


def _eps_placed(name: str, divisor: str, gain: normalization.Gain) -> Variant:
    cause = Cause(
        name,
        "convention",
        f"The divisor is {divisor} instead of sqrt(var + eps).",
        "Add eps to the variance, under the root.",
    )
    return Variant(cause, {"_gain": gain}, has_eps)


def eps_underflows(default: float) -> Variant:
    def is_lost(arguments: Arguments) -> bool:
        stored = FORMATS.get(common.first_dtype(arguments))
        return bool(stored and 0 < arguments.get("eps", default) <= stored.smallest / 2)

    cause = Cause(
        "eps-underflows",
        "wrong",
        "eps is converted to the array's dtype, where it is zero. So a zero vector gives 0/0 = NaN.",
        "Pass an eps that the dtype holds, or convert to float32 first.",
    )
    return Variant(cause, {"eps": 0}, is_lost, shows_as_nan=True)


EPS_PLACES = {
    divisor: _eps_placed(name, divisor, gain)
    for name, divisor, gain in (
        ("eps-outside-root", "std + eps", normalization.eps_outside_root),
        ("eps-floors-stddev", "max(std, eps)", normalization.eps_floors_stddev),
        ("eps-floors-variance", "sqrt(max(var, eps))", normalization.eps_floors_variance),
    )
}
DEFAULT_EPSILONS = {eps: common.default_eps(eps) for eps in (1e-5, 1e-6, 1e-3)}
DEFAULT_AXES = {
    "the last": common.default_axis(-1),
    "the first": common.default_axis(0),
}
ROUNDINGS = common.rounding_variants("away", _gives_integers)
UNGUARDED = Variant(
    Cause(
        "zero-variance-gives-nan",
        "convention",
        "With eps 0, constant input gives 0/0 = NaN instead of the shift.",
        "Pass a positive eps, or replace the NaN.",
    ),
    {"_guards_zero": False},
    combines=True,
    singular=True,
    shows_as_nan=True,
)
FOLDED_SHIFT = Variant(
    Cause(
        "folded-shift",
        "lossy",
        "The result is computed as x * k + (shift - mean * k), which cancels when the mean is large.",
        "Subtract the mean before scaling.",
    ),
    {"_affine": normalization.folded},
)
ESTIMATED_RSQRT = Variant(
    Cause(
        "estimated-rsqrt",
        "wrong",
        "The reciprocal square root is only good to about 12 bits, like an unrefined hardware estimate.",
        "Refine it with one Newton step.",
    ),
    {"_gain": normalization.estimated_rsqrt},
    when=lambda arguments: common.first_dtype(arguments) == np.float32,
    pervasive=True,
    vague=True,
)


def _has_no_freedom(arguments: Arguments) -> bool:
    x = arguments["x"]
    counts = [
        reduced_count(each.shape, arguments.get("axis")) for each in (x if isinstance(x, list) else [x])
    ]
    return bool((sum(counts) if arguments.get("batch") else max(counts, default=0)) <= arguments["ddof"])


NO_FREEDOM_NO_VARIANCE = Variant(
    Cause(
        "no-freedom-gives-zero-variance",
        "convention",
        "With n ≤ ddof the variance counts as zero instead of infinite, so the divisor is sqrt(eps).",
        "Check n > ddof first.",
    ),
    {"stddev": 0.0},
    when=lambda arguments: (
        has_eps(arguments)
        and arguments.get("ddof")
        and moments.computes_spread(arguments)
        and _has_no_freedom(arguments)
    ),
)
VARIANTS = (
    *moments.DDOF_VARIANTS,
    *DEFAULT_EPSILONS.values(),
    *DEFAULT_AXES.values(),
    common.EMPTY_AXIS,
    replace(common.EPS_IGNORED, changes={"_gain": normalization.eps_left_out}),
    common.EPS_IGNORED,
    *EPS_PLACES.values(),
    UNGUARDED,
    *ROUNDINGS.values(),
    *moments.MOMENT_VARIANTS,
    Variant(
        Cause(
            "no-saturation",
            "wrong",
            "Integer results wrap around instead of saturating.",
            "Clamp before converting.",
        ),
        {"_limit": lambda whole, lowest, highest: whole},
        _gives_integers,
    ),
    Variant(
        Cause(
            "batch-ignored",
            "wrong",
            "Each sample gets its own statistics, although they should be pooled.",
            "Take the statistics over all samples together.",
        ),
        {"batch": False},
        when=lambda arguments: arguments.get("batch"),
    ),
    FOLDED_SHIFT,
    ESTIMATED_RSQRT,
    NO_FREEDOM_NO_VARIANCE,
)


def _shift_for_constants(arguments: Arguments, got: Array) -> Bounds | None:
    x = arguments["x"]
    if isinstance(x, list) or arguments.get("mean") is not None or hasattr(arguments.get("stddev"), "shape"):
        return None
    constant = common.constant_lines(x, reduced_axes(arguments.get("axis"), x.ndim))
    if constant is None or not constant.any() or got.dtype not in FORMATS:
        return None
    shift = got.dtype.type(arguments.get("shift", 0))
    return Bounds(*(np.where(constant, float(shift), end) for end in (-np.inf, np.inf)))


CONSTANT_NOT_ZEROED = Invariant(
    Cause(
        "constant-not-zeroed",
        "lossy",
        "Constant input does not normalise to zero: the rounding error of its mean is scaled up.",
        "Pass a larger eps, or subtract the first element before reducing.",
    ),
    _shift_for_constants,
)


def _short_of_unit_spread(arguments: Arguments, got: Array) -> Bounds | None:
    """Without eps, the error of a constant's mean is its whole spread, and is divided by itself."""
    bounds = _shift_for_constants(arguments, got)
    if bounds is None or arguments.get("eps") or not moments.computes_spread(arguments):
        return None
    half = abs(arguments.get("scale", 1)) / 2
    room = np.where(abs(got - bounds.low) < 3 * half, half, np.inf)
    return Bounds(bounds.low - room, bounds.high + room)


CONSTANT_BECOMES_ONE = Invariant(
    CONSTANT_NOT_ZEROED.cause._replace(
        name="constant-becomes-one",
        explanation="Constant input normalises to about ±1, not 0: the error of its mean counts as spread.",
    ),
    _short_of_unit_spread,
)
NEAR_EPS = floats(0.001, 0.002, 0.006)

NORMALIZE = Operator(
    normalization.normalize,
    normalizations,
    ("uint8", "int32"),
    normalized_dtype,
    variants=VARIANTS,
    invariants=(CONSTANT_BECOMES_ONE, CONSTANT_NOT_ZEROED),
    questions=(
        Question(
            "ddof",
            "What is the default?",
            {"x": floats(0, 2, 7), "axis": -1},
            "0",
            {moments.DEFAULT_DDOF.cause: "1"},
        ),
        Question(
            "epsilon",
            "What is the default?",
            {"x": NEAR_EPS, "axis": -1},
            "0",
            {v.cause: f"{eps:g}" for eps, v in DEFAULT_EPSILONS.items()},
        ),
        Question(
            "epsilon",
            "Where does it go?",
            {"x": NEAR_EPS, "axis": -1, "eps": 1e-3},
            "sqrt(var + eps)",
            {variant.cause: divisor for divisor, variant in EPS_PLACES.items()},
        ),
        Question(
            "epsilon",
            "What does zero variance give with eps 0?",
            {"x": floats(0, 0), "axis": -1, "eps": 0},
            "0",
            {UNGUARDED.cause: "NaN"},
        ),
        Question(
            "axes",
            "Which are reduced by default?",
            {"x": floats([0, 2, 7], [1, 9, -4]), "eps": 0},
            "all",
            {variant.cause: which for which, variant in DEFAULT_AXES.items()},
        ),
    ),
    tensors=("mean", "stddev"),
    scalars=("mean", "stddev"),
    recipes=("vast_constant",),
    staples=(
        staple((2, 3), axis=-1, eps=1e-5),
        staple((3, 2), axis=0, ddof=1),
        staple((2, 5), axis=-1, dtype="int8", scale=100.0),
    ),
    shares=common.MANY_PARAMETERS,
    ragged=True,
    rounds_to_integers=True,
)
