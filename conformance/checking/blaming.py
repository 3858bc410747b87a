"""From a sitting's failures to its findings: each fault once, with a shrunk witness."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from conformance import causes
from conformance.cases import Sample
from conformance.causes import Cause
from conformance.checking import faults, memory, precision, refusals, suspects
from conformance.checking.experiments import Found
from conformance.checking.explaining import explain, plainest_first
from conformance.checking.sittings import Sitting
from conformance.diagnosis import storage_format
from conformance.findings import finding, place_of
from conformance.inquiry import Assessment
from conformance.ranking import harm
from conformance.reports.model import Coverage, Finding
from conformance.shrinking import shrink
from conformance.trends import trend_of
from conformance.trials import Trial

_MOST_CAUSES = 3
_FAILING = ("wrong", "convention")
_LEAST_PLAIN = 8

Shows = Callable[[Trial], Found | None]
Blamed = tuple[Assessment, Sequence[Trial]]  # the witness, and all the trials that have its cause


def _assessment(found: Found) -> Assessment:
    return Assessment(found.cause.grade, found.trial, True, found.cause, found.evidence)


def _shrunk(sitting: Sitting, found: Found, shows: Shows) -> Assessment:
    subject, status = sitting.grader.subjects.usual, found.trial.outcome.status

    def still_shows(sample: Sample) -> bool:
        nonlocal found
        trial = subject.trial(sample)
        smaller = shows(trial) if trial.outcome.status == status else None
        if smaller and smaller.cause.name == found.cause.name:
            found = smaller
        return found is smaller

    if not found.trial.order_proof and status != "hung":  # other values would not be order-proof
        shrink(found.trial.sample, still_shows, place_of(_assessment(found)), 64 if subject.compiles else 6)
    return _assessment(found)


def _if(found: Found, test: Callable[[Trial], object]) -> Shows:
    return lambda trial: found._replace(trial=trial) if test(trial) else None


def _by_cause(sitting: Sitting, *grades: str) -> Iterator[list[Assessment]]:
    groups: dict[str, list[Assessment]] = defaultdict(list)
    for each in sitting.assessments.values():
        if each.cause and each.grade in grades:
            groups[each.cause.name].append(each)
    yield from groups.values()


def _errors(sitting: Sitting) -> Iterator[Blamed]:
    for group in _by_cause(sitting, "error"):
        trials = [each.trial for each in group]
        found = refusals.explain(trials, sitting.working)
        yield _shrunk(sitting, found, partial(refusals.alike, found)), trials


def _lapse(cause: Cause, trial: Trial) -> Found | None:
    name, facts = getattr(trial.outcome, "lapse", None) or ("", "")
    return Found(cause, facts, trial) if name == cause.name else None


def _lapses(sitting: Sitting) -> Iterator[Blamed]:
    for shows in (partial(_lapse, cause) for cause in faults.LAPSES.values()):
        if (trials := list(filter(shows, sitting.working))) and (found := shows(plainest_first(trials)[0])):
            yield _shrunk(sitting, found, shows), trials


def _failures(sitting: Sitting, failing: list[Trial]) -> Iterator[Blamed]:
    grader, passing, total = sitting.grader, sitting.graded("exact", "accurate"), len(failing)
    # A first call may pass where a second does not, and then there is no failing value to explain.
    if not (wrong := [each for each in failing if sitting.assessments[each].cause is not faults.CHANGES]):
        yield sitting.assessments[plainest_first(failing)[0]], failing
        return
    for _ in range(_MOST_CAUSES):
        found = explain(grader, wrong, passing)
        rest = [each for each in wrong if each is not found.trial and not found.covers(each)]
        # A fault also spoils some cases in ways that no variant follows. A second one would show plainly.
        if found.cause is not faults.STRIDES and (grader.plain.isdisjoint(rest) or len(rest) < total / 4):
            rest = []

        def fails_alike(trial: Trial, found: Found = found) -> bool:
            is_alike = trial.answer.is_blank == found.trial.answer.is_blank
            return is_alike and grader.assess(trial).grade in _FAILING and found.covers(trial)

        yield _shrunk(sitting, found, _if(found, fails_alike)), [each for each in failing if each not in rest]
        if not (failing := (wrong := rest)):
            return


def _hidden(sitting: Sitting) -> Iterator[Blamed]:
    """What the wide budget of an excuse would let through."""
    grader = sitting.grader
    excused = [each for each in sitting.graded("lossy") if not each.answer.fit.passed]
    # Hard values need their excuse whatever the fault, so ordinary ones speak first.
    plain = [each for each in excused if each in grader.plain]
    ordinary = (
        plain if len(plain) >= _LEAST_PLAIN else [each for each in excused if each.sample.ordinariness >= 0.8]
    )
    if named := suspects.hidden_suspect(
        grader, plainest_first(ordinary), sitting.graded("exact", "accurate")
    ):
        shows = _if(named, lambda trial: not trial.answer.fit.passed and named.covers(trial))
        yield _shrunk(sitting, named, shows), ordinary
    elif plain and storage_format(plain[0].answer):
        found = precision.narrow_accumulator(grader) or precision.truncation(grader)
        yield from [(_assessment(found), plain)] if found else []


def _values(sitting: Sitting) -> Iterator[Blamed]:
    grader, failing = sitting.grader, sitting.graded(*_FAILING)
    shows = partial(memory.fresh_memory, grader)
    if found := next(filter(None, (shows(base) for base, _ in reversed(grader.bases))), None):
        yield _shrunk(sitting, found, shows), failing
    else:
        yield from _failures(sitting, failing) if failing else _hidden(sitting)


def _needs_only_narrow_steps(trial: Trial) -> bool:
    answer = trial.answer
    steps = replace(answer.tight, steps=storage_format(answer), limits="inputs")
    return not answer.fit.passed and answer.fits((), steps).passed


def _losses(sitting: Sitting) -> Iterator[Blamed]:
    """Where steps round to 16 bits, their error fits other excuses by chance, which then show nothing."""
    groups = {group[0].cause: group for group in _by_cause(sitting, "lossy")}
    if narrow := groups.pop(causes.NARROW_INTERMEDIATES, []):
        for group in groups.values():
            narrow += [each for each in group if _needs_only_narrow_steps(each.trial)]
            group[:] = [each for each in group if not _needs_only_narrow_steps(each.trial)]
    for group in filter(
        None, [[each._replace(cause=faults.NARROW_STEPS) for each in narrow], *groups.values()]
    ):
        shown = max(group, key=lambda each: harm(each) / (each.trial.sample.call.size + 1) ** 0.03)
        yield shown, [each.trial for each in group]


def findings_of(sitting: Sitting, empty: Coverage) -> tuple[Coverage, list[tuple[Finding, bytes, Trial]]]:
    """Each with the file of its witness, and its trial."""
    blamed = [*_errors(sitting), *_values(sitting), *_lapses(sitting)]
    # Beside a fault, what looks lossy is mostly that fault where it is small.
    blamed = blamed or list(_losses(sitting))
    grades = {trial: each.grade for trial, each in sitting.assessments.items()}
    grades |= {trial: shown.grade for shown, trials in blamed for trial in trials if trial in grades}
    row = replace(
        empty,
        cases=len(grades),
        conclusive=sum(each.conclusive for each in sitting.assessments.values()),
        grades=dict(Counter(grades.values())),
        skipped=dict(sitting.skipped),
    )

    def made(shown: Assessment, trials: Sequence[Trial]) -> tuple[Finding, bytes]:
        count, trend = min(max(len(trials), 1), row.cases), trend_of(trials, sitting.assessments.values())
        subject = sitting.grader.subjects.usual
        return finding(subject, (), shown, row, count=count, worst=harm(shown), trend=trend)

    return row, [(*made(shown, trials), shown.trial) for shown, trials in blamed]
