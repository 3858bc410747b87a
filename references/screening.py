"""A first comparison of small arrays that can be repeated with almost no Python.

The passes of an evaluation are recorded once, over arrays that stay where they are.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from conformance.references.arithmetic import Arithmetic
from conformance.references.ball import Ball, Reshape
from conformance.references.cpu import jobs
from conformance.references.cpu.host import summary
from conformance.references.devices import Job
from conformance.references.evaluation import CompiledEvaluation
from conformance.references.formats import Array
from conformance.references.ladder import is_bulk, is_narrow, ladder, largest
from conformance.references.plain import PlainArrays
from conformance.references.questions import Question
from conformance.references.stages import planner
from conformance.references.tiers import Tier

_WORTH_FUSING = 2**10  # elements; lower than for a single comparison, since a screen is made to be repeated
_MOST_STORED = 2**19

Steps = list[Callable[[], object]]


class _RecordedArrays(PlainArrays):
    def __init__(self, inputs: dict[Ball, Array], steps: Steps) -> None:
        super().__init__(inputs)
        self.steps = steps

    def __missing__(self, node: Ball) -> Array:
        array = super().__missing__(node)
        if array.size and node.operands and not np.may_share_memory(array, self[node.operands[0]]):
            self.steps.append(self.renewal(node))
        return array


class _Recording(CompiledEvaluation):
    def __init__(self, tier: Tier, arithmetic: Arithmetic, plain: _RecordedArrays, *, fuses: bool) -> None:
        super().__init__(tier, arithmetic, plain, fuses=fuses)
        self.steps = plain.steps

    def do(self, step: Callable[[], object]) -> None:
        self.steps.append(step)

    def launch(self, job: Job, settings: Array, addresses: Sequence[int]) -> None:
        assert isinstance(job, jobs.Job)
        self.steps.append(job.bound(settings, addresses))


def suits_screen(root: Ball, arithmetic: Arithmetic) -> bool:
    is_large = is_bulk(root, arithmetic) or planner(root, arithmetic.limited).stored_elements > _MOST_STORED
    return not is_large


class Screen:
    """Holds each answer against its root, at the lowest precision, as the arrays stand when it is run.

    The answers are in C order. A screen must not run on two threads at once.
    """

    def __init__(
        self, inputs: dict[Ball, Array], answers: Sequence[tuple[Ball, Array]], arithmetic: Arithmetic
    ) -> None:
        self.steps: Steps = []
        self.plain = _RecordedArrays(inputs, self.steps)
        self.recordings: dict[tuple[Tier, bool], _Recording] = {}  # they own the memory that the steps use
        self.answers = answers
        self.summaries = [self._record(root, got, arithmetic) for root, got in answers]

    def _record(self, root: Ball, got: Array, arithmetic: Arithmetic) -> Callable[[], tuple[float, int]]:
        while isinstance(root, Reshape):
            (root,) = root.operands
        question, narrow = Question("compare", got.dtype, arithmetic), is_narrow(arithmetic)
        fuses = narrow and not arithmetic.limited and largest(root) >= _WORTH_FUSING
        tier = ladder(root, question, narrow=narrow, fuses=fuses)[0].tier
        assert tier and got.flags.c_contiguous
        if (tier, fuses) not in self.recordings:
            self.recordings[tier, fuses] = _Recording(tier, arithmetic, self.plain, fuses=fuses)
        ulps, flags = self.recordings[tier, fuses].answer(root, question, got.reshape(root.shape))
        flat = [each.ravel("K") for each in (ulps, flags)]
        assert not ulps.size or all(map(np.may_share_memory, flat, (ulps, flags)))
        return partial(summary, *flat)

    @property
    def nbytes(self) -> int:
        """Roughly, of the memory that it keeps."""
        buffers = (
            each.array for recording in self.recordings.values() for each in recording.buffers.values()
        )
        return 2 * sum(array.nbytes for array in (*self.plain.values(), *buffers))

    def run(self) -> tuple[float, int]:
        """The largest error in ulps, and the union of the flags."""
        for step in self.steps:
            step()
        worst, union = 0.0, 0
        for summarise in self.summaries:
            ulps, flags = summarise()
            worst, union = ulps if ulps > worst else worst, union | flags
        return worst, union
