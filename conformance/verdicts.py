"""The verdict on one answer, with nothing to rerun."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache

from conformance import causes
from conformance.blemishes import blemish, singular_convention
from conformance.causes import Cause
from conformance.diagnosis import Diagnosis, default_cause, is_contestable
from conformance.fits import Answer, Fit
from conformance.reports.model import PASSING
from conformance.truths import Place


@dataclass(frozen=True, repr=False)
class Verdict:
    grade: str
    cause: str | None  # a short name; None when there is nothing to explain
    ulps: float  # the largest error, in units of the last place of the true value
    passed: bool
    conclusive: bool  # False if the budget is unbounded, or would admit an all-zero answer
    explanation: str = ""
    remedy: str = ""
    likely: bool = False  # the cause fits, but only a rerun could confirm it
    place: Place | None = None

    def __bool__(self) -> bool:
        return self.passed

    def _headline(self) -> str:
        cause = self.cause and f"{'likely ' * self.likely}{self.cause}"
        words = [self.grade, cause, f"{self.ulps:.3g} ulp", "inconclusive" * (not self.conclusive)]
        return ", ".join(filter(None, words))

    def __repr__(self) -> str:
        return f"<Verdict {'passed' if self.passed else 'failed'}: {self._headline()}>"

    def _repr_html_(self) -> str:
        from conformance.reports.notebook import card  # late, because Jinja is slow to import

        state = "failed" if not self.passed else "passed" if self.conclusive else "inconclusive"
        facts = [row for row in (("cause", self.explanation), ("remedy", self.remedy)) if row[1]]
        return card(state, self._headline(), tables={"": facts})


@cache
def _plain_fields(flags: int) -> dict[str, object]:
    fit = Fit(flags)
    return vars(Verdict("exact" if fit.exact else "accurate", None, 0.0, True, fit.conclusive))


def plain_verdict(flags: int, ulps: float) -> Verdict:
    """On an answer that passes with these flags, and has nothing to explain."""
    verdict = object.__new__(Verdict)  # a frozen class's constructor would be a tenth of a small call
    vars(verdict).update(_plain_fields(flags), ulps=ulps)
    return verdict


def verdict_on(answer: Answer, *, strict: bool = False) -> Verdict:
    fit = answer.fit

    def verdict(
        cause: Cause, conclusive: bool = True, likely: bool = False, place: Place | None = None
    ) -> Verdict:
        passed = cause.grade in PASSING and not (strict and cause.grade == "lossy")
        return Verdict(
            cause.grade,
            cause.name or None,
            fit.ulps,
            passed,
            conclusive,
            cause.explanation,
            cause.remedy,
            likely,
            place,
        )

    if fit.passed:
        if found := blemish(answer):
            return verdict(found.cause, fit.conclusive, place=found.place)
        plain = plain_verdict(fit.flags, fit.ulps)
        named = singular_convention(answer)
        return verdict(named.cause._replace(grade=plain.grade), plain.conclusive) if named else plain

    diagnosis = Diagnosis(answer)
    excuse = diagnosis.excuse()
    if excuse and excuse.arithmetic.any_order and answer.reference.is_order_proof(answer.tight.sums):
        diagnosis = Diagnosis(answer, order_proof=True)
        excuse = diagnosis.excuse()
    if excuse:
        contestable = is_contestable(excuse, answer)
        if contestable and (rival := next(filter(diagnosis.is_convincing, diagnosis.rivals()), None)):
            return verdict(rival.cause)
        return verdict(excuse.cause, excuse.fit.conclusive, likely=contestable)
    if diagnosis.is_undecided:
        return verdict(causes.UNDECIDED, conclusive=False)
    guess = None
    for fault in diagnosis.faults(can_rerun=False):
        is_vague = any(variant.vague for variant in fault.variants)
        if fault.is_needless or (is_vague and fault.arithmetic.any_order):
            continue  # the latter because two wide budgets together fit nearly anything
        if not fault.tentative:
            # Only a rerun in float32 can show that 16-bit intermediates are all that is amiss.
            cause = fault.cause._replace(grade="wrong") if fault.cause.grade in PASSING else fault.cause
            return verdict(cause, likely=fault.is_narrow or is_vague)
        if is_vague or (fault.arithmetic == answer.tight and fault.fit.conclusive and answer.is_blank):
            guess = guess or fault
    return verdict(guess.cause, likely=True) if guess else verdict(default_cause(fit))
