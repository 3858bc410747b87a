"""Split a graph into stages: single passes over an index space, which any back end can run.

Elementwise steps join the pass that uses them, so they take no memory. A sum ends a pass.
"""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from conformance.references import primitives
from conformance.references.ball import Apply, Ball, Constant, Reshape, Scan, Shape, Sum, Take, View, walk
from conformance.references.blas import LEAST_TERMS, Products, Rewrite, rewrites
from conformance.references.primitives import Primitive
from conformance.references.regions import exact_dtype, is_rounded_on_load, work
from conformance.references.tiers import HASTY_TIER

# For each axis of a node, the axis of the pass that it follows; None where it stays at zero.
Placement = tuple[int | None, ...]

Window = tuple[slice, ...]

# Up to this size a pass costs less to run than to start, so broadcast steps are simply repeated.
SMALL_PASS = 2048
_FIRST_REWRITES = rewrites(HASTY_TIER)


class Load(NamedTuple):
    source: Ball
    placement: Placement
    picks: tuple[tuple[int, int], ...] = ()  # (axis of the source, the step that gives its index)


class Compute(NamedTuple):
    primitive: Primitive
    free_if_exact: bool
    operands: tuple[int, ...]


class Accumulate(NamedTuple):
    """The running fold of an earlier step along the pass's `along` axes."""

    operand: int
    fold: Primitive


Step = Load | Compute | Accumulate


def operands_of(step: Step) -> tuple[int, ...]:
    if isinstance(step, Load):
        return tuple(index for _, index in step.picks)
    return step.operands if isinstance(step, Compute) else (step.operand,)


@dataclass(frozen=True, eq=False)
class Stage:
    shape: Shape
    steps: tuple[Step, ...]  # the last one is the result
    along: tuple[int, ...]  # axes that are walked in order, for a sum or a scan
    reverse: bool
    fold: Primitive | None  # by which the result is summed, or otherwise folded, along those axes
    windows: tuple[Window | None, ...]  # for each source, the part of it that is read
    jobs: dict[Any, Any] = field(default_factory=dict)  # a back end's own forms of this stage

    @property
    def sums(self) -> bool:
        return self.fold is not None

    @cached_property
    def sources(self) -> list[Ball]:
        return [step.source for step in self.steps if isinstance(step, Load)]

    def axes_of(self, position: int) -> set[int]:
        """The axes of the pass along which a step's value may change."""
        return self._axes[position]

    @cached_property
    def _axes(self) -> list[set[int]]:
        found: list[set[int]] = []
        for step in self.steps:
            own = step.placement if isinstance(step, Load) else self.along * isinstance(step, Accumulate)
            found.append(
                {axis for axis in own if axis is not None}.union(*(found[n] for n in operands_of(step)))
            )
        return found


def exact_steps(root: Ball) -> set[Ball]:
    """Steps that cost nothing when their result is representable.

    That matters on the way to a jump, where it tells tie rules apart. Elsewhere it would only hold
    an implementation to the definition's own order of operations.
    """
    jumps = [node for node in walk(root) if isinstance(node, Apply) and node.primitive.jumps]
    return set(walk(*jumps))


def is_free_if_exact(node: Apply, before_jumps: set[Ball]) -> bool:
    return node.primitive is primitives.STORED or (node.primitive.correctly_rounded and node in before_jumps)


class Planner:
    """The stages of one result, made on demand."""

    def __init__(self, root: Ball, limited: bool, inlines: bool, blas: tuple[Rewrite, ...]) -> None:
        self.root, self.limited, self.inlines, self.blas = root, limited, inlines, blas
        self._rewritten: dict[Ball, Ball] = {}
        self.before_jumps = exact_steps(root)
        self._stages: dict[tuple[Ball, bool], Stage] = {}

    def storing(self, node: Ball) -> Stage:
        """The pass that computes every element of a node."""
        return self._stage(node, stores=True)

    def reading(self, node: Ball) -> Stage:
        """An elementwise pass that ends on a node, for a verdict to follow."""
        return self._stage(node, stores=False)

    def rewritten(self, node: Ball) -> Ball:
        """The node, or one that has the same result by way of BLAS."""
        if not self.blas or not isinstance(node, Sum):
            return node
        if node not in self._rewritten:
            (terms,) = node.operands
            may_be_free = not self.before_jumps.isdisjoint((terms, *terms.operands))
            found = () if may_be_free else (rewrite(node) for rewrite in self.blas)
            self._rewritten[node] = next((each for each in found if each is not None), node)
        return self._rewritten[node]

    @cached_property
    def stored_elements(self) -> int:
        """How many computed elements must be held in memory between passes."""
        stored: set[Ball] = set()
        pending = list(self.reading(self.root).sources)
        while pending:
            node = pending.pop()
            while isinstance(node, View):  # of a factor
                (node,) = node.operands
            if node not in stored and exact_dtype(node) is None:
                stored.add(node)
                is_whole = isinstance(node, Reshape | Products)
                pending += node.operands if is_whole else self.storing(node).sources
        return sum(node.size for node in stored)

    def _stage(self, node: Ball, *, stores: bool) -> Stage:
        if (node, stores) not in self._stages:
            self._stages[node, stores] = _Builder(self, self.rewritten(node), stores).stage
        return self._stages[node, stores]


