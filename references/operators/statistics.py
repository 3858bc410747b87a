"""Sums, means and spreads.

A parameter whose name starts with an underscore is a step that a variant may replace. `kept` is a mask
that broadcasts to the data, or None for all of it.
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
    apply,
    as_ball,
    differentiated_as,
    doubt,
    held,
    loosen,
    loosen_to,
    maximum,
    minimum,
    refuse_if,
    settled,
    sqrt,
    square,
    where,
)
from conformance.references.operators.lines import is_integer, laid_along, reduced, tally
from conformance.references.operators.specials import is_number, without_derivative
from conformance.references.primitives import STORED

Moments = Callable[..., tuple[Ball, Ball]]  # as `two_pass`
Divide = Callable[[Ball, Operand, float], Ball]


def _only(kept: Ball | None, x: Ball) -> Ball:
    return x if kept is None else where(kept.broadcast_to(x.shape), x, 0)


def _count(x: Ball, axis: Axes, kept: Ball | None) -> Operand:
    return x.count(axis) if kept is None else apply(STORED, tally(kept.broadcast_to(x.shape), axis))


def _numbers(x: Ball) -> Ball | None:
    return None if is_integer(x) else is_number(x)


def sum(x: Ball, *, axis: Axes = None, keepdims: bool = False, where: Ball | None = None) -> Ball:
    return _only(where, x).sum(axis, keepdims)


def nansum(x: Ball, *, axis: Axes = None, keepdims: bool = False) -> Ball:
    return sum(x, axis=axis, keepdims=keepdims, where=_numbers(x))


def mean(
    x: Ball,
    *,
    axis: Axes = None,
    keepdims: bool = False,
    where: Ball | None = None,
    _mean: Callable[[Ball, Axes, bool], Ball] = Ball.mean,
) -> Ball:
    if where is None:
        return _mean(x, axis, keepdims)
    result = _only(where, x).sum(axis, keepdims=True) / _count(x, axis, where)
    return reduced(result, x, axis, keepdims)


def nanmean(x: Ball, *, axis: Axes = None, keepdims: bool = False) -> Ball:
    return mean(x, axis=axis, keepdims=keepdims, where=_numbers(x))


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


def squares_about(samples: Sequence[Ball], centre: Operand, axis: Axes, kept: Ball | None = None) -> Ball:
    return _pooled_sum((square(_only(kept, sample - centre)) for sample in samples), axis)


def _centre(samples: Sequence[Ball], axis: Axes, kept: Ball | None) -> tuple[Ball, Operand]:
    """The mean, and the number of elements."""
    count = reduce(add, (_count(sample, axis, kept) for sample in samples))
    return _pooled_sum((_only(kept, sample) for sample in samples), axis) / count, count


def two_pass(samples: Sequence[Ball], axis: Axes, kept: Ball | None = None) -> tuple[Ball, Ball]:
    """The mean of the samples' elements, and the sum of squared deviations from it.

    Deviations sum to zero, so an error e in the mean adds only n e² to the sum of their squares.
    Nothing cancels like that in the gradient.
    """
    centre, count = _centre(samples, axis, kept)
    squares = squares_about(samples, settled(centre), axis, kept) + square(doubt(centre)) * count
    return centre, differentiated_as(squares, squares_about(samples, centre, axis, kept))


def masked_late(samples: Sequence[Ball], axis: Axes, kept: Ball) -> tuple[Ball, Ball]:
    """The same values. In the reverse pass, a zero from the mask meets whatever lies behind it."""
    centre, _ = _centre(samples, axis, kept)
    return centre, _pooled_sum((_only(kept, square(sample - centre)) for sample in samples), axis)


def one_pass(samples: Sequence[Ball], axis: Axes, kept: Ball | None = None) -> tuple[Ball, Ball]:
    centre, count = _centre(samples, axis, kept)
    return centre, maximum(squares_about(samples, 0, axis, kept) / count - square(centre), 0) * count


def welford(samples: Sequence[Ball], axis: Axes, kept: Ball | None = None) -> tuple[Ball, Ball]:
    """The same values as `two_pass`, with the errors of Welford's updates in their budgets.

    Rounding the j-th running mean by e moves the sum of squares by 2 e S(j), to first order, where
    S(j) is the sum of the first j deviations. Merging lanes does so a few times per element. The sum
    of squares itself takes n inexact terms in turn, and n roundings of the mean add up as sqrt(n).
    """
    centre, squares = two_pass(samples, axis, kept)
    count, axes = pooled_count(samples, axis), sorted(samples[0].axes(axis))
    drifts: list[Ball] = []
    earlier: Operand = 0
    idle: list[Ball] = []  # by order, the zeros before any other element, which round nothing
    for sample in samples:
        deviation = _only(kept, sample - centre)
        drifts.append(abs(deviation) * (TIGHT_EXTRA_ROUNDINGS + count.bit_length()))
        for order in dict.fromkeys([tuple(axes), tuple(reversed(axes))]):  # row-major and column-major
            drifts.append(abs(deviation.cumsum(order) + earlier))
            if len(samples) == 1:
                idle.append(tally(settled(held(abs(sample)).cumsum(order)).equals(0), axis))
        earlier = deviation.sum(axis, keepdims=True) + earlier
    size = _centre([abs(sample) for sample in samples], axis, kept)[0]
    updates = settled(count - reduce(minimum, idle)) if idle else count
    squares = loosen(loosen_to(squares, squares * updates), 2 * size * _pooled_sum(drifts, axis))
    # Merging lanes, empty ones too, may overflow this much sooner.
    squares = squares + doubt(settled(squares * (2 * count) + square(centre)))
    return loosen_to(centre, size * (math.sqrt(count) + TIGHT_EXTRA_ROUNDINGS)), squares


def _freedom(count: Operand, ddof: float, otherwise: float) -> Operand:
    if isinstance(count, Ball):
        return where(settled(count) > ddof, count - ddof, otherwise)
    return as_ball(count) - ddof if count > ddof else otherwise


def _if_free(x: Ball, count: Operand, ddof: float) -> Ball:
    """With no degree of freedom there is no derivative, not even the zero of a masked element."""
    return without_derivative(x, where(settled(count) > max(ddof, 0), 0, 1))


def per_degree(squares: Ball, count: Operand, ddof: float) -> Ball:
    """As NumPy: with no degree of freedom left the divisor is zero."""
    return squares / _freedom(count, ddof, 0)


def per_degree_or_nan(squares: Ball, count: Operand, ddof: float) -> Ball:
    return squares / _freedom(count, ddof, math.nan)


def per_signed_degree(squares: Ball, count: Operand, ddof: float) -> Ball:
    return squares / (as_ball(count) - ddof)


def per_unsigned_degree(squares: Ball, count: Operand, ddof: float) -> Ball:
    return squares / where(settled(as_ball(count)) < ddof, 2.0**64, as_ball(count) - ddof)


def var(
    x: Ball,
    *,
    axis: Axes = None,
    ddof: float = 0,
    keepdims: bool = False,
    where: Ball | None = None,
    _moments: Moments = two_pass,
    _divide: Divide = per_degree,
) -> Ball:
    count = _count(x, axis, where)
    variance = _divide(
        _moments([x if where is None else _if_free(x, count, ddof)], axis, where)[1], count, ddof
    )
    return reduced(variance, x, axis, keepdims)


def std(
    x: Ball,
    *,
    axis: Axes = None,
    ddof: float = 0,
    keepdims: bool = False,
    where: Ball | None = None,
    _moments: Moments = two_pass,
    _divide: Divide = per_degree,
    _root: Callable[[Ball], Ball] = sqrt,
) -> Ball:
    return _root(
        var(x, axis=axis, ddof=ddof, keepdims=keepdims, where=where, _moments=_moments, _divide=_divide)
    )


def nanvar(
    x: Ball,
    *,
    axis: Axes = None,
    ddof: float = 0,
    keepdims: bool = False,
    _moments: Moments = two_pass,
    _divide: Divide = per_degree_or_nan,
) -> Ball:
    """As NumPy's, it is NaN with no degree of freedom left."""
    kept = _numbers(x)
    return var(x, axis=axis, ddof=ddof, keepdims=keepdims, where=kept, _moments=_moments, _divide=_divide)


def nanstd(
    x: Ball,
    *,
    axis: Axes = None,
    ddof: float = 0,
    keepdims: bool = False,
    _moments: Moments = two_pass,
    _divide: Divide = per_degree_or_nan,
    _root: Callable[[Ball], Ball] = sqrt,
) -> Ball:
    return _root(nanvar(x, axis=axis, ddof=ddof, keepdims=keepdims, _moments=_moments, _divide=_divide))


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
    return laid_along(weights, axes, x.ndim)
