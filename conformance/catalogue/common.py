"""Variants, dtype rules and parameter choices that several families share."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import accumulate
from operator import and_
from typing import Any

import numpy as np

from conformance.calls import leaves, mapped
from conformance.causes import Cause
from conformance.declarations import Arguments, Variant
from conformance.references.ball import Ball, constant
from conformance.references.formats import FORMATS, Array, DType, promote
from conformance.signatures import Draw, Signature

INTEGERS = ("uint8", "int8", "int32", "int64")
_NO_DTYPE = np.dtype(np.float64)  # for a call that has only Python numbers

MANY_PARAMETERS = {"tiny": 2.25, "medium": 3}  # shares, so that each feature gets its turn
ELEMENTWISE: dict[str, Any] = {
    "elementwise": True,
    "shares": {"tiny": 0.25, "medium": 1, "long": 0, "strided": 0, "huge": 0},
}


def unary(draw: Draw) -> Signature:
    return draw.signature({"x": draw.operand(draw.vectorised())})


def floats(*values: Any) -> Array:
    return np.array(values, np.float32)


def float_dtype(dtypes: Sequence[DType], params: Arguments) -> DType:
    """As NumPy: integers give float64."""
    return dtype if (dtype := promote(*dtypes)) in FORMATS else np.dtype(np.float64)


def first_dtype(arguments: Arguments) -> DType:
    return next(
        (each.dtype for each in leaves(list(arguments.values())) if hasattr(each, "dtype")), _NO_DTYPE
    )


def is_integer(arguments: Arguments) -> bool:
    return first_dtype(arguments) not in FORMATS


def is_float(arguments: Arguments) -> bool:
    return not is_integer(arguments)


def index_dtype(dtypes: Sequence[DType], params: Arguments) -> DType:
    return np.dtype(np.int64)


def other_default(cause: Cause, name: str, value: Any) -> Variant:
    return Variant(cause, {name: value}, when=lambda arguments: name not in arguments, combines=True)


def _zeros(
    definition: Callable[..., Any], arguments: Arguments, cotangents: Sequence[Ball], wrt: tuple[str, ...]
) -> Any:
    return mapped(lambda each: constant(0.0).broadcast_to(each.shape), tuple(arguments[name] for name in wrt))


ZERO_GRADIENT = Variant(
    Cause(
        "zero-gradient", "wrong", "The gradient is zero whatever the input.", "Implement the backward pass."
    ),
    differentiate=_zeros,
    only_gradient=True,
)
EMPTY_AXIS = Variant(
    Cause(
        "empty-axis-reduces-all",
        "convention",
        "An empty tuple of axes reduces every axis instead of none.",
        "Skip the call when the tuple is empty.",
    ),
    {"axis": None},
    when=lambda arguments: arguments.get("axis") == (),
    combines=True,
)
INTEGERS_GIVE_FLOAT32 = Variant(
    Cause(
        "integers-give-float32",
        "convention",
        "Integer input is computed and returned in float32, where NumPy uses float64.",
        "Convert to float64 first.",
    ),
    when=is_integer,
    dtype=lambda dtype: np.dtype(np.float32),
    combines=True,
)


def default_eps(eps: float) -> Variant:
    cause = Cause(
        f"default-eps-{eps:g}",
        "convention",
        f"eps defaults to {eps:g}, unlike the definition's.",
        "Pass eps explicitly.",
    )
    return other_default(cause, "eps", eps)


def default_axis(axis: int) -> Variant:
    name = {-1: "last", 0: "first", 1: "second"}[axis]
    cause = Cause(
        f"default-axis-{name}",
        "convention",
        f"axis defaults to {axis}, unlike the definition's.",
        "Pass axis explicitly.",
    )
    return other_default(cause, "axis", axis)


def in_float32(name: str) -> Variant:
    cause = Cause(
        "parameter-in-float32",
        "convention",
        f"{name} is rounded to float32, although the array is float64.",
        "Keep the parameter in float64, or pass a value that float32 holds exactly.",
    )

    def rounded(arguments: Arguments) -> Arguments:
        with np.errstate(over="ignore"):
            return {name: float(np.float32(arguments[name]))}

    def matters(arguments: Arguments) -> bool:
        is_wide = name in arguments and first_dtype(arguments) == np.float64
        return is_wide and rounded(arguments)[name] != arguments[name]

    return Variant(cause, rounded, matters, combines=True)


def has_eps(arguments: Arguments) -> bool:
    return bool(arguments.get("eps"))


EPS_IGNORED = Variant(
    Cause("eps-ignored", "wrong", "eps has no effect.", "Pass eps on to the kernel."), {"eps": 0}, has_eps
)


_TIES = {
    "even": "to even",
    "away": "away from zero",
    "up": "toward +inf",
    "down": "toward -inf",
    "zero": "toward zero",
    "odd": "to odd",
}


def rounding_variants(
    own: str, when: Callable[[Arguments], object] = lambda arguments: True
) -> dict[str, Variant]:
    """Every rule for making a whole number but the definition's own."""
    remedy = f"Round to nearest, with ties {_TIES[own]}."
    causes = {
        rule: Cause(f"ties-{rule}", "convention", f"Ties round {text} instead of {_TIES[own]}.", remedy)
        for rule, text in _TIES.items()
        if rule != own
    }
    causes["truncate"] = Cause(
        "truncation", "convention", "Values are truncated toward zero instead of rounded.", remedy
    )
    return {rule: Variant(cause, {"_ties": rule}, when) for rule, cause in causes.items()}


@lru_cache(maxsize=256)
def _probes(shape: tuple[int, ...], axes: tuple[int, ...]) -> list[Any]:
    """Indices of the first element of each line, and of some others."""

    def probe(share: float) -> Any:
        at = [int(share * (extent - 1)) for extent in shape]
        return *(slice(n, n + 1) if axis in axes else slice(None) for axis, n in enumerate(at)), ...

    return [probe(share) for share in (0, 1, 0.5, 0.25, 0.75, 0.125, 0.875)]


def constant_lines(x: Array, axes: tuple[int, ...]) -> Array | None:
    """Which reductions over the axes see one finite value only, with those axes kept. None if none do."""
    if not x.size:
        return None

    # A few elements of each line rule most arrays out, without a pass over them.
    start, *others = _probes(x.shape, axes)
    first = np.asarray(x[start])
    matches = (np.asarray(x[probe]) == first for probe in others)
    if not all(map(np.count_nonzero, accumulate(matches, and_))):
        return None
    return np.asarray((np.asarray(x) == first).all(axes, keepdims=True) & np.isfinite(first))
