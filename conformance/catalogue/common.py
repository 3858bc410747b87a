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
from conformance.references.operators import statistics
from conformance.signatures import ABSENT, Draw, Signature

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
    return Variant(cause, {"eps": eps}, when=lambda arguments: "eps" not in arguments, combines=True)


def default_axis(axis: int) -> Variant:
    name = {-1: "last", 0: "first", 1: "second"}[axis]
    cause = Cause(
        f"default-axis-{name}",
        "convention",
        f"axis defaults to {axis}, unlike the definition's.",
        "Pass axis explicitly.",
    )
    return Variant(cause, {"axis": axis}, when=lambda arguments: "axis" not in arguments, combines=True)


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


def computes_spread(arguments: Arguments) -> bool:
    return arguments.get("stddev") is None


def _computes_moments(arguments: Arguments) -> bool:
    return computes_spread(arguments) and arguments.get("mean") is None


def _centred(arguments: Arguments) -> Arguments:
    def centre(x: Array) -> Array:
        wide = x.astype(np.float64)
        return np.asarray(wide - (wide / max(x.size, 1)).sum()).astype(x.dtype)

    return {"x": mapped(centre, arguments["x"])}


DEFAULT_DDOF = Variant(
    Cause(
        "default-ddof-1",
        "convention",
        "ddof defaults to 1, so the divisor is n - 1 where NumPy's is n.",
        "Pass ddof explicitly (correction=0 in PyTorch).",
    ),
    {"ddof": 1},
    when=lambda arguments: "ddof" not in arguments and computes_spread(arguments),
    combines=True,
)
DDOF_VARIANTS = (
    DEFAULT_DDOF,
    Variant(
        Cause("ddof-ignored", "convention", "The divisor is n, whatever ddof is.", "Divide by n - ddof."),
        {"ddof": 0},
        when=lambda arguments: arguments.get("ddof") and computes_spread(arguments),
    ),
    Variant(
        Cause("ddof-one-more", "convention", "The divisor is one less than n - ddof.", "Divide by n - ddof."),
        lambda arguments: {"ddof": arguments["ddof"] + 1},
        when=lambda arguments: "ddof" in arguments and computes_spread(arguments),
    ),
    Variant(
        Cause(
            "ddof-truncated",
            "convention",
            "A fractional ddof is cut down to an integer.",
            "Keep ddof a float.",
        ),
        lambda arguments: {"ddof": int(arguments["ddof"])},
        when=lambda arguments: arguments.get("ddof", 0) % 1 and computes_spread(arguments),
    ),
)
MOMENT_VARIANTS = (
    Variant(
        Cause(
            "welford-updates",
            "lossy",
            "The moments are updated one element at a time (Welford), and each update rounds.",
            "Use two passes, or hold the running moments in a wider dtype.",
        ),
        {"_moments": statistics.welford},
        when=_computes_moments,
    ),
    Variant(
        Cause(
            "one-pass-variance",
            "wrong",
            "The variance is computed as E[x²] - E[x]², which cancels when the mean is large.",
            "Subtract the mean before squaring (algorithm='stable' in jax.nn.standardize).",
        ),
        {"_moments": statistics.one_pass},
        when=_computes_moments,
        control=_centred,
        vague=True,
    ),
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


def ddofs(draw: Draw, count: int) -> Any:
    """`count` is the number of elements that are reduced."""
    edges = (count, count + 1, count - 0.5) if draw.size == "tiny" else ()
    return draw.choice(ABSENT, 0, 1, ABSENT, 1, 0.5, 2, -1, *edges)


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
