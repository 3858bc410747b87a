"""The variants of a mean and a spread, which statistics and normalisation share."""

from typing import Any

import numpy as np

from conformance.calls import mapped
from conformance.causes import Cause
from conformance.declarations import Arguments, Variant
from conformance.references.formats import Array
from conformance.references.operators import statistics
from conformance.signatures import ABSENT, Draw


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
_WELFORD = Variant(
    Cause(
        "welford-updates",
        "lossy",
        "The moments are updated one element at a time (Welford), and each update rounds.",
        "Use two passes, or hold the running moments in a wider dtype.",
    ),
    {"_moments": statistics.welford},
    when=_computes_moments,
)
ONE_PASS = Variant(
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
)
MOMENT_VARIANTS = (_WELFORD, ONE_PASS)


def ddofs(draw: Draw, count: int) -> Any:
    """`count` is the number of elements that are reduced."""
    edges = (count, count + 1, count - 0.5) if draw.size == "tiny" else ()
    return draw.choice(ABSENT, 0, 1, ABSENT, 1, 0.5, 2, -1, *edges)
