"""One subject's trials on the cases of a unit. A run and a gate both grade them here, so they agree."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from types import MappingProxyType
from typing import NamedTuple, Self

from conformance.cases import Sample
from conformance.gating.ledger import Answers, Entry, Mark
from conformance.gating.marking import answer_digest, answers_digest, mark_of
from conformance.inquiry import Assessment, Inquiry
from conformance.trials import Subject, Trial
from conformance.truths import Reference
from conformance.workers import Outcome

# Of two such series from one library, a given one is worse throughout once in 2.7 million times.
CALLS = 12

Batch = tuple[list[Sample], list[Reference]]


class Graded(NamedTuple):
    answers: Answers
    shown: list[Assessment | None]  # what each mark rests on, if it was judged


def varies(subject: Subject, batch: Batch, outcomes: Sequence[Outcome]) -> bool:
    """Whether another call gives something else. Ask at once, while the library has the call compiled."""
    statuses = {outcome.status for outcome in outcomes}
    if "hung" in statuses or statuses == {"skipped"}:
        return False
    return answers_digest(subject.outcomes(*batch)) != answers_digest(outcomes)


def _badness(mark: Mark) -> tuple[bool, bool, float]:
    return mark.fails, mark.diverges, mark.error


class Panel:
    def __init__(self, subject: Subject, batches: Sequence[list[Trial]], *, varies: bool = False) -> None:
        self.subject, self.batches, self.varies = subject, batches, varies
        self.trials = [trial for batch in batches for trial in batch]
        self.ran = [trial for trial in self.trials if trial.outcome.status != "skipped"]
        self._inquiries: dict[bool, Inquiry] = {}
        self._assessments: dict[Trial, Assessment] = {}

    @classmethod
    def watching(cls, subject: Subject, batches: Sequence[Batch]) -> Self:
        """Call the subject on every batch, and see whether it repeats itself."""
        called, did_vary = [], False
        for batch in batches:
            called.append(trials := subject.trials(*batch))
            if subject.calls > 1:
                did_vary |= any(trial.varies for trial in trials)
            elif not (did_vary or subject.is_reference):
                did_vary = varies(subject, batch, [trial.outcome for trial in trials])
        return cls(subject, called, varies=did_vary)

    def inquiry_of(self, trial: Trial) -> Inquiry:
        """A library's own function and our composition are two things: neither speaks for the other."""
        composed = trial.outcome.composed
        if composed not in self._inquiries:
            alike = [each for each in self.ran if each.outcome.composed == composed]
            self._inquiries[composed] = Inquiry(self.subject, alike)
        return self._inquiries[composed]

    def assessment(self, trial: Trial) -> Assessment:
        if trial not in self._assessments:
            self._assessments[trial] = self.inquiry_of(trial).assess(trial)
        return self._assessments[trial]

    def record(self, entries: Sequence[Entry]) -> None:
        """A subject that varies on one case may do so on any, so then all are repeated."""
        if not self.subject.is_reference:
            for entry, trials in zip(entries, self.batches, strict=True):
                graded = self.worst_of_many(trials) if self.varies else self.once(trials)
                entry.answers[self.subject.name] = graded.answers

    def once(self, trials: Sequence[Trial], settled: Mapping[Trial, Mark] = MappingProxyType({})) -> Graded:
        """Those that are `settled` keep their marks, and are not judged."""
        shown = [
            None if each in settled or each.outcome.status == "skipped" else self.assessment(each)
            for each in trials
        ]
        marks = [settled.get(each) or mark_of(each, found) for each, found in zip(trials, shown, strict=True)]
        return Graded(Answers(answers_digest(each.outcome for each in trials), marks), shown)

    def worst_of_many(self, trials: Sequence[Trial]) -> Graded:
        """Each case's worst call of `CALLS`, among which are those made so far."""
        seen: list[dict[str, Mark]] = [{} for _ in trials]
        shown: list[Assessment | None] = [None] * len(trials)

        def add(turn: int, outcome: Outcome) -> None:
            digest, marks = answer_digest(outcome), seen[turn]
            if outcome.status != "skipped" and digest not in marks:
                trial = replace(trials[turn], outcome=outcome, in_float32=None, repeats=[], varies=False)
                marks[digest] = mark_of(trial, found := self.inquiry_of(trial).assess(trial))
                if max(marks.values(), key=_badness) is marks[digest]:
                    shown[turn] = found

        outcomes = [trial.outcome for trial in trials]
        for call in range(CALLS):
            if call:
                outcomes = self.subject.outcomes([t.sample for t in trials], [t.reference for t in trials])
            for turn, outcome in enumerate(outcomes):
                add(turn, outcome)
            if any(outcome.status == "hung" for outcome in outcomes):  # each costs a whole timeout
                break
        marks = []
        for turn, (trial, calls) in enumerate(zip(trials, seen, strict=True)):
            for repeat in trial.repeats:
                add(turn, repeat.outcome)
            if found := shown[turn]:
                errors = [each.error for each in calls.values()]
                marks.append(max(calls.values(), key=_badness)._replace(error=max(errors), least=min(errors)))
                shown[turn] = found._replace(trial=replace(found.trial, varies=len(calls) > 1))
            else:
                marks.append(mark_of(trial, None))
        return Graded(Answers(answers_digest(each.outcome for each in trials), marks, varies=True), shown)
