"""One unit of a run: the cases of one operator, dtype and direction, on every subject."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from conformance.calls import Call
from conformance.cases import Case, Sample, with_cotangent
from conformance.declarations import Operator, Question
from conformance.findings import finding, harm, shrunk
from conformance.fits import Reference
from conformance.inquiry import Assessment, Inquiry
from conformance.references.ball import Refused
from conformance.reports.model import PASSING, Answer, Convention, Coverage, Finding
from conformance.trials import Subject, Trial, references_for


@dataclass
class Harvest:
    coverage: list[Coverage] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    witnesses: dict[str, bytes] = field(default_factory=dict)
    conventions: list[Convention] = field(default_factory=list)


def prepared(cases: Sequence[Case]) -> list[tuple[list[Sample], list[Reference]]]:
    batches = []
    for case in cases:
        try:
            samples = list(case.samples())
        except Refused:  # a call with no result has no gradient
            continue
        batches.append((samples, references_for(samples)))
    return batches


def examine(cases: Sequence[Case], subjects: Sequence[Subject]) -> Harvest:
    harvest, batches, first = Harvest(), prepared(cases), cases[0]
    for subject in subjects:
        trials = [trial for batch in batches for trial in subject.trials(*batch)]
        ran = [trial for trial in trials if trial.outcome.status != "skipped"]
        # A library's own function and our composition are two implementations: neither speaks for the other.
        inquiries = {
            composed: Inquiry(subject, [trial for trial in ran if trial.outcome.composed == composed])
            for composed in (False, True)
        }
        assessments = [inquiries[trial.outcome.composed].assess(trial) for trial in ran]
        harvest.coverage.append(
            Coverage(
                first.operator,
                subject.name,
                first.dtype,
                first.gradient,
                cases=len(ran),
                conclusive=sum(each.conclusive for each in assessments),
                grades=dict(Counter(each.grade for each in assessments)),
                skipped=dict(
                    Counter(trial.outcome.message for trial in trials if trial.outcome.status == "skipped")
                ),
                composed=sum(trial.outcome.composed for trial in ran),
            )
        )
        by_cause: dict[str, list[Assessment]] = defaultdict(list)
        for each in assessments:
            if each.cause:
                by_cause[each.cause.name].append(each)
        peers = [other for other in subjects if other is not subject and not other.is_reference]
        for group in by_cause.values():
            # The library's own function is the one to show, wherever it has the fault too.
            native = [each for each in group if not each.trial.outcome.composed] or group
            found, file = finding(
                subject,
                peers,
                shrunk(inquiries[native[0].trial.outcome.composed], native),
                count=len(group),
                cases=len(ran),
                worst=max(map(harm, native)),
            )
            harvest.findings.append(found)
            harvest.witnesses[found.witness.path] = file
    return harvest


def _question_sample(operator: Operator, question: Question) -> Sample:
    arrays = {name: value for name, value in question.arguments.items() if isinstance(value, np.ndarray)}
    call = Call(
        operator, arrays, {name: value for name, value in question.arguments.items() if name not in arrays}
    )
    return Sample(with_cotangent(call, np.ones) if question.gradient else call)


def _answer(subject: Subject, trial: Trial, question: Question) -> Answer:
    outcome = trial.outcome
    if outcome.status == "skipped":
        return Answer(f"skipped: {outcome.message}", None, outcome.composed)
    found = Inquiry(subject, [trial]).assess(trial)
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
        answers = {subject.name: _answer(subject, subject.trial(sample), question) for subject in subjects}
        harvest.conventions.append(
            Convention(question.topic, question.text, operator.name, question.definition, answers)
        )
    return harvest
