"""Mark each element of an answer by how it stands to its budget."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from conformance import causes
from conformance.dumps.loading import Loaded
from conformance.dumps.patterns import Pattern, pattern_of
from conformance.fits import Fit
from conformance.graphs import graph_of
from conformance.references import rounding
from conformance.references.formats import FORMATS, Array, DType
from conformance.references.ladder import has_sums
from conformance.reports.dumps import Mark, Picture
from conformance.truths import Place
from conformance.verdicts import Verdict

_PIECE = 2**17  # elements, so that temporaries stay in the cache


def pictures_of(loaded: Loaded, verdict: Verdict) -> tuple[list[Picture], Place | None]:
    """One for each output that was compared, and the element to show. Its output comes first."""
    answer, fit = loaded.answer, loaded.answer.fit
    pictures = _pictures(loaded, None)
    place = verdict.place or fit.worst(rounding.OUTSIDE) or fit.worst()
    if (
        verdict.cause == causes.UNEXPLAINED.name
        and any(picture.bad and not picture.axes for picture in pictures.values())
        and any(map(has_sums, graph_of(answer.call).outputs))
    ):
        # A kernel that sums in a poor order is beyond the tight budget all over, which would hide its fault.
        in_any_order = answer.compare((), replace(answer.tight, any_order=True))
        if in_any_order.flags & rounding.OUTSIDE:
            pictures.clear()
            pictures, place = _pictures(loaded, in_any_order), in_any_order.worst(rounding.OUTSIDE)
    order = sorted(pictures, key=lambda position: not place or position != place.output)
    return [pictures[position] for position in order], place


def _pictures(loaded: Loaded, in_any_order: Fit | None) -> dict[int, Picture]:
    fit, pictures = loaded.answer.fit, {}
    for position, (dump, comparison) in enumerate(zip(loaded.outputs, fit.comparisons, strict=False)):
        if dump and comparison:
            ulps, flags, far = (
                np.asarray(comparison.ulps),
                np.asarray(comparison.flags),
                _far(dump.array.dtype),
            )
            marks, bad, pattern = None, 0, Pattern("")
            if comparison.union & (rounding.OUTSIDE | rounding.MAYBE_OUTSIDE | rounding.UNBOUNDED):
                last_word = in_any_order.each("flags")[position] if in_any_order else flags
                marks, bad = _marks(flags, np.asarray(last_word), ulps, dump.array)
                pattern = pattern_of(marks, bad) if bad else pattern
            pictures[position] = Picture(dump.name, ulps, marks, far, bad, *pattern)
    return pictures


def _far(dtype: DType) -> int:
    """The error, in ulps, at which half of the digits are lost."""
    return 2 ** (FORMATS[dtype].precision // 2) if dtype in FORMATS else 1


def _marks(tight: Array, last_word: Array, ulps: Array, got: Array) -> tuple[Array, int]:
    """With the number of elements that `last_word` flags as outside."""
    marks, bad = np.empty(got.shape, np.uint8), 0
    pieces = np.nditer(
        [tight, last_word, ulps, got, marks],
        ["external_loop", "buffered", "zerosize_ok"],
        [["readonly"]] * 4 + [["writeonly"]],  # type: ignore[arg-type]
        buffersize=_PIECE,
    )
    with pieces:
        for flags, final, errors, values, piece in pieces:
            fails = final & rounding.OUTSIDE != 0
            cases = {
                Mark.WITHIN: flags & (rounding.INEXACT | rounding.MAYBE_INEXACT) != 0,
                Mark.UNKNOWN: flags & (rounding.UNBOUNDED | rounding.MAYBE_OUTSIDE) != 0,
                Mark.ORDER: flags & rounding.OUTSIDE != 0,
            }
            if count := int(np.count_nonzero(fails)):
                bad += count
                cases[Mark.BEYOND] = fails
                cases[Mark.FAR] = fails & (errors > _far(got.dtype))
                cases[Mark.NOT_FINITE] = fails & ~np.isfinite(values)
            piece[...] = Mark.EXACT
            for mark, holds in cases.items():
                np.maximum(piece, holds.view(np.uint8) * np.uint8(mark), out=piece)
    return marks, bad
