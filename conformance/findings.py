"""From the assessments that share a cause to one finding: its witness and reproducer."""

from __future__ import annotations

import re
import zlib
from collections.abc import Sequence

from conformance import witnesses
from conformance.calls import leaves
from conformance.cases import Sample
from conformance.descriptions import Difference, array_text, difference, kinds_text, number
from conformance.diagnosis import lenient
from conformance.fits import Answer
from conformance.inquiry import Assessment, Inquiry
from conformance.ranking import harm, reach
from conformance.references.ball import Refused
from conformance.references.rounding import OUTSIDE
from conformance.references.truth import Undecided
from conformance.reports.model import PASSING, Coverage, Finding, Trend, Witness
from conformance.reproducers import reproducer
from conformance.shrinking import shrink
from conformance.trials import Subject, Trial
from conformance.truths import Place

_READABLE = 256  # elements


def _bulk(sample: Sample) -> float:
    """About how many values a reproducer would have to spell out."""
    if sample.call.size <= _READABLE:
        return sample.call.size + 1
    heads = [(array.size, array.flat[:1024].tobytes()) for array in sample.call.flat if array.size]
    return _READABLE + sum(size * len(zlib.compress(head)) / len(head) for size, head in heads)


def place_of(assessment: Assessment) -> Place | None:
    if assessment.blemish or assessment.trial.outcome.status != "returned":
        return assessment.blemish and assessment.blemish.place
    answer = assessment.trial.answer
    # The largest error of a failing call may be one that rounding excuses.
    beyond = assessment.grade not in PASSING and answer.compare((), lenient(answer)).worst(OUTSIDE)
    return beyond or answer.fit.worst(OUTSIDE)


def shrunk(inquiry: Inquiry, assessments: Sequence[Assessment], earlier: Sample | None = None) -> Assessment:
    """A small and harmful one, made smaller while it keeps its cause and most of its size.

    `earlier` is the witness of the same cause on another target, which spares a library its compilations.
    """
    assessments = [each for each in assessments if not each.tentative] or assessments
    # Ten times the values to write down cost as much as a fifth of the harm.
    best = max(assessments, key=lambda each: harm(each) / _bulk(each.trial.sample) ** 0.1)
    if best.trial.outcome.status == "hung":  # each attempt would cost a whole timeout
        return best
    start, size = harm(best), best.trial.sample.call.size + 1

    def least(sample: Sample) -> float:
        return 0.9 * start * ((sample.call.size + 1) / size) ** 0.1 if size > _READABLE else 0.9 * start

    def still_shows(sample: Sample) -> bool:
        nonlocal best
        trial = inquiry.subject.trial(sample)
        trial.order_proof = best.trial.order_proof
        if trial.outcome.status == "skipped" or trial.outcome.composed != best.trial.outcome.composed:
            return False
        found = inquiry.assess(trial)
        is_own = found.trial in (trial, *trial.repeats) and found.grade == best.grade
        keeps = is_own and found.cause and best.cause and found.cause.name == best.cause.name
        if not keeps or found.tentative > best.tentative or harm(found) < least(sample):
            return False
        best = found
        return True

    if best.trial.order_proof:  # other values would not be order-proof
        return best
    enough = inquiry.subject.small_enough(passes=best.grade in PASSING)
    is_small = sum(array.size for array in best.trial.sample.call.inputs) <= enough
    if is_small or not (earlier and still_shows(earlier)):
        shrink(best.trial.sample, still_shows, place_of(best), enough)
    return best


def _difference(assessment: Assessment) -> Difference:
    trial = assessment.trial
    if trial.outcome.status == "returned":
        return difference(trial.answer, place_of(assessment))
    try:
        true = difference(Answer(trial.reference, trial.reference.rounded()))
    except Refused as refusal:
        return Difference("", trial.outcome.message, f"an error: {refusal}")
    except Undecided:
        return Difference("", trial.outcome.message, "a result")
    return true._replace(got=trial.outcome.message, error="", place=None)


def _as_peer(trial: Trial, place: Place | None) -> str:
    if trial.outcome.status != "returned":
        return trial.outcome.message
    outputs = list(leaves(trial.outcome.output))
    if place is None or trial.answer.fit.mismatch == "shape":
        return kinds_text(outputs, [each.dtype for each in outputs])
    return number(outputs[place.output][place.element], outputs[place.output].dtype)


def finding(
    subject: Subject,
    peers: Sequence[Subject],
    shown: Assessment,
    row: Coverage,
    *,
    count: int,
    worst: float,
    trend: Trend | None = None,
) -> tuple[Finding, bytes]:
    """The finding, and the file of its witness."""
    trial, cause, found = shown.trial, shown.cause, _difference(shown)
    assert cause is not None
    call = trial.sample.call
    name = "-".join([call.operator.name, subject.name, row.dtype, *["gradient"] * call.gradient, cause.name])
    name = re.sub(r"[^A-Za-z0-9_]+", "-", name)
    file, digest = witnesses.pack(
        witnesses.Stored(trial.sample, subject.name, cause.grade, cause.name, trial.order_proof)
    )
    others = ((peer.name, peer.trials([trial.sample], [trial.reference])[0]) for peer in peers)
    witness = Witness(
        path=f"witnesses/{name}-{digest}.npz",
        call=str(call) + (f" on {trial.sample.threads} threads" if trial.sample.threads > 1 else ""),
        inputs={key: "; ".join(map(array_text, leaves(value))) for key, value in trial.sample.values.items()},
        where=found.where,
        got=found.got,
        true=found.true,
        error=found.error,
        peers={
            peer: _as_peer(other, found.place) for peer, other in others if other.outcome.status != "skipped"
        },
    )
    return Finding(
        id=name,
        operator=call.operator.name,
        target=subject.name,
        dtype=row.dtype,
        gradient=call.gradient,
        grade=cause.grade,
        cause=cause.name,
        explanation=cause.explanation,
        remedy=cause.remedy,
        evidence=shown.evidence,
        count=count,
        cases=row.cases,
        harm=round(worst * reach(row, count, trial), 3),
        composed=trial.outcome.composed,
        expression=trial.outcome.expression,
        witness=witness,
        reproducer=reproducer(subject, shown, found),
        trend=trend,
    ), file
