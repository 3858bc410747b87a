"""Distances between points."""

from __future__ import annotations

from collections.abc import Callable

from conformance.references.ball import Ball, maximum, sqrt, square
from conformance.references.operators.norms import vector_norm


def from_differences(x: Ball, y: Ball, p: float) -> Ball:
    return vector_norm(x - y, axis=-1, ord=p)


def from_products(x: Ball, y: Ball, p: float) -> Ball:
    """|x|² + |y|² - 2 x·y, which one matrix product gives for all pairs. Only for p = 2."""
    return sqrt(maximum(square(x).sum(-1) + square(y).sum(-1) - 2 * (x * y).sum(-1), 0))


def cdist(
    x: Ball, y: Ball, *, p: float = 2, _distance: Callable[[Ball, Ball, float], Ball] = from_differences
) -> Ball:
    if min(x.ndim, y.ndim) < 2 or x.shape[-1] != y.shape[-1]:
        raise ValueError(f"x and y must have shapes (..., P, M) and (..., R, M), not {x.shape}, {y.shape}.")
    if p < 0:
        raise ValueError(f"p must not be negative, but it is {p}.")
    return _distance(x.unsqueeze([-2]), y.unsqueeze([-3]), p)


def pairwise_distance(x: Ball, y: Ball, *, p: float = 2, eps: float = 1e-6, keepdims: bool = False) -> Ball:
    return vector_norm(x - y + eps, axis=-1, keepdims=keepdims, ord=p)
