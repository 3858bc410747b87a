"""Results that depend on something other than the input: fresh memory, or earlier calls."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from conformance.checking import faults
from conformance.checking.battery import cost_of
from conformance.checking.experiments import Found, outside, true_values, values_of
from conformance.checking.grading import Grader, is_failure
from conformance.descriptions import output_names
from conformance.evidence import SMALL
from conformance.references.formats import Array
from conformance.trials import Trial

_MARK = 0.75
_LEAST_BLOCK = 4


def _with_fill(grader: Grader, trial: Trial, fill: float) -> Trial | None:
    (rerun,) = grader.subjects.filled(fill).trials([trial.sample], [trial.reference])
    return rerun if rerun.outcome.status == "returned" and not rerun.answer.fit.mismatch else None


def fresh_memory(grader: Grader, trial: Trial) -> Found | None:
    """Whether the result depends on what arrays hold when they are allocated."""
    spoilt = _with_fill(grader, trial, np.nan)
    if not spoilt or not any(np.isnan(each).any() for each in values_of(spoilt) if each is not None):
        return None
    zeroed, marked = (_with_fill(grader, trial, fill) for fill in (0.0, _MARK))
    if not zeroed or not marked:
        return None
    for name, nans, zeros, marks in zip(
        output_names(trial.answer), *map(values_of, (spoilt, zeroed, marked)), strict=True
    ):
        if nans is None or zeros is None or marks is None:
            continue
        if (differs := np.isnan(nans) & ~np.isnan(zeros) & ~np.isnan(marks)).any():
            is_kept = (zeros[differs] == 0).all() and (marks[differs] == _MARK).all()
            share = f"{differs.sum():,} of the {differs.size:,} elements of {name or 'the result'}"
            cause = faults.UNWRITTEN if is_kept else faults.UNINITIALISED
            return Found(cause, f"With NaN in newly allocated arrays, {share} are NaN.", spoilt)
    return None


def _differs_again(grader: Grader, trial: Trial) -> bool:
    """By as much as it is off. If the calls differ by less, the fault lies elsewhere."""

    def differs(marks: Array | None, one: Array | None, two: Array | None, true: Array) -> bool:
        if marks is None or one is None or two is None:
            return False
        is_alike = (
            (np.abs(one - two) < np.abs(one - true) / 16) | (one == two) | (np.isnan(one) & np.isnan(two))
        )
        return not is_alike[marks].all()

    grader.subjects.usual.repeat([trial])
    return any(
        other.outcome.status != "returned"
        or other.answer.fit.mismatch
        or any(
            map(differs, outside(grader, trial), values_of(trial), values_of(other), true_values(trial) or ())
        )
        for other in trial.repeats
    )


def earlier_calls(grader: Grader, trial: Trial) -> Found | None:
    if _differs_again(grader, trial):
        return Found(faults.CHANGES, "A second call on the same input differs.", trial)
    (first,) = grader.subjects.restarted.trials([trial.sample], [trial.reference])
    first.order_proof = trial.order_proof
    if first.outcome.status == "returned" and not is_failure(grader.assess(first)):
        return Found(
            faults.CHANGES, "It passes as the first call in a process, and fails after others.", trial
        )
    return None


def unwritten_slab(grader: Grader, failing: Sequence[Trial]) -> Found | None:
    """What is left out of an output lies at the end of an axis, and holds zeros or whatever was there."""
    for trial in (each for each in failing if each in grader.plain and cost_of(each.sample) < 8 * SMALL):
        for name, marks, got in zip(
            output_names(trial.answer), outside(grader, trial), values_of(trial), strict=True
        ):
            for axis in range(got.ndim) if marks is not None and got is not None else ():
                assert marks is not None and got is not None
                start = int(np.nonzero(marks)[axis].min())
                before, rest = np.split(got, [start], axis)
                if start < _LEAST_BLOCK or not before.any() or np.split(marks, [start], axis)[1].mean() < 0.9:
                    continue
                if not rest.any() or _differs_again(grader, trial):
                    after = "changes from call to call" if rest.any() else "is all zeros"
                    where = f"up to index {start - 1} along axis {axis}"
                    return Found(
                        faults.UNWRITTEN, f"{name or 'The result'} is right {where}, and then {after}.", trial
                    )
    return None
