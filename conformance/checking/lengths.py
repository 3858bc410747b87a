"""Experiments along one axis of a failing trial: other lengths, and other values at its ends."""

from __future__ import annotations

import numpy as np

from conformance.calls import mapped
from conformance.cases import Sample
from conformance.catalogue.softmax import VANISHING
from conformance.checking import faults
from conformance.checking.battery import cost_of
from conformance.checking.experiments import Found, outside, true_values, values_of
from conformance.checking.forms import objection_to
from conformance.checking.grading import Grader, is_failure
from conformance.checking.patterns import axis_of, changed, data_names
from conformance.references.formats import Array
from conformance.trials import Trial

_BLOCKS = (64, 256, 1024, 4096)
_MOST_COST = 2**17  # of a rerun that is made longer


def _lengths(trial: Trial) -> dict[int, str]:
    """Each length of an axis, the longest first, and one axis that has it."""
    found: dict[int, str] = {}
    for name, array in trial.sample.call.arrays.items():
        for axis, length in enumerate(np.shape(array)):
            found.setdefault(length, f"axis {axis} of {name}")
    return {length: found[length] for length in sorted(found, reverse=True) if length > 1}


def reindexed(sample: Sample, length: int, indices: Array) -> Sample | None:
    """Every axis of this length is taken alike. None if that makes no valid call."""

    def taken(array: Array) -> Array:
        for axis in (axis for axis, extent in enumerate(array.shape) if extent == length):
            array = array.take(indices, axis)
        return array

    call, most = sample.call, max(_MOST_COST, 3 * cost_of(sample))
    if sum(each.size * (len(indices) / length) ** each.shape.count(length) for each in call.flat) > most:
        return None
    arrays = {name: mapped(taken, value) for name, value in call.arrays.items()}
    result = sample.with_arrays(arrays, cotangent=mapped(taken, call.cotangent) if call.gradient else None)
    return result if not objection_to(result.call) and cost_of(result) <= most else None


def _lengthened(trial: Trial, length: int, new: int) -> Sample | None:
    """It keeps its end, and repeats its start."""
    indices = np.concatenate([np.arange(new - length) % (length // 2), np.arange(length)])
    return reindexed(trial.sample, length, indices)


def _is_cured(grader: Grader, sample: Sample, trial: Trial) -> bool:
    """A longer sum has a wider budget, so the error itself must go."""
    if not (rerun := grader.rerun(sample, trial)) or is_failure(found := grader.assess(rerun)):
        return False
    before, after = (each.answer.relative_error(each.answer.fit) for each in (trial, rerun))
    return found.conclusive and (rerun.answer.fit.passed or after < before / 4)


def partial_block(grader: Grader, trial: Trial) -> Found | None:
    for length, axis in _lengths(trial).items():
        for whole in [block for block in _BLOCKS if block > length][:3]:
            # More than one length must pass, since rounding errors come and go by luck.
            wholes = [each for n in (1, 2, 4) if (each := _lengthened(trial, length, n * whole))]
            ragged = _lengthened(trial, length, whole + length)
            if (
                ragged
                and all(_is_cured(grader, each, trial) for each in wholes)
                and grader.fails(ragged, trial)
            ):
                evidence = f"It passes where {axis} has length {whole}, and fails at {whole + length}."
                unread = unread_elements(grader, trial)
                if unread and unread.cause is faults.DROPPED_TAIL:
                    return unread._replace(evidence=f"{unread.evidence} {evidence}")
                return Found(faults.TAIL, evidence, trial)
    return None


def several_blocks(grader: Grader, trial: Trial) -> Found | None:
    for length, axis in _lengths(trial).items():

        def cut(new: int, length: int = length) -> list[Sample]:
            """Several ways, since one short piece may pass by luck."""
            picks = (
                np.arange(new),
                np.arange(length - new, length),
                np.linspace(0, length - 1, new).astype(int),
            )
            return [each for indices in picks if (each := reindexed(trial.sample, length, indices))]

        for block in (n for n in (1024, 512, 256, 128, 64, 32, 16, 8) if n < length):
            if (pieces := cut(block)) and all(grader.passes(each, trial) for each in pieces):
                evidence = f"It passes where {axis} is cut to length {block}, and fails at {length}."
                return Found(faults.BLOCKS, evidence, trial)
    return None


def _ignores(grader: Grader, trial: Trial, name: str, length: int, part: slice) -> bool | None:
    """Whether new values there leave results as they were that they should move. None if they move none."""

    def raised(lines: Array) -> Array:
        lines[..., part] = 2 * np.abs(lines[np.isfinite(lines) & (lines > VANISHING)]).max(initial=1) + 1
        return lines

    other = grader.rerun(changed(trial.sample, length, {name: raised}), trial)
    if (
        not other
        or other.answer.fit.mismatch
        or not (old := true_values(trial))
        or not (new := true_values(other))
    ):
        return None
    moved = stayed = 0
    every = zip(outside(grader, trial), old, new, values_of(trial), values_of(other), strict=True)
    for marks, old_true, new_true, old_got, new_got in every:
        if marks is not None:
            should = np.abs(new_true - old_true) > np.abs(old_true) / 32
            moved += int(should.sum())
            stayed += int((should & (old_got == new_got)).sum())
    return 2 * stayed >= moved if moved else None


def unread_elements(grader: Grader, trial: Trial) -> Found | None:
    for length in _lengths(trial):
        for name in data_names(trial.sample, length):
            last, first = (
                _ignores(grader, trial, name, length, part) for part in (slice(-1, None), slice(1))
            )
            if last and first and name == "cotangent":
                evidence = "The other elements of a gradient stay as they were when one cotangent changes."
                return Found(faults.NO_CROSS_TERMS, evidence, trial)
            if last is None or first is None or last == first:
                continue
            count, beyond = 1, length
            while beyond - count > 1:
                middle = (count + beyond) // 2
                is_ignored = _ignores(
                    grader, trial, name, length, slice(-middle, None) if last else slice(middle)
                )
                count, beyond = (middle, beyond) if is_ignored else (count, middle)
            axis = axis_of(trial.sample.values[name], length)
            evidence = (
                f"Other values in the {'last' if last else 'first'} {count} of the {length} places along"
            )
            cause = faults.DROPPED_TAIL if last else faults.DROPPED_START
            return Found(cause, f"{evidence} axis {axis} of {name} leave results as they were.", trial)
    return None
