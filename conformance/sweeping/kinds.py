"""Sort the elements that are beyond their budget into kinds that one explanation fits.

This only sorts. An `Inquiry`, with its reruns, names each kind from a few of its members.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from conformance.calls import Call
from conformance.diagnosis import Diagnosis, applicable, lenient
from conformance.errors import UsageError
from conformance.fits import Answer
from conformance.graphs import Variants, graph_of
from conformance.references.arithmetic import Arithmetic, loosest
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


Key = tuple[Sieve | None, int]  # what fits, if anything does, and the traits of the values


def _sieves(call: Call, got: Array) -> list[Sieve]:
    """The mildest first, and all that pass before any that fails."""
    answer = Answer(Reference(call), got)
    tight, narrow, diagnosis = answer.tight, lenient(answer), Diagnosis(answer)
    if call.dtype.itemsize == 1:
        narrow = replace(tight, steps=FORMATS[call.dtype], limits="range")
    formulas = [(), *((each,) for each in applicable(call) if not each.combines)]
    combined = (reading + formula for reading in diagnosis.readings for formula in formulas)
    every = [each for each in combined if _gives_alike(call, each)]
    honest = [each for each in every if Sieve(each, tight).passes]
    failing = [each for each in every if each not in honest]
    # Underflow has no sieve of its own, which would take from a library that flushes its least results.
    sieves = [
        *(Sieve(each, replace(tight, limits=limits)) for each in honest for limits in ("none", "overflow")),
        *(Sieve(each, loosest(tight), flushes) for flushes in (False, True) for each in honest),
        *(Sieve(each, narrow) for each in honest),
        *(Sieve(each, arithmetic) for arithmetic in (tight, narrow) for each in failing),
    ]
    return list(dict.fromkeys(sieves))[1:]


def _gives_alike(call: Call, variants: Variants) -> bool:
    try:
        return graph_of(call, variants).dtypes == graph_of(call).dtypes
    except (Refused, UsageError):
        return False


def _flushed(points: Points) -> Points:
    least = min(FORMATS[points.dtype].smallest_normal, FLOAT32.smallest_normal)
    return np.where(np.abs(points.astype(np.float64)) < least, points * points.dtype.type(0), points)


def sorted_into_kinds(
    function: Function, output: int, points: Points, got: Array, meter: Meter
) -> Iterator[tuple[Key, Array]]:
    """Each kind, and the positions of its members."""
    left, sizes = np.arange(got.size), np.abs(points.astype(np.float64))
    specials = [np.isfinite(got), *np.isfinite(sizes)]  # whose causes are seldom those of ordinary numbers
    for sieve in _sieves(function.call(points[:, :1]), got[:1]):
        chosen = _flushed(points[:, left]) if sieve.flushes_inputs else points[:, left]
        bound = Bound.of(function.call(chosen), output, sieve.variants)
        question = Question("compare", got.dtype, sieve.arithmetic)
        flags = meter.settle(bound, question, got[left], MAYBE_OUTSIDE).flags
        fits = flags & (OUTSIDE | MAYBE_OUTSIDE) == 0
        yield from _by_traits(sieve, left[fits], specials)
        if not (left := left[~fits]).size:
            return
    # What nothing fits is kept apart by size as well, since a rerun with moderate sizes may tell.
    limit = 2.0**ORDINARY_BINADES
    yield from _by_traits(None, left, [*specials, *(sizes < 1 / limit), *(sizes > limit)])


def _by_traits(sieve: Sieve | None, members: Array, traits: list[Array]) -> Iterator[tuple[Key, Array]]:
    codes = np.zeros(members.size, np.intp)
    for trait in traits:
        codes = 2 * codes + trait[members]
    for code in np.flatnonzero(np.bincount(codes)):
        yield (sieve, int(code)), members[codes == code]
