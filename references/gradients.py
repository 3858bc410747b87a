"""The reverse pass. It is built from the same primitives, so gradients get truth and budgets too."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from operator import add
from typing import NamedTuple, NoReturn

import numpy as np

from conformance.references import primitives
from conformance.references.ball import (
    Apply,
    Ball,
    Choice,
    Constant,
    Derivative,
    Ordering,
    Reshape,
    Scan,
    Shape,
    Sum,
    Take,
    Twinned,
    View,
    along_axis,
    constant,
    is_nan,
    loosen,
    settled,
    walk,
    where,
)
from conformance.references.formats import Array
from conformance.references.primitives import Primitive

Rule = Callable[..., Ball] | None

# Per operand: (cotangent, result, *operands) -> that operand's share, or None where it has none.
_DERIVATIVES: dict[Primitive, tuple[Rule, ...]] = {
    primitives.ADD: (lambda g, *_: g, lambda g, *_: g),
    primitives.SUBTRACT: (lambda g, *_: g, lambda g, *_: -g),
    primitives.MULTIPLY: (lambda g, y, a, b: g * b, lambda g, y, a, b: g * a),
    primitives.SQUARE: (lambda g, y, x: g * 2 * x,),
    primitives.DIVIDE: (lambda g, y, a, b: g / b, lambda g, y, a, b: -(g / b * y)),
    primitives.SQRT: (lambda g, y, x: g / (2 * y),),
    primitives.RSQRT: (lambda g, y, x: g * y * y * y / -2,),
    primitives.STORED: (lambda g, *_: g,),
    primitives.NEGATIVE: (lambda g, *_: -g,),
    primitives.ABSOLUTE: (lambda g, y, x: where(x < 0, -g, where(x > 0, g, 0)),),
    primitives.SELECT: (None, lambda g, y, c, a, b: where(c, g, 0), lambda g, y, c, a, b: where(c, 0, g)),
    primitives.MAXIMUM: (lambda g, y, a, b: where(a < b, 0, g), lambda g, y, a, b: where(a < b, g, 0)),
    primitives.LOOSEN: (lambda g, *_: g, None),
    primitives.LOOSEN_TO: (lambda g, *_: g, None),
    primitives.HELD: (None,),
    primitives.SETTLED: (lambda g, *_: g,),
    primitives.DOUBT: (None,),
    primitives.BUDGET: (None,),
    primitives.LESS: (None, None),
    primitives.EQUAL: (None, None),
    primitives.IS_NAN: (None,),
    **dict.fromkeys(primitives.TO_INTEGER.values(), (None,)),
}


def _differentiated(node: Ball) -> tuple[Ball, ...]:
    return (node.twin,) if isinstance(node, Twinned) else node.operands


class _Share(NamedTuple):
    value: Ball
    mask: Ball | None = None  # where it is zero the share counts as zero, whatever its value

    @property
    def masked(self) -> Ball:
        return self.value if self.mask is None else where(self.mask, self.value, 0)


def _total(shares: Sequence[_Share], *, keeps_mask: bool) -> _Share:
    if keeps_mask and all(each.mask is shares[0].mask for each in shares):
        return _Share(reduce(add, (each.value for each in shares)), shares[0].mask)
    return _Share(reduce(add, (each.masked for each in shares)))


def backward(outputs: Sequence[Ball], cotangents: Sequence[Ball], inputs: Sequence[Ball]) -> list[Ball]:
    """The vector-Jacobian product for each input."""
    order = list(walk(*outputs, operands=_differentiated))
    active = set(inputs)
    for node in order:
        if active.intersection(_differentiated(node)):
            active.add(node)
    shares: dict[Ball, list[_Share]] = {}
    for output, cotangent in zip(outputs, cotangents, strict=True):
        shares.setdefault(output, []).append(_Share(cotangent))
    for node in reversed(order):
        if node not in shares or not node.operands or not node.size or node in inputs:
            continue
        total = _total(shares.pop(node), keeps_mask=_is_elementwise(node))
        for operand, share in _shares(node, total, active):
            if share.value.shape != operand.shape:
                share = _Share(_summed_to(share.masked, operand.shape))
            shares.setdefault(operand, []).append(share)
    totals = (_total(shares.get(each, [_Share(constant(0.0))]), keeps_mask=False) for each in inputs)
    return [total.value.broadcast_to(each.shape) for total, each in zip(totals, inputs, strict=True)]


def _is_elementwise(node: Ball) -> bool:
    return isinstance(node, Apply | Twinned) or (isinstance(node, Derivative) and node.is_elementwise)


def _summed_to(share: Ball, shape: Shape) -> Ball:
    share = share.broadcast_to(np.broadcast_shapes(share.shape, shape))
    added = share.ndim - len(shape)
    copies = tuple(a for a, extent in enumerate((1,) * added + shape) if extent != share.shape[a])
    return share.sum(copies, keepdims=True).squeeze(range(added))


def _shares(node: Ball, total: _Share, active: set[Ball]) -> Iterator[tuple[Ball, _Share]]:
    cotangent, mask = total
    match node:
        case Twinned(twin=twin):
            pairs = [(twin, total)]
        case Derivative(rule=rule):
            pairs = [(x, _Share(each, mask)) for x, each in zip(node.operands, rule(cotangent), strict=True)]
        case Choice(operands=(condition, a, b)):
            sides = (a, condition), (b, where(condition, 0, 1))
            pairs = [
                (x, _Share(cotangent, side if mask is None else where(mask, side, 0))) for x, side in sides
            ]
        case Apply(primitive=primitive):
            pairs = [
                (x, _Share(each(cotangent, node, *node.operands).broadcast_to(node.shape), mask))
                for x, each in zip(node.operands, _DERIVATIVES.get(primitive) or _missing(node), strict=True)
                if each and x in active
            ]
        case _:
            pairs = [(x, _Share(_share(node, cotangent))) for x in node.operands[:1] if x in active]
    return (pair for pair in pairs if pair[0] in active)


def _missing(node: Apply | Sum | Scan) -> NoReturn:
    raise NotImplementedError(f"{type(node).__name__} by {node.primitive.name} needs `with_gradient`.")


def _share(node: Ball, cotangent: Ball) -> Ball:
    x = node.operands[0]
    match node:
        case View(sources=sources):
            total = cotangent.sum(
                tuple(a for a, source in enumerate(sources) if source is None), keepdims=True
            )
            return total.view([sources.index(a) if a in sources else None for a in range(x.ndim)])
        case Sum(primitive=primitives.ADD):
            return cotangent
        case Sum(primitive=primitives.MULTIPLY):
            return cotangent * node / x
        case Sum(primitive=primitives.MAXIMUM, along=along):
            return _to_largest(x, node, along, cotangent)
        case Scan(primitive=primitives.ADD, along=along, reverse=reverse):
            return cotangent.cumsum(along, reverse=not reverse)
        case Scan(primitive=primitives.MULTIPLY, along=along, reverse=reverse):
            return (cotangent * node).cumsum(along, reverse=not reverse) / x
        case Sum() | Scan():
            _missing(node)
        case Reshape():
            return cotangent.reshape(x.shape)
        case Take(along=along):
            return _untake(x, dict(zip(along, node.operands[1:], strict=True)), cotangent)
        case Ordering(gives="values"):
            return _unsort(node, cotangent)
    raise NotImplementedError(f"{type(node).__name__} has no derivative.")


def _to_largest(x: Ball, largest: Ball, along: tuple[int, ...], cotangent: Ball) -> Ball:
    """Tied elements share evenly. With them, or with NaN, there is no derivative to demand."""
    is_largest = x.equals(largest)
    count = settled(is_largest.sum(along, keepdims=True))
    is_open = where(is_nan(largest), 1, where(count > 1, is_largest, 0))
    return loosen(where(is_largest, cotangent / count, 0), where(is_open, constant(math.inf), 0))


def _table(index: Ball, axis: int) -> Array | None:
    """The indices, if they are a constant vector along the axis."""
    table = index.operands[0] if isinstance(index, View) else index
    return table.data.ravel() if isinstance(table, Constant) and table.size == index.shape[axis] else None


def _untake(x: Ball, indices: dict[int, Ball], cotangent: Ball) -> Ball:
    tables = {axis: table for axis, index in indices.items() if (table := _table(index, axis)) is not None}
    if len(tables) == len(indices):
        for axis, table in tables.items():
            cotangent = _scatter(cotangent, axis, table, x.shape[axis])
        return cotangent
    # Each source element, along new last axes, looks at every place that might have read it.
    added = range(x.ndim, x.ndim + len(indices))
    shares = cotangent.unsqueeze(added)
    for new, (axis, index) in zip(added, indices.items(), strict=True):
        sources = along_axis(np.arange(x.shape[axis], dtype=np.float64), new, added.stop)
        shares = where(settled(index).unsqueeze(added).equals(sources), shares, 0)
    moved = dict(zip(indices, added, strict=True))
    return shares.sum(tuple(indices), keepdims=True).view([moved.get(axis, axis) for axis in range(x.ndim)])


def _scatter(cotangent: Ball, axis: int, sources: Array, extent: int) -> Ball:
    """Each source element collects from the places that read it, listed along a new last axis."""
    if not sources.size:
        return constant(0.0).broadcast_to((*cotangent.shape[:axis], extent, *cotangent.shape[axis + 1 :]))
    readers, counts = np.argsort(sources, kind="stable"), np.bincount(sources, minlength=extent)
    turn = np.arange(counts.max())
    used = turn < counts[:, None]
    places = readers[np.where(used, (counts.cumsum() - counts)[:, None] + turn, 0)]
    layout = [*(0 if each == axis else None for each in range(cotangent.ndim)), 1]
    collected = cotangent.unsqueeze([-1]).take({axis: constant(places).view(layout)})
    return where(constant(used.astype(np.uint8)).view(layout), collected, 0).sum(-1)


def _unsort(node: Ordering, cotangent: Ball) -> Ball:
    """Equal values may take one another's places, so their gradients have no bound."""
    (x,), axis = node.operands, node.axis
    ranks, last = Ordering(x.shape, (x,), axis, "ranks"), x.shape[axis] - 1
    positions = np.arange(last + 1)
    tied: Ball = constant(0.0)
    for step, end in ((1, last), (-1, 0)):
        neighbour = node.take({axis: along_axis(np.clip(positions + step, 0, max(last, 0)), axis, x.ndim)})
        same = where(is_nan(node), is_nan(neighbour), node.equals(neighbour))
        tied = where(
            along_axis((positions != end).astype(np.uint8), axis, x.ndim), where(same, 1, tied), tied
        )
    return loosen(cotangent, where(tied, constant(math.inf), 0)).take({axis: ranks})
