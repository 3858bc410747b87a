"""Grade the trials of one target, operator, dtype and direction, with the help of one another.

Unlike a lone verdict, an inquiry can rerun things. It names a cause only if the other trials do not
refute it, and it checks each excuse that could hide a fault.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from conformance import causes, reruns
from conformance.calls import Call
from conformance.causes import Cause
from conformance.diagnosis import (
    Blemish,
    Diagnosis,
    Explanation,
    applicable,
    blemish,
    default_cause,
    is_contestable,
    loosest,
    singular_convention,
)
from conformance.errors import UsageError
from conformance.graphs import Variants, graph_of
from conformance.order_proof import order_proof_samples
from conformance.references import rounding
from conformance.references.arithmetic import Arithmetic
from conformance.references.ball import Refused
from conformance.reports.model import PASSING
from conformance.trials import Subject, Trial

_MOST_COUNTEREXAMPLES = 150
_SMALL = 2**12  # elements of a trial that is cheap to try against every variant


class Assessment(NamedTuple):
    grade: str
    trial: Trial  # the one that shows it, which may be a rerun
    conclusive: bool = True
    cause: Cause | None = None
    evidence: str = ""
    blemish: Blemish | None = None


def _graded(trial: Trial, cause: Cause, evidence: str = "", conclusive: bool = True) -> Assessment:
    return Assessment(cause.grade, trial, conclusive, cause, evidence)


def _applies(call: Call, variants: Variants) -> bool:
    return set(variants) <= set(applicable(call))


class Inquiry:
    def __init__(self, subject: Subject, trials: Sequence[Trial], established: Sequence[str] = ()) -> None:
        """`established` names causes that an earlier inquiry showed beyond doubt."""
        self.subject = subject
        returned = [trial for trial in trials if trial.outcome.status == "returned"]
        self._failing = [trial for trial in returned if not trial.answer.fit.passed]
        self._sound: dict[str, list[Trial]] = defaultdict(list)
        for trial in returned if self._failing else ():
            if trial.answer.fit.passed and trial.answer.fit.conclusive:
                self._sound[trial.sample.call.signature].append(trial)
        self._refuted: dict[tuple[Variants, bool, str | None], bool] = {}
        self._order_checks: dict[str, Assessment | None] = {}
        self._support: Counter[Variants] = Counter()
        self._established = set(established)
        self._learn()

    def _learn(self) -> None:
        """Which faults show beyond doubt in some trial, and how many trials each one fits."""
        small = [trial for trial in self._failing if trial.sample.call.size <= _SMALL]
        unexcused = [trial for trial in self._failing if not Diagnosis(trial.answer).excuse()]
        found = [fault for trial in unexcused if (fault := self._fault(trial)[0])]
        self._established |= {fault.cause.name for fault in found}
        for variants in dict.fromkeys(fault.variants for fault in found if fault.variants):
            self._support[variants] = sum(
                _applies(trial.sample.call, variants)
                and trial.answer.fits(variants, trial.answer.tight).passed
                for trial in small
            )

    def assess(self, trial: Trial) -> Assessment:
        if trial.outcome.status != "returned":
            return self._assess_failure(trial)
        answer = trial.answer
        fit = answer.fit
        if fit.passed:
            if found := singular_convention(answer):
                evidence = "No budget holds where the definition divides by zero; this convention gives these very values."
                return _graded(trial, found.cause, evidence, conclusive=False)._replace(blemish=found)
            if found := blemish(answer):
                evidence = "Every element is within its budget otherwise."
                return _graded(trial, found.cause, evidence, fit.conclusive)._replace(blemish=found)
            if mirror := reruns.mirror_asymmetry(self.subject, trial):
                return _graded(trial, *mirror)
            return Assessment("exact" if fit.exact else "accurate", trial, fit.conclusive)
        diagnosis = self._diagnosis(trial)
        if excuse := diagnosis.excuse():
            return self._assess_excused(trial, diagnosis, excuse)
        if fit.undecided or answer.fits((), loosest(answer.tight)).undecided:
            return _graded(trial, causes.UNDECIDED, conclusive=False)
        fault, evidence = self._fault(trial)
        if fault:
            return _graded(
                trial, fault.cause, evidence, fault.cause.grade not in PASSING or fault.fit.conclusive
            )
        if not fit.mismatch and (shown := reruns.isolate(self.subject, trial)):
            return _graded(trial, *shown)
        return _graded(trial, default_cause(fit))

    def _diagnosis(self, trial: Trial) -> Diagnosis:
        return Diagnosis(trial.answer, order_proof=trial.order_proof, preference=self._support.__getitem__)

    def _assess_failure(self, trial: Trial) -> Assessment:
        outcome, call = trial.outcome, trial.sample.call
        if outcome.status == "raised":
            try:
                if trial.reference.may_be_refused():
                    return Assessment("accurate", trial, conclusive=False)
            except Refused:
                return Assessment("exact", trial)
            for variant in applicable(call):
                try:
                    graph_of(call, (variant,))
                except UsageError:
                    if variant.combines:
                        return _graded(
                            trial,
                            variant.cause,
                            f"Under this convention the call is invalid, and it raises {outcome.message}",
                        )
                except Refused:
                    return _graded(
                        trial,
                        variant.cause,
                        f"Under this convention the call is refused, and it raises {outcome.message}",
                    )
        return _graded(trial, causes.failure(outcome.status, outcome.message))

    def _assess_excused(self, trial: Trial, diagnosis: Diagnosis, excuse: Explanation) -> Assessment:
        for rival in diagnosis.rivals() if is_contestable(excuse) else ():
            is_known = rival.cause.name in self._established and rival.fit.conclusive
            if (is_known or diagnosis.is_convincing(rival)) and not self._is_refuted(rival, None):
                return _graded(trial, rival.cause, self._fitted(rival))
        evidence = "The result is within the budget that allows for this, and outside the one that does not."
        if excuse.grows_with_length and not trial.order_proof:
            if hidden := self._order_check(trial):
                return hidden
            evidence += " Input whose partial sums are all exact passes the tight budget."
        if excuse.cause is causes.SUMMATION_ORDER and reruns.passes_when_contiguous(self.subject, trial):
            evidence = "The same values pass the tight budget when the long axis is contiguous in memory."
            return _graded(trial, causes.STRIDED_SUMMATION, evidence, excuse.fit.conclusive)
        return _graded(trial, excuse.cause, evidence, excuse.fit.conclusive)

    def _order_check(self, trial: Trial) -> Assessment | None:
        """The failure that order-proof input shows for this call, if any."""
        key = f"{trial.sample.call.signature} {trial.sample.layouts} {trial.sample.threads}"
        if key not in self._order_checks:
            probes = self.subject.trials(list(order_proof_samples(trial.sample)))
            for probe in probes:
                probe.order_proof = True
            assessments = (self.assess(probe) for probe in probes if probe.outcome.status != "skipped")
            self._order_checks[key] = next(
                (each for each in assessments if each.grade not in PASSING and each.conclusive), None
            )
        return self._order_checks[key]

    def _fault(self, trial: Trial) -> tuple[Explanation | None, str]:
        """The first explanation that no sound trial refutes; failing that, none of the same signature."""
        local = None
        for fault in self._diagnosis(trial).faults():
            if fault.tentative and fault.cause.name not in self._established:
                continue
            evidence = self._fitted(fault)
            if fault.is_narrow and not any(variant.vague for variant in fault.variants):
                if not reruns.passes_in_float32(self.subject, trial, fault.variants):
                    continue
                evidence = (
                    "The budget of that arithmetic holds the result, and the same values pass in float32."
                )
            if not self._is_refuted(fault, None):
                return fault, evidence
            if not local and not self._is_refuted(fault, trial.sample.call.signature):
                local = fault, evidence + " Other shapes or parameters do not show it."
        return local or (None, "")

    def _fitted(self, fault: Explanation) -> str:
        count = self._support[fault.variants]
        more = f" It fits {count} failing cases in all." if count > 1 else ""
        return f"A definition with this change gives the result within its own budget.{more}"

    def _is_refuted(self, fault: Explanation, signature: str | None) -> bool:
        """Whether a trial that passes would have failed, had the implementation this fault."""
        truncates = fault.arithmetic.truncates
        if not truncates and all(
            variant.vague or variant.cause.grade in PASSING for variant in fault.variants
        ):
            return False  # a wider budget around the same value holds whatever the tight one holds
        key = fault.variants, truncates, signature
        if key not in self._refuted:
            pool = (
                self._sound[signature]
                if signature
                else [
                    trial
                    for group in self._sound.values()
                    for trial in group
                    if trial.sample.call.size <= _SMALL
                ]
            )
            witnesses = [trial for trial in pool if _applies(trial.sample.call, fault.variants)]
            stride = len(witnesses) // _MOST_COUNTEREXAMPLES + 1
            self._refuted[key] = any(
                self._contradicts(trial, fault.variants, truncates) for trial in witnesses[::stride]
            )
        return self._refuted[key]

    @staticmethod
    def _contradicts(trial: Trial, variants: Variants, truncates: bool) -> bool:
        answer = trial.answer
        lenient: Arithmetic = replace(loosest(answer.tight), truncates=truncates)
        fit = answer.fits(variants, lenient)
        return bool(fit.mismatch or fit.flags & rounding.OUTSIDE)
