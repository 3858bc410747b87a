"""Scaled dot-product attention."""

from __future__ import annotations

import math
from functools import reduce
from operator import add

import numpy as np

from conformance.references.ball import (
    Ball,
    as_ball,
    constant,
    doubt,
    is_nan,
    loosen,
    settled,
    sqrt,
    where,
    with_gradient,
)
from conformance.references.operators.products import matmul
from conformance.references.operators.softmax import Shares, peak_of, subtracted, with_residue, zeros_if_empty
from conformance.references.operators.specials import INF, unbounded
from conformance.references.operators.storage import Store, kept_wide
from conformance.references.regions import exact_dtype

# Kernels also fold log2(e) into the scale, or multiply query and key by its root: three more roundings.
_SCALE_ROUNDINGS = 3


def _transposed(x: Ball) -> Ball:
    return x.view([*range(x.ndim - 2), x.ndim - 1, x.ndim - 2])


def _check_shapes(query: Ball, key: Ball, value: Ball, mask: Ball | None) -> None:
    shapes = query.shape, key.shape, value.shape
    if min(map(len, shapes)) < 2 or query.shape[-1] != key.shape[-1] or key.shape[-2] != value.shape[-2]:
        raise ValueError(
            f"Query, key and value must have shapes (..., L, E), (..., S, E) and (..., S, V), not {shapes}."
        )
    scores = (*np.broadcast_shapes(*(shape[:-2] for shape in shapes)), query.shape[-2], key.shape[-2])
    if mask is not None and np.broadcast_shapes(mask.shape, scores) != scores:
        raise ValueError(f"A mask of shape {mask.shape} does not broadcast to the scores, {scores}.")


def is_boolean(mask: Ball) -> bool:
    return bool(exact_dtype(mask) == np.dtype(np.bool_))


def _masked(scores: Ball, mask: Ball | None, diagonal: int | None, keeps: bool, fill: float) -> Ball:
    dropped = constant(fill)
    if mask is not None and is_boolean(mask):
        scores = where(mask, scores, dropped) if keeps else where(mask, dropped, scores)
    elif mask is not None:
        scores = scores + mask
    if diagonal is not None:
        rows, columns = (np.arange(extent, dtype=np.float64) for extent in scores.shape[-2:])
        scores = where(constant(rows[:, None] + diagonal) < constant(columns), dropped, scores)
    return scores


def _is_unsettled(inputs: list[Ball], is_masked: bool) -> Ball:
    """Whether a head holds an infinity, or a NaN that a mask may hide.

    Honest kernels differ there: one multiplies by a weight of zero where another skips the block.
    """
    marks = (is_nan(x - x) if is_masked else abs(x).equals(INF) for x in inputs)
    return settled(reduce(add, (mark.sum((-2, -1), keepdims=True) for mark in marks)))


def _product_of_scaled(scaled: Ball, other: Ball, factor: Ball) -> Ball:
    """A kernel may apply the factor last, and then its sums overflow that much sooner."""
    reach = abs(scaled).sum(-1, keepdims=True) * peak_of(abs(other), -2) / where(factor.equals(0), 1, factor)
    return matmul(scaled, other) + doubt(settled(reach))


def attention(
    query: Ball,
    key: Ball,
    value: Ball,
    *,
    mask: Ball | None = None,
    causal: bool = False,
    scale: float | None = None,
    _shares: Shares = zeros_if_empty,
    _store: Store = kept_wide,
    _in_softmax: Store = kept_wide,
    _diagonal: int = 0,
    _dropped: float = -math.inf,
    _mask_keeps: bool = True,
    _masks_slopes: bool = False,
    _through_peak: bool = False,
) -> Ball:
    _check_shapes(query, key, value, mask)
    factor = 1 / sqrt(as_ball(query.shape[-1] or 1)) if scale is None else as_ball(scale)
    factor = loosen(factor, factor * _SCALE_ROUNDINGS)
    scores = matmul(query, _transposed(key)) * factor
    scores = _in_softmax(_masked(scores, mask, _diagonal if causal else None, _mask_keeps, _dropped))
    weights = _in_softmax(_shares(scores, peak_of(scores, -1), -1, subtracted))
    saved = _store(weights)
    is_unsettled = _is_unsettled([query, key, value], causal or mask is not None)
    # A blockwise kernel divides last, so it may overflow wherever the sum of the values would.
    may_overflow = doubt(settled(abs(value).sum(-2, keepdims=True)))
    result = matmul(saved, value) + may_overflow

    def rule(g: Ball) -> list[Ball]:
        pulls = matmul(g, _transposed(value))
        # Fused kernels take this mean as Σ g·result: the same value, with the result's own roundings.
        from_result = (g * _store(matmul(settled(weights), value) + may_overflow)).sum(-1, keepdims=True)
        mean_pull = (saved * pulls).sum(-1, keepdims=True) + doubt(from_result)
        live = where(scores.equals(-INF), 0, weights) if _masks_slopes else weights
        slopes = _store(live * (pulls - mean_pull) * factor)
        slopes = with_residue(slopes, scores, -1) if _through_peak else slopes
        shares = (
            _product_of_scaled(slopes, key, factor),
            _product_of_scaled(_transposed(slopes), query, factor),
            matmul(_transposed(saved), g),
        )
        return [unbounded(share, is_unsettled) for share in shares]

    return with_gradient(unbounded(result, is_unsettled), [query, key, value], rule)
