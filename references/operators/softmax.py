"""`softmax` and `log_softmax`, and the steps that attention and cross entropy share with them."""

from __future__ import annotations

from collections.abc import Callable
from operator import mul

from conformance.references.ball import (
    Axes,
    Ball,
    constant,
    differentiated_as,
    doubt,
    held,
    is_nan,
    maximum,
    settled,
    where,
    with_gradient,
)
from conformance.references.functions import exp, log, log1p
from conformance.references.operators.specials import INF, unbounded
from conformance.references.operators.storage import Store, kept_wide, one_rounding_of

Shift = Callable[[Ball, Ball], Ball]  # from logits and their peak to the gaps between them
Shares = Callable[[Ball, Ball, Axes, Shift], Ball]  # these differ on a row that is all -inf


def peak_of(x: Ball, axis: Axes) -> Ball:
    """Any shift gives the same softmax, so this one has neither an error nor a gradient."""
    return settled(held(x)).max(axis, keepdims=True) if x.count(axis) else x.sum(axis, keepdims=True)


def subtracted(x: Ball, peak: Ball) -> Ball:
    return x - peak


def rounded_before_shift(x: Ball, peak: Ball) -> Ball:
    """exp2(x log2(e) - peak log2(e)), exp(x - logsumexp) and logsumexp - x round at the size of the logits.

    So does the constant log2(e).
    """
    return x - peak + (one_rounding_of(x) + one_rounding_of(peak)) * 2


def unshifted(x: Ball, peak: Ball) -> Ball:
    return x


def clipped(x: Ball, peak: Ball) -> Ball:
    """The gaps stop at -64, which the reverse pass does not know."""
    return differentiated_as(maximum(x - peak, -64), x - peak)


def with_residue(slopes: Ball, x: Ball, axis: Axes) -> Ball:
    """Autograd sends minus the sum of a row's slopes back through its peak: zero, but for their errors."""
    return slopes + where(settled(x).equals(peak_of(x, axis)), doubt(slopes.sum(axis, keepdims=True)), 0)


def through_peak(x: Ball, axis: Axes) -> Ball:
    return with_gradient(x, [x], lambda g: [with_residue(g, x, axis)])


def _open_at_infinity(x: Ball, peak: Ball) -> Ball:
    """A logit of +inf gives NaN, as in SciPy and PyTorch. The limit is as good an answer."""
    return unbounded(x, peak.equals(INF))


def nan_if_empty(x: Ball, peak: Ball, axis: Axes, shift: Shift = subtracted) -> Ball:
    terms = exp(shift(x, peak))
    return _open_at_infinity(terms / terms.sum(axis, keepdims=True), peak)


def _is_empty(peak: Ball) -> Ball:
    return peak.equals(-INF)


def zeros_if_empty(x: Ball, peak: Ball, axis: Axes, shift: Shift = subtracted) -> Ball:
    terms = exp(shift(x, where(_is_empty(peak), 0, peak)))
    return terms / where(_is_empty(peak), 1, terms.sum(axis, keepdims=True))


def uniform_if_empty(x: Ball, peak: Ball, axis: Axes, shift: Shift = subtracted) -> Ball:
    return nan_if_empty(where(_is_empty(peak), 0, x), where(_is_empty(peak), 0, peak), axis, shift)


def log_total(
    gaps: Ball, peak: Ball, axis: Axes, store: Store, times: Callable[[Ball, Ball], Ball] = mul
) -> Ball:
    """log Σ exp(gaps). Beside a dominant logit the value keeps its digits, but the budget does not."""
    is_peak = settled(gaps).equals(0)
    others = where(is_peak, 0, exp(gaps)).sum(axis, keepdims=True)
    peaks = is_peak.sum(axis, keepdims=True)
    plain = log(others + peaks * exp(constant(0.0)))
    value = _open_at_infinity(settled(log1p(others + (peaks - 1))) + doubt(plain), peak)

    def rule(g: Ball) -> list[Ball]:
        # On a row with NaN, a zero cotangent gives zero if it is skipped, and NaN if it is multiplied.
        is_open = where(is_nan(value), settled(g).equals(0), 0) + abs(peak).equals(INF)
        return [unbounded(times(g, exp(store(gaps - value))), settled(is_open))]

    return with_gradient(value, [gaps], rule)


def softmax(
    x: Ball,
    *,
    axis: Axes = -1,
    _shift: Shift = subtracted,
    _shares: Shares = nan_if_empty,
    _store: Store = kept_wide,
) -> Ball:
    y = _shares(x, peak_of(x, axis), axis, _shift)

    def rule(g: Ball) -> list[Ball]:
        saved = _store(y)
        return [saved * (g - (g * saved).sum(axis, keepdims=True))]

    return with_gradient(y, [x], rule)


def log_softmax(x: Ball, *, axis: Axes = -1, _shift: Shift = subtracted, _store: Store = kept_wide) -> Ball:
    peak = peak_of(x, axis)
    gaps = _shift(x, peak)
    return gaps - log_total(gaps, peak, axis, _store)
