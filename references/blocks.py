"""Choose the parts of a result to compute apart: blocks that bound memory, and boxes worth more precision."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from conformance.references.ball import Ball
from conformance.references.formats import Array
from conformance.references.regions import region, work
from conformance.references.stages import planner

Box = list[Array]  # the outer product of some positions along each axis

BLOCK_ELEMENTS = 2**20  # computed elements held between passes: 24 to 40 bytes each
_MOST_POINTS = 2**20


def block_split(root: Ball, limited: bool) -> tuple[int, int] | None:
    """The first axis along which blocks need less memory and repeat little work, and their extent."""
    stored = planner(root, limited).stored_elements
    if stored <= BLOCK_ELEMENTS:
        return None
    for axis, whole in enumerate(root.shape):
        if whole > 1:
            extent = math.ceil(whole / math.ceil(stored / BLOCK_ELEMENTS))
            block = region(root, axis, extent).root
            is_smaller = planner(block, limited).stored_elements < 0.75 * stored
            if is_smaller and work(block) * whole < 1.5 * work(root) * extent:
                return axis, extent
    return None


def _cut_to(root: Ball, box: Box) -> Ball:
    for axis, positions in enumerate(box):
        if len(positions) < root.shape[axis]:
            root = region(root, axis, len(positions)).root
    return root


def box_work(root: Ball, box: Box) -> int:
    return work(_cut_to(root, box))


def boxes_around(root: Ball, doubtful: Array, *, in_arb: bool) -> list[Box]:
    """Boxes that cover the marked elements; none if computing everything again is as cheap."""
    small = 64 if in_arb else 2**16  # steps that take about as long as cutting a graph
    count = np.count_nonzero(doubtful)
    if work(root) <= small or 2 * count > root.size or count > _MOST_POINTS:
        return []
    boxes = list(_split_up(root, np.argwhere(doubtful), 32 * small))
    # To pick from a running sum, all of it would have to be held in memory.
    held = max(planner(_cut_to(root, box), False).stored_elements for box in boxes)
    return boxes if in_arb or held <= max(BLOCK_ELEMENTS, planner(root, False).stored_elements) else []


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
