"""Controlled reruns of a failing trial: change one thing, and see whether the failure goes."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from conformance.calls import leaves, mapped
from conformance.cases import Sample
from conformance.catalogue.softmax import VANISHING
from conformance.causes import Cause
from conformance.checking import faults
from conformance.checking.grading import Grader
from conformance.checking.patterns import axis_of, changed, data_names, has_logits
from conformance.descriptions import output_names
from conformance.errors import UsageError
from conformance.graphs import graph_of
from conformance.references.ball import Refused
from conformance.references.formats import BFLOAT16, FLOAT32, FORMATS, TF32, Array
from conformance.references.rounding import OUTSIDE
from conformance.references.truth import Undecided
from conformance.reruns import with_values
from conformance.trials import Trial

_BLOCKS = (64, 256, 1024, 4096)
_MOST_ELEMENTS = 2**18  # of a rerun that is made longer


class Found(NamedTuple):
    cause: Cause
    evidence: str
    trial: Trial
    covers: Callable[[Trial], bool] = lambda trial: True  # the other failures that it accounts for


def outside(grader: Grader, trial: Trial) -> list[Array | None]:
    """For each output that has any, the elements that no allowance excuses."""
    for arithmetic in (grader.allowance(trial.answer, trial.order_proof), trial.answer.tight):
        flags = trial.answer.compare((), arithmetic).each("flags")
        marks = [None if each is None else np.asarray(each) & OUTSIDE != 0 for each in flags]
        if any(each is not None and each.any() for each in marks):
            break
    return [each if each is not None and each.any() else None for each in marks]


def true_values(trial: Trial) -> list[Array] | None:
    try:
        return [each.astype(np.float64) for each in leaves(trial.reference.rounded())]
    except Undecided:
        return None


def values_of(trial: Trial) -> list[Array | None]:
    return [None if each is None else each.astype(np.float64) for each in trial.answer.got]


def is_strided(trial: Trial) -> bool:
    return not all(each.flags.c_contiguous for each in trial.sample.call.flat)


def strides(grader: Grader, trial: Trial) -> Found | None:
    if not is_strided(trial) or not grader.passes(trial.sample.relaid({}), trial):
        return None
    values = trial.sample.values.items()
    names = [name for name, value in values if not all(each.flags.c_contiguous for each in leaves(value))]
    return Found(
        faults.STRIDES, f"It passes on a contiguous copy of {' and '.join(names)}.", trial, is_strided
    )


def _lengths(trial: Trial) -> dict[int, str]:
    """Each length of an axis, the longest first, and one axis that has it."""
    found: dict[int, str] = {}
    for name, array in trial.sample.call.arrays.items():
        for axis, length in enumerate(np.shape(array)):
            found.setdefault(length, f"axis {axis} of {name}")
    return {length: found[length] for length in sorted(found, reverse=True) if length > 1}


def reindexed(sample: Sample, length: int, indices: Array, most: int = _MOST_ELEMENTS) -> Sample | None:
    """Every axis of this length is taken alike. None if that makes no valid call."""

    def taken(array: Array) -> Array:
        for axis in (axis for axis, extent in enumerate(array.shape) if extent == length):
            array = array.take(indices, axis)
        return array

    call = sample.call
    if call.size * len(indices) // length > most:
        return None
    arrays = {name: mapped(taken, value) for name, value in call.arrays.items()}
    result = sample.with_arrays(arrays, cotangent=mapped(taken, call.cotangent) if call.gradient else None)
    try:
        graph_of(result.call)
    except (Refused, UsageError):
        return None
    return result


def _lengthened(trial: Trial, length: int, new: int) -> Sample | None:
    """It keeps its end, and repeats its start."""
    indices = np.concatenate([np.arange(new - length) % (length // 2), np.arange(length)])
    return reindexed(trial.sample, length, indices)


def partial_block(grader: Grader, trial: Trial) -> Found | None:
    for length, axis in _lengths(trial).items():
        for whole in [block for block in _BLOCKS if block > length][:3]:
            # More than one length must pass, since rounding errors come and go by luck.
            wholes = [each for n in (1, 2, 4) if (each := _lengthened(trial, length, n * whole))]
            ragged = _lengthened(trial, length, whole + length)
            if ragged and all(grader.passes(each, trial) for each in wholes) and grader.fails(ragged, trial):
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


def masked_block(grader: Grader, trial: Trial) -> Found | None:
    call = trial.sample.call
    marks = zip(outside(grader, trial), values_of(trial), strict=True)
    if not all(np.isnan(got[where]).all() for where, got in marks if where is not None and got is not None):
        return None
    if any(np.isneginf(each).any() for each in call.inputs):
        finite = with_values(
            trial.sample, lambda each: np.where(np.isneginf(each), each.dtype.type(VANISHING), each)
        )
        how = f"with {VANISHING:g} in place of -inf"
    elif "mask" in call.arrays:
        finite = trial.sample.with_arrays({**call.arrays, "mask": np.ones_like(call.arrays["mask"])})
        how = "when nothing is masked"
    else:
        return None
    return Found(faults.MASKED_BLOCK, f"It passes {how}.", trial) if grader.passes(finite, trial) else None


def small_input(grader: Grader, trial: Trial) -> Found | None:
    call = trial.sample.call
    if call.operator.elementwise or has_logits(call.operator) or call.dtype not in FORMATS:
        return None
    size = max(float(np.abs(call.inputs[0].astype(np.float64)).max()), 2.0**-60)
    factor = 2.0 ** (min(FORMATS[call.dtype].max_exponent // 2, 28) - np.frexp(size)[1])
    scaled = {
        name: (call.inputs[n].astype(np.float64) * factor).astype(call.dtype)
        for n, name in enumerate(call.operator.inputs)
    }
    if factor > 1 and grader.passes(trial.sample.with_arrays({**call.arrays, **scaled}), trial):
        return Found(faults.EPS, f"It passes on the same input times {factor:g}.", trial)
    return None


def _rounded(precision: int) -> Callable[[Array], Array]:
    def rounded(array: Array) -> Array:
        digits, exponents = np.frexp(array.astype(np.float64))
        return np.ldexp(np.rint(np.ldexp(digits, precision)), exponents - precision).astype(array.dtype)

    return rounded


def rounded_inputs(grader: Grader, trial: Trial) -> Found | None:
    stored = FORMATS.get(trial.sample.call.dtype)
    for narrow in (FLOAT32, TF32, BFLOAT16):
        if stored and narrow.precision < stored.precision:
            sample = with_values(trial.sample, _rounded(narrow.precision), cotangent=True)
            if (
                (rerun := grader.rerun(sample, trial))
                and rerun.answer.fit.passed
                and rerun.answer.fit.conclusive
            ):
                evidence = f"It passes on the same values rounded to {narrow.precision} bits."
                return Found(faults.ROUNDED_INPUTS, evidence, trial)
    return None


def _ratios(grader: Grader, trial: Trial) -> Iterator[tuple[str, float | None]]:
    every = zip(
        output_names(trial.answer),
        outside(grader, trial),
        values_of(trial),
        true_values(trial) or (),
        strict=False,
    )
    for name, marks, got, true in every:
        if marks is not None and got is not None:
            is_large = np.abs(true) > np.abs(true).max() / 8
            ratios = got[is_large] / true[is_large]
            ratio = float(np.median(ratios)) if len(ratios) > 1 else np.nan
            noise = 8 * FORMATS.get(trial.sample.call.dtype, FLOAT32).unit + 2**-16
            is_steady = ratio and np.abs(ratios / ratio - 1).max(initial=0) < min(noise, abs(ratio - 1) / 4)
            yield name or "The result", ratio if is_steady else None


def constant_factor(grader: Grader, trial: Trial) -> Found | None:
    ratios = dict(_ratios(grader, trial))
    if not ratios or None in ratios.values():
        return None
    shapes = ", ".join(str(each.shape) for each in trial.sample.call.inputs[:2])
    facts = " and ".join(f"{name} is {ratio:.6g} times the true one" for name, ratio in ratios.items())
    return Found(faults.SCALED, f"For {shapes}: {facts}.", trial)
