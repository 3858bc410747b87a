"""From the assessments that share a cause to one finding: its harm, witness and reproducer."""

from __future__ import annotations

import math
import re
import zlib
from collections.abc import Sequence

import numpy as np

from conformance import witnesses
from conformance.calls import leaves
from conformance.cases import Sample
from conformance.causes import ZERO_SIGN
from conformance.descriptions import Difference, array_text, difference, kinds_text, number
from conformance.diagnosis import lenient
from conformance.fits import Answer
from conformance.inquiry import Assessment, Inquiry
from conformance.references.ball import Refused
from conformance.references.rounding import OUTSIDE
from conformance.references.truth import Undecided
from conformance.reports.model import PASSING, Coverage, Finding, Witness
from conformance.reproducers import reproducer
from conformance.shrinking import shrink
from conformance.trials import Subject, Trial
from conformance.truths import Place

_GRADE_WEIGHTS = {"wrong": 1.0, "error": 0.7, "convention": 0.85, "lossy": 0.5, "undecided": 0.1}
_DTYPE_WEIGHTS = {
    "float32": 1.0,
    "float64": 0.95,
    "bfloat16": 0.9,
    "float16": 0.8,
}  # by how much each is used
_INTEGER_WEIGHT = 0.7
_COMPOSED_WEIGHT = 0.3
_INCONCLUSIVE_WEIGHT = 0.8
_READABLE = 256  # elements
_ENOUGH = 12  # elements, below which a smaller witness is not worth a compilation
_DECADES = 8  # a relative error of 1e-8 does next to no harm


def _severity(assessment: Assessment) -> float:
    """From 0 to 1, by the logarithm of the relative error."""
    trial = assessment.trial
    if trial.outcome.status != "returned":
        return 1.0
    if assessment.blemish and assessment.blemish.cause is ZERO_SIGN:
        return 0.1
    fit = trial.answer.fit
    if fit.mismatch in ("dtype", "refused"):  # no value is known to be off
        return 0.6
    error = trial.answer.relative_error(fit, fit.flags & OUTSIDE)
    return max(1 + math.log10(max(error, 1e-300)) / _DECADES, 0.05)


def _ordinariness(sample: Sample) -> float:
    """Whatever recipe they came from, some arrays are few people's input."""
    call = sample.call
    if not all(array.size for array in call.flat):
        return min(sample.ordinariness, 0.2)
    is_lone = not call.operator.elementwise and any(not array.ndim for array in call.inputs[:1])
    is_special = not all(np.isfinite(array).all() for array in call.inputs)
    return min(sample.ordinariness, 0.6) if is_lone or is_special else sample.ordinariness


def harm(assessment: Assessment) -> float:
    """How large the error is, times how ordinary the input that shows it."""
    trial = assessment.trial
    weight = _GRADE_WEIGHTS[assessment.grade] * (1 if assessment.conclusive else _INCONCLUSIVE_WEIGHT)
    weight *= _COMPOSED_WEIGHT if trial.outcome.composed else 1
    weight *= _DTYPE_WEIGHTS.get(trial.sample.call.dtype.name, _INTEGER_WEIGHT)
    return round(weight * _ordinariness(trial.sample) * _severity(assessment), 3)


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

    `earlier` is the witness of the same cause in another mode, which spares a library its compilations.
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

    if best.trial.order_proof or (earlier and still_shows(earlier)):  # other values would not be order-proof
        return best
    shrink(best.trial.sample, still_shows, place_of(best), _ENOUGH if inquiry.subject.compiles else 0)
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
    subject: Subject, peers: Sequence[Subject], shown: Assessment, row: Coverage, *, count: int, worst: float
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
        harm=worst,
        composed=trial.outcome.composed,
        expression=trial.outcome.expression,
        witness=witness,
        reproducer=reproducer(subject, shown, found),
    ), file
