"""Find the variant or the arithmetic that fits a kernel's failures, and that its passes do not refute."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from conformance import causes
from conformance.calls import Call
from conformance.causes import Cause
from conformance.checking import faults
from conformance.checking.battery import cost_of
from conformance.checking.experiments import Found, outside
from conformance.checking.grading import Grader
from conformance.checking.mistakes import SUBTLE, mistakes_of
from conformance.declarations import Variant
from conformance.diagnosis import Diagnosis, applicable, storage_format
from conformance.evidence import SMALL
from conformance.fits import Answer, Fit
from conformance.graphs import graph_of
from conformance.references.arithmetic import Arithmetic, loosest
from conformance.references.formats import WORKING_FORMATS, Format
from conformance.references.ladder import has_sums
from conformance.references.rounding import OUTSIDE
from conformance.reports.model import PASSING
from conformance.trials import Trial

_MOST_TRIED = 16  # trials on each side
_LEAST_HIDDEN = 6  # trials that a variant must fit to displace an honest explanation


class Suspect(NamedTuple):
    cause: Cause
    variants: tuple[Variant, ...] = ()
    truncates: bool = False

    @property
    def is_vague(self) -> bool:
        return any(each.vague for each in self.variants)

    def applies(self, trial: Trial) -> bool:
        call = trial.sample.call
        return all(
            (call.gradient or not each.only_gradient) and each.when(call.arguments) for each in self.variants
        )


def spread(trials: Sequence[Trial], count: int = _MOST_TRIED) -> list[Trial]:
    """Evenly, and among the cheap ones if there are enough."""
    cheap = [each for each in trials if cost_of(each.sample) <= 4 * SMALL]
    trials = cheap if 2 * len(cheap) >= count else trials
    return [trials[n * len(trials) // count] for n in range(count)] if len(trials) > count else list(trials)


def _suspects(trial: Trial, *, vague: bool) -> Iterator[Suspect]:
    call = trial.sample.call
    own = [each for each in applicable(call) if not each.singular and each.cause.grade != "lossy"]
    # A kernel is passed what it names, so another default means a value that is built in.
    early, late = (
        [each for each in own if each.cause.name.startswith("default-") == flag] for flag in (False, True)
    )
    every = (
        [*mistakes_of(call.operator), *early, *late]
        if vague
        else [*early, *mistakes_of(call.operator), *late]
    )
    suspects = (Suspect(each.cause, (each,)) for each in every if each.vague == vague)
    yield from (each for each in suspects if each.applies(trial))
    if not vague and storage_format(trial.answer):
        yield Suspect(causes.TRUNCATING_STORE, truncates=True)


def _is_pointwise(call: Call) -> bool:
    return call.operator.elementwise or not any(map(has_sums, graph_of(call).outputs))


class Hearing:
    """Holds suspects against one gradient that fails, since a fault may spoil it and not the rest."""

    def __init__(self, grader: Grader, lead: Trial) -> None:
        self.grader = grader
        marks = [] if lead.answer.fit.mismatch else outside(grader, lead)
        pairs = zip(lead.sample.call.wrt, marks, strict=False)
        self._gradient = next((name for name, each in pairs if each is not None), None)
        self._answers: dict[Trial, Answer] = {}

    def _answer(self, trial: Trial) -> Answer:
        answer, wrt = trial.answer, trial.sample.call.wrt
        if trial not in self._answers:
            got = [
                each if name == self._gradient else None for name, each in zip(wrt, answer.got, strict=False)
            ]
            # Apart from its stack, which would try each suspect on all the trials of its signature.
            self._answers[trial] = Answer(
                trial.reference, got if self._gradient in wrt else answer.got, answer.tight
            )
        return self._answers[trial]

    def _arithmetic(self, suspect: Suspect, trial: Trial, tight: bool) -> Arithmetic:
        answer = trial.answer
        if tight:
            return replace(answer.tight, truncates=suspect.truncates)
        if suspect.truncates or suspect.is_vague:  # two wide budgets together hold anything
            return replace(loosest(answer.tight, not trial.order_proof), truncates=suspect.truncates)
        return self.grader.allowance(answer, trial.order_proof)

    def _fits(self, suspect: Suspect, trial: Trial, tight: bool) -> Iterator[Fit]:
        """As it is, and beside each customary formula that the kernel may use."""
        call = trial.sample.call
        own = applicable(call)
        customs = [each for each in self.grader.customs if set(each) <= set(own)]
        if not suspect.is_vague and _is_pointwise(call):  # a fault in every element hides which
            customs = [(each,) for each in own if each.cause.grade in PASSING]
        for custom in [()] if tight else [(), *customs]:
            yield self._answer(trial).fits(
                (*custom, *suspect.variants), self._arithmetic(suspect, trial, tight)
            )

    def fits(self, suspect: Suspect, trial: Trial, *, tight: bool = False) -> bool:
        fits = self._fits(suspect, trial, tight)
        return suspect.applies(trial) and any(
            fit.passed and (fit.conclusive or suspect.is_vague) for fit in fits
        )

    def allows(self, suspect: Suspect, trial: Trial) -> bool:
        return suspect.applies(trial) and not self.is_refuted_by(suspect, trial)

    def is_refuted_by(self, suspect: Suspect, trial: Trial, *, tight: bool = False) -> bool:
        fits = self._fits(suspect, trial, tight)
        return suspect.applies(trial) and all(
            fit.mismatch not in (None, "invalid") or fit.flags & OUTSIDE for fit in fits
        )


def _found(hearing: Hearing, suspect: Suspect, lead: Trial, count: int, total: int, tight: bool) -> Found:
    def covers(trial: Trial) -> bool:
        return hearing.fits(suspect, trial, tight=True) if tight else hearing.allows(suspect, trial)

    evidence = f"A definition with this change fits {count} of {total} cases that the true one does not."
    return Found(suspect.cause, evidence, lead, covers)


def best_suspect(
    grader: Grader, leads: Sequence[Trial], failing: Sequence[Trial], passing: Sequence[Trial], *, vague: bool
) -> Found | None:
    tried = list(dict.fromkeys([*leads, *spread(failing)]))
    for lead in leads:
        hearing, ranked = Hearing(grader, lead), list[tuple[int, int, int, Suspect]]()
        for suspect in _suspects(lead, vague=vague):
            # Under 16-bit steps a short row may be inconclusive, and then only a tight fit says anything.
            if hearing.is_refuted_by(suspect, lead) or not (
                hearing.fits(suspect, lead) or hearing.fits(suspect, lead, tight=True)
            ):
                continue
            count = sum(hearing.allows(suspect, each) for each in tried)
            against = sum(hearing.is_refuted_by(suspect, each) for each in spread(passing))
            if count > len(tried) * (0.85 if vague else 0.6) and against <= count // 8:
                sharp = sum(hearing.fits(suspect, each, tight=True) for each in tried) * (not vague)
                ranked.append((-count, -sharp, len(ranked), suspect))
                if count == len(tried) and sharp in (0, count):  # no other can do better
                    break
        if ranked:
            count, *_, suspect = min(ranked)
            return _found(hearing, suspect, lead, -count, len(tried), False)
    return None


def controlled_suspect(grader: Grader, leads: Sequence[Trial], failing: Sequence[Trial]) -> Found | None:
    """A formula that is only unstable: its budget holds the failures, and it passes where it does no harm."""
    if not all(np.isfinite(each).all() for each in leads[0].sample.call.inputs):
        return None
    hearing, tried = Hearing(grader, leads[0]), spread(failing)
    for suspect in _suspects(leads[0], vague=True):
        if not (control := suspect.variants[0].control) or hearing.is_refuted_by(suspect, leads[0]):
            continue
        count = sum(not hearing.is_refuted_by(suspect, each) for each in tried)
        eased = (
            (
                each,
                each.sample.with_arrays({**each.sample.call.arrays, **control(each.sample.call.arguments)}),
            )
            for each in leads
        )
        if count > 0.85 * len(tried) and all(grader.passes(sample, lead) for lead, sample in eased):
            evidence = f"The budget of that formula holds {count} of {len(tried)} failures"
            return Found(
                suspect.cause, f"{evidence}, and it passes on values that the formula suits.", leads[0]
            )
    return None


def hidden_suspect(grader: Grader, excused: Sequence[Trial], tight: Sequence[Trial]) -> Found | None:
    """A variant that fits within the tight budget where the definition needs an excuse, as a wrong ddof does
    on long rows. `tight` are the trials that need none."""
    tried = spread(excused)
    leads = {each.sample.call.signature: each for each in reversed(excused)}
    for lead in sorted(leads.values(), key=excused.index)[:2] if len(tried) >= _LEAST_HIDDEN else ():
        hearing = Hearing(grader, lead)
        gross = {
            each.cause for each in mistakes_of(lead.sample.call.operator) if each.cause.name not in SUBTLE
        }
        for suspect in _suspects(lead, vague=False):
            if suspect.cause in gross or not hearing.fits(suspect, lead, tight=True):
                continue
            count = sum(hearing.fits(suspect, each, tight=True) for each in tried)
            if count >= max(_LEAST_HIDDEN, 0.75 * len(tried)) and not any(
                hearing.is_refuted_by(suspect, each, tight=True) for each in spread(tight)
            ):
                return _found(hearing, suspect, lead, count, len(tried), True)
    return None


def narrow_format(failing: Sequence[Trial], *, sums: bool, range_only: bool = False) -> Found | None:
    """The widest format whose rounding of each step, or of the sums too, holds every failure."""
    own, tried = failing[0].answer.tight.steps, spread(failing, 2 * _MOST_TRIED)

    def fit(trial: Trial, narrow: Format, limits: Literal["inputs", "flush"]) -> Fit:
        wide = loosest(trial.answer.tight, sums or not trial.order_proof)
        return trial.answer.fits(
            (), replace(wide, steps=narrow, sums=narrow if sums else wide.sums, limits=limits)
        )

    for dtype, narrow in WORKING_FORMATS.items():
        if (
            not own
            or narrow.precision >= own.precision
            or not all(fit(each, narrow, "flush").passed for each in tried)
        ):
            continue
        evidence = f"The budget of {dtype} {'sums' if sums else 'steps'} holds every failure."
        if not fit(failing[0], narrow, "inputs").passed:
            return None if sums else Found(causes.NARROW_RANGE, evidence, failing[0])
        if sums:
            return Found(causes.NARROW_ACCUMULATOR, evidence, failing[0])
        if not range_only and 2 * sum(fit(each, narrow, "flush").conclusive for each in tried) > len(tried):
            return Found(causes.NARROW_ARITHMETIC, evidence, failing[0])
    return None


def narrow_steps(grader: Grader, failing: Sequence[Trial]) -> Found | None:
    """What would have passed as lossy, had wider intermediates not been declared."""
    tried = [] if grader.may_round or grader.plain.isdisjoint(failing) else spread(failing)
    if tried and all(
        Diagnosis(each.answer, order_proof=each.order_proof).narrow_intermediates() for each in tried
    ):
        return Found(
            faults.UNDECLARED_NARROW_STEPS, "The budget of 16-bit steps holds every failure.", tried[0]
        )
    return None
