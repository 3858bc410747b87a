"""Cut a graph down to some positions along one axis of its result, or to single elements.

It serves twice: to work through a large array in blocks, and to recompute at a higher precision
only the elements that need it.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np

from conformance.references.ball import (
    Apply,
    Ball,
    Constant,
    Input,
    Ordering,
    Reshape,
    Scan,
    Shape,
    Sum,
    Take,
    View,
    walk,
)
from conformance.references.formats import Array, DType

Points = tuple[Array, ...]  # for each axis, the position of each element


def exact_dtype(node: Ball) -> DType | None:
    """The dtype of a node that is a plain array, known without arithmetic; None for any other."""
    match node:
        case Input(dtype=dtype):
            return dtype
        case Constant(data=data):
            return data.dtype
        case Ordering(gives="ranks"):
            return np.dtype(np.int64)
        case Ordering() | View() | Reshape():
            return exact_dtype(node.operands[0])
    return None


def is_rounded_on_load(node: Ball, limited: bool) -> bool:
    """Whether an implementation may change a plain array just by reading it into its working format."""
    dtype = exact_dtype(node)
    if dtype is None or isinstance(node, Constant):
        return False
    return limited or (dtype.kind in "iu" and dtype.itemsize > 2)


def work(root: Ball) -> int:
    """The number of scalar steps that the graph takes."""
    if "work" not in root.memo:
        root.memo["work"] = sum(
            max(node.size, node.operands[0].size) if isinstance(node, Sum) else node.size
            for node in walk(root)
            if isinstance(node, Apply | Sum | Scan) or node is root
        )
    return int(root.memo["work"])


def _resized(shape: Shape, axis: int, extent: int) -> Shape:
    return (*shape[:axis], extent, *shape[axis + 1 :])


@dataclass(frozen=True)
class Region:
    root: Ball
    cuts: dict[Input, tuple[Ball, int]]  # new input -> the plain array and the axis that it is cut from
    positions: Input | None  # for steps that must be computed whole and picked from

    def bind(self, plain: Callable[[Ball], Array], chosen: slice | Array) -> dict[Ball, Array]:
        arrays: dict[Ball, Array] = {
            cut: plain(source)[(*[slice(None)] * axis, chosen)] for cut, (source, axis) in self.cuts.items()
        }
        if self.positions is not None:
            arrays[self.positions] = (
                np.arange(chosen.start, chosen.stop) if isinstance(chosen, slice) else chosen
            )
        return arrays


def region(root: Ball, axis: int, extent: int) -> Region:
    """The graph for `extent` positions along an axis. Which positions is said when it is bound."""
    if (Region, axis, extent) not in root.memo:
        root.memo[Region, axis, extent] = _cut_down(root, axis, extent)
    made: Region = root.memo[Region, axis, extent]
    return made


def _cut_down(root: Ball, axis: int, extent: int) -> Region:
    cuts: dict[Input, tuple[Ball, int]] = {}
    positions = Input((extent,), (), np.dtype(np.intp))
    done: dict[tuple[Ball, int], Ball] = {}

    def cut(node: Ball, axis: int) -> Ball:
        if node.shape[axis] == 1:
            return node
        if (node, axis) not in done:
            done[node, axis] = rebuild(node, axis, _resized(node.shape, axis, extent))
        return done[node, axis]

    def rebuild(node: Ball, axis: int, shape: Shape) -> Ball:
        match node:
            case View(sources=sources):
                source = sources[axis]
                return node.over(node.operands if source is None else [cut(node.operands[0], source)], shape)
            case _ if (dtype := exact_dtype(node)) is not None:
                piece = Input(shape, (), dtype)
                cuts[piece] = node, axis
                return piece
            case Take(along=along) if axis in along:
                return node.over(
                    [node.operands[0], *(cut(index, axis) for index in node.operands[1:])], shape
                )
            case Apply() | Sum() | Take():
                return node.over((cut(operand, axis) for operand in node.operands), shape)
            case Scan(along=along) if axis not in along:
                return node.over([cut(node.operands[0], axis)], shape)
        return node.take({axis: positions.view([0 if each == axis else None for each in range(node.ndim)])})

    smaller = cut(root, axis)
    return Region(smaller, cuts, positions if positions in set(walk(smaller)) else None)


def is_elementwise(root: Ball) -> bool:
    if is_elementwise not in root.memo:
        nodes = walk(root, into=lambda node: exact_dtype(node) is None)
        root.memo[is_elementwise] = all(
            isinstance(node, Apply | View) or exact_dtype(node) is not None for node in nodes
        )
    return bool(root.memo[is_elementwise])


_Follows = tuple[int | None, ...]  # for each axis of a node, the axis of the result that it follows


@dataclass(frozen=True)
class Picking:
    root: Ball  # of one axis
    picks: dict[Input, tuple[Ball, _Follows]]  # new input -> the plain array that it is picked from

    def bind(
        self, pick: Callable[[Ball, tuple[Array | int, ...]], Array], points: Points
    ) -> dict[Ball, Array]:
        return {
            piece: pick(source, tuple(0 if axis is None else points[axis] for axis in follows))
            for piece, (source, follows) in self.picks.items()
        }


def picking(root: Ball, count: int) -> Picking:
    """The graph for `count` elements of an elementwise one. Which elements is said when it is bound."""
    if (Picking, count) not in root.memo:
        root.memo[Picking, count] = _picked(root, count)
    made: Picking = root.memo[Picking, count]
    return made


def _picked(root: Ball, count: int) -> Picking:
    picks: dict[Input, tuple[Ball, _Follows]] = {}

    @cache
    def pick(node: Ball, follows: _Follows) -> Ball:
        if node.size == 1:
            return node.view([None])
        follows = tuple(
            None if extent == 1 else axis for axis, extent in zip(follows, node.shape, strict=True)
        )
        if isinstance(node, View):
            return pick(node.operands[0], node.for_operand(follows)).broadcast_to((count,))
        if (dtype := exact_dtype(node)) is None:
            return node.over((pick(operand, follows) for operand in node.operands), (count,))
        piece = Input((count,), (), dtype)
        picks[piece] = node, follows
        return piece

    return Picking(pick(root, tuple(range(root.ndim))), picks)
