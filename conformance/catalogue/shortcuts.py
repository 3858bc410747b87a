"""What elementary functions and activations share: their declaration, and libraries' shortcuts."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from conformance import causes
from conformance.catalogue import common, landmarks
from conformance.causes import Cause
from conformance.declarations import Arguments, Bounds, Definition, Invariant, Operator, Variant
from conformance.references.ball import (
    Ball,
    constant,
    differentiated_as,
    doubt,
    loosen,
    settled,
    sqrt,
    where,
    with_gradient,
    with_slopes,
)
from conformance.references.formats import Array
from conformance.references.functions import erf, tanh
from conformance.references.operators.elementary import FUNCTION_ROUNDINGS, Function
from conformance.references.operators.storage import stored_in
from conformance.references.operators.tails import INF, stored_format, working_format
from conformance.signatures import Draw, Signature

Formula = Callable[..., Ball]  # from the definition's result, and then its arguments by name


def value_variant(cause: Cause, formula: Formula, **traits: Any) -> Variant:
    def rewrite(definition: Definition) -> Definition:
        def rewritten(**arguments: Any) -> Ball:
            result = definition(**arguments)
            return differentiated_as(formula(result, **arguments), result)

        return rewritten

    return Variant(cause, rewrite=rewrite, **traits)


def slope_variant(cause: Cause, formula: Formula, **traits: Any) -> Variant:
    def rewrite(definition: Definition) -> Definition:
        def rewritten(**arguments: Any) -> Ball:
            result = definition(**arguments)
            return with_slopes(result, (arguments["x"], formula(result, **arguments)))

        return rewritten

    return Variant(cause, rewrite=rewrite, only_gradient=True, **traits)


GRADIENT_FROM_OUTPUT = Cause(
    "gradient-from-output",
    "lossy",
    "The derivative is rebuilt from the rounded output, so it loses its digits where the output saturates.",
    "Compute the derivative from the input.",
)


def from_output(slope: Formula) -> Variant:
    """The forward pass has stored the result in the arrays' own format."""

    def formula(result: Ball, x: Ball, **params: Any) -> Ball:
        return slope(stored_in(stored_format(x), result), x=x, **params)

    return slope_variant(GRADIENT_FROM_OUTPUT, formula)


ONE_PLUS_ERF = Cause(
    "one-plus-erf",
    "lossy",
    "The normal distribution is taken from 1 + erf (or 1 + tanh), which cancels in the negative tail.",
    "Use erfc(-x / √2) / 2, or sigmoid(2u) for the tanh form.",
)


def cdf_through_erf(z: Ball) -> Ball:
    return (1 + erf(z * sqrt(0.5))) * 0.5


def logistic_through_tanh(z: Ball) -> Ball:
    return (1 + tanh(z * 0.5)) * 0.5


def slope_through(logistic: Function) -> Function:
    def slope(z: Ball) -> Ball:
        gate = logistic(z)
        return gate * (1 - gate)

    return slope


def harmless_on(change: Callable[[Array], Array]) -> dict[str, Any]:
    """The traits of a fault that only widens the budget, and is named if the call passes on the changed x."""

    def control(arguments: Arguments) -> Arguments:
        x = arguments["x"]
        return {"x": np.asarray(change(x.astype(np.float64))).astype(x.dtype)}

    return {"vague": True, "control": control}


def cancels_near_zero(cause: Cause, formula: Formula) -> Variant:
    away = harmless_on(lambda x: np.where(abs(x) < 0.5, np.copysign(0.75, x) + x / 4, x))
    return value_variant(cause, formula, **away)


def cancels_far_out(cause: Cause, formula: Formula) -> Variant:
    return value_variant(cause, formula, **harmless_on(lambda x: np.clip(x, -1, 1)))


_BEYOND_INTERVAL = Cause(
    "log1p-approximation-overreaches",
    "wrong",
    "log1p loses digits between 1 - √2 and 1/√2 - 1, where an approximation for [1/√2, √2] no longer holds.",
    "Use log(1 + x) below 1/√2 - 1.",
)


