"""Answer questions about a graph, climbing in precision only for the elements that need it."""

from __future__ import annotations

import math
from functools import cache, partial
from typing import Any, NamedTuple, cast

import numpy as np

from conformance.references.arithmetic import Arithmetic
from conformance.references.ball import Ball, Reshape
from conformance.references.blocks import (
    ANSWER_BYTES,
    BLOCK_ELEMENTS,
    Box,
    block_split,
    box_at,
    box_work,
    boxes_around,
    saves_memory,
    scattered_points,
)
from conformance.references.cpu.host import HOST
from conformance.references.devices import Device
from conformance.references.evaluation import CompiledEvaluation
from conformance.references.formats import FLOAT64, Array, DType
from conformance.references.gpu.arrays import Postponed
from conformance.references.gpu.card import Card
from conformance.references.ladder import Rung, has_sums, is_bulk, is_narrow, ladder, needs_fusing, next_rungs
from conformance.references.plain import PlainArrays, device_of
from conformance.references.questions import Answer, Evaluation, Question
from conformance.references.regions import picking, region, work
from conformance.references.rounding import INEXACT, MAYBE_INEXACT, MAYBE_OUTSIDE, OUTSIDE
from conformance.references.tiers import COMPENSATED_TIER

_SUBNORMAL = math.ulp(0.0)


class Undecided(ArithmeticError):
    """The reference could not decide within its limits."""


class Effort(NamedTuple):
    """How many scalar steps in Arb one question may take, beyond which elements stay undecided."""

    verdicts: int = 2**21
    last_digits: int = 2**21  # where no pass or failure hinges on them
    compiles: bool = True  # a large graph may get kernels of its own
    settles_all: bool = False  # go on after a failure, to find every element that fails


class Comparison(NamedTuple):
    ulps: Array
    flags: Array
    union: int


class _Climb:
    """One question on its way up."""

    def __init__(self, question: Question, effort: Effort) -> None:
        self.question, self.effort, self.steps_left = question, effort, effort.verdicts
        self.doubts = MAYBE_INEXACT | MAYBE_OUTSIDE  # the flags that could still change the answer

    def note(self, union: int) -> int:
        """Take in some elements' flags, and return those that must still be settled."""
        if union & INEXACT:
            self.doubts &= 0 if union & OUTSIDE and not self.effort.settles_all else MAYBE_OUTSIDE
        return union & self.doubts

    def can_afford(self, steps: int, doubts: int) -> bool:
        if steps > self.steps_left or (doubts == MAYBE_INEXACT and steps > self.effort.last_digits):
            return False
        self.steps_left -= steps
        return True


def _union(flags: Array) -> int:
    return device_of(flags).union(flags)


def is_settled(union: int) -> bool:
    """Whether no more precision could change what these flags say."""
    return bool(union & OUTSIDE) or not union & (
        MAYBE_OUTSIDE if union & INEXACT else MAYBE_OUTSIDE | MAYBE_INEXACT
    )


def flushes_subnormals() -> bool:
    return _SUBNORMAL + _SUBNORMAL == 0


def _require_subnormals() -> None:
    if flushes_subnormals():
        raise Undecided(
            "This thread flushes subnormal numbers to zero, so the reference would be wrong. "
            "Turn that off first, for example with torch.set_flush_denormal(False)."
        )


def _at(array: Array, index: tuple[Array | int, ...]) -> Array:
    """A card's arrays take several indices as a box, not as points."""
    if device_of(array).is_host:
        return array[index]
    return np.asarray(array.reshape((array.size,))[np.ravel_multi_index(index, array.shape)])


def _with(array: Array, points: tuple[Array, ...], values: Array) -> Array:
    if device_of(array).is_host:
        array[points] = values
        return array
    flat = array.reshape((array.size,))
    flat[np.ravel_multi_index(points, array.shape)] = values
    return flat.reshape(array.shape)


