"""What the trials of one implementation say for or against a supposed fault."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from conformance.declarations import Variant
from conformance.diagnosis import Explanation, applicable, lenient
from conformance.fits import Answer, Fit
from conformance.graphs import Variants
from conformance.references import rounding
from conformance.references.arithmetic import loosest
from conformance.reports.model import PASSING
from conformance.trials import Trial

_MOST_TRIALS = 150  # that one fault is tried against
SMALL = 2**12  # elements of a trial that is cheap to try against any fault
_OUTWEIGHS = 8  # trials that a fault must explain for each that speaks against it
_PERVASIVE = 1 / 3  # of the trials, which a fault that does not depend on the values must spoil


class Evidence:
    def __init__(self, trials: Sequence[Trial]) -> None:
        self.trials = [trial for trial in trials if trial.outcome.status == "returned"]
        self._counts: dict[tuple[object, Variants, str | None], int] = {}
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

    def _share_explained(self, variants: Variants, signature: str | None) -> float:
        trials = self._among(variants, signature)
        return self.support(variants, signature) / max(
            sum(trial.answer.fit.conclusive for trial in trials), 1
        )

    def refutes(self, fault: Explanation, signature: str | None = None) -> bool:
        """Whether trials fit the definition that would not if the implementation had this fault."""
        variants = fault.variants
        if (
            any(each.pervasive for each in variants)
            and self._share_explained(variants, signature) < _PERVASIVE
        ):
            return True
        if fault.is_in_other_floats and self._failing_share() < _PERVASIVE:
            return True
        # A store that truncates is off for half of the results that are not exact.
        if fault.arithmetic.truncates and (
            self._failing_share() < _PERVASIVE / 2
            or self._count(_contradicts_truncation, variants, signature)
        ):
            return True
        if all(each.vague or each.cause.grade in PASSING for each in variants):
            return False  # a wider budget around the same value holds whatever the definition's holds
        # An implementation with several faults may now and then fit the definition by accident.
        against = self._count(_contradicts, variants, signature)
        return against > 0 and against * _OUTWEIGHS > self.support(variants, signature)

    def refutes_choice(self, variant: Variant) -> bool:
        """Whether the implementation mostly makes another choice where the definition divides by zero."""
        against, matching = (
            self._count(test, (variant,), None) for test in (_contradicts_choice, _matches_choice)
        )
        return against > matching

    def needs(self, variants: Variants) -> bool:
        """Whether the variants explain some trial that no limit of the arithmetic does."""
        return bool(self._count(_needs, variants, None))

    def _failing_share(self) -> float:
        fits = [trial.answer.fit for trial in self.trials if trial.answer.fit.conclusive]
        return sum(not fit.passed for fit in fits) / max(len(fits), 1)

    def _count(
        self, test: Callable[[Answer, Variants], bool], variants: Variants, signature: str | None
    ) -> int:
        key = test, variants, signature
        if key not in self._counts:
            self._counts[key] = sum(
                test(trial.answer, variants) for trial in self._among(variants, signature)
            )
        return self._counts[key]


def _needs(answer: Answer, variants: Variants) -> bool:
    limits = loosest(answer.tight)
    return (
        not answer.fit.passed and not answer.fits((), limits).passed and answer.fits(variants, limits).passed
    )


def _holds(answer: Answer, variants: Variants) -> bool:
    fit = answer.fit if answer.fit.passed else answer.fits(variants, lenient(answer))
    return fit.passed and fit.conclusive


def _fails(fit: Fit) -> bool:
    return bool(fit.mismatch or fit.flags & rounding.OUTSIDE)


def _contradicts(answer: Answer, variants: Variants) -> bool:
    return _holds(answer, ()) and _fails(answer.fits(variants, lenient(answer)))


def _contradicts_truncation(answer: Answer, variants: Variants) -> bool:
    return _holds(answer, variants) and _fails(
        answer.fits(variants, replace(loosest(answer.tight), truncates=True))
    )


def _matches_choice(answer: Answer, variants: Variants) -> bool:
    is_singular = answer.fit.flags & rounding.UNBOUNDED and not answer.fit.exact
    return bool(is_singular) and answer.fits(variants, answer.tight).exact


def _contradicts_choice(answer: Answer, variants: Variants) -> bool:
    return answer.fit.exact and _fails(answer.fits(variants, lenient(answer)))
