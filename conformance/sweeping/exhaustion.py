"""Judge every float32. Each element gets the cheapest treatment that is still certain.

1. A block with one result throughout is proved right as a whole, if it can be.
2. Any other block gets one pass. Elements that it shows to be within budget are only counted.
3. The rest, with each block's largest error, are gathered and measured in full.
"""

from __future__ import annotations

import numpy as np

from conformance.references.formats import FLOAT32, FORMATS, Array
from conformance.references.ladder import Rung
from conformance.references.questions import Answer, Question
from conformance.references.rounding import INEXACT, UNBOUNDED
from conformance.sweeping.measuring import DOUBTS, Bound, is_open
from conformance.sweeping.streaming import BLOCK
from conformance.sweeping.stretches import is_right_throughout
from conformance.sweeping.tallies import NOTHING, Tally

_PIECES = 64


class Exhaustion:
    def __init__(self, tally: Tally) -> None:
        self.tally = tally
        self._steps = np.arange(BLOCK, dtype=np.uint32)
        self._bits = np.empty(BLOCK, np.uint32)  # of the block in hand, which the graph is bound to
        self._bound = Bound.of(tally.function.call(self._bits.view(np.float32)[None]), tally.output)
        self._question = Question("compare", tally.function.dtypes[tally.output], self._bound.arithmetic)
        self._constant: list[tuple[int, Array]] = []
        self._gathered: list[tuple[Array, Array]] = []
        self._waiting = 0
        self._binade = -1
        self._rungs: list[Rung] = []

    def add(self, start: int, got: Array) -> None:
        if got.size == 1:
            self._constant.append((start, got.copy()))
        else:
            self._screen(start, got)

    def finish(self) -> None:
        if self._constant:
            self._settle_constant()
        if self._waiting:
            self._measure()

    def _settle_constant(self) -> None:
        tally = self.tally
        starts = np.array([start for start, _ in self._constant], np.uint32)
        got = np.concatenate([value for _, value in self._constant])
        first, last = starts.view(np.float32), (starts + np.uint32(BLOCK - 1)).view(np.float32)
        is_right = is_right_throughout(tally, first, last, got)
        # A ball over a whole block is too wide where the function is steep.
        for rest in np.array_split(np.flatnonzero(~is_right), len(got) * _PIECES // BLOCK + 1):
            if rest.size:
                lows = (starts[rest, None] + self._steps[:: BLOCK // _PIECES]).ravel()
                ends = lows.view(np.float32), (lows + np.uint32(BLOCK // _PIECES - 1)).view(np.float32)
                pieces = is_right_throughout(tally, *ends, np.repeat(got[rest], _PIECES))
                is_right[rest] = pieces.reshape(-1, _PIECES).all(1)
        if proved := int(np.count_nonzero(is_right)):
            tally.counts.update(count=proved * (BLOCK - 2), correctly_rounded=proved * (BLOCK - 2))
            tally.add(np.concatenate([first[is_right], last[is_right]])[None], np.tile(got[is_right], 2))
        for at in np.flatnonzero(~is_right):
            self._screen(int(starts[at]), np.full(BLOCK, got[at]))

    def _glance(self, start: int, got: Array) -> Answer:
        """At the lowest precision that settles most of the block. That seldom changes within a binade."""
        if (binade := start >> (FLOAT32.precision - 1)) != self._binade:
            self._binade = binade
            self._rungs = [rung for rung in self._bound.rungs(self._question, hasty=True) if rung.tier]
        while True:
            answer = self._bound.answer(self._rungs[0], self._question, got)
            if len(self._rungs) == 1 or np.count_nonzero(answer.flags & DOUBTS) <= BLOCK // 8:
                return answer
            del self._rungs[0]

    def _screen(self, start: int, got: Array) -> None:
        np.add(self._steps, np.uint32(start), out=self._bits)
        ulps, flags = self._glance(start, got)
        kept = np.flatnonzero(flags & (self.tally.faults | DOUBTS) != 0)
        flags[kept], ulps[kept] = 0, NOTHING
        if (flags & UNBOUNDED).max():
            ulps[is_open(flags)] = NOTHING
        worst = int(ulps.argmax())
        if ulps[worst] == np.inf or self._hides_normal(got, worst):
            kept = np.arange(BLOCK)
        elif ulps[worst] > NOTHING:
            kept = np.append(kept, worst)
        flags[kept] = 0
        plain = BLOCK - len(kept)
        self.tally.counts.update(
            count=plain,
            correctly_rounded=plain - int(np.count_nonzero(flags & INEXACT)),
            no_right_answer=int(np.count_nonzero(flags & (UNBOUNDED | INEXACT) == UNBOUNDED | INEXACT)),
        )
        self._gathered.append((self._bits[kept], got[kept]))
        self._waiting += len(kept)
        if self._waiting >= BLOCK:
            self._measure()

    def _hides_normal(self, got: Array, worst: int) -> bool:
        """Whether the largest error is a subnormal result's, in a block that has normal results too."""
        if (stored := FORMATS.get(got.dtype)) is None or not abs(got[worst]) <= stored.smallest_normal:
            return False
        return bool(np.abs(got).max() > stored.smallest_normal)

    def _measure(self) -> None:
        bits, got = map(np.concatenate, zip(*self._gathered, strict=True))
        self._gathered, self._waiting = [], 0
        self.tally.add(bits.view(np.float32)[None], got)
