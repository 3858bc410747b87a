"""Gather the grades and the errors of a run into an `Audit`."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field, replace

import torch

from conformance.auditing.aten import AtenCall
from conformance.auditing.errors import MOST_ROUNDINGS, Errors
from conformance.auditing.grading import Graded
from conformance.auditing.watching import Frame
from conformance.causes import Cause
from conformance.descriptions import difference
from conformance.reports.audits import AuditFinding, Layer, Unjudged
from conformance.reports.model import GRADES, PASSING

OUT_OF_RANGE = Cause(
    "out-of-range",
    "lossy",
    "A result is infinite or NaN, although float64 gives a number from the same inputs.",
    "Keep this layer in a dtype with more range, or scale its input down.",
)
LOSES_DIGITS = Cause(
    "loses-digits",
    "lossy",
    "Each call is within its budget, but together they lose digits: by cancellation, or by a narrower dtype.",
    "Keep this layer in a wider dtype, or use a stable formula.",
)
_FORMATS = {"float16": torch.float16, "bfloat16": torch.bfloat16}


@dataclass
class _Tally:
    """Of one module in one direction, over all its calls."""

    name: str
    kind: str
    backward: bool
    errors: Errors = field(default_factory=Errors)
    grades: Counter[str] = field(default_factory=Counter)  # of its calls
    conclusive: int = 0
    unjudged: Counter[tuple[str, str]] = field(default_factory=Counter)
    doubts: Counter[tuple[str, str]] = field(default_factory=Counter)  # unjudged, but no ATen calls
    found: dict[tuple[str, str], AuditFinding] = field(default_factory=dict)

    def finding(self, call: str, cause: Cause, evidence: str) -> AuditFinding:
        name, grade, explanation, remedy = cause
        return AuditFinding(self.name, self.backward, call, grade, name, explanation, evidence, remedy)

    def findings(self) -> list[AuditFinding]:
        own, found = self.errors.share("own") or 0.0, list(self.found.values())
        if any(each.grade not in PASSING for each in found):
            return found
        if self.errors.loses_range:
            return [*found, self.finding("", OUT_OF_RANGE, "")]
        if not self.backward and not self.unjudged and own > MOST_ROUNDINGS * self.errors.unit:
            evidence = (
                f"Its own error is {own:.2g}, or {own / self.errors.unit:,.0f} roundings of its result."
            )
            return [*found, self.finding("", LOSES_DIGITS, evidence)]
        return found

    def layer(self) -> Layer:
        errors = self.errors
        grades = [*self.grades, *(each.grade for each in self.findings())]
        is_wide = errors.unit <= torch.finfo(torch.float64).eps  # so its shadows are no finer
        own, inherited, total = (None if is_wide else errors.share(n) for n in ("own", "inherited", "total"))
        return Layer(
            self.name,
            self.kind,
            self.backward,
            max(grades, key=GRADES.index, default="skipped"),
            self.grades.total() + self.unjudged.total(),
            self.grades.total(),
            self.conclusive,
            own,
            inherited,
            total,
            errors.largest,
            errors.largest_in,
            {name: errors.share(name) for name in _FORMATS},
            [name for name, dtype in _FORMATS.items() if torch.tensor(errors.largest).to(dtype).isinf()],
        )


def _operands(call: AtenCall) -> str:
    return ", ".join(
        f"{str(each.dtype).removeprefix('torch.')}{list(each.shape)}" for each in call.tensors[:4]
    )


class Tallies:
    def __init__(self) -> None:
        self._of: dict[tuple[str, bool], _Tally] = {}

    def _tally(self, frame: Frame) -> _Tally:
        if (key := (frame.name, frame.backward)) not in self._of:
            self._of[key] = _Tally(frame.name, type(frame.module).__name__, frame.backward)
        return self._of[key]

    def errors_of(self, frame: Frame) -> Errors:
        return self._tally(frame).errors

    def note_unjudged(self, frame: Frame, call: AtenCall, reason: str) -> None:
        self._tally(frame).unjudged[call.name, reason] += 1

    def note_doubt(self, frame: Frame, what: str, reason: str) -> None:
        self._tally(frame).doubts[what, reason] += 1

    def note_call(self, frame: Frame, call: AtenCall, graded: Graded) -> None:
        tally = self._tally(frame)
        tally.grades[graded.cause.grade] += 1
        tally.conclusive += graded.conclusive
        self.note_finding(frame, call.name, graded, _operands(call))

    def note_finding(self, frame: Frame, call: str, graded: Graded, operands: str = "") -> None:
        """The first call that shows a cause is its example."""
        tally, cause = self._tally(frame), graded.cause
        if cause.grade in ("exact", "accurate"):
            return
        if earlier := tally.found.get(key := (call, cause.name)):
            tally.found[key] = replace(earlier, count=earlier.count + 1)
            return
        example = {"inputs": operands}
        if graded.answer:
            found = difference(graded.answer, graded.place)
            example |= {"at": found.where, "got": found.got, "true": found.true, "error": found.error}
        finding = tally.finding(call, cause, graded.evidence)
        tally.found[key] = replace(finding, example={label: text for label, text in example.items() if text})

    def layers(self) -> list[Layer]:
        """In the order of their first calls."""
        return [each.layer() for each in self._of.values() if each.grades or each.unjudged or each.found]

    def findings(self) -> list[AuditFinding]:
        every = (finding for each in self._of.values() for finding in each.findings())
        return sorted(every, key=lambda each: -GRADES.index(each.grade))

    def unjudged(self) -> list[Unjudged]:
        return [
            Unjudged(each.name, each.backward, call, reason, count)
            for each in self._of.values()
            for (call, reason), count in (each.doubts + each.unjudged).items()
        ]
