"""From a kernel's failing trials to their cause. The sharpest tests come first."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterator, Sequence

import numpy as np

from conformance import reruns
from conformance.causes import Cause
from conformance.checking import experiments, faults, lengths, memory, precision, suspects
from conformance.checking.experiments import Found
from conformance.checking.grading import Grader
from conformance.diagnosis import default_cause, storage_format
from conformance.evidence import SMALL
from conformance.references.rounding import OUTSIDE
from conformance.trials import Trial

_BLOCKED = 33  # a length that may hold a block and a tail
_STALLS = 256  # where bfloat16 stops counting
_MODEST = 0.125


def plainest_first(trials: Sequence[Trial], plain: Container[Trial] = ()) -> list[Trial]:
    def oddity(trial: Trial) -> tuple[object, ...]:
        sample = trial.sample
        first = sample.call.inputs[0] if sample.call.inputs else np.zeros(())
        return (
            experiments.is_strided(trial),
            not all(np.isfinite(each).all() for each in sample.call.inputs),
            trial.order_proof,
            sample.ordinariness < 0.8,
            min(first.shape, default=0) < 2,
            not trial.answer.fit.conclusive,
            sample.call.size > 4 * SMALL,
            trial not in plain,
            sample.call.size,
        )

    return sorted(trials, key=oddity)


def _longest(trial: Trial) -> int:
    return max((n for each in trial.sample.call.inputs for n in each.shape), default=0)


def _is_modest(trial: Trial) -> bool:
    """Whether a narrow accumulator could err by this much. It stalls only on long sums."""
    return _longest(trial) > _STALLS or trial.answer.relative_error(trial.answer.fit, OUTSIDE) < _MODEST


def _leads(failing: Sequence[Trial]) -> list[Trial]:
    """The plainest that is long enough for blocks, and the plainest of another signature."""
    first = next((each for each in failing if _longest(each) >= _BLOCKED), failing[0])
    if experiments.is_strided(first) and not experiments.is_strided(failing[0]):
        first = failing[0]
    others = [each for each in failing if each.sample.call.signature != first.sample.call.signature]
    return [first, *others[:1]]


def _bare_cause(trial: Trial) -> Cause:
    cause = default_cause(trial.answer.fit)
    return faults.REWORDED.get(cause.name, cause)


def _candidates(grader: Grader, failing: Sequence[Trial], passing: Sequence[Trial]) -> Iterator[Found | None]:
    leads = _leads(failing)

    def on_leads(experiment: Callable[[Grader, Trial], Found | None], *, every: bool = False) -> Found | None:
        found = (experiment(grader, lead) for lead in leads)
        if every:
            return results[0] if all(results := list(found)) else None
        return next(filter(None, found), None)

    if mismatched := [each for each in failing if each.answer.fit.mismatch]:
        found = suspects.best_suspect(grader, mismatched[:1], mismatched, (), vague=False)
        kind = mismatched[0].answer.fit.mismatch
        found = found or Found(_bare_cause(mismatched[0]), "", mismatched[0])
        yield found._replace(covers=lambda trial: trial.answer.fit.mismatch == kind)
    yield on_leads(experiments.strides, every=True)
    yield memory.unwritten_slab(grader, failing)
    yield on_leads(memory.earlier_calls)
    yield suspects.controlled_suspect(grader, leads, failing)
    yield suspects.best_suspect(grader, leads, failing, passing, vague=False)
    has_rows = not leads[0].sample.call.operator.elementwise
    is_blank = leads[0].answer.is_blank or experiments.is_blank(grader, leads[0])
    plain = [each for each in failing if each in grader.plain]
    yield on_leads(experiments.masked_block, every=True)
    yield suspects.narrow_format(failing, sums=False, range_only=True) if is_blank and not plain else None
    yield on_leads(lengths.partial_block) if has_rows else None
    yield lengths.unread_elements(grader, leads[0]) if has_rows and (plain or not is_blank) else None
    if grader.plain.issuperset(leads):  # rounding would turn hard values into easy ones
        yield on_leads(experiments.rounded_inputs, every=True)
    yield suspects.best_suspect(grader, leads[:1], failing, passing, vague=True)
    yield on_leads(experiments.small_input, every=True)
    # Only a 16-bit result hides a narrow accumulator on short rows, where blocks need no combining either.
    is_narrow = storage_format(leads[0].answer) is not None
    yield lengths.several_blocks(grader, leads[0]) if has_rows and not is_narrow else None
    narrow_sums = suspects.narrow_format(failing, sums=True) if all(map(_is_modest, leads)) else None
    narrow_sums = narrow_sums if narrow_sums and precision.is_near_on_few_terms(grader) else None
    yield narrow_sums and precision.narrow_accumulator(grader)
    yield suspects.narrow_steps(grader, failing)
    yield suspects.narrow_format(failing, sums=False, range_only=not (plain or is_narrow))
    yield on_leads(experiments.out_of_range, every=True) if is_blank else None
    yield narrow_sums if plain else None
    # Blocks that are combined wrongly would spoil ordinary values too. A sum that stalls may spare them.
    yield precision.narrow_accumulator(grader) if is_narrow and not plain else None
    yield precision.stalled_count(grader) if is_narrow and _longest(leads[0]) > _STALLS else None
    yield lengths.several_blocks(grader, leads[0]) if has_rows and is_narrow else None
    yield experiments.common_factor(grader, suspects.spread(plain, 6))
    yield None if plain else on_leads(experiments.out_of_range, every=True)
    if isolated := reruns.isolate(grader.subjects.usual, leads[0]):
        yield Found(*isolated, leads[0])
    yield Found(_bare_cause(leads[0]), _right_parts(grader, leads[0]), leads[0])


def _right_parts(grader: Grader, trial: Trial) -> str:
    marks = zip(trial.sample.call.wrt, experiments.outside(grader, trial), strict=False)
    right = [f"d{name}" for name, each in marks if each is None]
    return f"The other gradients are right: {', '.join(right)}." if right else ""


def explain(grader: Grader, failing: Sequence[Trial], passing: Sequence[Trial]) -> Found:
    with np.errstate(all="ignore"):
        return next(filter(None, _candidates(grader, plainest_first(failing, grader.plain), passing)))
