"""Each element's own error and flags.

A verdict stops climbing in precision once the array as a whole is settled. A sweep counts elements, so
it climbs for every one that is in doubt.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from conformance.calls import Call
from conformance.graphs import Variants, graph_of
from conformance.references.arithmetic import Arithmetic
from conformance.references.ball import Ball, Input, where
from conformance.references.formats import FLOAT64, FORMATS, Array, DType
from conformance.references.ladder import Rung, is_narrow, ladder
from conformance.references.plain import PlainArrays
from conformance.references.questions import Answer, Question
from conformance.references.regions import region, work
from conformance.references.rounding import INEXACT, MAYBE_INEXACT, MAYBE_OUTSIDE, OUTSIDE, UNBOUNDED
from conformance.references.truth import Effort
from conformance.truths import Reference

DOUBTS = MAYBE_INEXACT | MAYBE_OUTSIDE
_FLOAT32, _FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)
_WORTH_FUSING = 2**18  # elements
_NEAR_POWER = 2.0**-40  # more than the radius of the lowest precision


class Bound(NamedTuple):
    """One output's graph, with its inputs."""

    root: Ball
    inputs: dict[Ball, Array]
    arithmetic: Arithmetic

    @classmethod
    def of(cls, call: Call, output: int, variants: Variants = ()) -> Bound:
        graph = graph_of(call, variants)
        inputs = dict(zip(graph.inputs, call.flat, strict=True))
        return cls(graph.outputs[output], inputs, Reference(call).tight())

    def rungs(self, question: Question, *, hasty: bool = False) -> Sequence[Rung]:
        return ladder(self.root, question, narrow=is_narrow(self.arithmetic), fuses=hasty)

    def answer(self, rung: Rung, question: Question, got: Array | None = None) -> Answer:
        fuses = self.root.size >= _WORTH_FUSING and not question.arithmetic.limited
        evaluation = rung.evaluation(question.arithmetic, PlainArrays(self.inputs), fuses=fuses)
        return evaluation.answer(self.root, question, got)

    def cut(self, chosen: Array) -> Bound:
        part, plain = region(self.root, 0, len(chosen)), PlainArrays(self.inputs)
        return self._replace(root=part.root, inputs=self.inputs | part.bind(plain.__getitem__, chosen))

    def roughly(self, question: Question) -> Array:
        """At the lowest careful precision, which is ample for a plot."""
        return self.answer(self.rungs(question)[0], question).values

    def values(self) -> Array:
        return self.roughly(Question("round", _FLOAT64, self.arithmetic))

    def budgets(self, arithmetic: Arithmetic | None = None) -> Array:
        return self.roughly(Question("budget", _FLOAT64, arithmetic or self.arithmetic))


def _padded(chosen: Array) -> Array:
    """To a power of two, so that a graph is cut to few lengths."""
    return np.resize(chosen, 1 << (len(chosen) - 1).bit_length())


def gaps(values: Array, dtype: DType) -> Array:
    """The spacing of the dtype at each value."""
    if (stored := FORMATS.get(dtype)) is None:
        return np.ones_like(values)
    return np.ldexp(stored.unit, np.frexp(np.maximum(np.abs(values), stored.smallest_normal))[1])


def is_open(flags: Array) -> Array:
    """Where there is no right answer, as for a gradient at a pole, and the result is not the definition's."""
    return (flags & (UNBOUNDED | OUTSIDE) == UNBOUNDED) & (flags & (INEXACT | MAYBE_INEXACT) != 0)


def counts_of(ulps: Array, flags: Array) -> Counter[str]:
    """By the fields of a `Sweep`."""
    is_closed = ~is_open(flags)
    counts: dict[str, int | np.integer] = {
        "count": flags.size,
        "correctly_rounded": flags.size - np.count_nonzero(flags & (INEXACT | MAYBE_INEXACT)),
        "undecided": np.count_nonzero((flags & MAYBE_INEXACT != 0) & is_closed),
        "no_right_answer": flags.size - np.count_nonzero(is_closed),
        "non_finite": np.count_nonzero((ulps == np.inf) & is_closed),
        "beyond_budget": np.count_nonzero(flags & OUTSIDE),
    }
    return Counter({name: int(count) for name, count in counts.items()})


class Measured(NamedTuple):
    ulps: Array
    flags: Array
    is_tiny: Array  # the true value is below the normal range, or is zero


class Meter:
    """`effort.verdicts` limits the steps in Arb for a whole sweep, and `last_digits` those for one array."""

    def __init__(self, effort: Effort) -> None:
        self.steps_left, self.last_digits = effort.verdicts, effort.last_digits

    def settle(self, bound: Bound, question: Question, got: Array | None, doubts: int = DOUBTS) -> Answer:
        first, *higher = bound.rungs(question)
        values, flags = bound.answer(first, question, got)
        for rung in higher:
            left = np.flatnonzero(flags & doubts)
            if rung.tier is None:
                left = self._affordable(left, flags, work(bound.root) / bound.root.size)
            if not left.size:
                break
            left = _padded(left)
            part = bound if len(left) >= bound.root.size and rung.tier else bound.cut(left)
            place = slice(None) if part is bound else left
            values[place], flags[place] = part.answer(rung, question, None if got is None else got[place])
        return Answer(values, flags)

    def _affordable(self, left: Array, flags: Array, steps_each: float) -> Array:
        if len(left) * steps_each > self.last_digits:
            left = left[flags[left] & MAYBE_OUTSIDE != 0]
        if len(left) * steps_each > self.steps_left:
            return left[:0]
        self.steps_left -= int(len(left) * steps_each)
        return left

    def measure(self, bound: Bound, got: Array) -> Measured:
        ulps, flags = self.settle(bound, Question("compare", got.dtype, bound.arithmetic), got)
        if (stored := FORMATS.get(got.dtype)) is None or not ulps.any():
            return Measured(ulps, flags, np.zeros(ulps.shape, bool))
        size = np.abs(bound.values())
        off = np.flatnonzero((flags & INEXACT != 0) & (ulps < np.inf) & (size > stored.smallest_normal))
        digits, exponents = np.frexp(size[off] * (1 + _NEAR_POWER))
        is_near = digits < 0.5 + 2 * _NEAR_POWER
        if (near := off[is_near]).size:
            sharp, doubts = self._beside_power(bound.cut(near), got[near], np.ldexp(0.5, exponents[is_near]))
            ulps[near] = np.where(doubts, ulps[near], sharp)
        return Measured(ulps, flags, size < stored.smallest_normal)

    def _beside_power(self, bound: Bound, got: Array, powers: Array) -> Answer:
        """Just below a power of two the spacing halves. A comparison, as a lower bound, leaves that out."""
        arrays = got.astype(np.float64), powers, gaps(powers, got.dtype)
        answer, power, gap = nodes = [Input(got.shape, (), _FLOAT64) for _ in arrays]
        ulps = abs(bound.root - answer) / gap * where(abs(bound.root) < power, 2, 1)
        bound = bound._replace(root=ulps, inputs=bound.inputs | dict(zip(nodes, arrays, strict=True)))
        return self.settle(bound, Question("round", _FLOAT32, Arithmetic(FLOAT64, FLOAT64)), None)
