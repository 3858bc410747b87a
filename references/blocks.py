"""Choose the parts of a result to compute apart: blocks that bound memory, and boxes worth more precision."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from conformance.references.ball import Ball, Input, Reshape, walk
from conformance.references.blas import has_products
from conformance.references.devices import Device
from conformance.references.formats import Array
from conformance.references.plain import device_of
from conformance.references.regions import Points, is_elementwise, region, work
from conformance.references.stages import planner

Box = list[Array]  # the outer product of some positions along each axis

BLOCK_ELEMENTS = 2**20  # computed elements held between passes: 24 to 40 bytes each
ANSWER_BYTES = 9  # at most, for a value and its flags
_GPU_BLOCKS = 4  # a GPU needs larger ones to stay busy
_LITTLE_WORK = 32  # steps for each stored element
_MOST_POINTS = 2**20
_PICKING_COST = 16  # elements of a whole pass that take as long as one that is picked
_SORTING_COST = 512  # steps of a pass that take as long as finding the box for one element


def block_split(root: Ball, limited: bool, device: Device) -> tuple[int, int] | None:
    """An axis along which blocks need less memory and repeat little work, and their extent."""
    stored = planner(root, limited).stored_elements
    room: float = BLOCK_ELEMENTS * (1 if device.is_host else _GPU_BLOCKS)
    if device.is_host and work(root) < _LITTLE_WORK * stored:
        room /= 4  # memory sets the pace, so a block should stay in the cache
    pieces = stored / room
    is_cramped = root.size > BLOCK_ELEMENTS and not device.has_room(root.size * ANSWER_BYTES)
    if is_cramped:
        pieces = max(pieces, 16)
    splits = _splits(root, limited, stored, pieces, is_cramped)
    if is_cramped or not device.is_host or not has_products(root):
        return next(splits, None)
    return min(splits, key=lambda split: _read(root, *split), default=None)


def _read(root: Ball, axis: int, extent: int) -> float:
    """Elements of the inputs, over all blocks. A factor that is not cut is read again by each."""
    block = walk(region(root, axis, extent).root)
    return sum(node.size for node in block if isinstance(node, Input)) * root.shape[axis] / extent


def _splits(
    root: Ball, limited: bool, stored: int, pieces: float, is_cramped: bool
) -> Iterator[tuple[int, int]]:
    for axis, whole in enumerate(root.shape if pieces > 1 else ()):
        if whole > 1:
            extent = math.ceil(whole / math.ceil(pieces))
            block = region(root, axis, extent).root
            # Storing a matrix again for each block is little work beside its product, but as much time.
            is_smaller = planner(block, limited).stored_elements < min(0.75, 4 * extent / whole) * stored
            if is_cramped or (is_smaller and work(block) * whole < 1.5 * work(root) * extent):
                yield axis, extent


def _cut_to(root: Ball, box: Box) -> Ball:
    for axis, positions in enumerate(box):
        if len(positions) < root.shape[axis]:
            root = region(root, axis, len(positions)).root
    return root


def box_work(root: Ball, box: Box) -> int:
    return work(_cut_to(root, box))


def box_at(root: Ball, element: tuple[int, ...], side: int) -> tuple[Ball, Box]:
    """A box that holds one element, and the node that it lies in: the root, before it was reshaped."""
    if isinstance(root, Reshape):
        flat, (root,) = np.ravel_multi_index(element, root.shape), root.operands
        element = tuple(map(int, np.unravel_index(flat, root.shape)))
    ends = (min(at + side, extent) for at, extent in zip(element, root.shape, strict=True))
    return root, [np.arange(max(end - side, 0), end) for end in ends]


def saves_memory(root: Ball, box: Box) -> bool:
    """To pick from a running sum, all of it would have to be held in memory."""
    held = planner(_cut_to(root, box), False).stored_elements
    return held <= max(BLOCK_ELEMENTS, planner(root, False).stored_elements)


def scattered_points(root: Ball, flags: Array, doubts: int, *, in_arb: bool) -> Points | None:
    """The elements in doubt, if they are few and each can be computed alone. A box takes in far more."""
    device = device_of(flags)
    if not root.ndim or work(root) <= _cutting_steps(in_arb) or not is_elementwise(root):
        return None
    points = device.marked(flags, doubts, root.size if in_arb else root.size // _PICKING_COST)
    if points is None:
        return None
    # Repeating some makes the count a power of two, so that a few graphs serve every call.
    count = len(points) if in_arb else 2 ** (len(points) - 1).bit_length()
    return tuple(np.resize(column, count) for column in points.T)


def _cutting_steps(in_arb: bool) -> int:
    """Steps that take about as long as cutting a graph."""
    return 64 if in_arb else 2**16


def boxes_around(root: Ball, flags: Array, doubts: int, *, in_arb: bool) -> list[Box]:
    """Boxes that cover the elements in doubt; none if computing everything again is as cheap."""
    small, device = _cutting_steps(in_arb), device_of(flags)
    if work(root) <= small:
        return []
    is_cheap = device.is_host and not in_arb  # so that sorting out many points would take longer than a pass
    most = min(root.size // 2, _MOST_POINTS, work(root) // _SORTING_COST if is_cheap else _MOST_POINTS)
    if (points := device.marked(flags, doubts, most)) is not None:
        boxes = list(_split_up(root, points, 32 * small))
    elif is_cheap and root.ndim > 1:
        boxes = [_shadows(flags & doubts)]
        if 2 * math.prod(map(len, boxes[0])) > root.size:
            return []
    else:
        return []
    return boxes if in_arb or all(saves_memory(root, box) for box in boxes) else []


def _shadows(marks: Array) -> Box:
    axes = set(range(marks.ndim))
    return [np.flatnonzero(marks.max(axis=tuple(axes - {axis}))) for axis in sorted(axes)]


def _around(points: Array) -> Box:
    return [np.unique(column) for column in points.T]


def _split_up(root: Ball, points: Array, enough: int) -> Iterator[Box]:
    box = _around(points)
    whole = box_work(root, box)
    if whole > enough and math.prod(map(len, box)) > 2 * len(points):
        halves = np.array_split(points, 2)
        if sum(box_work(root, _around(half)) for half in halves) < 0.8 * whole:
            for half in halves:
                yield from _split_up(root, half, enough)
            return
    yield box
