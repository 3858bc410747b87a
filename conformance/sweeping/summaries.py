"""From the tallies of an elementwise sweep to its rows and findings."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from conformance import causes
from conformance.cases import Sample
from conformance.causes import Cause
from conformance.descriptions import number, output_names
from conformance.diagnosis import Diagnosis
from conformance.inquiry import EXCUSED, Assessment, Inquiry
from conformance.references.formats import FORMATS, Array
from conformance.references.truth import Undecided
from conformance.reports.plots import Axis
from conformance.reports.sweeps import COUNTS, Curve, Share, Spot, Sweep, plain
from conformance.reruns import passes_in_float32
from conformance.sweeping.functions import Function, Points
from conformance.sweeping.kinds import Sieve
from conformance.sweeping.measuring import Bound, gaps
from conformance.sweeping.points import ORDINARY_BINADES
from conformance.sweeping.surveys import Survey, coverage_of, gravest
from conformance.sweeping.tallies import NOTHING, Kind, Peak, Tally
from conformance.trials import Subject, Trial
from conformance.truths import Reference

_COPIES = 64  # of a point in a rerun, so that it takes the vector path, as it did in the sweep
_MOST_POINTS = 256  # of a curve
_EIGHT_BITS = Cause(
    "8-bit-intermediates",
    "lossy",
    "Each step is rounded to the 8-bit format.",
    "Convert to float32, and round once at the end.",
)
_IN_FLOAT32 = "The budget of that arithmetic holds the result, and the same values pass in float32."
_NOT_REPEATED = Cause(
    "not-repeated", "undecided", "These results were off in the sweep, but not in a rerun on a short array."
)


def _rerun(function: Function, subject: Subject, points: Points) -> Trial:
    sizes = np.abs(points.astype(np.float64))
    is_ordinary = np.all((sizes >= 2.0**-ORDINARY_BINADES) & (sizes <= 2.0**ORDINARY_BINADES))
    call = function.call(np.repeat(points, _COPIES // points.shape[1], axis=1))
    return subject.trial(Sample(call, ordinariness=1.0 if is_ordinary else 0.5))


def _bystanders(function: Function, subject: Subject) -> Iterator[Trial]:
    """Ordinary calls, which can speak against an explanation that fits by accident."""
    random = np.random.default_rng(0)
    for low, high in ((0.1, 0.9), (-0.9, -0.1), (1.1, 2.0), (1e-4, 1e-3), (8.0, 16.0)):
        values = random.uniform(low, high, (len(function.swept), _COPIES))
        yield _rerun(function, subject, values.astype(function.dtype))


def _assess(inquiry: Inquiry, trial: Trial, sieve: Sieve | None) -> Assessment:
    """An inquiry knows of steps in 16 bits, but takes the 8-bit formats for storage alone."""
    is_eight_bits = trial.sample.call.dtype.itemsize == 1
    if is_eight_bits and sieve and sieve.passes and not trial.answer.fit.passed:
        if excuse := Diagnosis(trial.answer).excuse():
            return Assessment(excuse.cause.grade, trial, cause=excuse.cause, evidence=EXCUSED)
        if passes_in_float32(inquiry.subject, trial, ()):
            return Assessment(_EIGHT_BITS.grade, trial, cause=_EIGHT_BITS, evidence=_IN_FLOAT32)
    return inquiry.assess(trial)


def summarise(tallies: Sequence[Tally], subject: Subject, method: str, survey: Survey) -> None:
    function = tallies[0].function
    kinds = [
        (tally, sieve, kind, [_rerun(function, subject, point) for point in kind.members])
        for tally in tallies
        for (sieve, _), kind in (*tally.kinds.items(), ((None, 0), tally.zero_signs))
        if kind.seen
    ]
    bystanders = list(_bystanders(function, subject))
    inquiry = Inquiry(
        subject, [*(trial for *_, trials in kinds for trial in trials), *bystanders * bool(kinds)]
    )
    named: dict[Tally, dict[Cause, list[Kind]]] = defaultdict(lambda: defaultdict(list))
    shown: list[tuple[Assessment, int]] = []
    for tally, sieve, kind, trials in kinds:
        found = [each for trial in trials if (each := _assess(inquiry, trial, sieve)).cause]
        cause = (found and gravest(found).cause) or _NOT_REPEATED
        named[tally][cause].append(kind)
        alike = [each for each in found if each.cause == cause]
        shown += [(each, 0 if at else kind.seen) for at, each in enumerate(alike)]

    first = bystanders[0]
    rows = [
        _row(tally, subject, name, method, named[tally], composed=first.outcome.composed)
        for tally, name in zip(tallies, output_names(first.answer), strict=True)
    ]
    grades: Counter[str] = Counter()
    for row, tally in zip(rows, tallies, strict=True):
        grades["exact"] += row.correctly_rounded - tally.zero_signs.count
        grades["accurate"] += row.count - row.correctly_rounded - row.beyond_budget - tally.unjudged
        for share in row.causes:
            grades[share.grade] += share.count
    inconclusive = sum(row.no_right_answer for row in rows)
    coverage = coverage_of(
        subject, first.sample.call, grades, inconclusive=inconclusive, composed=first.outcome.composed
    )
    survey.sweeps += rows
    survey.report(inquiry, coverage, shown)


def _row(
    tally: Tally, subject: Subject, name: str, method: str, named: dict[Cause, list[Kind]], *, composed: bool
) -> Sweep:
    function = tally.function
    shares = []
    for cause, kinds in named.items():
        worst = max((kind.worst for kind in kinds), key=lambda peak: peak.score)
        example = worst if worst.point is not None else kinds[0].most_ordinary
        spot = _spot(tally, example, ulps=None if worst.point is None else worst.score)
        shares.append(Share(cause.grade, cause.name, cause.explanation, sum(k.count for k in kinds), spot))
    if tally.unjudged:
        cause = causes.UNDECIDED
        shares.append(Share(cause.grade, cause.name, cause.explanation, tally.unjudged, None))
    return Sweep(
        operator=function.template.operator.name,
        target=subject.name,
        dtype=function.dtype.name,
        gradient=function.gradient,
        output=name,
        composed=composed,
        method=method,
        **{name: tally.counts[name] for name in COUNTS},
        max_ulps=None if tally.worst.point is None else tally.worst.score,
        worst=_spot(tally, tally.worst, tally.worst.score),
        worst_normal=_spot(tally, tally.worst_normal, tally.worst_normal.score),
        causes=sorted(shares, key=lambda share: -share.count),
        curves=list(_curves(tally)),
    )


def _spot(tally: Tally, peak: Peak, ulps: float | None) -> Spot | None:
    if peak.point is None or peak.got is None:
        return None
    function, dtype = tally.function, peak.got.dtype
    graph, truth = Reference(function.call(peak.point)).truth()
    try:
        true = number(truth.rounded(graph.outputs[tally.output], dtype)[0], dtype)
    except Undecided:
        true = "undecided"
    inputs = {name: number(x[0], x.dtype) for name, x in zip(function.swept, peak.point, strict=True)}
    return Spot(ulps, inputs, number(peak.got[0], dtype), true)


def _curves(tally: Tally) -> Iterator[Curve]:
    function, stored = tally.function, FORMATS[tally.function.dtype]
    ranges = [("", stored.smallest_normal, stored.largest)]
    if stored.max_exponent > 2 * ORDINARY_BINADES:  # then the ordinary sizes would be a sliver
        ranges.append((", ordinary sizes", 2.0**-4, 2.0**ORDINARY_BINADES))
    for name, profile in zip(function.swept, tally.profiles, strict=True):
        x = profile.values.astype(np.float64)
        for suffix, linear_below, largest in ranges:
            kept = np.flatnonzero((profile.ulps > NOTHING) & (np.abs(x) <= largest))
            if not kept.size:
                continue
            chosen = _highest(kept[np.argsort(x[kept])], x, profile.ulps, linear_below)
            budget = _budget(tally, profile.values[chosen][None]) if len(function.swept) == 1 else np.empty(0)
            yield Curve(
                f"Against {name}{suffix}",
                name,
                linear_below,
                x[chosen].tolist(),
                plain(profile.ulps[chosen]),
                plain(budget),
            )


def _highest(order: Array, x: Array, ulps: Array, linear_below: float) -> Array:
    """Of the buckets that share a column of the plot, the one with the largest error."""
    axis = Axis(scale="symlog", linear_below=linear_below).spanning(x[order])
    columns = np.floor(axis.place(x[order]) / 100 * _MOST_POINTS)
    groups = np.split(order, np.flatnonzero(np.diff(columns)) + 1)
    return np.array([group[ulps[group].argmax()] for group in groups])


def _budget(tally: Tally, points: Points) -> Array:
    """In ulps, with the half that the final store may take."""
    bound, dtype = Bound.of(tally.function.call(points), tally.output), tally.function.dtypes[tally.output]
    true = bound.values()
    return np.where(np.isfinite(true.astype(dtype)), bound.budgets() / gaps(true, dtype) + 0.5, np.nan)
