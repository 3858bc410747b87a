"""Steps that the reductions, order statistics and scans share."""

from __future__ import annotations

import math

import numpy as np

from conformance.references.ball import (
    Axes,
    Ball,
    Operand,
    along_axis,
    constant,
    is_nan,
    loosen,
    settled,
    where,
    with_gradient,
)
from conformance.references.formats import FORMATS, Array, DType
from conformance.references.memory import require_memory
from conformance.references.operators.casts import floor
from conformance.references.regions import exact_dtype

INF, NAN = constant(math.inf), constant(math.nan)


def is_integer(x: Ball) -> bool:
    dtype = exact_dtype(x)
    return dtype is not None and dtype not in FORMATS


def is_finite(x: Ball) -> Ball:
    return abs(x) < INF


def is_number(x: Ball) -> Ball:
    return where(is_nan(x), 0, 1)


def tally(condition: Ball, axis: Axes) -> Ball:
    """How many elements meet the condition, with the axes kept. Counting makes no error."""
    return settled(condition.sum(axis, keepdims=True))


def as_lines(x: Ball, axis: Axes) -> Ball:
    """The other axes, and then these as one."""
    axes = sorted(x.axes(axis))
    others = [each for each in range(x.ndim) if each not in axes]
    return x.view([*others, *axes]).reshape((*(x.shape[each] for each in others), x.count(axis)))


def from_lines(result: Ball, x: Ball, axis: Axes, keepdims: bool) -> Ball:
    """One element for each of `as_lines`, in the shape of a reduction of x."""
    result = result.squeeze([result.ndim - 1])
    return result.unsqueeze(x.axes(axis)) if keepdims else result


def _counted(x: Ball, axis: int, dtype: type = np.intp) -> Array:
    require_memory(16 * x.shape[axis])  # with the tables that are made from it
    return np.arange(x.shape[axis], dtype=dtype)


def places(x: Ball, axis: int) -> Ball:
    return along_axis(_counted(x, axis, np.float64), axis % x.ndim, x.ndim)


def part(x: Ball, axis: int, chosen: slice) -> Ball:
    (axis,) = x.axes(axis)
    return x.take({axis: along_axis(_counted(x, axis)[chosen], axis, x.ndim)})


def neighbour(x: Ball, axis: int, step: int, beyond: Operand) -> Ball:
    """The element `step` places further along, and `beyond` where there is none."""
    wanted = _counted(x, axis) + step
    found = np.clip(wanted, 0, x.shape[axis] - 1)
    exists = along_axis((wanted == found).astype(np.uint8), axis, x.ndim)
    return where(exists, x.take({axis: along_axis(found, axis, x.ndim)}), beyond)


def either(x: Operand, other: Operand, condition: Operand = 1) -> Ball:
    """x, with a budget that reaches to `other` wherever the condition holds."""
    return where(loosen(constant(1.0), condition), x, other)


def unbounded(x: Operand, condition: Operand) -> Ball:
    """x, with no bound where the condition holds. Unlike `loosen`, this frees NaN and infinities too."""
    return either(x, NAN, condition)


def without_derivative(x: Ball, condition: Ball) -> Ball:
    """x, whose gradient has no bound where the condition holds."""
    return with_gradient(x, [x], lambda g: [unbounded(g, condition)])


def wrapped(x: Ball, dtype: DType) -> Ball:
    """A whole number as an integer dtype holds it."""
    span = 2.0 ** (8 * dtype.itemsize)
    return settled(x - floor((x - float(np.iinfo(dtype).min)) / span) * span)
