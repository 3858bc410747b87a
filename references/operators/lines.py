"""Steps that the reductions, order statistics and scans share."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from conformance.references.ball import (
    Axes,
    Ball,
    Operand,
    along_axis,
    settled,
    where,
)
from conformance.references.formats import FORMATS, Array, DType
from conformance.references.memory import require_memory
from conformance.references.operators.casts import floor
from conformance.references.regions import exact_dtype


def is_integer(x: Ball) -> bool:
    dtype = exact_dtype(x)
    return dtype is not None and dtype not in FORMATS


def tally(condition: Ball, axis: Axes) -> Ball:
    """How many elements meet the condition, with the axes kept. Counting makes no error."""
    return settled(condition.sum(axis, keepdims=True))


def as_lines(x: Ball, axis: Axes) -> Ball:
    """The other axes, and then these as one."""
    axes = sorted(x.axes(axis))
    others = [each for each in range(x.ndim) if each not in axes]
    return x.view([*others, *axes]).reshape((*(x.shape[each] for each in others), x.count(axis)))


def reduced(result: Ball, x: Ball, axis: Axes, keepdims: bool) -> Ball:
    """A reduction of x that has kept its axes, in the shape that is asked for."""
    return result if keepdims else result.squeeze(x.axes(axis))


def laid_along(tensor: Ball, axes: Sequence[int], rank: int) -> Ball:
    """With its axes at these places among so many, so that it broadcasts along the rest."""
    return tensor.view([axes.index(each) if each in axes else None for each in range(rank)])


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


def wrapped(x: Ball, dtype: DType) -> Ball:
    """A whole number as an integer dtype holds it."""
    span = 2.0 ** (8 * dtype.itemsize)
    return settled(x - floor((x - float(np.iinfo(dtype).min)) / span) * span)
