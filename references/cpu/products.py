"""Large matrix products of exact operands, through float64 BLAS with its worst error in the radius."""

from __future__ import annotations

import math

import numpy as np

from conformance.references import primitives
from conformance.references.arithmetic import Arithmetic
from conformance.references.ball import Apply, Ball, Sum
from conformance.references.formats import FLOAT32, FLOAT64, FORMATS, Array
from conformance.references.plain import PlainArrays
from conformance.references.regions import exact_dtype

PLANES = ("head", "radius", "error", "mass", "count")

_WORTHWHILE = 2**16  # products; and BLAS gains only if it can use each element several times
_REUSE = 4
_CHUNK = 2**21  # elements of an operand that are widened at a time


def _is_narrow(node: Ball) -> bool:
    """So that every product is exact in float64, and no sum leaves its range."""
    dtype = exact_dtype(node)
    return dtype is not None and dtype in FORMATS and FORMATS[dtype].precision <= FLOAT32.precision


def suits_blas(node: Sum, arithmetic: Arithmetic) -> bool:
    (terms,) = node.operands
    return (
        node.primitive is primitives.ADD
        and isinstance(terms, Apply)
        and terms.primitive is primitives.MULTIPLY
        and not arithmetic.limited
        and terms.size >= _WORTHWHILE
        and all(_is_narrow(factor) and factor.size * _REUSE <= terms.size for factor in terms.operands)
        and all(factor.shape[axis] > 1 for factor in terms.operands for axis in node.along)
    )


def totals(node: Sum, plain: PlainArrays, arithmetic: Arithmetic) -> Array:
    """The running totals of the sum, as `PLANES`."""
    a, b = (plain[factor] for factor in node.operands[0].operands)
    kept = [axis for axis in range(node.ndim) if axis not in node.along]
    rows = [axis for axis in kept if b.shape[axis] == 1]
    columns = [axis for axis in kept if a.shape[axis] == 1 and axis not in rows]
    batch = [axis for axis in kept if axis not in rows + columns]

    def stacked(x: Array, *groups: list[int]) -> Array:
        order = [axis for group in groups for axis in group]
        moved = x.transpose([*order, *(axis for axis in range(x.ndim) if axis not in order)])
        return moved.reshape([math.prod(x.shape[axis] for axis in group) for group in groups])

    left, right = stacked(a, batch, rows, list(node.along)), stacked(b, batch, list(node.along), columns)
    count = left.shape[2]
    planes = np.zeros((len(PLANES), *left.shape[:2], right.shape[2]))
    head, radius, error, mass, counts = planes
    step = max(_CHUNK * count // max(left.size, right.size), 1)
    with np.errstate(all="ignore"):
        for start in range(0, count, step):
            x, y = (
                left[:, :, start : start + step].astype(np.float64),
                right[:, start : start + step].astype(np.float64),
            )
            head += x @ y
            mass += np.abs(x, out=x) @ np.abs(y, out=y)
        # An infinite or NaN operand makes the radius unknown, which hands the element to the next tier.
        np.multiply(mass, count * FLOAT64.unit, out=radius)
        np.multiply(mass, arithmetic.steps.unit if arithmetic.steps else 0.0, out=error)
    counts.fill(count)
    order = [*batch, *rows, *columns, *node.along]
    planes = planes.reshape(len(PLANES), *(node.shape[axis] for axis in order))
    return planes.transpose(0, *(1 + order.index(axis) for axis in range(node.ndim)))
