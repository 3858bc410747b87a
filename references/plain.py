"""The nodes of a graph that are plain arrays: inputs, constants, and rearrangements of them."""

from __future__ import annotations

import numpy as np

from conformance.references.ball import Ball, Constant, Ordering, Reshape, View
from conformance.references.cpu.sorting import order
from conformance.references.formats import Array


def rearranged(node: View | Reshape, operand: Array) -> Array:
    if isinstance(node, Reshape):
        return operand.reshape(node.shape)
    kept = [source for source in node.sources if source is not None]
    moved = operand.transpose([*kept, *(axis for axis in range(operand.ndim) if axis not in kept)])
    shape = [1 if source is None else operand.shape[source] for source in node.sources]
    return np.broadcast_to(moved.reshape(shape), node.shape)


class PlainArrays(dict[Ball, Array]):
    """Starts from the inputs, and works out the rest when asked."""

    def __missing__(self, node: Ball) -> Array:
        match node:
            case Constant(data=data):
                return data
            case Ordering(axis=axis, gives=gives):
                self[node] = order(self[node.operands[0]], axis, gives)
            case View() | Reshape():
                self[node] = rearranged(node, self[node.operands[0]])
            case _:
                raise TypeError("Only an input, or a rearrangement of one, can be sorted.")
        return self[node]