def overreaching_log1p(argument: Function, rest: Formula = lambda result, x: result) -> Variant:
    """`argument` is what log1p gets. It keeps at least half of its digits."""

    def formula(result: Ball, x: Ball) -> Ball:
        is_beyond = where(argument(x) > 1 - math.sqrt(2), argument(x) < math.sqrt(0.5) - 1, 0)
        return loosen(rest(result, x), where(is_beyond, result * constant(working_format(x).unit ** -0.5), 0))

    return value_variant(_BEYOND_INTERVAL, formula, **harmless_on(lambda x: np.clip(x, -0.25, 0.25)))


ABSOLUTE_NEAR_ZERO = cancels_near_zero(
    Cause(
        "absolute-accuracy-near-zero",
        "wrong",
        "Near zero the error is a few ulp of 1, not of the result, so small arguments lose all their digits.",
        "Use an odd polynomial for small arguments, or another dtype's kernel.",
    ),
    lambda result, x: loosen(result, where(abs(x) < 1, FUNCTION_ROUNDINGS, 0)),
)
EXP_MINUS_ONE = Cause(
    "exp-minus-one", "wrong", "expm1 is computed as exp(x) - 1, which cancels near zero.", "Use expm1."
)
LOG_OF_ONE_PLUS = Cause(
    "log-of-one-plus", "wrong", "log1p is computed as log(1 + x), which drops a small x.", "Use log1p."
)
_UNGUARDED_EXPONENTIAL = Cause(
    "unguarded-exponential",
    "wrong",
    "An exponential of a large argument overflows, where the result is an ordinary number.",
    "Use a form that needs only exp(-|x|).",
)


def unguarded(exponent: Callable[..., Ball], lost: Formula) -> Variant:
    def formula(result: Ball, x: Ball, **params: Any) -> Ball:
        overflows = exponent(x, **params) > constant(math.log(working_format(x).largest))
        return where(overflows, lost(result), result)

    return value_variant(_UNGUARDED_EXPONENTIAL, formula, shows_as_nan=True)


def _through_a_quarter(result: Ball, x: Ball, **params: Any) -> Ball:
    is_near = abs(result) < constant(4 * working_format(x).smallest_normal)
    return where(is_near, result + doubt(settled(result) * 0.25) * 4, result)


# For results that are proportional to a small argument. It matters only where subnormals are flushed.
FLUSHED_INTERMEDIATE = value_variant(causes.FLUSH, _through_a_quarter)
THROUGH_ZERO = (FLUSHED_INTERMEDIATE, ABSOLUTE_NEAR_ZERO)

INFINITY_TIMES_ZERO = Cause(
    "infinity-times-zero",
    "wrong",
    "At an infinite input the formula meets inf * 0 or inf / inf, and gives NaN instead of the limit.",
    "Clamp the input to a large finite value first.",
)


def nan_at(condition: Callable[..., Ball], cause: Cause) -> Variant:
    """The result and its gradients are NaN where the condition holds of the arguments."""

    def rewrite(definition: Definition) -> Definition:
        def rewritten(**arguments: Any) -> Ball:
            result, is_lost = definition(**arguments), condition(**arguments)

            def spoilt(each: Ball) -> Ball:
                return where(is_lost, constant(math.nan), each)

            inputs = {
                name: with_gradient(each.broadcast_to(result.shape), [each], lambda g: [spoilt(g)])
                for name, each in arguments.items()
                if isinstance(each, Ball)
            }
            return differentiated_as(spoilt(result), definition(**arguments | inputs))

        return rewritten

    return Variant(cause, rewrite=rewrite, shows_as_nan=True, combines=True)


