"""Run one dtype and direction's cases on a kernel, and grade each."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

import numpy as np

from conformance import causes
from conformance.checking import faults, forms, refusals
from conformance.checking.battery import Batch
from conformance.checking.grading import Grader, is_failure
from conformance.checking.kernels import Subjects
from conformance.inquiry import Assessment, differing
from conformance.trials import Trial

BROADCAST_REFUSED = "it raises where arrays broadcast"
_UNGRADED = "its signature had failed already"
_MOST_FAILURES = 4  # that are graded for one signature


class Sitting:
    """`repeats` of each signature's cases run twice. `may_round` is as for `Grader`."""

    def __init__(
        self, subjects: Subjects, batches: Sequence[Batch], *, may_round: bool, repeats: int
    ) -> None:
        groups, plain, bases = [], [], []
        for batch in batches:
            trials = subjects.usual.trials([*batch.plain, *batch.hard, *batch.order_proof])
            for trial in trials[len(batch.plain) + len(batch.hard) :]:
                trial.order_proof = True
            groups.append(trials)
            plain += (returned := _returned(trials[: len(batch.plain)]))
            bases += [(each, batch.length) for each in returned[:1]]
        for trials in groups:  # after all the others, so that whatever those left behind can show
            if returned := _returned(trials)[:repeats]:
                subjects.usual.repeat(returned)
        self.trials = [trial for group in groups for trial in group]
        self.grader = Grader(subjects, plain, sorted(bases, key=lambda base: -base[1]), may_round)
        self.skipped: Counter[str] = Counter()
        self.assessments: dict[Trial, Assessment] = {}
        self.working = _returned(self.trials)
        for group in groups:
            self._grade(group)

    def _grade(self, group: Sequence[Trial]) -> None:
        failures, call = 0, group[0].sample.call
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
            elif failures >= _MOST_FAILURES and not trial.answer.fit.passed:
                self.skipped[_UNGRADED] += 1
            else:
                self.assessments[trial] = found = self._assess(trial)
                failures += is_failure(found)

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
