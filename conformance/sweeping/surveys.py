"""What the sweep of one target, dtype and direction comes to, and the findings among it."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from conformance.calls import Call
from conformance.findings import finding, shrunk
from conformance.inquiry import Assessment, Inquiry
from conformance.ranking import harm
from conformance.reports.model import Coverage, Finding
from conformance.reports.overview import WORST_FIRST
from conformance.reports.sweeps import Sweep
from conformance.trials import Subject, Trial


@dataclass
class Survey:
    coverage: list[Coverage] = field(default_factory=list)
    sweeps: list[Sweep] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    witnesses: dict[str, bytes] = field(default_factory=dict)

    def skip(self, subject: Subject, call: Call, reason: str) -> None:
        self.coverage.append(coverage_of(subject, call, Counter(), skipped={reason: 1}))

    def report(self, inquiry: Inquiry, row: Coverage, shown: Sequence[tuple[Assessment, int]]) -> None:
        """A finding for each cause. Each assessment comes with the number of cases that it stands for."""
        self.coverage.append(row)
        by_cause = defaultdict(list)
        for assessment, count in shown:
            if assessment.cause:
                by_cause[assessment.cause.name].append((assessment, count))
        for group in by_cause.values():
            grade = gravest([each for each, _ in group]).grade
            alike = [each for each, _ in group if each.grade == grade]
            count, worst = sum(count for _, count in group), max(map(harm, alike))
            found, file = finding(inquiry.subject, [], shrunk(inquiry, alike), row, count=count, worst=worst)
            self.findings.append(found)
            self.witnesses[found.witness.path] = file

    def fail(self, subject: Subject, trial: Trial) -> None:
        """For a call that gave nothing to measure."""
        outcome, call = trial.outcome, trial.sample.call
        if outcome.status == "skipped":
            self.skip(subject, call, outcome.message)
            return
        inquiry = Inquiry(subject, [trial])
        found = inquiry.assess(trial)
        reason = outcome.message or f"its result has another {trial.answer.fit.mismatch}"
        row = coverage_of(subject, call, Counter([found.grade]), skipped={reason: 1})
        self.report(inquiry, row, [(found, 1)])


def gravest(assessments: Sequence[Assessment]) -> Assessment:
    return min(assessments, key=lambda each: WORST_FIRST.index(each.grade))


def is_measurable(trial: Trial) -> bool:
    return trial.outcome.status == "returned" and not trial.answer.mismatch(trial.reference.truth()[0])


def coverage_of(
    subject: Subject,
    call: Call,
    grades: Counter[str],
    *,
    inconclusive: int = 0,
    skipped: dict[str, int] | None = None,
    composed: bool = False,
) -> Coverage:
    cases = grades.total()
    return Coverage(
        call.operator.name,
        subject.name,
        call.dtype.name,
        call.gradient,
        cases,
        cases - inconclusive,
        dict(+grades),
        skipped or {},
        cases * composed,
    )
