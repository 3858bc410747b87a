"""One unit of a run: the cases of one operator, dtype and direction, on every subject."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from conformance.calls import Call
from conformance.cases import Case, Sample, with_cotangent
from conformance.declarations import Operator, Question
from conformance.findings import finding, shrunk
from conformance.gating.ledger import Entry, Unit, written
from conformance.gating.marking import inputs_digest
from conformance.gating.panel import Batch, Panel
from conformance.gating.spelling import spelled
from conformance.inquiry import Assessment
from conformance.ranking import harm
from conformance.references.ball import Refused
from conformance.reports.model import PASSING, Answer, Convention, Coverage, Finding
from conformance.trends import trend_of
from conformance.trials import NO_REFERENCE_MEMORY, Subject, references_for


@dataclass
class Harvest:
    coverage: list[Coverage] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    witnesses: dict[str, bytes] = field(default_factory=dict)
    conventions: list[Convention] = field(default_factory=list)
    ledger: list[str] = field(default_factory=list)


def _filled(cases: Sequence[Case], device: str) -> Iterator[tuple[Case, Batch]]:
    for case in cases:
        try:
            samples = list(case.samples())
        except Refused:  # a call with no result has no gradient
            continue
        yield case, (samples, references_for(samples, device))


def prepared(cases: Sequence[Case], device: str = "cpu") -> list[Batch]:
    return [batch for _, batch in _filled(cases, device)]


def examine(cases: Sequence[Case], subjects: Sequence[Subject]) -> Harvest:
    harvest, filled, first = Harvest(), list(_filled(cases, subjects[0].reference_device)), cases[0]
    batches = [batch for _, batch in filled]
    entries = [Entry(spelled(case), case.recipes, inputs_digest(batch[0]), {}) for case, batch in filled]
    witnesses: dict[str, Sample] = {}
    # Who pays most for a new shape comes last, and tries the witness that another has shrunk.
    for subject in sorted(subjects, key=lambda each: (each.compiles, each.compiles_steps)):
        row = Coverage(first.operator, subject.name, first.dtype, first.gradient, 0, 0, {}, {}, 0)
        peers = [other for other in subjects if other is not subject and not other.is_reference]
        try:
            panel = Panel.watching(subject, batches)
            row, found = _examine_one(panel, peers, row, witnesses)
            panel.record(entries)
        except MemoryError:
            row = replace(row, skipped={NO_REFERENCE_MEMORY: sum(len(samples) for samples, _ in batches)})
            found = []
        harvest.coverage.append(row)
        harvest.findings += (each for each, _ in found)
        harvest.witnesses.update((each.witness.path, file) for each, file in found)
    columns = [subject.name for subject in subjects]
    harvest.coverage.sort(key=lambda row: columns.index(row.target))
    harvest.ledger.append(written([Unit(first.operator, first.dtype, first.gradient, "", entries)]))
    return harvest


def _examine_one(
    panel: Panel, peers: Sequence[Subject], empty: Coverage, witnesses: dict[str, Sample]
) -> tuple[Coverage, list[tuple[Finding, bytes]]]:
    """`witnesses` holds, by cause, the last that was shrunk."""
    subject, trials, ran = panel.subject, panel.trials, panel.ran
    assessments = list(map(panel.assessment, ran))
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
        earlier = witnesses.get(cause) if subject.compiles else None
        shown = shrunk(panel.inquiry_of(gravest[0].trial), gravest, earlier)
        if not shown.trial.order_proof:
            witnesses[cause] = shown.trial.sample
        # What passes is not worth a compilation only to show another library's value beside it.
        asked = [peer for peer in peers if shown.grade not in PASSING or not peer.compiles]
        worst, trend = max(map(harm, gravest)), trend_of([each.trial for each in gravest], assessments)
        findings.append(finding(subject, asked, shown, coverage, count=len(group), worst=worst, trend=trend))
    return coverage, findings


def question_sample(operator: Operator, question: Question) -> Sample:
    arrays = {name: value for name, value in question.arguments.items() if isinstance(value, np.ndarray)}
    call = Call(
        operator, arrays, {name: value for name, value in question.arguments.items() if name not in arrays}
    )
    return Sample(with_cotangent(call, np.ones) if question.gradient else call)


def _answer(subject: Subject, sample: Sample, question: Question, entry: Entry) -> Answer:
    try:
        panel = Panel.watching(subject, [([sample], references_for([sample], subject.reference_device))])
        panel.record([entry])
        (trial,) = panel.trials
        outcome = trial.outcome
        if outcome.status == "skipped":
            return Answer(f"skipped: {outcome.message}", None, outcome.composed)
        found = panel.assessment(trial)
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
        sample = question_sample(operator, question)
        call, entry = sample.call, Entry(str(sample.call), ("question",), inputs_digest([sample]), {})
        answers = {subject.name: _answer(subject, sample, question, entry) for subject in subjects}
        unit = Unit(operator.name, call.dtype.name, call.gradient, question.text, [entry])
        harvest.ledger.append(written([unit]))
        harvest.conventions.append(
            Convention(question.topic, question.text, operator.name, question.definition, answers)
        )
    return harvest
