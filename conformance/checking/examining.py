"""Check one dtype and direction of a kernel: run its cases, grade them, and name what is wrong."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from conformance import causes
from conformance.cases import Sample
from conformance.checking import faults, forms, precision, refusals, suspects
from conformance.checking.battery import Batch
from conformance.checking.experiments import Found, values_of
from conformance.checking.explaining import explain, plainest_first
from conformance.checking.grading import Grader, is_failure
from conformance.descriptions import output_names
from conformance.diagnosis import storage_format
from conformance.findings import finding, harm, place_of
from conformance.inquiry import Assessment, differing
from conformance.reports.model import Coverage, Finding
from conformance.shrinking import shrink
from conformance.trials import Subject, Trial

BROADCAST_REFUSED = "it raises where arrays broadcast"
_UNGRADED = "its signature had failed already"
_MOST_FAILURES = 4  # that are graded for one signature
_MOST_CAUSES = 3


def _lapse(trial: Trial) -> tuple[str, str] | None:
    return getattr(trial.outcome, "lapse", None)


class Examination:
    """`filled` gives the subject whose fresh memory holds a value."""

    def __init__(
        self,
        subject: Subject,
        filled: Callable[[float], Subject],
        first: Sequence[tuple[Sample, bool]],
        batches: Sequence[Batch],
        *,
        may_round: bool,
        repeats: int,
    ) -> None:
        self.subject, self._filled = subject, filled
        self.groups: list[list[Trial]] = []
        self.bases: list[tuple[Trial, int]] = []
        plain: list[Trial] = []
        for sample, order_proof in first:
            self.groups.append(subject.trials([sample]))
            self.groups[-1][0].order_proof = order_proof
        for batch in batches:
            trials = subject.trials([*batch.plain, *batch.hard]) + (
                subject.trials(batch.order_proof) if batch.order_proof else []
            )
            for trial in trials[len(batch.plain) + len(batch.hard) :]:
                trial.order_proof = True
            self.groups.append(trials)
            plain += trials[: len(batch.plain)]
            self.bases += [(trials[0], batch.length)] * (trials[0].outcome.status == "returned")
        for trials in self.groups:  # after all the others, so that whatever they left behind can show
            if returned := [each for each in trials if each.outcome.status == "returned"][:repeats]:
                subject.repeat(returned)
        self.bases.sort(key=lambda base: -base[1])
        self.plain = set(plain)
        self.grader = Grader(subject, plain, may_round)
        self.skipped: Counter[str] = Counter()
        self.assessments: dict[Trial, Assessment] = {}
        self._shown: list[tuple[Assessment, int]] = []

    @property
    def trials(self) -> list[Trial]:
        return [trial for group in self.groups for trial in group]

    def _grade(self) -> None:
        works = any(trial.outcome.status == "returned" for trial in self.trials)
        for group in self.groups:
            failures, call = 0, group[0].sample.call
            shapes = {name: np.shape(each) for name, each in call.arrays.items()}
            for trial in group:
                outcome = trial.outcome
                if outcome.status == "skipped":
                    self.skipped[outcome.message] += 1
                elif outcome.status == "raised" and works and forms.broadcasts(call.operator, shapes):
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
        for other in trial.repeats:
            other.order_proof = trial.order_proof
            if other.outcome.status != "returned" or is_failure(self.grader.assess(other)):
                return differing(trial, other.outcome, "Another call", faults.CHANGES)
        return differing(
            trial, trial.repeats[0].outcome, "Another call", causes.NONDETERMINISTIC, found.conclusive
        )

    def _blame(
        self,
        found: Found,
        trials: Sequence[Trial],
        shows: Callable[[Trial], bool],
        runner: Subject | None = None,
    ) -> None:
        """Give the trials this cause, and shrink its witness for as long as it `shows`."""
        best = Assessment(found.cause.grade, found.trial, True, found.cause, found.evidence)
        self.assessments.update({each: best._replace(trial=each) for each in trials})

        def still_shows(sample: Sample) -> bool:
            nonlocal best
            trial = (runner or self.subject).trial(sample)
            if keeps := trial.outcome.status == found.trial.outcome.status and shows(trial):
                best = best._replace(trial=trial)
            return keeps

        if not found.trial.order_proof and found.trial.outcome.status != "hung":
            shrink(found.trial.sample, still_shows, place_of(best), 64 if self.subject.compiles else 6)
        self._shown.append((best, max(len(trials), 1)))

    def _blame_errors(self) -> None:
        by_cause: dict[str, list[Trial]] = defaultdict(list)
        for trial, each in self.assessments.items():
            if each.grade == "error" and each.cause:
                by_cause[each.cause.name].append(trial)
        working = [each for each in self.trials if each.outcome.status == "returned"]
        for name, trials in by_cause.items():
            self._blame(
                refusals.explain(trials, working),
                trials,
                lambda trial, name=name: refusals.cause_of(trial).name == name,
            )  # type: ignore[misc]

    def _blame_lapses(self) -> None:
        for name, cause in faults.LAPSES.items():

            def shows(trial: Trial, name: str = name) -> bool:
                return trial.outcome.status == "returned" and (_lapse(trial) or ("",))[0] == name

            if trials := list(filter(shows, self.trials)):
                before = dict(self.assessments)
                self._blame(Found(cause, "", plainest_first(trials)[0]), trials, shows)
                shown, count = self._shown.pop()
                self._shown.append((shown._replace(evidence=(_lapse(shown.trial) or "  ")[1]), count))
                # Their values may be wrong as well.
                self.assessments.update({trial: each for trial, each in before.items() if is_failure(each)})

    def _fresh_memory(self, trial: Trial) -> Found | None:
        """Whether the result depends on what memory holds when it is allocated."""
        zero, one, nan = (
            self._filled(fill).trials([trial.sample], [trial.reference]) for fill in (0.0, np.nan, 0.75)
        )
        if any(
            each[0].outcome.status != "returned" or each[0].answer.fit.mismatch for each in (zero, one, nan)
        ):
            return None
        for name, *results in zip(
            output_names(trial.answer), *(values_of(each[0]) for each in (zero, one, nan)), strict=True
        ):
            if (
                results[0] is not None
                and (marks := np.isnan(results[1]) & ~np.isnan(results[0]) & ~np.isnan(results[2])).any()
            ):
                is_kept = (results[0][marks] == 0).all() and (results[2][marks] == 0.75).all()
                evidence = f"With NaN in new arrays, {marks.sum():,} of the {marks.size:,} elements of {name or 'the result'} are NaN."
                return Found(faults.UNWRITTEN if is_kept else faults.UNINITIALISED, evidence, one[0])
        return None

    def _blame_fresh_memory(self) -> None:
        nan = self._filled(np.nan)
        probes = [nan.trials([base.sample], [base.reference])[0] for base, _ in reversed(self.bases)]
        spoilt = (
            each
            for each in probes
            if each.outcome.status == "returned"
            and any(np.isnan(got).any() for got in values_of(each) if got is not None)
        )
        if found := next(filter(None, map(self._fresh_memory, spoilt)), None):

            def shows(trial: Trial) -> bool:
                return bool((again := self._fresh_memory(trial)) and again.cause is found.cause)

            self._blame(found, self._unexplained(), shows, nan)
            shown, count = self._shown.pop()
            self._shown.append(
                (shown._replace(evidence=(self._fresh_memory(shown.trial) or found).evidence), count)
            )

    def _unexplained(self) -> list[Trial]:
        plain = (
            causes.UNEXPLAINED,
            causes.WRONG_SHAPE,
            causes.WRONG_DTYPE,
            causes.ACCEPTS_REFUSED,
            faults.CHANGES,
        )
        return [
            trial
            for trial, each in self.assessments.items()
            if each.cause in plain and not self._is_blamed(each)
        ]

    def _is_blamed(self, assessment: Assessment) -> bool:
        return any(
            shown.cause is assessment.cause and shown.evidence == assessment.evidence
            for shown, _ in self._shown
        )

    def _passing(self, *grades: str) -> list[Trial]:
        chosen = [
            trial for trial, each in self.assessments.items() if each.grade in grades and each.conclusive
        ]
        return [each for each in chosen if each.outcome.status == "returned"]

    def _blame_failures(self) -> None:
        failing = self._unexplained()
        if changing := [each for each in failing if self.assessments[each].cause is faults.CHANGES]:
            self._shown.append((self.assessments[plainest_first(changing)[0]], len(failing)))
            return
        passing, total = self._passing("exact", "accurate"), len(failing)
        for _ in range(_MOST_CAUSES):
            found = explain(self.grader, failing, passing, self.bases)
            rest = [each for each in failing if each is not found.trial and not found.covers(each)]
            # A fault also spoils some cases in ways that no variant follows. A second one would show plainly.
            if found.cause is not faults.STRIDES and (self.plain.isdisjoint(rest) or len(rest) < total / 4):
                rest = []

            def shows(trial: Trial, found: Found = found) -> bool:
                is_alike = trial.answer.is_blank == found.trial.answer.is_blank
                return (
                    is_alike
                    and self.grader.assess(trial).grade in ("wrong", "convention")
                    and found.covers(trial)
                )

            self._blame(found, [each for each in failing if each not in rest], shows)
            if not (failing := rest):
                break

    def _blame_hidden(self) -> None:
        """What an excuse's wide budget would let through."""
        excused = [each for each in self._passing("lossy") if not each.answer.fit.passed]
        # Hard values need their excuse whatever the fault, so ordinary ones speak first.
        plain = [each for each in excused if each in self.plain]
        ordinary = plain if len(plain) >= 8 else [each for each in excused if each.sample.ordinariness >= 0.8]
        tight = self._passing("exact", "accurate")
        if found := suspects.hidden_suspect(self.grader, plainest_first(ordinary), tight):
            self._blame(found, ordinary, lambda trial: not trial.answer.fit.passed and found.covers(trial))
        elif plain and storage_format(plain[0].answer):
            bases = [each for each, _ in self.bases if each.sample.call.size < 2**17]
            fullest = max(
                bases,
                key=lambda each: min(got.size for got in each.answer.got if got is not None),
                default=None,
            )
            found = (
                precision.narrow_accumulator(self.grader, self.bases) if self.grader.rounds_steps else None
            )
            if found := found or (fullest and precision.truncation(self.grader, fullest)):
                self._blame(found, plain, lambda trial: False)

    def _others(self) -> Iterator[tuple[Assessment, int]]:
        by_cause: dict[str, list[Assessment]] = defaultdict(list)
        for each in self.assessments.values():
            if each.cause and each.grade in ("lossy", "undecided"):
                by_cause[each.cause.name].append(each)
        for group in by_cause.values():
            yield max(group, key=lambda each: harm(each) / each.trial.sample.call.size**0.1), len(group)

    def findings(self, empty: Coverage) -> tuple[Coverage, list[tuple[Finding, bytes, Trial]]]:
        self._grade()
        self._blame_errors()
        self._blame_fresh_memory()
        if self._unexplained():
            self._blame_failures()
        elif not self._shown:
            self._blame_hidden()
        self._blame_lapses()
        found = self.assessments.values()
        row = replace(
            empty,
            cases=len(found),
            conclusive=sum(each.conclusive for each in found),
            grades=dict(Counter(each.grade for each in found)),
            skipped=dict(self.skipped),
        )
        # Beside a fault, what looks lossy is mostly that fault where it is small.
        shown = self._shown or list(self._others())
        return row, [
            (*finding(self.subject, (), each, row, count=count, worst=harm(each)), each.trial)
            for each, count in shown
        ]
