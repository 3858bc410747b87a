"""Functions of one row of `Real`s, and how they are applied along axes."""

import math

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from oracle.formulas import objects
from oracle.functions import exp, log, power, sqrt
from oracle.real import INF, MODE, NAN, picked, real, total, undefined, with_slopes


def axes_of(x, axis):
    return tuple(range(x.ndim)) if axis is None else tuple(sorted(normalize_axis_tuple(axis, x.ndim)))


def _as_rows(x, axes):
    moved = np.moveaxis(x, axes, range(-len(axes), 0))
    split = x.ndim - len(axes)
    return moved, moved.reshape(math.prod(moved.shape[:split]), math.prod(moved.shape[split:])).tolist()


def reduced(function, x, axis=None, keepdims=False):
    """function(row) gives one number."""
    axes = axes_of(x, axis)
    shape = [1 if a in axes else n for a, n in enumerate(x.shape) if keepdims or a not in axes]
    return objects([function(row) for row in _as_rows(x, axes)[1]], shape)


def along(function, x, axis):
    """function(row) gives a row of the same length."""
    axes = axes_of(x, axis)
    moved, rows = _as_rows(x, axes)
    results = objects([list(function(row)) if row else [] for row in rows], moved.shape)
    return np.moveaxis(results, range(-len(axes), 0), axes)


def mean(row):
    return total(row) / len(row)


def variance(row, ddof=0):
    centre = mean(row).fixed  # the deviations sum to zero, so no gradient passes through it
    deviations = [x - centre for x in row]
    return total(d * d for d in deviations) / max(len(row) - real(ddof), real(0))


def largest(row):
    """NaN propagates, and -0 is below +0."""
    if any(x.is_nan for x in row):
        return undefined(*(x for x in row if x.is_nan or not MODE.leans_up()))  # the rest may have 0 or NaN
    return picked(max(row, key=lambda x: (x, x.sign)), row)


def smallest(row):
    return -largest([-x for x in row])


def norm(row, order):
    if order == 0:
        return real(sum(x != 0 for x in row))
    if order == 2:
        return sqrt(total(x * x for x in row))
    sizes = [abs(x) for x in row]
    if order == 1:
        return total(sizes)
    if not row and order == -INF:
        raise ValueError("Nothing has no smallest element.")
    if not row:
        return real(0 if order > 0 else INF)
    scale = largest(sizes) if order > 0 else smallest(sizes)
    if math.isinf(order):
        return scale
    scale = real(1) if scale.is_special else scale.fixed
    root = power(total(power(x.fixed / scale, order) for x in sizes), 1 / real(order))
    # The chain rule would multiply by the scale and divide again, and may underflow in between.
    slopes = ((x, lambda x=x: power(x / scale / root, real(order) - 1)) for x in sizes)
    return with_slopes(scale * root, *slopes)


def shifted(row):
    """A row less its largest element, and that element."""
    top = largest(row).fixed
    return [x - top for x in row], top


def logsumexp(row):
    if not row:
        return real(-INF)
    gaps, top = shifted(row)
    if top.is_finite:
        return top + log(total(map(exp, gaps)))
    return undefined(*row) if top.is_nan else largest(row)


def softmax(row):
    terms = [exp(gap) for gap in shifted(row)[0]]
    whole = total(terms)
    return [term / whole for term in terms]


def log_softmax(row):
    gaps, _ = shifted(row)
    whole = log(total(map(exp, gaps)))
    return [gap - whole for gap in gaps]


def weighted(pairs):
    """The sum of weight * x, where a weight of zero ignores its element, even an infinite one."""
    return total(weight * x for weight, x in pairs if weight != 0)


def or_nan(function):
    return lambda row: function(row) if row else real(NAN)
