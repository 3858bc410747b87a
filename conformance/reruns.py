"""Controlled reruns: change one thing about a call, and see whether the divergence goes."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from conformance import causes
from conformance.blemishes import is_extreme
from conformance.calls import mapped
from conformance.cases import Sample
from conformance.causes import Cause
from conformance.declarations import Arguments
from conformance.diagnosis import Diagnosis, Explanation, storage_format
from conformance.elements import alone, everywhere, has_elements
from conformance.fits import Answer
from conformance.graphs import Variants
from conformance.references.arithmetic import loosest
from conformance.references.formats import FLOAT32, FORMATS, Array
from conformance.references.rounding import OUTSIDE
from conformance.signatures import Layout
from conformance.trials import Flip, Subject, Trial
from conformance.truths import Place, Reference

_MOST_ELEMENTS = 64
EVERYWHERE = "With these operands in every position, only some of the results show it."
NOT_MIRRORED = Cause(
    "not-mirror-symmetric",
    "lossy",
    "The same window measured from the other end holds other elements, because ties round one way.",
    "Give absolute positions where both directions must agree.",
)


def with_values(sample: Sample, change: Callable[[Array], Array], *, cotangent: bool = False) -> Sample:
    def changed(array: Array) -> Array:
        with np.errstate(all="ignore"):
            return np.asarray(change(array)) if array.dtype in FORMATS else array

    call = sample.call
    arrays = {name: mapped(changed, value) for name, value in call.arrays.items()}
    return sample.with_arrays(
        arrays, cotangent=mapped(changed, call.cotangent) if cotangent and call.gradient else call.cotangent
    )


def _is_tight(rerun: Trial) -> bool:
    return rerun.outcome.status == "returned" and rerun.answer.fit.passed


def passes_when_contiguous(subject: Subject, trial: Trial) -> bool:
    layouts = {}
    for name, value in trial.sample.call.arrays.items():
        if isinstance(value, np.ndarray) and value.ndim:
            longest = value.shape.index(max(value.shape))
            if value.strides[longest] != value.itemsize:
                layouts[name] = Layout((*(axis for axis in range(value.ndim) if axis != longest), longest))
    if not layouts:
        return False
    return _is_tight(subject.trials([trial.sample.relaid(layouts)])[0])


def needs_threads(subject: Subject, trial: Trial) -> bool:
    if trial.sample.threads == 1:
        return False
    return _is_tight(subject.trials([replace(trial.sample, threads=1)], [trial.reference])[0])


def passes_unmasked(subject: Subject, trial: Trial) -> bool:
    arrays = trial.sample.call.arrays
    if "where" not in arrays:
        return False
    return _is_tight(
        subject.trial(trial.sample.with_arrays({**arrays, "where": np.ones_like(arrays["where"])}))
    )


def _in_float32(subject: Subject, trial: Trial) -> Answer | None:
    if trial.in_float32 is None:
        wide = with_values(trial.sample, lambda array: array.astype(np.float32), cotangent=True)
        if not wide.call.inputs:  # then the parameter says what the work is done in
            wide = wide.with_arrays({}, params={**wide.call.params, "dtype": "float32"})
        trial.in_float32 = subject.trial(wide)
    return trial.in_float32.answer if trial.in_float32.outcome.status == "returned" else None


def passes_in_float32(subject: Subject, trial: Trial, variants: Variants) -> bool:
    """Under the same variants, any reading of the arguments, and every excuse that float32 has."""
    if not (answer := _in_float32(subject, trial)):
        return False
    diagnosis = Diagnosis(answer, order_proof=trial.order_proof)
    readings = [()] if any(each.combines for each in variants) else diagnosis.readings
    return any(diagnosis.excuse(reading + variants) for reading in readings)


def is_tight_in_float32(subject: Subject, trial: Trial) -> bool:
    answer = _in_float32(subject, trial)
    return bool(answer and answer.fit.passed)


def passes_on(
    subject: Subject, trial: Trial, control: Callable[[Arguments], Arguments], fault: Explanation
) -> bool:
    """Whether, on the control's arrays, the rest of the explanation does without the controlled variant."""
    call = trial.sample.call
    with np.errstate(all="ignore"):
        rerun = subject.trial(trial.sample.with_arrays({**call.arrays, **control(call.arguments)}))
    if rerun.outcome.status != "returned":
        return False
    rest = tuple(variant for variant in fault.variants if variant.control is not control)
    fit = rerun.answer.fits(rest, replace(fault.arithmetic, any_order=not trial.order_proof))
    return fit.passed and fit.conclusive


def decisive_flip(subject: Subject, trial: Trial) -> Flip | None:
    """The switch whose careful value brings the call within a budget that it is outside now."""

    def is_excused(each: Trial) -> bool:
        return bool(Diagnosis(each.answer, order_proof=trial.order_proof).excuse())

    dtypes = {array.dtype.name for array in trial.sample.call.flat}
    for flip in subject.flips():
        if dtypes.isdisjoint(flip.switch.dtypes):
            continue
        rerun = flip.subject.trials([trial.sample], [trial.reference])[0]
        if rerun.outcome.status != "returned" or rerun.varies:
            continue
        if rerun.answer.fit.passed or (is_excused(rerun) and not is_excused(trial)):
            return flip
    return None