NO_LIMITS = (
    nan_at(lambda x, **_: x.equals(constant(-math.inf)), INFINITY_TIMES_ZERO),
    nan_at(lambda x, **_: x.equals(constant(math.inf)), INFINITY_TIMES_ZERO),
)
SMALL_INTEGERS_GIVE_FLOAT16 = Variant(
    Cause(
        "8-bit-integers-give-float16",
        "convention",
        "8-bit integers give float16, with three digits and a largest value of 65,504.",
        "Convert to a wider float first.",
    ),
    when=lambda arguments: common.first_dtype(arguments).itemsize == 1,
    dtype=lambda dtype: np.dtype(np.float16),
    combines=True,
)
_OUT_OF_RANGE = Cause(
    "outside-the-range", "lossy", "A result lies outside the function's range.", "Clamp the result."
)


def within(low: float, high: float) -> Invariant:
    return Invariant(_OUT_OF_RANGE, lambda arguments, got: Bounds(low, high))


_NOT_EXACT = Cause(
    "inexact-whole-result",
    "lossy",
    "A result that is exactly a whole number or a power of two is missed, so its floor may be off by one.",
    "Round the result before using it as an integer.",
)
_PROBED = 2**12  # elements, of which one must be such a point for the rest to be worth a pass


def exact_at(exact: Callable[[Array], Array]) -> Invariant:
    """`exact` takes float64 arguments, and gives the result where that is exact and NaN elsewhere.

    Such arguments are whole numbers or powers of two.
    """

    def bounds(arguments: Arguments, got: Array) -> Bounds | None:
        x = arguments["x"]
        probe = np.asarray(x if x.size <= _PROBED else x.flat[:_PROBED])
        if not ((probe == np.rint(probe)).any() or (np.frexp(probe)[0] == 0.5).any()):
            return None
        if np.isnan(exact(probe.astype(np.float64))).all():
            return None
        results = exact(np.asarray(x, np.float64))
        is_exact = results.astype(got.dtype) == results
        return Bounds(np.where(is_exact, results, -np.inf), np.where(is_exact, results, np.inf))

    return Invariant(_NOT_EXACT, bounds)


ROUNDED_EXPONENT = Cause(
    "rounded-exponent",
    "lossy",
    "The result is exp of a rounded expression, such as x ln 2 for exp2, so the error grows with its size.",
    "Split the exponent into an exact part and a small rest, or compute it in a wider dtype.",
)


def rounded_exponent(exponent: Function, roundings: int) -> Variant:
    """An absolute error in an exponent is a relative one in the result."""

    def formula(result: Ball, x: Ball) -> Ball:
        size = abs(exponent(x))
        return loosen(result, result * where(size < INF, size, 0) * roundings)

    return value_variant(ROUNDED_EXPONENT, formula)


ONE_MINUS_SQUARE = Cause(
    "one-minus-square",
    "lossy",
    "1 - x² is formed from a rounded square, which cancels near ±1.",
    "Use (1 - x)(1 + x).",
)


def of_two(second: str) -> Callable[[Draw], Signature]:
    def cases(draw: Draw) -> Signature:
        shape = draw.vectorised()
        other = draw.thinned(shape) if draw.size == "tiny" else shape
        return draw.signature({"x": draw.operand(shape), "y": draw.operand(other, second)})

    return cases


def of_one(domain: str = "values") -> Callable[[Draw], Signature]:
    return lambda draw: draw.signature({"x": draw.operand(draw.vectorised(), domain)})


def function(
    definition: Definition,
    recipes: tuple[str, ...] = (),
    variants: Sequence[Variant] = (),
    *,
    cases: Callable[[Draw], Signature] = common.unary,
    **traits: Any,
) -> Operator:
    defaults: dict[str, Any] = {"integers": ("int32",), "dtype": common.float_dtype, "signed_zeros": True}
    return Operator(
        definition,
        cases,
        variants=(common.INTEGERS_GIVE_FLOAT32, SMALL_INTEGERS_GIVE_FLOAT16, *variants),
        recipes=landmarks.EVERYWHERE + recipes,
        **common.ELEMENTWISE | defaults | traits,
    )
