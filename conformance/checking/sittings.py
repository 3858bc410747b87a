"""Run one dtype and direction's cases on a kernel, and grade each."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

import numpy as np

from conformance import causes
from conformance.cases import Sample
from conformance.checking import faults, forms, refusals
from conformance.checking.battery import Batch, cost_of
from conformance.checking.grading import Grader, is_failure
from conformance.checking.subjects import Subjects
from conformance.evidence import SMALL
from conformance.inquiry import Assessment, differing
from conformance.trials import Trial

BROADCAST_REFUSED = "it raises where arrays broadcast"
UNDECIDED = "the reference could not decide"
_SPARED = "enough cases had failed already"
_ENOUGH_FAILURES = 20
_MOST_FAILURES = 4  # that are graded for one signature


class Sitting:
    """`repeats` of each signature's cases run twice. `may_round` is as for `Grader`.
    `has_failed` says that the forward pass has."""

    def __init__(
        self, subjects: Subjects, batches: Sequence[Batch], *, may_round: bool, repeats: int, has_failed: bool
    ) -> None:
        self.skipped: Counter[str] = Counter()
        self.assessments: dict[Trial, Assessment] = {}
        self.working: list[Trial] = []
        self._subject, self._failures = subjects.usual, 0
        # The hard cases of a dear signature wait, since a kernel that has failed enough is spared them.
        ordered = sorted(
            ((cost_of(each.samples[0]) > SMALL, each) for each in batches), key=lambda pair: pair[0]
        )
        groups = [self._run(batch, batch.plain if is_dear else batch.samples) for is_dear, batch in ordered]
        plain = [
            _returned(group[: len(batch.plain)]) for (_, batch), group in zip(ordered, groups, strict=True)
        ]
        bases = [(own[0], batch.length) for (_, batch), own in zip(ordered, plain, strict=True) if own]
        bases.sort(key=lambda base: -base[1])
        self.grader = Grader(subjects, [each for own in plain for each in own], bases, may_round)
        for (is_dear, batch), group in zip(ordered, groups, strict=True):
            if is_dear and self._failures >= (1 if has_failed else _ENOUGH_FAILURES):
                self.skipped[_SPARED] += len(batch.samples)
                continue
            group += self._run(batch, batch.samples[len(group) :])
            # After other signatures, so that whatever those left behind can show.
            if returned := _returned(group)[:repeats]:
                self._subject.repeat(returned)
            self._grade(group)

    def _run(self, batch: Batch, samples: Sequence[Sample]) -> list[Trial]:
        trials = self._subject.trials(samples) if samples else []
        for trial in trials:
            trial.order_proof = any(trial.sample is each for each in batch.order_proof)
        self.working += _returned(trials)
        return trials

    def _grade(self, group: Sequence[Trial]) -> None:
        before, call = self._failures, group[0].sample.call
        broadcasts = forms.broadcasts(
            call.operator, {name: np.shape(each) for name, each in call.arrays.items()}
        )
        for trial in group:
            outcome = trial.outcome
            if outcome.status == "skipped":
                self.skipped[outcome.message] += 1
            elif outcome.status == "raised" and broadcasts and self.working:
                self.skipped[BROADCAST_REFUSED] += 1
            elif outcome.status != "returned":
                self.assessments[trial] = refusals.assess(trial)
            elif self._failures - before >= _MOST_FAILURES and not trial.answer.fit.passed:
                self.skipped[_SPARED] += 1
            elif (found := self._assess(trial)).grade == "undecided":  # which is no fault of the kernel's
                self.skipped[UNDECIDED] += 1
            else:
                self.assessments[trial] = found
                self._failures += is_failure(found)

    def _assess(self, trial: Trial) -> Assessment:
        found = self.grader.assess(trial)
        if is_failure(found) or not trial.repeats:
            return found
        (other,) = trial.repeats
        other.order_proof = trial.order_proof
        if other.outcome.status != "returned" or is_failure(self.grader.assess(other)):
            return differing(trial, other.outcome, "Another call", faults.CHANGES)
        return differing(trial, other.outcome, "Another call", causes.NONDETERMINISTIC, found.conclusive)

    def graded(self, *grades: str) -> list[Trial]:
        """Those that returned, and are conclusive."""
        found = (each for each in self.assessments.values() if each.grade in grades and each.conclusive)
        return _returned([each.trial for each in found])


def _returned(trials: Sequence[Trial]) -> list[Trial]:
    return [each for each in trials if each.outcome.status == "returned"]
