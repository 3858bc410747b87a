"""The reverse pass. It is built from the same primitives, so gradients get truth and budgets too."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import reduce
from operator import add

import numpy as np

from conformance.references import primitives
from conformance.references.ball import (
    Apply,
    Ball,
    Constant,
    Ordering,
    Reshape,
    Scan,
    Sum,
    Take,
    Twinned,
    View,
    along_axis,
    constant,
    is_nan,
    loosen,
    walk,
    where,
)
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


def backward(outputs: Sequence[Ball], cotangents: Sequence[Ball], inputs: Sequence[Ball]) -> list[Ball]:
    """The vector-Jacobian product for each input."""
    order = list(walk(*outputs, operands=_differentiated))
    active = set(inputs)
    for node in order:
        if active.intersection(_differentiated(node)):
            active.add(node)
    shares: dict[Ball, list[Ball]] = {}
    for output, cotangent in zip(outputs, cotangents, strict=True):
        shares.setdefault(output, []).append(cotangent)
    for node in reversed(order):
        if node not in shares or not node.operands or not node.size or node in inputs:
            continue
        cotangent = reduce(add, shares.pop(node))
        for position, operand in enumerate(_differentiated(node)):
            if operand in active:
                share = _share(node, position, cotangent)
                if share is not None:
                    shares.setdefault(operand, []).append(share)
    return [reduce(add, shares.get(each, [constant(0.0)])).broadcast_to(each.shape) for each in inputs]


def _share(node: Ball, position: int, cotangent: Ball) -> Ball | None:
    operand = node.operands[position]
    match node:
        case Apply(primitive=primitive):
            rule = _DERIVATIVES[primitive][position]
            if rule is None:
                return None
            share = rule(cotangent, node, *node.operands).broadcast_to(node.shape)
            return share.sum(
                tuple(a for a in range(node.ndim) if operand.shape[a] != node.shape[a]), keepdims=True
            )
        case View(sources=sources):
            total = cotangent.sum(
                tuple(a for a, source in enumerate(sources) if source is None), keepdims=True
            )
            return total.view([sources.index(a) if a in sources else None for a in range(operand.ndim)])
        case Sum():
            return cotangent.broadcast_to(operand.shape)
        case Scan(along=along, reverse=reverse):
            return cotangent.cumsum(along, reverse=not reverse)
        case Reshape():
            return cotangent.reshape(operand.shape)
        case Take(along=along):
            for axis, index in zip(along, node.operands[1:], strict=True):
                cotangent = _scatter(cotangent, axis, index, operand.shape[axis])
            return cotangent
        case Ordering(gives="values"):
            return _unsort(node, cotangent)
    raise NotImplementedError(f"{type(node).__name__} has no derivative.")


def _scatter(cotangent: Ball, axis: int, index: Ball, extent: int) -> Ball:
    """Each source element collects from the places that read it, listed along a new last axis."""
    table = index.operands[0] if isinstance(index, View) else index
    if not isinstance(table, Constant) or table.size != index.shape[axis]:
        raise NotImplementedError("Only a constant vector of indices has a derivative.")
    sources = table.data.ravel()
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