def planner(
    root: Ball, limited: bool, *, inlines: bool = True, blas: tuple[Rewrite, ...] = _FIRST_REWRITES
) -> Planner:
    if limited or work(root) < LEAST_TERMS:
        blas = ()  # so that all tiers share one plan
    key = Planner, limited, inlines, blas
    if key not in root.memo:
        root.memo[key] = Planner(root, limited, inlines, blas)
    plan: Planner = root.memo[key]
    return plan


def _window(take: Take) -> Window | None:
    """The slices that pick the same, if each index is a constant that steps evenly along its own axis."""
    window = [slice(None)] * take.ndim
    for axis, index in zip(take.along, take.operands[1:], strict=True):
        table = index.operands[0] if isinstance(index, View) else index
        if (
            not isinstance(table, Constant)
            or not 0 < table.size == index.shape[axis] == take.shape[axis] == index.size
        ):
            return None
        places = table.data.ravel().astype(np.int64)
        step = int(places[1] - places[0]) if len(places) > 1 else 1
        if not step or np.any(np.diff(places) != step):
            return None
        stop = int(places[-1]) + step
        window[axis] = slice(int(places[0]), stop if stop >= 0 else None, step)
    return tuple(window)


class _Builder:
    def __init__(self, planner: Planner, target: Ball, stores: bool) -> None:
        sums = stores and isinstance(target, Sum)
        self.own = target if stores else None
        self.planner = planner
        self.steps: list[Step] = []
        self.placed: dict[tuple[Ball, Placement], int] = {}
        self.numbers: dict[Hashable, int] = {}
        self.sums = sums
        self.windows: dict[int, Window] = {}
        self.order = (target.along, False) if sums and isinstance(target, Sum) else None
        self.top = target.operands[0] if sums else target
        self.place(self.top, tuple(range(self.top.ndim)))
        fold = target.primitive if sums and isinstance(target, Sum) else None
        along, reverse = self.order or ((), False)
        windows = tuple(self.windows.get(n) for n, step in enumerate(self.steps) if isinstance(step, Load))
        self.stage = Stage(self.top.shape, tuple(self.steps), along, reverse, fold, windows)

    def add(self, step: Step, window: Window | None = None) -> int:
        """Equal steps are done once. Definitions make a new node for each number that they use."""
        key: Hashable = step
        if window:
            key = len(self.steps)
            self.windows[key] = window
        elif isinstance(step, Load) and isinstance(step.source, Constant) and not step.source.ndim:
            key = step.source.data.dtype, step.source.data.tobytes()
        if key not in self.numbers:
            self.numbers[key] = len(self.steps)
            self.steps.append(step)
        return self.numbers[key]

    def place(self, node: Ball, placement: Placement) -> int:
        node = self.planner.rewritten(node)
        placement = tuple(
            None if extent == 1 else axis for axis, extent in zip(placement, node.shape, strict=True)
        )
        if (node, placement) not in self.placed:
            self.placed[node, placement] = self.emit(node, placement)
        return self.placed[node, placement]

    def emit(self, node: Ball, placement: Placement) -> int:
        repeated = node.size != self.top.size
        match node:
            case View():
                return self.place(node.operands[0], node.for_operand(placement))
            case _ if not self.planner.inlines and node is not self.own:
                pass
            case Apply(primitive=primitive) if not repeated or self.top.size <= SMALL_PASS:
                operands = tuple(self.place(operand, placement) for operand in node.operands)
                return self.add(
                    Compute(primitive, is_free_if_exact(node, self.planner.before_jumps), operands)
                )
            case Scan() if not repeated and not self.sums and self.claims_order(node, placement):
                return self.add(Accumulate(self.place(node.operands[0], placement), node.primitive))
            case Take() if (window := _window(node)) is not None:
                kept = (
                    None if extent == 1 else p
                    for extent, p in zip(node.operands[0].shape, placement, strict=True)
                )
                return self.load(Load(node.operands[0], tuple(kept)), window)
            case Take(along=along) if not repeated or self.top.size <= SMALL_PASS:
                source, *indices = node.operands
                picks = tuple(
                    (a, self.place(index, placement)) for a, index in zip(along, indices, strict=True)
                )
                kept = (None if a in along or source.shape[a] == 1 else p for a, p in enumerate(placement))
                return self.load(Load(source, tuple(kept), picks))
        return self.load(Load(node, placement))

    def claims_order(self, scan: Scan, placement: Placement) -> bool:
        along = tuple(axis for each in scan.along if (axis := placement[each]) is not None)
        self.order = self.order or (along, scan.reverse)
        return self.order == (along, scan.reverse)

    def load(self, load: Load, window: Window | None = None) -> int:
        loaded = self.add(load, window)
        if is_rounded_on_load(load.source, self.planner.limited):
            return self.add(Compute(primitives.STORED, True, (loaded,)))
        return loaded
