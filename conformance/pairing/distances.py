"""How far apart two arrays are. It ranks candidates and is shown to the user, but decides no verdict."""

from __future__ import annotations

import math

import numpy as np

from conformance.references.formats import Array


def residual(got: Array, true: Array) -> Array:
    """Flat, in float64. Equal infinities and NaNs count as zero."""
    x, y = (np.asarray(each, np.float64).ravel() for each in (got, true))
    with np.errstate(all="ignore"):
        return np.where((x == y) | (np.isnan(x) & np.isnan(y)), 0, x - y)


def length(array: Array) -> float:
    """Of its finite elements."""
    wide = np.asarray(array, np.float64).ravel()
    with np.errstate(over="ignore"):
        return float(np.linalg.norm(wide[np.isfinite(wide)]))


def distance(got: Array, true: Array) -> float:
    """The Euclidean distance as a share of the true array's length."""
    apart = residual(got, true)
    if not apart.any():
        return 0.0
    size = length(true)
    return length(apart) / size if size and np.isfinite(apart).all() else math.inf


def factor_between(got: Array, true: Array, within: float) -> float | None:
    """If the one is a multiple of the other."""
    x, y = (np.asarray(each, np.float64).ravel() for each in (got, true))
    with np.errstate(all="ignore"):
        factor = float(x @ y / (y @ y))
        return factor if distance(x, factor * y) <= within else None
