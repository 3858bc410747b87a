"""One unit of a run: the cases of one operator, dtype and direction, on every subject."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from conformance.calls import Call
from conformance.cases import Case, Sample, with_cotangent
from conformance.declarations import Operator, Question
from conformance.findings import finding, harm, shrunk
from conformance.inquiry import Assessment, Inquiry
from conformance.references.ball import Refused
from conformance.reports.model import PASSING, Answer, Convention, Coverage, Finding
from conformance.trials import NO_REFERENCE_MEMORY, Subject, references_for
from conformance.truths import Reference


@dataclass
class Harvest:
    coverage: list[Coverage] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    witnesses: dict[str, bytes] = field(default_factory=dict)
    conventions: list[Convention] = field(default_factory=list)
    ledger: list[str] = field(default_factory=list)


Batch = tuple[list[Sample], list[Reference]]


def prepared(cases: Sequence[Case], device: str = "cpu") -> list[Batch]:
    batches = []
    for case in cases:
        try:
            samples = list(case.samples())
        except Refused:  # a call with no result has no gradient
            continue
        batches.append((samples, references_for(samples, device)))
    return batches


def examine(cases: Sequence[Case], subjects: Sequence[Subject]) -> Harvest:
    harvest, batches, first = Harvest(), prepared(cases, subjects[0].reference_device), cases[0]
    witnesses: dict[str, Sample] = {}
    for subject in subjects:
        row = Coverage(first.operator, subject.name, first.dtype, first.gradient, 0, 0, {}, {}, 0)
        peers = [other for other in subjects if other is not subject and not other.is_reference]
        try:
            row, found = _examine_one(subject, peers, batches, row, witnesses)
        except MemoryError:
            row = replace(row, skipped={NO_REFERENCE_MEMORY: sum(len(samples) for samples, _ in batches)})
            found = []
        harvest.coverage.append(row)
        harvest.findings += (each for each, _ in found)
        harvest.witnesses.update((each.witness.path, file) for each, file in found)
    return harvest


def _examine_one(
    subject: Subject,
    peers: Sequence[Subject],
    batches: Sequence[Batch],
    empty: Coverage,
    witnesses: dict[str, Sample],
) -> tuple[Coverage, list[tuple[Finding, bytes]]]:
    """`witnesses` holds, by cause, those that a subject which compiles has shrunk."""
    trials = [trial for batch in batches for trial in subject.trials(*batch)]
    ran = [trial for trial in trials if trial.outcome.status != "skipped"]
    # A library's own function and our composition are two implementations: neither speaks for the other.
    inquiries = {
        composed: Inquiry(subject, [trial for trial in ran if trial.outcome.composed == composed])
        for composed in (False, True)
    }
    assessments = [inquiries[trial.outcome.composed].assess(trial) for trial in ran]
    coverage = replace(
        empty,
        cases=len(ran),
        conclusive=sum(each.conclusive for each in assessments),
        grades=dict(Counter(each.grade for each in assessments)),
        skipped=dict(Counter(trial.outcome.message for trial in trials if trial.outcome.status == "skipped")),
        composed=sum(trial.outcome.composed for trial in ran),
    )
    by_cause: dict[str, list[Assessment]] = defaultdict(list)
    for each in assessments:
        if each.cause:
            by_cause[each.cause.name].append(each)
    findings = []
    for cause, group in by_cause.items():
        # The library's own function is the one to show, wherever it has the fault too.
        native = [each for each in group if not each.trial.outcome.composed] or group
        # A switch can leave one case lossy and another wrong.
        gravest = [each for each in native if each.grade not in PASSING] or native
        shown = shrunk(inquiries[gravest[0].trial.outcome.composed], gravest, witnesses.get(cause))
        if subject.compiles and not shown.trial.order_proof:
            witnesses[cause] = shown.trial.sample
        # What passes is not worth a compilation only to show another library's value beside it.
        asked = [peer for peer in peers if shown.grade not in PASSING or not peer.compiles]
        findings.append(
            finding(subject, asked, shown, coverage, count=len(group), worst=max(map(harm, gravest)))
        )
    return coverage, findings


def _question_sample(operator: Operator, question: Question) -> Sample:
    arrays = {name: value for name, value in question.arguments.items() if isinstance(value, np.ndarray)}
    call = Call(
        operator, arrays, {name: value for name, value in question.arguments.items() if name not in arrays}
    )
    return Sample(with_cotangent(call, np.ones) if question.gradient else call)


def _answer(subject: Subject, sample: Sample, question: Question) -> Answer:
    try:
        trial = subject.trial(sample)
        outcome = trial.outcome
        if outcome.status == "skipped":
            return Answer(f"skipped: {outcome.message}", None, outcome.composed)
        found = Inquiry(subject, [trial]).assess(trial)
    except MemoryError:
        return Answer(f"skipped: {NO_REFERENCE_MEMORY}", None, False)
    if found.grade in PASSING or not found.cause:
        return Answer(question.definition, True, outcome.composed)
    if found.grade == "error":
        return Answer(f"raises {outcome.message.partition(':')[0]}", False, outcome.composed)
    return Answer(question.answers.get(found.cause, found.cause.explanation), False, outcome.composed)


def conventions(operator: Operator, subjects: Sequence[Subject]) -> Harvest:
    """Put each of the operator's questions to each subject."""
    harvest = Harvest()
    for question in operator.questions:
        sample = _question_sample(operator, question)
        answers = {subject.name: _answer(subject, sample, question) for subject in subjects}
        harvest.conventions.append(
            Convention(question.topic, question.text, operator.name, question.definition, answers)
        )
    return harvest
