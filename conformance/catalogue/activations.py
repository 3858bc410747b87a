"""Activation functions."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from conformance.catalogue import common, pointwise, rewrites, shortcuts
from conformance.catalogue.common import floats, in_float32
from conformance.catalogue.landmarks import KINKS, TAILS
from conformance.catalogue.pointwise import within
from conformance.catalogue.rewrites import slope_variant
from conformance.catalogue.shortcuts import (
    GRADIENT_FROM_OUTPUT,
    NO_LIMITS,
    from_output,
    slope_through,
    unguarded,
)
from conformance.causes import OVERFLOW, Cause
from conformance.declarations import Definition, Operator, Question, Variant
from conformance.references.ball import Ball, choose, doubt, settled, square, where, with_gradient
from conformance.references.functions import exp, log
from conformance.references.operators import activations
from conformance.references.operators.activations import logistic
from conformance.references.operators.specials import INF
from conformance.references.operators.tails import saturated
from conformance.signatures import Draw, Signature

_TWICE = {"tiny": 0.25, "medium": 2, "long": 0, "strided": 0, "huge": 0}  # the default, and another value


def _activation(
    definition: Definition, recipes: tuple[str, ...], variants: Sequence[Variant] = (), **traits: Any
) -> Operator:
    defaults: dict[str, Any] = {"integers": (), "signed_zeros": False}
    return pointwise.function(definition, recipes, variants, **defaults | traits)


def _with(*choices: dict[str, Any]) -> dict[str, Any]:
    def cases(draw: Draw) -> Signature:
        params = {} if draw.one_in(2) else draw.choice(*choices)
        return draw.signature({"x": draw.operand(draw.vectorised())}, **params)

    return {"cases": cases, "shares": _TWICE}


OTHER_SIDE = Cause(
    "other-slope-at-kink",
    "lossy",  # any subgradient is right, so it is reported and passes
    "At a kink, where there is no derivative, the gradient is another subgradient than PyTorch's.",
    "Where it must match, select the branch with where(), so that the kink has the slope that you want.",
)


def _at_kinks(slope: Callable[..., Ball]) -> Variant:
    return slope_variant(OTHER_SIDE, slope, singular=True)


def _kink_question(x: float, own: str, other: str) -> tuple[Question]:
    arguments = {"x": floats(x)}
    return (Question("gradients", f"What is the slope at {x:g}?", arguments, own, {OTHER_SIDE: other}, True),)


def _closed_interval(result: Ball, x: Ball, min_val: float = -1.0, max_val: float = 1.0) -> Ball:
    return where(x < min_val, 0, where(x > max_val, 0, 1))


_DROPS_NAN = rewrites.value_variant(
    Cause(
        "nan-becomes-zero",
        "wrong",
        "A NaN comes out as 0, because it fails the test x > 0.",
        "Use where(x <= 0, 0, x), or a maximum that propagates NaN.",
    ),
    lambda result, x: where(x > 0, x, 0),
)

RELU = _activation(
    activations.relu,
    KINKS[:1],
    (_DROPS_NAN, _at_kinks(lambda y, x: where(x < 0, 0, where(x > 0, 1, 0.5)))),
    integers=("int8",),
    dtype=lambda dtypes, params: dtypes[0],
    questions=_kink_question(0, "0", "1/2"),
)
LEAKY_RELU = _activation(
    activations.leaky_relu,
    KINKS[:1],
    (
        NO_LIMITS[0],
        _at_kinks(lambda y, x, negative_slope=0.01: where(x < 0, negative_slope, 1)),
        in_float32("negative_slope"),
    ),
    questions=_kink_question(0, "negative_slope", "1"),
    **_with(*({"negative_slope": slope} for slope in (0.2, 0.0, 3.0, -0.5))),
)


def _negative_part(size: Callable[..., float]) -> tuple[Variant, ...]:
    """`size` is how far below zero the function goes."""

    def naive(result: Ball, x: Ball, **params: Any) -> Ball:
        return where(x > 0, result, (exp(x) - 1) * size(**params))

    def slope(y: Ball, x: Ball, **params: Any) -> Ball:
        return where(x > 0, y / x, y + size(**params))

    return from_output(slope), shortcuts.cancels_near_zero(shortcuts.EXP_MINUS_ONE, naive)


ELU = _activation(
    activations.elu,
    (*TAILS[:3], KINKS[0]),
    (*_negative_part(lambda alpha=1.0: alpha), in_float32("alpha")),
    **_with({"alpha": 0.5}, {"alpha": 1.7}),
)
SELU = _activation(
    activations.selu, (*TAILS[:3], KINKS[0]), _negative_part(lambda: float(activations.SELU_DEPTH))
)

DEFAULT_TANH = common.other_default(
    Cause(
        "default-tanh-approximation",
        "convention",
        "gelu defaults to the tanh approximation, which is up to 5e-4 away, and far more in relative terms.",
        "Ask for the exact form (approximate=False in JAX).",
    ),
    "approximate",
    "tanh",
)
_TEXTBOOK_GATES = {
    "_cdf": shortcuts.cdf_through_erf,
    "_logistic": shortcuts.logistic_through_tanh,
    "_logistic_slope": slope_through(shortcuts.logistic_through_tanh),
}


def _with_cube(definition: Definition) -> Definition:
    """The textbook gradient takes powers of x, which may overflow, where the definition has saturated."""

    def rewritten(x: Ball, **params: Any) -> Ball:
        power = square(x) * x if params.get("approximate") == "tanh" else square(x)
        exposed = with_gradient(x, [x], lambda g: [g + doubt(settled(power))])
        result: Ball = definition(x=exposed, **params)
        return result

    return rewritten


GELU = _activation(
    activations.gelu,
    TAILS[:2],
    (
        DEFAULT_TANH,
        Variant(shortcuts.ONE_PLUS_ERF, _TEXTBOOK_GATES),
        Variant(OVERFLOW, _TEXTBOOK_GATES, rewrite=_with_cube, only_gradient=True, shows_as_nan=True),
        Variant(
            Cause(
                "tanh-approximation",
                "convention",
                "The tanh form is used although the exact one is asked for.",
                "Use x * erfc(-x / sqrt(2)) / 2, or ask for the tanh form on both sides.",
            ),
            {"approximate": "tanh"},
            when=lambda arguments: arguments.get("approximate") == "none",
            combines=True,
        ),
        *NO_LIMITS,
    ),
    choices={"approximate": ("none", "tanh")},
    questions=(
        Question(
            "activations",
            "Which form is the default?",
            {"x": floats(-2, 1)},
            "exact",
            {DEFAULT_TANH.cause: "tanh"},
        ),
    ),
    **_with({"approximate": "tanh"}, {"approximate": "none"}) | {"shares": _TWICE | {"medium": 3}},
)


def _silu_from_gate(x: Ball) -> Ball:
    far = saturated(x, for_slope=True)
    gate, factor = logistic(far), where(abs(far) < INF, x, 0)
    return with_gradient(activations.silu(x), [x], lambda g: [g * gate * (1 + factor * (1 - gate))])


SILU = _activation(
    activations.silu,
    TAILS,
    (
        Variant(GRADIENT_FROM_OUTPUT, rewrite=lambda definition: _silu_from_gate, only_gradient=True),
        *NO_LIMITS,
    ),
)


def _mish_from_gate(result: Ball, x: Ball) -> Ball:
    gate = activations.mish_gate(x)
    return gate + x * logistic(x) * (1 - square(gate))


MISH = _activation(
    activations.mish, TAILS, (slope_variant(GRADIENT_FROM_OUTPUT, _mish_from_gate), *NO_LIMITS)
)

_THRESHOLD = 20


def _linear_above_threshold(definition: Definition) -> Definition:
    return lambda x, beta=1.0: choose(x * beta > _THRESHOLD, x, definition(x=x, beta=beta))


LINEAR_ABOVE = Variant(
    Cause(
        "softplus-threshold",
        "convention",
        "Above a threshold of 20 the result is x itself, which suits float32 and costs float64 five digits.",
        "Raise the threshold to 37 for float64.",
    ),
    rewrite=_linear_above_threshold,
)
SOFTPLUS = _activation(
    activations.softplus,
    TAILS,
    (
        LINEAR_ABOVE,
        from_output(lambda y, x, beta=1.0: exp((x - y) * beta)),
        shortcuts.cancels_far_out(
            shortcuts.LOG_OF_ONE_PLUS,
            lambda y, x, beta=1.0: where(x * beta > 0, y, log(1 + exp(-abs(x * beta))) / beta),
        ),
        unguarded(lambda x, beta=1.0: x * beta, lambda y: y * math.inf),
    ),
    questions=(
        Question(
            "activations",
            "Is it linear above a threshold?",
            {"x": floats(21, 24).astype("float64")},
            "no",
            {LINEAR_ABOVE.cause: "above 20"},
        ),
    ),
    **_with({"beta": 2.0}, {"beta": 0.1}, {"beta": -1.5}),
)


def _logistic_slope_from(y: Ball, x: Ball) -> Ball:
    """Both factors of y (1 - y) have the same error, which partly cancels."""
    value = settled(y)
    return value * (1 - value) + (1 - 2 * value) * doubt(y)


SIGMOID = _activation(
    activations.sigmoid,
    TAILS,
    (
        from_output(_logistic_slope_from),
        shortcuts.cancels_far_out(
            Cause(
                "sigmoid-through-tanh",
                "wrong",
                "(1 + tanh(x / 2)) / 2 cancels in the negative tail.",
                "Use 1 / (1 + exp(-x)), or exp(x) / (1 + exp(x)) for negative x.",
            ),
            lambda y, x: shortcuts.logistic_through_tanh(x),
        ),
        unguarded(lambda x: x, lambda y: y * math.nan),
    ),
    integers=("int32",),
    invariants=(within(0, 1),),
)
LOG_SIGMOID = _activation(
    activations.log_sigmoid,
    TAILS,
    (
        from_output(lambda y, x: exp(y - x)),
        shortcuts.cancels_far_out(
            shortcuts.LOG_OF_ONE_PLUS, lambda y, x: where(x < 0, y, -log(1 + exp(-abs(x))))
        ),
        unguarded(lambda x: -x, lambda y: y * math.inf),
    ),
)
HARDSWISH = _activation(activations.hardswish, KINKS, NO_LIMITS)
HARDTANH = _activation(
    activations.hardtanh,
    KINKS,
    (_at_kinks(_closed_interval),),
    questions=_kink_question(1, "0", "1"),
    **_with({"min_val": 0.0, "max_val": 6.0}, {"min_val": -0.1, "max_val": 0.3}, {"max_val": math.inf}),
)
