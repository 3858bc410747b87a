"""The declaration that elementary functions and activations share, and their invariants."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from conformance.catalogue import common, landmarks
from conformance.causes import Cause
from conformance.declarations import Arguments, Bounds, Definition, Invariant, Operator, Variant
from conformance.references.formats import Array
from conformance.signatures import Draw, Signature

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
