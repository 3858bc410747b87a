"""Controlled reruns of a failing trial: change one thing, and see whether the failure goes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from conformance import causes
from conformance.calls import leaves
from conformance.catalogue.softmax import VANISHING
from conformance.causes import Cause
from conformance.checking import faults
from conformance.checking.grading import Grader
from conformance.descriptions import output_names
from conformance.references.formats import BFLOAT16, FLOAT32, FORMATS, TF32, Array
from conformance.references.rounding import OUTSIDE
from conformance.references.truth import Undecided
from conformance.reruns import with_values
from conformance.trials import Trial

_LEAST_RATIOS = 4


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


def is_blank(grader: Grader, trial: Trial) -> bool:
    """Whether all that no allowance excuses is zero, infinite or NaN, as where a step leaves its range."""
    if trial.answer.fit.mismatch:
        return False
    pairs = zip(outside(grader, trial), values_of(trial), strict=True)
    failing = (got[marks] for marks, got in pairs if marks is not None and got is not None)
    return not any((np.isfinite(each) & (each != 0)).any() for each in failing)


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


def _passes_at(grader: Grader, trial: Trial, exponent: int) -> float | None:
    """The factor that brings the largest input to this power of two, if the trial passes then."""
    call = trial.sample.call
    data = {
        name: np.asarray(call.arrays[name], np.float64)
        for name in call.operator.inputs
        if name in call.arrays and name in (call.operator.differentiable or call.arrays)
    }
    if call.dtype not in FORMATS or not data:
        return None
    size = max(np.abs(each).max(initial=2.0**-60, where=np.isfinite(each)) for each in data.values())
    factor = 2.0 ** (exponent - int(np.frexp(size)[1]))
    scaled = {name: (each * factor).astype(call.dtype) for name, each in data.items()}
    return factor if grader.passes(trial.sample.with_arrays({**call.arrays, **scaled}), trial) else None


def small_input(grader: Grader, trial: Trial) -> Found | None:
    call = trial.sample.call
    if {"eps", "ddof", "ord"}.isdisjoint(call.operator.parameters) or trial.answer.is_blank:
        return None
    factor = _passes_at(grader, trial, min(FORMATS.get(call.dtype, FLOAT32).max_exponent // 2, 28))
    return (
        Found(faults.EPS, f"It passes on the same input times {factor:g}.", trial)
        if factor and factor > 1
        else None
    )


def out_of_range(grader: Grader, trial: Trial) -> Found | None:
    factor = _passes_at(grader, trial, 1)
    return (
        Found(causes.OWN_RANGE, f"It passes on the same input times {factor:g}.", trial) if factor else None
    )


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


def _factors(grader: Grader, trial: Trial, axis: int | None) -> dict[str, Array | None]:
    """For each output that fails, what it is multiplied by along the axis, if that holds steady."""
    found: dict[str, Array | None] = {}
    noise = 8 * FORMATS.get(trial.sample.call.dtype, FLOAT32).unit + 2**-16
    names, truths = output_names(trial.answer), true_values(trial) or ()
    for name, marks, got, true in zip(names, outside(grader, trial), values_of(trial), truths, strict=False):
        if marks is None or got is None or true.size < _LEAST_RATIOS:
            continue
        is_large = np.abs(true) >= np.abs(true).max(axis, keepdims=True) / 64
        factors = (got * true).sum(axis, keepdims=True) / (true * true).sum(axis, keepdims=True)
        off = np.abs(got - factors * true).max(axis, keepdims=True) / np.abs(got).max(axis, keepdims=True)
        is_steady = (off < min(noise, np.abs(factors - 1).max() / 4)).all() and is_large.sum(axis).min() > 1
        found[name or "The result"] = factors if is_steady else None
    return found


def common_factor(grader: Grader, trials: Sequence[Trial]) -> Found | None:
    """Of the whole result, or else of each row."""
    for axis in (None, -1):
        seen = [(each, factors) for each in trials if (factors := _factors(grader, each, axis))]
        if len(seen) < 2 or any(each is None for _, factors in seen for each in factors.values()):
            continue
        trial, factors = seen[0]
        shapes = ", ".join(str(each.shape) for each in trial.sample.call.inputs[:2])
        facts = " and ".join(
            f"{name} is {np.ravel(each)[0]:.6g} times the true one"
            for name, each in factors.items()
            if each is not None
        )
        cause, part = (faults.SCALED, "") if axis is None else (faults.ROWS_SCALED, ", in the first row")
        return Found(cause, f"For {shapes}{part}: {facts}.", trial)
    return None
