"""What is worth reporting in an answer that is within its budget."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from conformance import causes
from conformance.calls import Call
from conformance.causes import Cause
from conformance.declarations import Bounds, Variant
from conformance.diagnosis import applicable
from conformance.fits import Answer, Fit
from conformance.references import rounding
from conformance.references.ball import Ball, Input, Shape, constant, where
from conformance.references.formats import FLOAT32, FLOAT64, FORMATS, Array, DType
from conformance.references.plain import device_of
from conformance.references.truth import Effort, Truth
from conformance.truths import Place

_SINGULAR = rounding.UNBOUNDED | rounding.INEXACT
_FETCHED = 2**20  # elements, up to which a copy from the GPU is quicker than a pass there


class Blemish(NamedTuple):
    cause: Cause
    place: Place
    bounds: tuple[float, float] | None = None  # None: exactly on the true value


@lru_cache(maxsize=256)
def _extremes(shape: Shape, dtype: DType) -> tuple[Ball, Ball]:
    x, limit = Input(shape, (), dtype), 2.0 ** (max(FORMATS[dtype].max_exponent, FLOAT32.max_exponent) // 4)
    size = abs(x)
    return x, where(size > limit, size < constant(np.inf), where(size > 0, size < 1 / limit, 0)).sum()


def _has_any(array: Array, x: Ball, count: Ball, effort: Effort) -> bool:
    truth = Truth({x: array}, effort, device_of(array))
    return bool(np.asarray(truth.rounded(count, np.dtype(np.float32), narrow=True)))


def is_extreme(array: Array) -> bool:
    """Whether a fourth power leaves the range of the format that the array is worked on in."""
    if array.dtype not in FORMATS:
        return False
    return _has_any(array, *_extremes(array.shape, array.dtype), Effort(compiles=False))


def _overflow(answer: Answer) -> Blemish | None:
    """NaN or infinity for a finite result, where the budget has no bound to refuse it."""
    if not (place := answer.fit.worst(_SINGULAR)) or (got := answer.got[place.output]) is None:
        return None
    if np.isfinite(np.asarray(got[place.element])) or not any(map(is_extreme, answer.call.flat)):
        return None
    true = answer.reference.ask("round", place, answer.tight)
    is_lost = true is not None and np.isfinite(true)
    return Blemish(causes.OVERFLOW, place, (-FLOAT64.largest, FLOAT64.largest)) if is_lost else None


@lru_cache(maxsize=256)
def _strays(shape: Shape, dtype: DType, low: float, high: float) -> tuple[Ball, Ball]:
    x = Input(shape, (), dtype)
    return x, where(x < constant(low), 1, x > constant(high)).sum()


def _is_within(got: Array, bounds: Bounds) -> bool:
    low, high = bounds
    if got.size and isinstance(low, int | float) and isinstance(high, int | float):
        if got.size > _FETCHED and not device_of(got).is_host and low < high:
            return not _has_any(got, *_strays(got.shape, got.dtype, low, high), Effort())
        got = np.asarray(got)
        return bool(got.min() >= low and (high == np.inf or got.max() <= high))
    got = np.asarray(got)
    return bool(((got >= low) & (got <= high)).all())


def _breaches(call: Call, got: Array) -> Iterator[tuple[Cause, Bounds, Array]]:
    """The invariants that some elements break, and those elements."""
    for invariant in call.operator.invariants:
        with np.errstate(all="ignore"):
            if (
                invariant.gradient != call.gradient
                or (bounds := invariant.bounds(call.arguments, got)) is None
            ):
                continue
            if _is_within(got, bounds):
                continue
            got = np.asarray(got)
            broken = (got < bounds.low) | (got > bounds.high) | (np.isnan(got) & (bounds.low == bounds.high))
            broken |= np.isnan(bounds.low) & ~np.isnan(got)
        if broken.any():
            yield invariant.cause, bounds, broken


def is_unblemished(call: Call, got: Sequence[Array | None], fit: Fit) -> bool:
    """Whether it is sure, without each element's flags, that a passing answer has nothing to report."""
    if fit.flags & _SINGULAR == _SINGULAR or (fit.flags & rounding.ZERO_SIGN and call.operator.signed_zeros):
        return False
    if not call.operator.invariants or fit.exact or len(got) != 1 or got[0] is None:
        return True
    return not any(_breaches(call, got[0]))


def blemish(answer: Answer) -> Blemish | None:
    call, fit = answer.call, answer.fit
    if call.operator.signed_zeros and not call.gradient and (place := fit.worst(rounding.ZERO_SIGN)):
        return Blemish(causes.ZERO_SIGN, place)
    # An elementwise budget is unbounded only where there is no right answer.
    if not (fit.exact or call.operator.elementwise) and (found := _overflow(answer)):
        return found
    if fit.exact or len(answer.got) != 1 or answer.got[0] is None:
        return None
    got, comparison = answer.got[0], fit.comparisons[0]
    assert comparison is not None
    for cause, bounds, broken in _breaches(call, got):
        if (broken := broken & (np.asarray(comparison.flags) & rounding.INEXACT != 0)).any():
            element = tuple(map(int, np.unravel_index(broken.argmax(), got.shape)))
            low, high = (float(np.broadcast_to(each, got.shape)[element]) for each in bounds)
            return Blemish(cause, Place(0, element), None if np.isnan(low) else (low, high))
    return None


def singular_convention(
    answer: Answer, is_refuted: Callable[[Variant], bool] = lambda variant: False
) -> Blemish | None:
    """Where the budget has no bound nothing can fail, but a named convention may give those very values."""
    if not (place := answer.fit.worst(_SINGULAR)):
        return None
    for variant in applicable(answer.call):
        if variant.singular and (fit := answer.compare((variant,), answer.tight)).passed:
            pairs = zip(
                answer.excerpts(answer.fit.each("flags")), answer.excerpts(fit.each("flags")), strict=True
            )
            doubts = rounding.INEXACT | rounding.MAYBE_INEXACT
            is_exact = not any(
                np.any((own & _SINGULAR == _SINGULAR) & (other & doubts != 0)) for own, other in pairs
            )
            if is_exact and not is_refuted(variant) and not any(map(is_extreme, answer.call.flat)):
                return Blemish(variant.cause, place)
    return None
