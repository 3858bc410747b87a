"""Grade the trials of one implementation of one operator, with the help of one another.

Unlike a lone verdict, an inquiry can rerun things. It names a cause only if the other trials do not
refute it, and it checks each excuse that could hide a fault.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple

from conformance import causes, reruns
from conformance.blemishes import Blemish, blemish, singular_convention
from conformance.calls import leaves
from conformance.causes import Cause
from conformance.descriptions import number
from conformance.diagnosis import (
    Diagnosis,
    Explanation,
    applicable,
    default_cause,
    is_contestable,
)
from conformance.errors import UsageError
from conformance.evidence import SMALL, Evidence
from conformance.graphs import Variants, graph_of
from conformance.order_proof import order_proof_samples
from conformance.references.arithmetic import Arithmetic
from conformance.references.ball import Refused
from conformance.references.ladder import has_steps
from conformance.references.rounding import OUTSIDE, ZERO_SIGN
from conformance.reports.model import PASSING
from conformance.reports.overview import WORST_FIRST
from conformance.trials import Subject, Trial, first_difference, is_same
from conformance.workers import Outcome

_SINGULAR = "No budget holds where the definition divides by zero, and this convention gives these values."
BLEMISH = "Every element is within its budget otherwise."
EXCUSED = "The result is within the budget that allows for this, and outside the one that does not."
_ORDER_PROOF = " Input whose partial sums are all exact passes the tight budget."
_STRIDED = "The same values pass the tight budget when the long axis is contiguous in memory."
_UNMASKED = "The same values pass the tight budget when the mask keeps them all."
_KEPT = " A product of the library's keeps subnormal numbers, so they are not flushed throughout."
_NARROW = "The budget of that arithmetic holds the result, and a rerun in float32 is free of it."
_CONTROL = " The call passes on values that this formula is harmless for."
_PATTERN = 5
_FITTED = "A definition with this change gives the result within its own budget."
_VARIES = "Other calls on the same input give something else."


class Assessment(NamedTuple):
    grade: str
    trial: Trial  # the one that shows it, which may be a rerun
    conclusive: bool = True
    cause: Cause | None = None
    evidence: str = ""
    blemish: Blemish | None = None
    tentative: bool = False  # the cause was shown by other trials, and this one agrees with it
    mixed: bool = False  # another convention shows in it too, and may account for most of its error


class _OrderCheck(NamedTuple):
    """What order-proof input shows for one kind of call."""

    ran: bool
    failure: Assessment | None = None


def _graded(trial: Trial, cause: Cause, evidence: str = "", conclusive: bool = True) -> Assessment:
    return Assessment(cause.grade, trial, conclusive, cause, evidence)


def differing(trial: Trial, other: Outcome, who: str, cause: Cause, conclusive: bool = True) -> Assessment:
    """A trial whose bits should have been those of `other`."""
    place = first_difference(trial.outcome, other)
    if place is None:
        return _graded(trial, cause, f"{who} gives {other.message or 'another kind of result'}.", conclusive)
    array = list(leaves(other.output))[place.output]
    value, bits = number(array[place.element], array.dtype), array.view(f"u{array.itemsize}")[place.element]
    found = _graded(trial, cause, f"{who} gives {value} (bits {int(bits):#x}) there.", conclusive)
    return found._replace(blemish=Blemish(cause, place))


def _narrow_evidence(found: Explanation) -> str:
    return " ".join([_NARROW, *(f"It needs this too: {each.cause.explanation}" for each in found.variants)])


def _kind_of_call(trial: Trial) -> str:
    return f"{trial.sample.call.signature} {trial.sample.layouts} {trial.sample.threads}"


class Inquiry:
    def __init__(self, subject: Subject, trials: Sequence[Trial], established: Sequence[str] = ()) -> None:
        """`established` names causes that an earlier inquiry showed beyond doubt."""
        self.subject, self.evidence = subject, Evidence(trials)
        self._order_checks: dict[str, _OrderCheck] = {}
        self._preference: dict[Variants, int] = {}
        self._established = set(established)
        self._known: dict[tuple[Variants, Arithmetic], Explanation] = {}
        for trial in self.evidence.trials:
            if (
                trial.sample.call.size <= SMALL
                and not trial.answer.fit.passed
                and not self._diagnosis(trial).excuse()
            ):
                self._learn(self._fault(trial)[0])
        self._established |= {fault.cause.name for fault in self._known.values()}
        self._preference.update((variants, self.evidence.support(variants)) for variants, _ in self._known)

    def _learn(self, fault: Explanation | None) -> None:
        if fault and not fault.tentative:
            self._known.setdefault((fault.variants, fault.arithmetic), fault)

    def assess(self, trial: Trial) -> Assessment:
        if twin := self.subject.twin:
            (other,) = twin.outcomes([trial.sample], [trial.reference])
            if other.status != "skipped" and not is_same(trial.outcome, other):
                return differing(trial, other, twin.name, causes.BACK_ENDS_DIFFER)
        return self._assess_varying(trial) if trial.repeats else self._assess_call(trial)

    def _assess_varying(self, trial: Trial) -> Assessment:
        """A case is as bad as the worst of its calls."""
        for repeat in trial.repeats:
            repeat.order_proof = trial.order_proof
        calls = list(map(self._assess_call, [trial, *trial.repeats]))
        if failures := [each for each in calls if each.grade not in PASSING]:
            found = min(failures, key=lambda each: WORST_FIRST.index(each.grade))
            return found._replace(evidence=f"{found.evidence} {_VARIES}".strip())
        other = trial.repeats[0].outcome
        return differing(trial, other, "Another call", causes.NONDETERMINISTIC, calls[0].conclusive)

    def _assess_call(self, trial: Trial) -> Assessment:
        if trial.outcome.status != "returned":
            return self._assess_failure(trial)
        if trial.answer.fit.passed:
            return self._assess_passed(trial)
        found = self._assess_outside(trial)
        # A result that varies may pass any rerun by chance.
        is_testable = not (trial.varies or trial.answer.fit.mismatch or found.grade == "undecided")
        if found.trial is trial and is_testable and (flip := reruns.decisive_flip(self.subject, trial)):
            is_lossy = found.grade in PASSING
            cause = causes.switched(flip.switch, flip.value, "lossy" if is_lossy else "wrong")
            evidence = f"The call passes with {flip.switch.name} at {flip.switch.careful!r}."
            return _graded(trial, cause, evidence, found.conclusive or not is_lossy)
        return found

    def _assess_outside(self, trial: Trial) -> Assessment:
        fit = trial.answer.fit
        diagnosis = self._diagnosis(trial)
        if excuse := diagnosis.excuse():
            return self._assess_excused(trial, diagnosis, excuse)
        if diagnosis.is_undecided:
            return _graded(trial, causes.UNDECIDED, conclusive=False)
        fault, evidence = self._fault(trial)
        if (
            fault
            and fault.is_narrow
            and fault.cause.grade not in PASSING
            and reruns.needs_threads(self.subject, trial)
        ):
            return _graded(trial, causes.THREADS, f"The call passes on one thread. {fault.cause.explanation}")
        if fault:
            return _graded(
                trial, fault.cause, evidence, fault.cause.grade not in PASSING or fault.fit.conclusive
            )._replace(tentative=fault.tentative, mixed=fault.is_mixed)
        if fit.mismatch or trial.varies:
            return _graded(trial, default_cause(fit))
        if reruns.fits_flushed_input(self.subject, trial):
            return _graded(
                trial, causes.FLUSH, "The result is right for zeros in place of the subnormal inputs."
            )
        if reruns.depends_on_position(self.subject, trial, fit.worst(OUTSIDE), OUTSIDE):
            return _graded(trial, causes.POSITION, reruns.EVERYWHERE)
        if found := self._by_element(trial):
            return found
        return _graded(trial, *(reruns.isolate(self.subject, trial) or self._as_in_float32(trial)))

    def _by_element(self, trial: Trial) -> Assessment | None:
        """The elements of one call may be off for several reasons, and then no one reason fits it."""
        passed: list[Assessment | None] = []
        for single in reruns.failing_elements(self.subject, trial):
            found = self.assess(single) if single else None
            if found and found.grade not in PASSING:
                return found
            passed.append(found)
        return passed[0] if passed and all(passed) else None

    def _as_in_float32(self, trial: Trial) -> tuple[Cause, str]:
        """16-bit noise hides a cause that the same values show in float32."""
        wide = trial.in_float32
        found = self.assess(wide) if wide and wide.outcome.status == "returned" else None
        if found and found.cause and found.grade not in PASSING and found.cause is not causes.UNEXPLAINED:
            return found.cause, f"The same values fail in float32 too. There: {found.evidence}"
        return causes.UNEXPLAINED, ""

    def _diagnosis(self, trial: Trial) -> Diagnosis:
        return Diagnosis(trial.answer, order_proof=trial.order_proof, preference=self._preference)

    def _assess_passed(self, trial: Trial) -> Assessment:
        fit = trial.answer.fit
        if found := singular_convention(trial.answer, self.evidence.refutes_choice):
            return _graded(trial, found.cause, _SINGULAR, conclusive=False)._replace(blemish=found)
        if found := blemish(trial.answer):
            if found.cause is causes.ZERO_SIGN and reruns.depends_on_position(
                self.subject, trial, found.place, ZERO_SIGN
            ):
                return _graded(trial, causes.ZERO_SIGN_POSITION, reruns.EVERYWHERE)._replace(blemish=found)
            return _graded(trial, found.cause, BLEMISH, fit.conclusive)._replace(blemish=found)
        if mirror := reruns.mirror_asymmetry(self.subject, trial):
            return _graded(trial, *mirror)
        return Assessment("exact" if fit.exact else "accurate", trial, fit.conclusive)

    def _assess_failure(self, trial: Trial) -> Assessment:
        outcome, call = trial.outcome, trial.sample.call
        try:
            may_be_refused, refused = trial.reference.may_be_refused(), False
        except Refused:
            may_be_refused = refused = True
        if outcome.status == "raised":
            if may_be_refused:
                return Assessment("exact" if refused else "accurate", trial, conclusive=refused)
            for variant in applicable(call):
                try:
                    graph_of(call, (variant,))
                except (Refused, UsageError) as error:
                    if variant.combines or isinstance(error, Refused):
                        return _graded(trial, variant.cause, f"Read that way, the call is invalid. {error}")
        return _graded(trial, causes.failure(outcome.status, outcome.message, refused=refused))

    def _displaces(self, diagnosis: Diagnosis, rival: Explanation, *, contestable: bool = True) -> bool:
        """Whether a fault should be named although an honest explanation fits too."""
        if rival.cause.name in self._established and not rival.tentative and not self.evidence.refutes(rival):
            return True
        # Exact partial sums leave chance no room, so there a fault need not show in other signatures.
        signature = diagnosis.answer.call.signature if not diagnosis.any_order else None
        return contestable and diagnosis.is_convincing(rival) and not self.evidence.refutes(rival, signature)

    def _known_faults(self, diagnosis: Diagnosis) -> Iterator[Explanation]:
        return filter(
            None,
            map(
                diagnosis.retried,
                sorted(self._known.values(), key=lambda fault: -self._preference.get(fault.variants, 0)),
            ),
        )

    def _assess_excused(self, trial: Trial, diagnosis: Diagnosis, excuse: Explanation) -> Assessment:
        contestable = is_contestable(excuse, trial.answer)
        for rival in diagnosis.rivals() if contestable or self._established else ():
            if self._displaces(diagnosis, rival, contestable=contestable):
                return _graded(trial, rival.cause, self._fitted(rival))
        if excuse.variants:  # a customary formula is only a supposition, so a proven fault comes first
            for fault in self._known_faults(diagnosis):
                if not fault.is_narrow:
                    return _graded(trial, fault.cause, self._fitted(fault))._replace(tentative=True)
        if (
            excuse.variants
            and (bare := diagnosis.within_limits(()))
            and not self.evidence.needs(excuse.variants)
        ):
            excuse, contestable = bare, is_contestable(bare, trial.answer)
        if excuse.cause is causes.FLUSH and self.subject.keeps_subnormals():
            return _graded(trial, causes.TINY_LOST, EXCUSED + _KEPT, excuse.fit.conclusive)
        if not contestable:
            return _graded(trial, excuse.cause, EXCUSED, excuse.fit.conclusive)
        check = _OrderCheck(ran=True) if trial.order_proof else self._order_check(trial)
        if check.failure:
            return check.failure
        cause, evidence = excuse.cause, EXCUSED + _ORDER_PROOF * check.ran
        is_reading = any(each.combines for each in excuse.variants)  # which says more than narrow steps do
        has_intermediates = any(map(has_steps, graph_of(trial.sample.call).outputs))  # a bare sum has none
        narrow = diagnosis.narrow_intermediates() if has_intermediates and not is_reading else None
        if narrow and reruns.is_tight_in_float32(self.subject, trial):
            cause, evidence = narrow.cause, _narrow_evidence(narrow)
        elif cause is causes.SUMMATION_ORDER and reruns.passes_unmasked(self.subject, trial):
            cause, evidence = causes.MASKED_SUMMATION, _UNMASKED
        elif cause is causes.SUMMATION_ORDER and reruns.passes_when_contiguous(self.subject, trial):
            cause, evidence = causes.STRIDED_SUMMATION, _STRIDED
        return _graded(trial, cause, evidence, excuse.fit.conclusive)

    def _order_check(self, trial: Trial) -> _OrderCheck:
        key = _kind_of_call(trial)
        if key not in self._order_checks:
            samples = list(order_proof_samples(trial.sample))
            probes = self.subject.trials(samples) if samples else []
            probes = [probe for probe in probes if probe.outcome.status != "skipped"]
            for probe in probes:
                probe.order_proof = True
            found = map(self.assess, probes)
            failures = (each for each in found if each.grade not in PASSING and each.conclusive)
            self._order_checks[key] = _OrderCheck(bool(probes), next(failures, None))
        return self._order_checks[key]

    def _fault(self, trial: Trial) -> tuple[Explanation | None, str]:
        """The first explanation that no trial refutes; failing that, one that holds for this signature."""
        diagnosis = self._diagnosis(trial)
        narrow = diagnosis.narrow_intermediates()
        if narrow and reruns.passes_in_float32(self.subject, trial, ()):
            rivals = (rival for rival in diagnosis.rivals() if self._displaces(diagnosis, rival))
            truncations = (fault for fault in diagnosis.truncations() if not self.evidence.refutes(fault))
            fault = next(chain(rivals, truncations), None)
            return (fault, self._fitted(fault)) if fault else (narrow, _narrow_evidence(narrow))
        local = pattern = None
        known = self._known_faults(diagnosis) if trial.sample.call.size > SMALL else ()
        for fault in chain(known, diagnosis.faults()):
            # Narrow arithmetic leaves room for a fault that only the rerun in float32 shows to be there.
            if fault.is_needless and (
                not fault.is_narrow or reruns.passes_in_float32(self.subject, trial, ())
            ):
                continue
            control = next((each.control for each in fault.variants if each.control), None)
            if control and diagnosis.fits_without_control(fault):
                continue
            if (
                control
                and not self.evidence.refutes(fault)
                and reruns.passes_on(self.subject, trial, control, fault)
            ):
                return fault._replace(tentative=False), _FITTED + _CONTROL
            if (control or fault.tentative) and fault.cause.name not in self._established:
                if not pattern and self._is_pattern(trial, fault):
                    pattern = fault
                continue
            fault = fault._replace(tentative=fault.tentative or bool(control))
            if self.evidence.refutes(fault):
                local = local or (fault if self._is_local(trial, fault) else None)
            elif not fault.is_narrow:
                return fault, self._fitted(fault)
            elif reruns.passes_in_float32(self.subject, trial, fault.variants):
                is_arithmetic = fault.cause is fault.from_arithmetic
                return fault, _narrow_evidence(fault) if is_arithmetic else self._fitted(fault)
        if pattern:
            return pattern, self._fitted(pattern)
        return local, f"{_FITTED} Other shapes or parameters do not show it."

    def _is_pattern(self, trial: Trial, fault: Explanation) -> bool:
        """A blank answer proves little, but a convention that gives many of them exactly is no accident."""
        is_sharp = (
            fault.arithmetic == trial.answer.tight and fault.fit.conclusive and not fault.variants[-1].vague
        )
        return (
            is_sharp
            and trial.answer.is_blank
            and self.evidence.support(fault.variants) >= min(_PATTERN, len(self.evidence.trials))
            and not self.evidence.refutes(fault)
        )

    def _is_local(self, trial: Trial, fault: Explanation) -> bool:
        signature = trial.sample.call.signature
        if fault.is_narrow or fault.arithmetic.truncates:
            return False
        return self.evidence.support(fault.variants, signature) > 1 and not self.evidence.refutes(
            fault, signature
        )

    def _fitted(self, fault: Explanation) -> str:
        count = self._preference.get(fault.variants, 0)
        return _FITTED + (f" It fits {count} failing cases in all." if count > 1 else "")
