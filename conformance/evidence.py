"""What the trials of one implementation say for or against a supposed fault."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from conformance.diagnosis import Explanation, applicable, loosest, storage_format
from conformance.graphs import Variants
from conformance.references import rounding
from conformance.references.arithmetic import Arithmetic
from conformance.reports.model import PASSING
from conformance.trials import Trial

_MOST_TRIALS = 150  # that one fault is tried against
SMALL = 2**12  # elements of a trial that is cheap to try against any fault
_PERVASIVE = 1 / 3  # of the trials, which a fault that does not depend on the values must spoil


def _lenient(trial: Trial) -> Arithmetic:
    """So lenient that only a different value can fail it."""
    answer = trial.answer
    return replace(loosest(answer.tight), steps=storage_format(answer) or answer.tight.steps)


class Evidence:
    def __init__(self, trials: Sequence[Trial]) -> None:
        self.trials = [trial for trial in trials if trial.outcome.status == "returned"]
        self._refuted: dict[tuple[Variants, bool, str | None], bool] = {}
        self._support: dict[tuple[Variants, str | None], int] = {}

    def _among(self, variants: Variants, signature: str | None) -> list[Trial]:
        """The trials that the variants apply to: those of one signature, or the small ones of all."""
        chosen = [
            trial
            for trial in self.trials
            if (trial.sample.call.signature == signature if signature else trial.sample.call.size <= SMALL)
            and set(variants) <= set(applicable(trial.sample.call))
        ]
        return chosen[:: len(chosen) // _MOST_TRIALS + 1]

    def support(self, variants: Variants, signature: str | None = None) -> int:
        """How many failing trials the variants fit within their tight budget."""
        if (variants, signature) not in self._support:
            answers = (trial.answer for trial in self._among(variants, signature))
            self._support[variants, signature] = sum(
                not answer.fit.passed and answer.fits(variants, answer.tight).passed for answer in answers
            )
        return self._support[variants, signature]

    def _failing_share(self, variants: Variants, signature: str | None) -> float:
        fits = [trial.answer.fit for trial in self._among(variants, signature) if trial.answer.fit.conclusive]
        return sum(not fit.passed for fit in fits) / max(len(fits), 1)

    def refutes(self, fault: Explanation, signature: str | None = None) -> bool:
        """Whether some trial fits the definition, and would not if the implementation had this fault."""
        truncates, variants = fault.arithmetic.truncates, fault.variants
        if fault.is_pervasive and self._failing_share(variants, signature) < _PERVASIVE:
            return True
        if not truncates and all(each.vague or each.cause.grade in PASSING for each in variants):
            return False  # a wider budget around the same value holds whatever the definition's holds
        key = variants, truncates, signature
        if key not in self._refuted:
            self._refuted[key] = any(
                self._contradicts(trial, fault) for trial in self._among(variants, signature)
            )
        return self._refuted[key]

    @staticmethod
    def _contradicts(trial: Trial, fault: Explanation) -> bool:
        answer, lenient = trial.answer, _lenient(trial)
        if fault.arithmetic.truncates:
            without, supposed = fault.variants, replace(loosest(answer.tight), truncates=True)
        else:
            without, supposed = (), lenient
        plain = answer.fit if answer.fit.passed else answer.fits(without, lenient)
        if not plain.passed or not plain.conclusive:
            return False
        fit = answer.fits(fault.variants, supposed)
        return bool(fit.mismatch or fit.flags & rounding.OUTSIDE)
