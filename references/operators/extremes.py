"""The largest and smallest elements, and where they are."""

from __future__ import annotations

from conformance.references.ball import Axes, Ball, differentiated_as, is_nan, where
from conformance.references.operators.lines import as_lines, from_lines, places, reduced
from conformance.references.operators.specials import INF, without_derivative
from conformance.references.operators.statistics import nanmean
from conformance.references.primitives import LARGER_NUMBER


def _open_at_nan(x: Ball) -> Ball:
    """A NaN has no derivative, even if it is alone on its line."""
    return without_derivative(x, is_nan(x))


def max(x: Ball, *, axis: Axes = None, keepdims: bool = False) -> Ball:
    return _open_at_nan(x).max(axis, keepdims)


def min(x: Ball, *, axis: Axes = None, keepdims: bool = False) -> Ball:
    return _open_at_nan(x).min(axis, keepdims)


def ptp(x: Ball, *, axis: Axes = None, keepdims: bool = False) -> Ball:
    return max(x, axis=axis, keepdims=keepdims) - min(x, axis=axis, keepdims=keepdims)


def without_nan(x: Ball, stand_in: Ball) -> Ball:
    return where(is_nan(x), stand_in, x)


def nanmax(x: Ball, *, axis: Axes = None, keepdims: bool = False) -> Ball:
    """A line of nothing but NaN gives NaN, which has no derivative."""
    largest = without_nan(x, -INF).max(axis, keepdims=True)
    # Where the stand-ins tie with the largest number, the numbers alone share the gradient.
    is_tied = largest.equals(-INF)
    twin = where(is_tied, nanmean(without_derivative(x, is_tied), axis=axis, keepdims=True), largest)
    result = differentiated_as(x.fold(LARGER_NUMBER, axis, keepdims=True), twin)
    return reduced(result, x, axis, keepdims)


def nanmin(x: Ball, *, axis: Axes = None, keepdims: bool = False) -> Ball:
    return -nanmax(-x, axis=axis, keepdims=keepdims)


def _place_of_largest(lines: Ball, last: bool) -> Ball:
    is_wanted = where(is_nan(lines), 1, lines.equals(lines.max(-1, keepdims=True)))
    if last:
        return where(is_wanted, places(lines, -1), 0).max(-1, keepdims=True)
    return where(is_wanted, places(lines, -1), INF).min(-1, keepdims=True)


def argmax(x: Ball, *, axis: int | None = None, keepdims: bool = False, _last: bool = False) -> Ball:
    return from_lines(_place_of_largest(as_lines(x, axis), _last), x, axis, keepdims)


def argmin(x: Ball, *, axis: int | None = None, keepdims: bool = False, _last: bool = False) -> Ball:
    return from_lines(_place_of_largest(-as_lines(x, axis), _last), x, axis, keepdims)
