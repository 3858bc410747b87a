"""Answer questions about a graph, climbing in precision only for the elements that need it."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from conformance.references.arithmetic import Arithmetic
from conformance.references.ball import Ball, Reshape
from conformance.references.cpu.evaluation import CompiledEvaluation
from conformance.references.exact import PRECISIONS, ExactEvaluation
from conformance.references.formats import FLOAT32, FLOAT64, Array, DType
from conformance.references.plain import PlainArrays
from conformance.references.questions import Answer, Evaluation, Question
from conformance.references.regions import Region, region, work
from conformance.references.rounding import INEXACT, MAYBE_INEXACT, MAYBE_OUTSIDE, OUTSIDE
from conformance.references.stages import planner
from conformance.references.tiers import DOUBLE_DOUBLE_TIER, FLOAT64_TIER

_COMPILED = (FLOAT64_TIER, DOUBLE_DOUBLE_TIER)
_LEVELS = len(_COMPILED) + len(PRECISIONS)

_BLOCK_ELEMENTS = 2**20  # computed elements held between passes: 24 to 40 bytes each
# Below this much work, in a compiled tier and in Arb, cutting a graph down costs more than it saves.
_NOT_WORTH_CUTTING = (2**16, 64)
_VALUES_ONLY = Arithmetic(FLOAT64, FLOAT64)
_SUBNORMAL = np.float64(5e-324)


class Undecided(ArithmeticError):
    """The reference could not decide within its limits."""


class Patience(NamedTuple):
    """How many scalar steps in Arb one question may take. Beyond that, elements stay undecided."""

    verdicts: int
    last_digits: int  # where no pass or failure hinges on them


FULL_PATIENCE = Patience(verdicts=2**21, last_digits=2**21)


class Comparison(NamedTuple):
    ulps: Array
    flags: Array
    union: int


def _union(flags: Array) -> int:
    return int(np.bitwise_or.reduce(flags, axis=None))


def _pending(union: int) -> int:
    """The flags whose elements could still change the answer."""
    if union & OUTSIDE:
        return 0
    return union & (MAYBE_OUTSIDE if union & INEXACT else MAYBE_OUTSIDE | MAYBE_INEXACT)


def _region(root: Ball, axis: int, extent: int) -> Region:
    if (Region, axis, extent) not in root.memo:
        root.memo[Region, axis, extent] = region(root, axis, extent)
    cut: Region = root.memo[Region, axis, extent]
    return cut


def _box_work(root: Ball, box: list[Array]) -> int:
    for axis, positions in enumerate(box):
        if len(positions) < root.shape[axis]:
            root = _region(root, axis, len(positions)).root
    return work(root)


def _boxes(root: Ball, points: Array, small: int) -> Iterator[list[Array]]:
    """Cover the points with outer products of positions, split for as long as that saves work."""

    def around(points: Array) -> list[Array]:
        return [np.unique(column) for column in points.T]

    box = around(points)
    whole = _box_work(root, box)
    if whole > 32 * small and math.prod(map(len, box)) > 2 * len(points):
        halves = np.array_split(points, 2)
        if sum(_box_work(root, around(half)) for half in halves) < 0.8 * whole:
            for half in halves:
                yield from _boxes(root, half, small)
            return
    yield box


class Truth:
    """The graphs over one set of input arrays. What one question computed, the next one reuses."""

    def __init__(self, inputs: dict[Ball, Array], patience: Patience = FULL_PATIENCE) -> None:
        self.patience = patience
        self.plain = PlainArrays(inputs)
        self._evaluations: dict[tuple[int, Arithmetic], Evaluation] = {}

    def rounded(self, root: Ball, dtype: DType, *, narrow: bool = False) -> Array:
        """The correctly rounded result. `narrow` says that float64 is likely to be enough."""
        values, flags = self._ask(root, Question("round", dtype, _VALUES_ONLY), None, 0 if narrow else 1)
        if flags.any():
            raise Undecided(
                f"Rounding {np.count_nonzero(flags):,} of the results needs more than {self.patience.last_digits:,} "
                "steps beyond double-double. Pass the input in smaller pieces."
            )
        return values.astype(dtype, copy=False)

    def compare(self, root: Ball, got: Array, arithmetic: Arithmetic) -> Comparison:
        values, flags = self._ask(
            root, Question("compare", got.dtype, arithmetic), got, _first_level(arithmetic)
        )
        return Comparison(values, flags, _union(flags))

    def at(self, root: Ball, element: tuple[int, ...], question: Question) -> Array | None:
        """The answer for one element, or None if it is undecided."""
        values, flags = self._ask_at(root, element, question, None)
        return None if flags.any() else values.reshape(())

    def is_outside(self, root: Ball, element: tuple[int, ...], got: Array, arithmetic: Arithmetic) -> bool:
        flags = self._ask_at(
            root, element, Question("compare", got.dtype, arithmetic), np.asarray(got[element])
        ).flags
        return bool(_union(flags) & OUTSIDE)

    def _ask_at(self, root: Ball, element: tuple[int, ...], question: Question, got: Array | None) -> Answer:
        if isinstance(root, Reshape):
            flat, (root,) = np.ravel_multi_index(element, root.shape), root.operands
            element = tuple(map(int, np.unravel_index(flat, root.shape)))
        truth, cut = self._within(root, [np.array([position]) for position in element])
        truth = Truth(truth.plain, Patience(self.patience.verdicts, self.patience.verdicts))
        return truth._ask(
            cut, question, None if got is None else got.reshape(cut.shape), _first_level(question.arithmetic)
        )

    def _ask(self, root: Ball, question: Question, got: Array | None, level: int) -> Answer:
        if _SUBNORMAL + _SUBNORMAL == 0:
            raise Undecided(
                "This thread flushes subnormal numbers to zero, so the reference would be wrong. "
                "Turn that off first, for example with torch.set_flush_denormal(False)."
            )
        if isinstance(root, Reshape):
            (inner,) = root.operands
            answer = self._ask(inner, question, None if got is None else got.reshape(inner.shape), level)
            return Answer(*(part.reshape(root.shape) for part in answer))
        return self._climb(
            root, question, got, level, [self.patience.verdicts], MAYBE_INEXACT | MAYBE_OUTSIDE
        )

    def _climb(
        self, root: Ball, question: Question, got: Array | None, level: int, allowance: list[int], doubts: int
    ) -> Answer:
        answer = self._in_blocks(root, question, got, level)
        doubts &= _pending(_union(answer.flags))
        if not doubts or level + 1 == _LEVELS:
            return answer
        in_arb = level + 1 >= len(_COMPILED)
        small = _NOT_WORTH_CUTTING[in_arb]
        doubtful = answer.flags & doubts
        boxes: list[list[Array]] = [[]]
        if work(root) > small and 2 * np.count_nonzero(doubtful) <= root.size:
            boxes = list(_boxes(root, np.argwhere(doubtful), small))
        if in_arb:
            needed = sum(_box_work(root, box) for box in boxes)
            if needed > allowance[0] or (needed > self.patience.last_digits and doubts == MAYBE_INEXACT):
                return answer
            allowance[0] -= needed
        for box in boxes:
            truth, cut = self._within(root, box)
            place = np.ix_(*box) if box else ...
            finer = truth._climb(
                cut, question, None if got is None else got[place], level + 1, allowance, doubts
            )
            answer.values[place], answer.flags[place] = finer
        return answer

    def _within(self, root: Ball, box: list[Array]) -> tuple[Truth, Ball]:
        truth = self
        for axis, positions in enumerate(box):
            if len(positions) < root.shape[axis]:
                truth, root = truth._cut(root, axis, len(positions), positions)
        return truth, root

    def _cut(self, root: Ball, axis: int, extent: int, chosen: slice | Array) -> tuple[Truth, Ball]:
        cut = _region(root, axis, extent)
        pieces = cut.bind(self.plain.__getitem__, chosen)
        return Truth(self.plain | pieces, self.patience), cut.root

    def _in_blocks(self, root: Ball, question: Question, got: Array | None, level: int) -> Answer:
        split = self._split(root, question.arithmetic) if level < len(_COMPILED) else None
        if split is None:
            return self._evaluation(root, level, question.arithmetic).answer(root, question, got)
        axis, extent = split
        answer = Answer(np.empty(root.shape, question.value_dtype), np.empty(root.shape, np.uint8))
        for start in range(0, root.shape[axis], extent):
            chosen = slice(start, min(start + extent, root.shape[axis]))
            place = (*[slice(None)] * axis, chosen)
            truth, cut = self._cut(root, axis, chosen.stop - start, chosen)
            answer.values[place], answer.flags[place] = truth._in_blocks(
                cut, question, None if got is None else got[place], level
            )
        return answer

    @staticmethod
    def _split(root: Ball, arithmetic: Arithmetic) -> tuple[int, int] | None:
        """The first axis along which blocks need less memory and repeat little work, and their extent."""
        stored = planner(root, arithmetic.limited).stored_elements
        if stored <= _BLOCK_ELEMENTS:
            return None
        for axis, whole in enumerate(root.shape):
            if whole > 1:
                extent = -(-whole // -(-stored // _BLOCK_ELEMENTS))
                block = _region(root, axis, extent).root
                is_smaller = planner(block, arithmetic.limited).stored_elements < 0.75 * stored
                if is_smaller and work(block) * whole < 1.5 * work(root) * extent:
                    return axis, extent
        return None

    def _evaluation(self, root: Ball, level: int, arithmetic: Arithmetic) -> Evaluation:
        if (level, arithmetic) not in self._evaluations:
            if work(root) > _BLOCK_ELEMENTS:
                self._evaluations.clear()
            self._evaluations[level, arithmetic] = (
                CompiledEvaluation(_COMPILED[level], arithmetic, self.plain)
                if level < len(_COMPILED)
                else ExactEvaluation(PRECISIONS[level - len(_COMPILED)], arithmetic, self.plain)
            )
        return self._evaluations[level, arithmetic]


def _first_level(arithmetic: Arithmetic) -> int:
    """Float64 can judge only what is computed in something much narrower."""
    return 0 if arithmetic.steps and arithmetic.steps.precision <= FLOAT32.precision else 1
