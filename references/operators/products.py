"""Similarities and products."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from conformance.references.ball import (
    Axes,
    Ball,
    as_ball,
    constant,
    doubt,
    held,
    loosen,
    maximum,
    sqrt,
    square,
    where,
)

Norm = Callable[[Ball], Ball]  # the sum of squares of an operand along the reduced axes
Cosine = Callable[[Ball, Ball, Norm, tuple[int, ...], float], Ball]


def _floored_root(squares: Ball, eps: float) -> Ball:
    """max(sqrt(squares), eps), with a gradient at the origin."""
    return sqrt(maximum(squares, square(as_ball(eps))) if eps else squares)


def each_norm_floored(x: Ball, y: Ball, squares: Norm, axes: tuple[int, ...], eps: float) -> Ball:
    return (x * y).sum(axes, keepdims=True) / (
        _floored_root(squares(x), eps) * _floored_root(squares(y), eps)
    )


def normalised_first(x: Ball, y: Ball, squares: Norm, axes: tuple[int, ...], eps: float) -> Ball:
    """The terms are inexact even for whole numbers, so the order of their sum always shows."""
    terms = x / _floored_root(squares(x), eps) * (y / _floored_root(squares(y), eps))
    return loosen(terms.sum(axes, keepdims=True), abs(terms).sum(axes, keepdims=True) * terms.count(axes))


def product_floored(x: Ball, y: Ball, squares: Norm, axes: tuple[int, ...], eps: float) -> Ball:
    return (x * y).sum(axes, keepdims=True) / _floored_root(squares(x) * squares(y), eps)


def squares_floored(x: Ball, y: Ball, squares: Norm, axes: tuple[int, ...], eps: float) -> Ball:
    return (x * y).sum(axes, keepdims=True) / (
        sqrt(maximum(squares(x), eps)) * sqrt(maximum(squares(y), eps))
    )


def eps_added(x: Ball, y: Ball, squares: Norm, axes: tuple[int, ...], eps: float) -> Ball:
    return (x * y).sum(axes, keepdims=True) / (sqrt(squares(x)) * sqrt(squares(y)) + eps)


def floor_not_differentiated(x: Ball, y: Ball, squares: Norm, axes: tuple[int, ...], eps: float) -> Ball:
    """The right value, but a floored norm keeps the gradient of the true norm."""

    def norm(operand: Ball) -> Ball:
        total = squares(operand)
        true = sqrt(where(total.equals(0), 0, total))
        return true + held(maximum(true, eps) - true)

    return (x / norm(x) * (y / norm(y))).sum(axes, keepdims=True)


def cosine_similarity(
    x: Ball,
    y: Ball,
    *,
    axis: Axes = -1,
    eps: float = 0,
    keepdims: bool = False,
    _cosine: Cosine = each_norm_floored,
    _norms_count_copies: bool = True,
) -> Ball:
    if eps < 0:
        raise ValueError(f"eps must not be negative, but it is {eps}.")
    shape = np.broadcast_shapes(x.shape, y.shape)
    x, y = (operand.unsqueeze(range(len(shape) - operand.ndim)) for operand in (x, y))
    axes = x.axes(axis)

    def squares(operand: Ball) -> Ball:
        if _norms_count_copies:
            operand = operand.broadcast_to(
                tuple(shape[a] if a in axes else n for a, n in enumerate(operand.shape))
            )
        return square(operand).sum(axes, keepdims=True)

    cosine = _cosine(x, y, squares, axes, eps)
    return cosine if keepdims else cosine.squeeze(axes)


def product_clipped(largest: float) -> Cosine:
    def cosine(x: Ball, y: Ball, squares: Norm, axes: tuple[int, ...], eps: float) -> Ball:
        product = squares(x) * squares(y)
        overflows = where(product < constant(np.inf), product > largest, 0)
        norms = _floored_root(squares(x), eps) * _floored_root(squares(y), eps)
        return (x * y).sum(axes, keepdims=True) / where(overflows, largest**0.5, norms)

    return cosine


def axis_counted_per_operand(definition: Callable[..., Ball]) -> Callable[..., Ball]:
    """Each norm is taken along `axis` of its own operand, and the norms then broadcast from the right."""

    def similarity(x: Ball, y: Ball, *, axis: int, _cosine: Cosine = each_norm_floored, **rest: Any) -> Ball:
        (length,) = np.broadcast_shapes(*((each.shape[each.axes(axis)[0]],) for each in (x, y)))

        def cosine(wide_x: Ball, wide_y: Ball, _: Norm, axes: tuple[int, ...], eps: float) -> Ball:
            def squares(wide: Ball) -> Ball:
                own = x if wide is wide_x else y
                total = square(own).sum(axis) * (length if own.shape[axis] == 1 else 1)
                return total.unsqueeze(range(wide.ndim - own.ndim)).unsqueeze(axes)

            return _cosine(wide_x, wide_y, squares, axes, eps)

        return definition(x, y, axis=axis, _cosine=cosine, **rest)

    return similarity


def matmul(x: Ball, y: Ball) -> Ball:
    if not x.ndim or not y.ndim or x.shape[-1] != y.shape[max(y.ndim - 2, 0)]:
        raise ValueError(f"Arrays of shapes {x.shape} and {y.shape} have no matrix product.")
    if x.ndim == 1 or y.ndim == 1:
        return (x * y).sum(-1) if y.ndim == 1 else (x.unsqueeze([-1]) * y).sum(-2)
    return (x.unsqueeze([-1]) * y.unsqueeze([-3])).sum(-2)


def started_from(total: Ball, start: Ball, terms: int) -> Ball:
    """total + start. A kernel may begin the sum with `start`, which each addition then rounds again."""
    share = doubt(constant(1.0).broadcast_to((terms,)).sum()) / max(terms, 1)
    return total + (start + doubt(start * share))


def dot(x: Ball, y: Ball) -> Ball:
    """Unlike `matmul`, it pairs every row of x with every matrix of y."""
    if not x.ndim or not y.ndim:
        return x * y
    if x.ndim == 1 or y.ndim <= 2:
        return matmul(x, y)
    rows = x.unsqueeze(range(x.ndim - 1, x.ndim + y.ndim - 2))
    return matmul(rows, y).squeeze([rows.ndim - 2])
