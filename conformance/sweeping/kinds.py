"""Sort the elements that are beyond their budget into kinds that one explanation fits.

This only sorts. An `Inquiry`, with its reruns, names each kind from a few of its members.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from conformance.calls import Call
from conformance.diagnosis import applicable, lenient, loosest
from conformance.errors import UsageError
from conformance.fits import Answer
from conformance.graphs import Variants, graph_of
from conformance.references.arithmetic import Arithmetic
from conformance.references.ball import Refused
from conformance.references.formats import FLOAT32, FORMATS, Array
from conformance.references.questions import Question
from conformance.references.rounding import MAYBE_OUTSIDE, OUTSIDE
from conformance.reports.model import PASSING
from conformance.sweeping.functions import Function, Points
from conformance.sweeping.measuring import Bound, Meter
from conformance.sweeping.points import ORDINARY_BINADES
from conformance.truths import Reference


class Sieve(NamedTuple):
    variants: Variants
    arithmetic: Arithmetic
    flushes_inputs: bool = False

    @property
    def passes(self) -> bool:
        return all(variant.cause.grade in PASSING for variant in self.variants)


def _sieves(call: Call, got: Array) -> list[Sieve]:
    """The mildest first, and all that pass before any that fails."""
    answer = Answer(Reference(call), got)
    tight, dtypes = answer.tight, graph_of(call).dtypes
    variants = []
    for variant in applicable(call):
        try:
            variants += [(variant,)] * (graph_of(call, (variant,)).dtypes == dtypes)
        except (Refused, UsageError):
            continue
    customary = [each for each in variants if each[0].cause.grade in PASSING]
    failing = [each for each in variants if each not in customary]
    in_range = [tight, replace(tight, limits="overflow"), replace(tight, limits="range")]
    narrow = lenient(answer)
    if call.dtype.itemsize == 1:
        narrow = replace(tight, steps=FORMATS[call.dtype], limits="range")
    sieves = [
        *(Sieve(each, arithmetic) for each in [(), *customary] for arithmetic in in_range),
        *(Sieve(each, loosest(tight), flushes) for flushes in (False, True) for each in [(), *customary]),
        *(Sieve(each, narrow) for each in [(), *customary]),
        *(Sieve(each, arithmetic) for arithmetic in (tight, narrow) for each in failing),
    ]
    return list(dict.fromkeys(sieves))[1:]


def _flushed(points: Points) -> Points:
    least = min(FORMATS[points.dtype].smallest_normal, FLOAT32.smallest_normal)
    return np.where(np.abs(points.astype(np.float64)) < least, points * points.dtype.type(0), points)


def sorted_into_kinds(
    function: Function, output: int, points: Points, got: Array, meter: Meter
) -> Iterator[tuple[Sieve | int, Array]]:
    """Each kind, and the positions of its members."""
    left = np.arange(got.size)
    for sieve in _sieves(function.call(points[:, :1]), got[:1]):
        chosen = _flushed(points[:, left]) if sieve.flushes_inputs else points[:, left]
        bound = Bound.of(function.call(chosen), output, sieve.variants)
        question = Question("compare", got.dtype, sieve.arithmetic)
        flags = meter.settle(bound, question, got[left], MAYBE_OUTSIDE).flags
        fits = flags & (OUTSIDE | MAYBE_OUTSIDE) == 0
        if fits.any():
            yield sieve, left[fits]
        if not (left := left[~fits]).size:
            return
    # What nothing fits is kept apart by what a rerun would try: special values, and extreme sizes.
    sizes, limit = np.abs(points[:, left].astype(np.float64)), 2.0**ORDINARY_BINADES
    traits = [np.isfinite(got[left]), *np.isfinite(sizes), *(sizes < 1 / limit), *(sizes > limit)]
    codes = sum(trait.astype(np.int64) << position for position, trait in enumerate(traits))
    for code in np.unique(codes):
        yield int(code), left[codes == code]
