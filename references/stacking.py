"""The same graph over many sets of inputs at once, stacked along a new first axis."""

from __future__ import annotations

from dataclasses import replace

from conformance.references.ball import Ball, Constant, Ordering, Scan, Sum, Take, View, walk


def stacked(roots: list[Ball], count: int) -> dict[Ball, Ball]:
    """Each node's counterpart. What depends on no input keeps a first axis of length 1."""
    made: dict[Ball, Ball] = {}
    for node in walk(*roots):
        operands = [made[operand] for operand in node.operands]
        if isinstance(node, Constant):
            made[node] = node.unsqueeze([0])
            continue
        first = max((operand.shape[0] for operand in operands), default=count)
        twin = node.over(operands, (first, *node.shape))
        match twin:
            case View(sources=sources):
                shifted = (None if source is None else source + 1 for source in sources)
                twin = replace(twin, sources=(0 if first > 1 else None, *shifted))
            case Sum(along=along) | Scan(along=along) | Take(along=along):
                twin = replace(twin, along=tuple(axis + 1 for axis in along))
            case Ordering(axis=axis):
                twin = replace(twin, axis=axis + 1)
        made[node] = twin
    return made