class Truth:
    """The graphs over one set of input arrays. What one question computed, the next one reuses."""

    def __init__(
        self, inputs: dict[Ball, Array], effort: Effort | None = None, device: Device = HOST
    ) -> None:
        self.effort, self.device = effort or Effort(), device
        self.plain = PlainArrays(inputs, device)
        self._evaluations: dict[tuple[Rung, Arithmetic], Evaluation] = {}

    def rounded(self, root: Ball, dtype: DType, *, narrow: bool = False) -> Array:
        """The correctly rounded result. `narrow` says that float64 is likely to be enough."""
        # Whether a sum comes out exact hangs on its order, and the sign of a zero must not.
        question = Question("round", dtype, Arithmetic(FLOAT64, FLOAT64, unsigned_zero=has_sums(root)))
        values, flags = self._ask(root, question, None, narrow)
        if _union(flags):
            raise Undecided(
                f"Rounding the result needs more than {self.effort.last_digits:,} steps beyond "
                "double-double. Pass the input in smaller pieces."
            )
        return values if values.dtype == dtype else values.astype(dtype)

    def compare(self, root: Ball, got: Array, arithmetic: Arithmetic) -> Comparison:
        question = Question("compare", got.dtype, arithmetic)
        answer = partial(self._ask, root, question, got, is_narrow(arithmetic))
        if isinstance(card := self.device, Card) and (summary := self._summary(card, root, question, got)):
            once, (largest, union) = cache(answer), summary
            ulps: Any = Postponed(card, lambda: once().values, largest)
            return Comparison(ulps, cast(Any, Postponed(card, lambda: once().flags)), union)
        values, flags = answer()
        return Comparison(values, flags, _union(flags))

    def _summary(self, card: Card, root: Ball, question: Question, got: Array) -> tuple[float, int] | None:
        """The largest error and the union of a large comparison, if one block and one tier settle them."""
        while isinstance(root, Reshape):
            (root,) = root.operands
        if not self._fuses(root, question) or block_split(root, question.arithmetic.limited, card):
            return None
        _require_subnormals()
        rung = ladder(root, question, narrow=is_narrow(question.arithmetic), fuses=True)[0]
        evaluation = self._evaluation(root, question, rung, fuses=True)
        assert isinstance(evaluation, CompiledEvaluation)
        largest, union = card.summary(evaluation.gatherer(root, question, got.reshape(root.shape)))
        return (largest, union) if is_settled(union) else None

    def glance(self, root: Ball, got: Array, arithmetic: Arithmetic) -> Answer:
        """Like `compare`, but at the lowest precision only."""
        return self._ask(
            root, Question("compare", got.dtype, arithmetic), got, is_narrow(arithmetic), climbs=False
        )

    def estimate(self, root: Ball, question: Question) -> Array:
        """At the lowest precision only, which has many more digits than the arrays."""
        return self._ask(root, question, None, is_narrow(question.arithmetic), climbs=False).values

    def at(self, root: Ball, element: tuple[int, ...], question: Question) -> Array | None:
        """The answer for one element, or None if it is undecided."""
        values, flags = self._ask_within(*box_at(root, element, 1), question, None)
        return None if _union(flags) else np.asarray(values).reshape(())

    def fails_near(
        self, root: Ball, element: tuple[int, ...], got: Array, side: int, arithmetic: Arithmetic
    ) -> bool:
        """A look at the neighbourhood of one element. False too if that would not be cheap."""
        root, box = box_at(root, element, side)
        if not saves_memory(root, box):
            return False
        window: Any = (*(slice(each[0], each[-1] + 1) for each in box), ...)
        question = Question("compare", got.dtype, arithmetic)
        return bool(
            _union(self._ask_within(root, box, question, got.reshape(root.shape)[window]).flags) & OUTSIDE
        )

    def _ask_within(self, root: Ball, box: Box, question: Question, got: Array | None) -> Answer:
        truth, cut = self._within(root, box)
        truth = Truth(
            truth.plain, Effort(self.effort.verdicts, self.effort.verdicts, compiles=False), self.device
        )
        return truth._ask(cut, question, got, is_narrow(question.arithmetic))

    def _ask(
        self, root: Ball, question: Question, got: Array | None, narrow: bool, climbs: bool = True
    ) -> Answer:
        _require_subnormals()
        if isinstance(root, Reshape):
            (inner,) = root.operands
            answer = self._ask(
                inner, question, None if got is None else got.reshape(inner.shape), narrow, climbs
            )
            return Answer(*(part.reshape(root.shape) for part in answer))
        rungs = ladder(root, question, narrow=narrow, fuses=self._fuses(root, question))
        return self._climb(root, _Climb(question, self.effort), got, rungs if climbs else rungs[:1])

    def _fuses(self, root: Ball, question: Question) -> bool:
        return self.effort.compiles and is_bulk(root, question.arithmetic)

    def _climb(self, root: Ball, climb: _Climb, got: Array | None, rungs: tuple[Rung, ...]) -> Answer:
        fuses = self._fuses(root, climb.question)
        if rungs[0].tier is COMPENSATED_TIER and not fuses:  # a small part has no long sums to speed up
            rungs = rungs[1:]
        answer = self._in_blocks(root, climb.question, got, rungs[0], fuses)
        doubts = climb.note(_union(answer.flags))
        if not doubts or len(rungs) == 1:
            return answer
        rungs = next_rungs(rungs, doubts)
        in_arb = rungs[0].tier is None
        may_pick = in_arb or self.device.is_host
        if may_pick and (points := scattered_points(root, answer.flags, doubts, in_arb=in_arb)):
            picked = picking(root, len(points[0]))
            if not in_arb or climb.can_afford(work(picked.root), doubts):
                pieces = picked.bind(lambda source, index: _at(self.plain[source], index), points)
                truth = Truth(self.plain | pieces, self.effort, self.device)
                found = truth._climb(picked.root, climb, None if got is None else _at(got, points), rungs)
                return Answer(*(_with(old, points, new) for old, new in zip(answer, found, strict=True)))
            return answer
        boxes = boxes_around(root, answer.flags, doubts, in_arb=in_arb)
        if in_arb and not climb.can_afford(sum(box_work(root, box) for box in boxes or [[]]), doubts):
            return answer
        if not boxes:
            del answer
            return self._climb(root, climb, got, rungs)
        for box in boxes:
            truth, cut = self._within(root, box)
            place = np.ix_(*box)
            answer.values[place], answer.flags[place] = truth._climb(
                cut, climb, None if got is None else got[place], rungs
            )
        return answer

    def _within(self, root: Ball, box: Box) -> tuple[Truth, Ball]:
        truth = self
        for axis, positions in enumerate(box):
            if len(positions) < root.shape[axis]:
                truth, root = truth._cut(root, axis, len(positions), positions)
        return truth, root

    def _cut(self, root: Ball, axis: int, extent: int, chosen: slice | Array) -> tuple[Truth, Ball]:
        cut = region(root, axis, extent)
        pieces = cut.bind(self.plain.__getitem__, chosen)
        return Truth(self.plain | pieces, self.effort, self.device), cut.root

    def _evaluation(self, root: Ball, question: Question, rung: Rung, *, fuses: bool) -> Evaluation:
        key = rung, question.arithmetic
        if key not in self._evaluations:
            if work(root) > BLOCK_ELEMENTS:
                self._evaluations.clear()
            self._evaluations[key] = rung.evaluation(question.arithmetic, self.plain, fuses=fuses)
        return self._evaluations[key]

    def _in_blocks(
        self, root: Ball, question: Question, got: Array | None, rung: Rung, fuses: bool
    ) -> Answer:
        split = rung.tier and block_split(root, question.arithmetic.limited, self.device)
        fuses = fuses or (not self.device.is_host and needs_fusing(root))
        if not split:
            return self._evaluation(root, question, rung, fuses=fuses).answer(root, question, got)
        axis, extent = split
        # What a card has no room for is gathered on the host.
        home = self.device if self.device.has_room(root.size * ANSWER_BYTES) else HOST
        answer = Answer(
            home.empty(root.shape, question.value_dtype(self.device)),
            home.empty(root.shape, np.dtype(np.uint8)),
        )
        for start in range(0, root.shape[axis], extent):
            chosen = slice(start, min(start + extent, root.shape[axis]))
            place = (*[slice(None)] * axis, chosen)
            truth, cut = self._cut(root, axis, chosen.stop - start, chosen)
            block = truth._in_blocks(cut, question, None if got is None else got[place], rung, fuses)
            answer.values[place], answer.flags[place] = block
        return answer
