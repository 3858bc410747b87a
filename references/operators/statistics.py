"""Sums, means and spreads.

A parameter whose name starts with an underscore is a step that a variant may replace.
"""

from __future__ import annotations

import builtins
import math
from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from operator import add

from conformance.references.arithmetic import TIGHT_EXTRA_ROUNDINGS
from conformance.references.ball import (
    Axes,
    Ball,
    Operand,
    as_ball,
    differentiated_as,
    doubt,
    loosen,
    loosen_to,
    maximum,
    refuse_if,
    settled,
    sqrt,
    square,
    where,
)

Moments = Callable[[Sequence[Ball], Axes], tuple[Ball, Ball]]


def sum(x: Ball, *, axis: Axes = None, keepdims: bool = False) -> Ball:
    return x.sum(axis, keepdims)


def mean(
    x: Ball,
    *,
    axis: Axes = None,
    keepdims: bool = False,
    _mean: Callable[[Ball, Axes, bool], Ball] = Ball.mean,
) -> Ball:
    return _mean(x, axis, keepdims)


def running_mean(x: Ball, axis: Axes, keepdims: bool) -> Ball:
    """Each of the n updates m += (x - m) / k rounds, even where every partial sum is exact."""
    return loosen(x.mean(axis, keepdims), abs(x).sum(axis, keepdims))


def cumsum(x: Ball, *, axis: int | None = None) -> Ball:
    if axis is None or x.ndim == 0:
        return x.cumsum(None).reshape((x.size,))
    return x.cumsum(axis)


def _pooled_sum(samples: Iterable[Ball], axis: Axes) -> Ball:
    return reduce(add, (sample.sum(axis, keepdims=True) for sample in samples))


def pooled_count(samples: Sequence[Ball], axis: Axes) -> int:
    return builtins.sum(sample.count(axis) for sample in samples)


def squares_about(samples: Sequence[Ball], centre: Operand, axis: Axes) -> Ball:
    return _pooled_sum((square(sample - centre) for sample in samples), axis)


def two_pass(samples: Sequence[Ball], axis: Axes) -> tuple[Ball, Ball]:
    """The mean of the samples' elements, and the sum of squared deviations from it.

    Deviations sum to zero, so an error e in the mean adds only n e² to the sum of their squares.
    Nothing cancels like that in the gradient.
    """
    count = pooled_count(samples, axis)
    centre = _pooled_sum(samples, axis) / count
    squares = squares_about(samples, settled(centre), axis) + square(doubt(centre)) * count
    return centre, differentiated_as(squares, squares_about(samples, centre, axis))


def one_pass(samples: Sequence[Ball], axis: Axes) -> tuple[Ball, Ball]:
    count = pooled_count(samples, axis)
    centre = _pooled_sum(samples, axis) / count
    return centre, maximum(squares_about(samples, 0, axis) / count - square(centre), 0) * count


def welford(samples: Sequence[Ball], axis: Axes) -> tuple[Ball, Ball]:
    """The same values as `two_pass`, with the errors of Welford's updates in their budgets.

    Rounding the j-th running mean by e moves the sum of squares by 2 e S(j), to first order, where
    S(j) is the sum of the first j deviations. Merging lanes does so a few times per element. The sum
    of squares itself takes n inexact terms in turn, and n roundings of the mean add up as sqrt(n).
    """
    centre, squares = two_pass(samples, axis)
    count, axes = pooled_count(samples, axis), sorted(samples[0].axes(axis))
    drifts: list[Ball] = []
    earlier: Operand = 0
    for sample in samples:
        deviation = sample - centre
        drifts.append(abs(deviation) * (TIGHT_EXTRA_ROUNDINGS + count.bit_length()))
        for order in dict.fromkeys([tuple(axes), tuple(reversed(axes))]):  # row-major and column-major
            drifts.append(abs(deviation.cumsum(order) + earlier))
        earlier = deviation.sum(axis, keepdims=True) + earlier
    size = _pooled_sum(map(abs, samples), axis) / count
    squares = loosen(loosen_to(squares, squares * count), 2 * size * _pooled_sum(drifts, axis))
    squares = squares + doubt(settled(squares * (2 * count)))  # merging lanes may overflow this much sooner
    return loosen_to(centre, size * (math.sqrt(count) + TIGHT_EXTRA_ROUNDINGS)), squares


def per_degree(squares: Ball, count: int, ddof: float) -> Ball:
    """As NumPy: with no degree of freedom left the divisor is zero."""
    return squares / (as_ball(count) - ddof if count > ddof else 0)


def per_degree_or_nan(squares: Ball, count: int, ddof: float) -> Ball:
    return per_degree(squares, count, ddof) if count > ddof else squares * math.nan


def per_signed_degree(squares: Ball, count: int, ddof: float) -> Ball:
    return squares / (as_ball(count) - ddof)


def var(
    x: Ball,
    *,
    axis: Axes = None,
    ddof: float = 0,
    keepdims: bool = False,
    _moments: Moments = two_pass,
    _divide: Callable[[Ball, int, float], Ball] = per_degree,
) -> Ball:
    variance = _divide(_moments([x], axis)[1], x.count(axis), ddof)
    return variance if keepdims else variance.squeeze(x.axes(axis))


def std(
    x: Ball,
    *,
    axis: Axes = None,
    ddof: float = 0,
    keepdims: bool = False,
    _moments: Moments = two_pass,
    _divide: Callable[[Ball, int, float], Ball] = per_degree,
    _root: Callable[[Ball], Ball] = sqrt,
) -> Ball:
    return _root(var(x, axis=axis, ddof=ddof, keepdims=keepdims, _moments=_moments, _divide=_divide))


def root_flat_at_zero(variance: Ball) -> Ball:
    """The square root, with the subgradient 0 where it has no derivative."""
    return sqrt(where(variance.equals(0), 0, variance))


def average(
    x: Ball,
    *,
    axis: Axes = None,
    weights: Ball | None = None,
    returned: bool = False,
    keepdims: bool = False,
    _refuses_zero: bool = True,
) -> Ball | tuple[Ball, Ball]:
    if weights is None:
        result, total = x.mean(axis, keepdims), as_ball(x.count(axis))
    else:
        weights = _aligned(weights, x, axis)
        total = weights.sum(axis, keepdims)
        result = (x * weights).sum(axis, keepdims) / total
        if _refuses_zero:
            result = refuse_if(total.equals(0), "The weights sum to zero.", result)
    return (result, total.broadcast_to(result.shape)) if returned else result


def _aligned(weights: Ball, x: Ball, axis: Axes) -> Ball:
    if weights.shape == x.shape:
        return weights
    axes = x.axes(axis)
    if axis is None or weights.shape != tuple(x.shape[each] for each in axes):
        raise ValueError(f"Weights of shape {weights.shape} fit neither x, {x.shape}, nor its axes {axis}.")
    return weights.view([axes.index(each) if each in axes else None for each in range(x.ndim)])
