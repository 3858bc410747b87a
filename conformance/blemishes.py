"""What is worth reporting in an answer that is within its budget."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from conformance import causes
from conformance.causes import Cause
from conformance.diagnosis import applicable
from conformance.fits import Answer, Place
from conformance.references import rounding
from conformance.references.formats import FLOAT32, FLOAT64, FORMATS, Array


class Blemish(NamedTuple):
    cause: Cause
    place: Place
    bounds: tuple[float, float] | None = None  # None: exactly on the true value


def is_extreme(array: Array) -> bool:
    """Whether a fourth power leaves the range of the format that the array is worked on in."""
    if array.dtype not in FORMATS:
        return False
    reach = max(FORMATS[array.dtype].max_exponent, FLOAT32.max_exponent) // 4
    return bool((np.abs(np.frexp(array.astype(np.float64))[1]) > reach).any())


def _overflow(answer: Answer) -> Blemish | None:
    """NaN or infinity for a finite result, where the budget has no bound to refuse it."""
    if not answer.fit.flags & rounding.UNBOUNDED or not any(map(is_extreme, answer.call.flat)):
        return None
    for position, (got, each) in enumerate(zip(answer.got, answer.fit.comparisons, strict=True)):
        if (
            got is not None
            and each
            and (lost := ~np.isfinite(got) & (each.flags & rounding.INEXACT != 0)).any()
        ):
            place = Place(position, tuple(map(int, np.unravel_index(lost.argmax(), got.shape))))
            true = answer.reference.ask("round", place, answer.tight)
            if true is not None and np.isfinite(true):
                return Blemish(causes.OVERFLOW, place, (-FLOAT64.largest, FLOAT64.largest))
    return None


def blemish(answer: Answer) -> Blemish | None:
    call, fit = answer.call, answer.fit
    if call.operator.signed_zeros and not call.gradient and (place := fit.worst(rounding.ZERO_SIGN)):
        return Blemish(causes.ZERO_SIGN, place)
    if not fit.exact and (found := _overflow(answer)):
        return found
    if fit.exact or call.gradient or len(answer.got) != 1 or answer.got[0] is None:
        return None
    got = answer.got[0]
    for invariant in call.operator.invariants:
        with np.errstate(all="ignore"):
            if (bounds := invariant.bounds(call.arguments, got)) is None:
                continue
            low, high = (np.broadcast_to(each, got.shape) for each in bounds)
            broken = (got < low) | (got > high) | (np.isnan(got) & (low == high))
        if (
            fit.comparisons[0]
            and (broken := broken & (fit.comparisons[0].flags & rounding.INEXACT != 0)).any()
        ):
            element = tuple(map(int, np.unravel_index(broken.argmax(), got.shape)))
            return Blemish(invariant.cause, Place(0, element), (float(low[element]), float(high[element])))
    return None


def singular_convention(answer: Answer) -> Blemish | None:
    """Where the budget has no bound nothing can fail, but a named convention may give those very values."""
    if (
        not answer.fit.flags & rounding.UNBOUNDED
        or answer.fit.exact
        or any(map(is_extreme, answer.call.flat))
    ):
        return None
    singular = rounding.UNBOUNDED | rounding.INEXACT
    masks = [each and each.flags & singular == singular for each in answer.fit.comparisons]
    places = [
        Place(n, tuple(map(int, np.argwhere(mask)[0])))
        for n, mask in enumerate(masks)
        if mask is not None and mask.any()
    ]
    for variant in applicable(answer.call):
        if places and variant.singular:
            fit = answer.compare((variant,), answer.tight)
            doubts = rounding.INEXACT | rounding.MAYBE_INEXACT
            if fit.passed and not any(
                each and (each.flags[mask] & doubts).any()
                for each, mask in zip(fit.comparisons, masks, strict=True)
            ):
                return Blemish(variant.cause, places[0])
    return None
