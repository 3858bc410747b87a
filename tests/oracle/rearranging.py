"""Operators that only move elements. Each says which flat index of x every output comes from."""

import math
from fractions import Fraction

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from oracle.exact import exact, is_integer, round_to, ties_away

OUTSIDE = -1


def flat_indices(x):
    return np.arange(x.size).reshape(x.shape)


def sort_sources(x, axis=-1):
    values = x.astype(object if is_integer(x.dtype) else float).ravel().tolist()
    rows = flat_indices(x).ravel() if axis is None else np.moveaxis(flat_indices(x), axis, -1)
    for row in np.ndindex(rows.shape[:-1]):
        rows[row] = sorted(rows[row], key=lambda i: (1, 0) if math.isnan(values[i]) else (0, values[i]))
    return rows if axis is None else np.moveaxis(rows, -1, axis)


def window(begin, end, length, policy):
    """The index that each position of [begin, end) reads."""
    inside = list(range(length))
    if end < begin or (policy == "error" and (begin < 0 or end > length)):
        raise ValueError(f"The window [{begin}, {end}) does not fit an axis of {length}.")
    positions = range(begin, end)
    if policy in ("error", "trim_to_shape"):
        return [p for p in positions if 0 <= p < length]
    if policy in ("pad", "constant"):
        return [p if 0 <= p < length else OUTSIDE for p in positions]
    if positions and not length:
        raise ValueError("An empty axis has no elements to repeat.")
    if policy in ("edge", "clamp"):
        return [min(max(p, 0), length - 1) for p in positions]
    period = {
        "wrap": inside,
        "reflect": inside + inside[::-1],
        "reflect_1001": inside + inside[::-1],
        "reflect_101": inside + inside[-2:0:-1],
    }[policy]
    return [period[p % len(period)] for p in positions]


def window_sources(x, bounds, axis=None, out_of_bounds="error", **arguments):
    """bounds(length, one axis's entry of each argument) gives that axis's begin and end."""
    arguments = {name: value for name, value in arguments.items() if value is not None}
    if axis is None:
        axis = range(max((np.size(value) for value in arguments.values()), default=0))
    axes = normalize_axis_tuple(axis, x.ndim)
    sources = flat_indices(x)
    for i, a in enumerate(axes):
        entries = {name: value[i] if np.ndim(value) else value for name, value in arguments.items()}
        indices = window(*bounds(x.shape[a], **entries), x.shape[a], out_of_bounds)
        # One more element at the end, for index OUTSIDE to find.
        padding = [(0, int(other == a)) for other in range(x.ndim)]
        sources = np.pad(sources, padding, constant_values=OUTSIDE).take(np.array(indices, dtype=int), a)
    return sources


def float32_fraction(value):
    return Fraction(float(round_to(float(value), np.float32)))


def nearest(position):
    return ties_away(*Fraction(position).as_integer_ratio())


def slice_bounds(length, start=0, rel_start=None, end=None, rel_end=None, shape=None, rel_shape=None):
    anchor = Fraction(start) if rel_start is None else float32_fraction(rel_start) * length
    if rel_end is not None:
        end = float32_fraction(rel_end) * length
    elif shape is not None:
        end = anchor + Fraction(shape)
    elif rel_shape is not None:
        end = anchor + float32_fraction(rel_shape) * length
    return nearest(anchor), nearest(length if end is None else end)


def slice_sources(x, **arguments):
    return window_sources(x, slice_bounds, **arguments)


def crop_sources(x, rounding="round", **arguments):
    rule = {"round": nearest, "truncate": math.trunc}[rounding]

    def bounds(length, shape, position=0.5):
        size = int(shape) or length
        begin = rule(float32_fraction(position) * (length - size))
        return begin, begin + size

    return window_sources(x, bounds, **arguments)


def moving(sources):
    def function(x, fill=0, **arguments):
        return np.asarray(np.append(x, exact(fill).saturated(x.dtype))[sources(x, **arguments)])

    def gradient(g, x, fill=0, **arguments):
        sums = exact(np.ravel(g)).sum_into(sources(x, **arguments).ravel(), x.size + 1)
        return (sums.to(x.dtype)[:OUTSIDE].reshape(x.shape),)

    return function, gradient


OPERATORS = {"sort": moving(sort_sources), "slice": moving(slice_sources), "crop": moving(crop_sources)}
