"""Whether ordinary arithmetic explains a kernel's answers. What does explain the rest comes later."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from conformance import causes
from conformance.blemishes import blemish
from conformance.cases import Sample
from conformance.checking.battery import cost_of
from conformance.checking.subjects import Subjects
from conformance.diagnosis import Diagnosis, Explanation, default_cause, lenient, storage_format
from conformance.evidence import SMALL
from conformance.fits import Answer, Fit
from conformance.graphs import Variants
from conformance.inquiry import BLEMISH, EXCUSED, Assessment
from conformance.references.arithmetic import Arithmetic, loosest
from conformance.references.rounding import OUTSIDE
from conformance.reports.model import PASSING
from conformance.trials import Trial


def is_failure(assessment: Assessment) -> bool:
    return assessment.grade not in PASSING


class Grader:
    """`plain` are the trials on ordinary values. `bases` has one for each signature, with the length of the
    axis that it is about. `may_round` is False where the intermediates are declared."""

    def __init__(
        self, subjects: Subjects, plain: Sequence[Trial], bases: Sequence[tuple[Trial, int]], may_round: bool
    ) -> None:
        self.subjects, self.plain, self.bases, self.may_round = subjects, set(plain), bases, may_round
        self._excuses: dict[Trial, Explanation | None] = {}
        self._known: dict[tuple[Variants, Arithmetic], Explanation] = {}
        self._has_failed = False
        # Rounding each step to 16 bits would show on ordinary values. If it does not, it excuses nothing.
        self.rounds_steps = may_round and any(
            storage_format(trial.answer)
            and not (trial.answer.fit.passed or trial.answer.fit.mismatch or self.wide_excuse(trial))
            for trial in plain
        )

    def wide_excuse(self, trial: Trial) -> Explanation | None:
        if trial not in self._excuses:
            diagnosis = Diagnosis(trial.answer, order_proof=trial.order_proof)
            # The search for the least excuse is spared on large trials, and beside a fault.
            known = self._known.values() if self._has_failed or cost_of(trial.sample) > SMALL else ()
            found = next(filter(None, map(diagnosis.retried, known)), None) or diagnosis.excuse()
            self._excuses[trial] = found
            if found:
                self._known.setdefault((found.variants, found.arithmetic), found)
        return self._excuses[trial]

    @property
    def customs(self) -> list[Variants]:
        """The customary formulas that excuse ordinary values. 16-bit steps leave room for any."""
        excuses = filter(None, map(self._excuses.get, self.plain))
        needed = sorted({each.variants for each in excuses if each.variants}, key=lambda each: each[0].cause)
        return [] if self.rounds_steps else needed

    def allowance(self, answer: Answer, order_proof: bool = False) -> Arithmetic:
        """All that this kernel's arithmetic is granted."""
        granted = lenient(answer) if self.rounds_steps else loosest(answer.tight)
        return replace(granted, any_order=not order_proof)

    def assess(self, trial: Trial) -> Assessment:
        """Of a trial that returned."""
        answer = trial.answer
        fit = answer.fit
        if fit.passed:
            if found := blemish(answer):
                return Assessment(found.cause.grade, trial, fit.conclusive, found.cause, BLEMISH, found)
            return Assessment("exact" if fit.exact else "accurate", trial, fit.conclusive)
        diagnosis = Diagnosis(answer, order_proof=trial.order_proof)
        cause = default_cause(fit)
        if not fit.mismatch and not (self._has_failed and self._is_hopeless(trial, diagnosis)):
            excuse = self.wide_excuse(trial)
            if not excuse and self.rounds_steps:
                excuse = diagnosis.narrow_intermediates()
            if excuse:
                return Assessment("lossy", trial, excuse.fit.conclusive, excuse.cause, EXCUSED)
            if self._is_undecided(trial, diagnosis):
                cause = causes.UNDECIDED
        self._has_failed = True
        return Assessment(cause.grade, trial, cause is not causes.UNDECIDED, cause)

    def _honest_fits(self, trial: Trial, diagnosis: Diagnosis, arithmetic: Arithmetic) -> Iterator[Fit]:
        formulas = [(), *((each,) for each in diagnosis.variants if each.cause.grade in PASSING)]
        return (trial.answer.fits(each, arithmetic) for each in formulas)

    def _is_hopeless(self, trial: Trial, diagnosis: Diagnosis) -> bool:
        """Outside every allowance at once, which is quicker to see than that each one fails."""
        widest = self.allowance(trial.answer, trial.order_proof)
        return all(fit.flags & OUTSIDE for fit in self._honest_fits(trial, diagnosis, widest))

    def _is_undecided(self, trial: Trial, diagnosis: Diagnosis) -> bool:
        """One row may need an excuse, while another is beyond what the reference can decide."""
        widest = self.allowance(trial.answer, trial.order_proof)
        granted = [widest, replace(widest, limits="inputs")] if self.rounds_steps else [widest]
        return diagnosis.is_undecided or any(
            fit.undecided for each in granted for fit in self._honest_fits(trial, diagnosis, each)
        )

    def rerun(self, sample: Sample, like: Trial) -> Trial | None:
        trial = self.subjects.usual.trial(sample)
        trial.order_proof = like.order_proof
        return trial if trial.outcome.status == "returned" else None

    def passes(self, sample: Sample, like: Trial) -> bool:
        found = (trial := self.rerun(sample, like)) and self.assess(trial)
        return bool(found and not is_failure(found) and found.conclusive)

    def fails(self, sample: Sample, like: Trial) -> bool:
        return bool((trial := self.rerun(sample, like)) and self.assess(trial).grade == "wrong")