def fits_flushed_input(subject: Subject, trial: Trial) -> bool:
    """Whether the result is right for zeros in place of the subnormal inputs, which may cross a jump."""

    def flushed(array: Array) -> Array:
        least = min(FORMATS[array.dtype].smallest_normal, FLOAT32.smallest_normal)
        return np.where(np.abs(array.astype(np.float64)) < least, array * array.dtype.type(0), array)

    call = with_values(trial.sample, flushed).call
    is_changed = any(
        a.tobytes() != b.tobytes() for a, b in zip(call.inputs, trial.sample.call.inputs, strict=True)
    )
    if not is_changed or subject.keeps_subnormals():
        return False
    other = Answer(Reference(call, trial.reference.effort, trial.reference.device_name), trial.outcome.output)
    return bool(Diagnosis(other, order_proof=trial.order_proof).excuse())


def depends_on_position(subject: Subject, trial: Trial, place: Place | None, flag: int) -> bool:
    """Whether the operands at `place`, put everywhere, give results both with and without this flag."""
    if not place or not has_elements(trial.sample):
        return False
    rerun = subject.trial(everywhere(trial.sample, place))
    if rerun.outcome.status != "returned" or rerun.answer.fit.mismatch:
        return False
    flags = np.asarray(rerun.answer.fit.each("flags")[place.output]) & flag
    return bool(flags.any() and not flags.all())


def failing_elements(subject: Subject, trial: Trial) -> Iterator[Trial | None]:
    """Reruns of the elements that no limit of the arithmetic excuses, each alone.

    None stands for one that gives another result alone, or for those that are too many to try.
    """
    if not has_elements(trial.sample):
        return
    flags = trial.answer.compare((), loosest(trial.answer.tight)).each("flags")
    places = [
        Place(output, tuple(element))
        for output, each in enumerate(flags)
        if each is not None
        for element in np.argwhere(np.asarray(each) & OUTSIDE).tolist()
    ]
    for place in places[:_MOST_ELEMENTS]:
        rerun = subject.trial(alone(trial.sample, place))
        is_same = rerun.outcome.status == "returned" and _bits(rerun, place.output, ...) == _bits(
            trial, *place
        )
        yield rerun if is_same else None
    if len(places) > _MOST_ELEMENTS:
        yield None


def _bits(trial: Trial, output: int, element: Any) -> bytes:
    return np.asarray(trial.answer.got[output])[element].tobytes()


def _moderate(array: Array) -> Array:
    """The same digits, with exponents an eighth as far from zero."""
    digits, exponents = np.frexp(array.astype(np.float64))
    return np.ldexp(digits, exponents // 8).astype(array.dtype)


def _experiments(subject: Subject, sample: Sample) -> Iterator[tuple[Subject, Sample, Cause, str]]:
    arrays = sample.call.inputs
    if not all(array.flags.c_contiguous for array in arrays):
        yield subject, sample.relaid({}), causes.LAYOUT, "on a contiguous copy"
    if sample.threads > 1:
        yield subject, replace(sample, threads=1), causes.THREADS, "on one thread"
    if not all(np.isfinite(array).all() for array in arrays):
        finite = with_values(sample, lambda array: np.where(np.isfinite(array), array, array.dtype.type(1)))
        yield subject, finite, causes.NON_FINITE, "with ones for the NaNs and infinities"
    if any(map(is_extreme, arrays)):
        yield (
            subject,
            with_values(sample, _moderate),
            causes.OWN_RANGE,
            "on the same digits with moderate exponents",
        )
    if arrays and all(array.dtype.kind in "iu" for array in arrays):
        as_floats = {
            name: mapped(lambda x: x.astype(np.float64), x) for name, x in sample.call.arrays.items()
        }
        yield subject, sample.with_arrays(as_floats), causes.INTEGER_PATH, "on the same values in float64"
    for other in subject.other_modes:
        yield other, sample, causes.MODE, f"as {other.name}"


def isolate(subject: Subject, trial: Trial) -> tuple[Cause, str] | None:
    """The first change that makes the call pass, and the evidence in words."""
    # A rerun must not pass by a standard that the trial itself meets.
    is_narrow = Diagnosis(trial.answer, order_proof=trial.order_proof).narrow_intermediates()
    for runner, sample, cause, how in _experiments(subject, trial.sample):
        rerun = runner.trial(sample)
        if rerun.outcome.status == "returned":
            diagnosis = Diagnosis(rerun.answer, order_proof=trial.order_proof)
            excuses = filter(None, map(diagnosis.excuse, diagnosis.readings))  # a default may differ too
            honest = next(excuses, None) or (not is_narrow and diagnosis.narrow_intermediates())
            is_new_data = cause in (causes.NON_FINITE, causes.OWN_RANGE)
            if (
                honest
                and honest.fit.conclusive
                and not (is_new_data and honest.from_arithmetic is causes.SUMMATION_ORDER)
            ):
                return cause, f"The call passes {how}."
    if storage_format(trial.answer) and passes_in_float32(subject, trial, ()):
        return causes.DTYPE, "The same values pass in float32."
    return None


def mirror_asymmetry(subject: Subject, trial: Trial) -> tuple[Cause, str] | None:
    """Only for a library's own operator: a composed one takes its window from the adapter."""
    call = trial.sample.call
    mirror = call.operator.mirror
    if (
        not mirror
        or call.gradient
        or trial.outcome.composed
        or subject.is_reference
        or not (found := mirror(call.arguments))
    ):
        return None
    changes, axes = found
    flipped = trial.sample.with_arrays(
        {"x": np.flip(call.arrays["x"], axes)}, params={**call.params, **changes}
    )
    outcome = subject.trial(flipped).outcome
    if outcome.status != "returned":
        return None
    own, mirrored = np.asarray(trial.outcome.output), np.flip(np.asarray(outcome.output), axes)
    if own.shape == mirrored.shape and own.tobytes() == mirrored.tobytes():
        return None
    return (
        NOT_MIRRORED,
        f"On the flipped array, the window {dict(changes)} gives shape {mirrored.shape}, and other elements.",
    )
