"""The nodes of a graph that are plain arrays: inputs, constants, and rearrangements of them."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress

import numpy as np

from conformance.references.ball import Ball, Constant, Ordering, Reshape, Shape, View
from conformance.references.cpu import sorting
from conformance.references.cpu.host import HOST
from conformance.references.devices import Device
from conformance.references.formats import Array
from conformance.references.memory import require_memory


def device_of(array: Array) -> Device:
    return getattr(array, "home", HOST)


def reshaped_view(array: Array, shape: Shape) -> Array | None:
    """On the host; None if it takes a copy."""
    with suppress(ValueError):
        return array.reshape(shape, copy=False)
    return None


def rearranged(node: View | Reshape, operand: Array) -> Array:
    if isinstance(node, Reshape):
        if isinstance(operand, np.ndarray) and reshaped_view(operand, node.shape) is None:
            require_memory(operand.nbytes)
        return operand.reshape(node.shape)
    kept = [source for source in node.sources if source is not None]
    moved = operand.transpose([*kept, *(axis for axis in range(operand.ndim) if axis not in kept)])
    shape = [1 if source is None else operand.shape[source] for source in node.sources]
    return device_of(operand).broadcast(moved.reshape(shape), node.shape)


class PlainArrays(dict[Ball, Array]):
    """Starts from the inputs, and works out the rest when asked. All of them are on one device."""

    def __init__(self, inputs: dict[Ball, Array], device: Device = HOST) -> None:
        super().__init__((node, device.put(array)) for node, array in inputs.items())
        self.device = device

    def renewal(self, node: Ball) -> Callable[[], object]:
        """What brings a node that is a copy up to date with its operand, on the host."""
        array, operand = self[node], self[node.operands[0]]
        if isinstance(node, Ordering):
            return sorting.sorter(operand, node.axis, node.gives, array)
        assert isinstance(node, View | Reshape)
        return lambda: np.copyto(array, rearranged(node, operand))

    def __missing__(self, node: Ball) -> Array:
        match node:
            case Constant(data=data):
                if self.device not in node.memo:
                    node.memo[self.device] = self.device.put(data)
                return node.memo[self.device]
            case Ordering(axis=axis, gives=gives):
                self[node] = self.device.order(self[node.operands[0]], axis, gives)
            case View() | Reshape():
                self[node] = rearranged(node, self[node.operands[0]])
            case _:
                raise TypeError("Only an input, or a rearrangement of one, can be sorted.")
        return self[node]
