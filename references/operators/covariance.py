"""`cov` and `corrcoef`."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from conformance.references.ball import Ball, along_axis, differentiated_as, doubt, settled, sqrt
from conformance.references.operators.lines import wrapped
from conformance.references.operators.statistics import Divide, per_degree


def _variables(x: Ball, rowvar: bool) -> Ball:
    if x.ndim not in (1, 2):
        raise ValueError(f"x must have one or two axes, not {x.ndim}.")
    return x.unsqueeze([0]) if x.ndim == 1 else x if rowvar else x.view([1, 0])


def _inner_products(rows: Ball) -> Ball:
    return (rows.unsqueeze([1]) * rows.unsqueeze([0])).sum(2)


def _squeezed(matrix: Ball) -> Ball:
    return matrix.squeeze([0, 1]) if matrix.size == 1 else matrix


def centred_products(rows: Ball) -> Ball:
    """As in `two_pass`, errors e and f in two means add only n e f."""
    centres = rows.mean(1, keepdims=True)
    products = _inner_products(rows - settled(centres)) + _inner_products(doubt(centres)) * rows.shape[1]
    return differentiated_as(products, _inner_products(rows - centres))


def uncentred_products(rows: Ball) -> Ball:
    return _inner_products(rows) - _inner_products(rows.mean(1, keepdims=True)) * rows.shape[1]


def products_about_wrapped_mean(rows: Ball) -> Ball:
    total = wrapped(rows.sum(1, keepdims=True), np.dtype(np.int64))
    return _inner_products(rows - (total / rows.shape[1] + doubt(rows.mean(1, keepdims=True))))


def cov(
    x: Ball,
    *,
    ddof: float = 1,
    rowvar: bool = True,
    _products: Callable[[Ball], Ball] = centred_products,
    _divide: Divide = per_degree,
) -> Ball:
    rows = _variables(x, rowvar)
    return _squeezed(_divide(_products(rows), rows.shape[1], ddof))


def corrcoef(x: Ball, *, rowvar: bool = True, _products: Callable[[Ball], Ball] = centred_products) -> Ball:
    rows = _variables(x, rowvar)
    freedom = max(rows.shape[1] - 1, 1)  # it cancels, but decides where the steps leave the range
    covariances = _products(rows) / freedom
    spreads = sqrt(covariances.take({1: along_axis(np.arange(rows.shape[0]), 0, 2)}))
    return _squeezed(covariances / spreads / spreads.view([1, 0]))
