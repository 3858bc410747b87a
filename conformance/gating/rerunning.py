"""A gate's work on one unit: make its cases again, call each target, and judge only what has changed."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace

from conformance.adapters.serve import NO_MEMORY, one_line
from conformance.cases import Sample
from conformance.catalogue import operator_named
from conformance.findings import finding, shrunk
from conformance.fits import stack_up
from conformance.gating.ledger import Entry, Unit
from conformance.gating.marking import answers_digest, case_digest, inputs_digest
from conformance.gating.panel import Batch, Graded, Panel, varies
from conformance.gating.rules import Shift, change_of, did_vary, kind_of, shifts_in
from conformance.gating.spelling import case_of
from conformance.inquiry import Assessment
from conformance.lineup import Lineup
from conformance.ranking import harm
from conformance.reports.changes import Change, Gap
from conformance.reports.model import Coverage
from conformance.running.examination import question_sample
from conformance.running.lanes import worker_for
from conformance.trials import NO_REFERENCE_MEMORY, Subject, Trial, references_for
from conformance.workers import Outcome, Worker

OTHER_INPUTS = "the suite no longer makes the accepted inputs. Run and accept again on the trusted library"
_READABLE = 256  # elements. A witness is better left as it is, since that very case was accepted.


@dataclass
class Rerun:
    changes: list[Change] = field(default_factory=list)
    witnesses: dict[str, bytes] = field(default_factory=dict)
    gaps: list[Gap] = field(default_factory=list)
    versions: dict[str, str] = field(default_factory=dict)


def _samples(unit: Unit, entry: Entry) -> list[Sample] | str:
    """The very inputs that were accepted, or why they cannot be had."""
    try:
        if unit.question:  # found by its input, since its words may change
            operator = operator_named(unit.operator)
            candidates = [[question_sample(operator, question)] for question in operator.questions]
        else:
            candidates = [list(case_of(unit, entry).samples())]
        return next((each for each in candidates if inputs_digest(each) == entry.inputs), OTHER_INPUTS)
    except MemoryError:
        return NO_REFERENCE_MEMORY
    except Exception as error:  # such as an operator or a recipe that the suite no longer has
        return f"{OTHER_INPUTS} ({one_line(error)})"


def rerun(unit: Unit, subjects: Sequence[Subject]) -> Rerun:
    found, batches = Rerun(), {}
    for position, entry in enumerate(unit.entries):
        if isinstance(samples := _samples(unit, entry), str):
            found.gaps += (Gap(unit.operator, each.name, len(entry.recipes), samples) for each in subjects)
        else:
            batches[position] = samples, references_for(samples, subjects[0].reference_device)
    for subject in subjects:
        try:
            _rerun_on(subject, unit, batches, found)
        except MemoryError as error:
            cases = sum(len(samples) for samples, _ in batches.values())
            reason = NO_MEMORY if error.args == (NO_MEMORY,) else NO_REFERENCE_MEMORY
            found.gaps.append(Gap(unit.operator, subject.name, cases, reason))
    return found


def rerun_with_versions(lineup: Lineup, unit: Unit, subjects: Sequence[Subject]) -> Rerun:
    """In a lane. A library that is absent raises UsageError here, before any case is called."""
    workers = {each.family: worker_for(each.library, each.device, lineup.python) for each in lineup.targets}
    with ThreadPoolExecutor() as pool:  # so that they start side by side
        versions = dict(ChainMap(*pool.map(Worker.describe, workers.values())))
    return replace(rerun(unit, subjects), versions=versions)


def _may_be_the_machine(outcome: Outcome) -> bool:
    """A busy machine makes a call late, and other workers may fill the card for a while."""
    return outcome.status == "hung" or outcome.message == NO_MEMORY


def _called(subject: Subject, batch: Batch, accepted: str) -> list[Outcome]:
    outcomes = subject.outcomes(*batch)
    if any(map(_may_be_the_machine, outcomes)) and answers_digest(outcomes) != accepted:
        outcomes = subject.outcomes(*batch)
    if any(outcome.message == NO_MEMORY for outcome in outcomes):
        raise MemoryError(NO_MEMORY)
    return outcomes


def _trials(batch: Batch, outcomes: Sequence[Outcome]) -> list[Trial]:
    trials = list(map(Trial, *batch, outcomes))
    stack_up([trial.answer for trial in trials if trial.outcome.status == "returned"])
    return trials


def _stands_alone(trial: Trial) -> bool:
    """Whether the other trials have no say in its grade."""
    return trial.outcome.status != "returned" or (trial.answer.fit.passed and trial.answer.fit.conclusive)


def _rerun_on(subject: Subject, unit: Unit, batches: dict[int, Batch], found: Rerun) -> None:
    accepted = {position: unit.entries[position].answers[subject.name] for position in batches}
    varied = did_vary(unit, subject.name)
    outcomes, changed, unsteady = {}, {}, set()
    for position, batch in batches.items():
        outcomes[position] = _called(subject, batch, accepted[position].digest)
        if answers_digest(outcomes[position]) != accepted[position].digest:
            changed[position] = _trials(batch, outcomes[position])
            if not varied and varies(subject, batch, outcomes[position]):
                unsteady.add(position)
    settled = {
        trial: mark
        for position, trials in changed.items()
        for trial, mark in zip(trials, accepted[position].marks, strict=True)
        if mark.digest == case_digest(trial.outcome)
    }
    others = [trial for trials in changed.values() for trial in trials if trial not in settled]
    # The same evidence as in a run gives the same grades as a run.
    is_needed = unsteady or (varied and changed) or not all(map(_stands_alone, others))
    evidence = [changed.get(at) or _trials(batches[at], outcomes[at]) for at in batches if is_needed]
    panel = Panel(subject, evidence)

    graded: dict[int, Graded] = {}
    for position, trials in changed.items():
        graded[position] = panel.once(trials, settled)
        pairs = zip(accepted[position].marks, graded[position].answers.marks, strict=True)
        if position in unsteady or (varied and any(kind_of(*pair, varies=True) for pair in pairs)):
            graded[position] = panel.worst_of_many(trials)
    for group in shifts_in(unit, subject.name, {at: each.answers for at, each in graded.items()}):
        shown = {shift: graded[shift.entry].shown[shift.turn] for shift in group}
        found.changes.append(_described(unit, panel, shown, found.witnesses))


def _telling(found: Assessment | None) -> float:
    """Harmful and small."""
    return harm(found) / (found.trial.sample.call.size + 1) ** 0.1 if found and found.cause else 0


def _described(
    unit: Unit, panel: Panel, shown: dict[Shift, Assessment | None], witnesses: dict[str, bytes]
) -> Change:
    example = max(shown, key=lambda shift: _telling(shown[shift]))
    change, found = change_of(unit, panel.subject.name, list(shown), example), shown[example]
    if not found or not found.cause or change.kind == "fixed":
        return change
    worst = max(harm(each) for each in shown.values() if each)
    # Shrinking keeps the cause. If the baseline has that cause too, it could end on an old failure.
    known = {mark.cause for entry in unit.entries for mark in entry.answers[change.target].marks}
    if found.trial.sample.call.size > _READABLE and found.cause.name not in known and not found.trial.varies:
        found = shrunk(panel.inquiry_of(found.trial), [found])
    row = Coverage(unit.operator, change.target, unit.dtype, unit.gradient, change.cases, 0, {}, {}, 0)
    described, file = finding(panel.subject, [], found, row, count=change.count, worst=worst)
    witnesses[described.witness.path] = file
    return replace(change, finding=described)
