"""`normalize`, after NVIDIA DALI's operator."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from conformance.references.ball import (
    Axes,
    Ball,
    Operand,
    as_ball,
    differentiated_as,
    is_nan,
    loosen,
    maximum,
    minimum,
    rsqrt,
    sqrt,
    square,
    to_integer,
    where,
)
from conformance.references.formats import DTYPES, FLOAT32
from conformance.references.operators.specials import no_answer_if
from conformance.references.operators.statistics import (
    Moments,
    per_degree,
    pooled_count,
    squares_about,
    two_pass,
)

Gain = Callable[[Ball, float], Ball]
Statistic = Ball | float | Sequence[Ball] | None


def checked_eps(eps: float) -> float:
    if eps < 0:
        raise ValueError(f"eps must not be negative, but it is {eps}.")
    return eps


def _unless_zero(x: Ball, inverse: Ball) -> Ball:
    """Zero where x is zero. The result jumps there, and its gradient comes out as NaN."""
    return where(x.equals(0), 0, inverse)


def eps_inside_root(variance: Ball, eps: float) -> Ball:
    return rsqrt(variance + eps)


def eps_outside_root(variance: Ball, eps: float) -> Ball:
    return 1 / (sqrt(variance) + eps)


def eps_floors_stddev(variance: Ball, eps: float) -> Ball:
    return rsqrt(maximum(variance, square(as_ball(eps))))


def eps_floors_variance(variance: Ball, eps: float) -> Ball:
    return rsqrt(maximum(variance, eps))


def eps_left_out(variance: Ball, eps: float) -> Ball:
    return _unless_zero(variance, rsqrt(variance))


def estimated_rsqrt(variance: Ball, eps: float) -> Ball:
    """x86's RSQRTPS is specified to a relative error of 1.5 * 2**-12."""
    gain = eps_inside_root(variance, eps)
    return loosen(gain, gain * (1.5 * 2**-12 / FLOAT32.unit))


def centred(x: Ball, centre: Operand, gain: Ball, shift: Operand) -> Ball:
    return (x - centre) * gain + shift


def folded(x: Ball, centre: Operand, gain: Ball, shift: Operand) -> Ball:
    """x * gain + (shift - centre * gain), as fused kernels do. The error of the gain still cancels."""
    allowance = abs(x * gain) + 2 * abs(gain * centre) + abs(as_ball(shift))
    value = loosen(centred(x, centre, gain, shift), allowance)
    return differentiated_as(value, x * gain - gain * centre + shift)


def saturated(whole: Ball, lowest: int, highest: int) -> Ball:
    return minimum(maximum(whole, lowest), highest)


def normalize(
    x: Ball | list[Ball],
    *,
    axis: Axes = None,
    ddof: float = 0,
    eps: float = 0,
    mean: Statistic = None,
    stddev: Statistic = None,
    scale: float = 1,
    shift: float = 0,
    batch: bool = False,
    dtype: str | None = None,
    _moments: Moments = two_pass,
    _gain: Gain = eps_inside_root,
    _guards_zero: bool = True,
    _affine: Callable[[Ball, Operand, Ball, float], Ball] = centred,
    _ties: str = "away",
    _limit: Callable[[Ball, int, int], Ball] = saturated,
) -> Ball | list[Ball]:
    checked_eps(eps)

    def pooled(samples: list[Ball], mean: Operand | None, stddev: Operand | None) -> list[Ball]:
        axes = _reduced_axes(samples, axis, [each for each in (mean, stddev) if isinstance(each, Ball)])
        count = pooled_count(samples, axes)
        guarded = _guards_zero and not eps
        is_lone = count == 1 and mean is None
        mean, squares = (
            _moments(samples, axes) if mean is None else (mean, squares_about(samples, mean, axes))
        )
        if stddev is None and count <= ddof:
            gain = as_ball(0)
        elif stddev is None and is_lone and guarded:
            gain = squares  # zero, whatever the element is, so here there is a derivative
        else:
            spread = per_degree(squares, count, ddof) if stddev is None else as_ball(stddev)
            gain = _gain(spread, eps) if stddev is None else _gain(square(spread), eps) if eps else 1 / spread
            gain = _unless_zero(spread, gain) if guarded else gain
        return [stored(_affine(sample, mean, gain * scale, shift)) for sample in samples]

    def stored(y: Ball) -> Ball:
        if dtype is None or DTYPES[dtype].kind not in "iu":
            return y
        limits = np.iinfo(dtype)
        whole = _limit(to_integer(y, _ties), limits.min, limits.max)
        return no_answer_if(is_nan(y), whole)

    samples = x if isinstance(x, list) else [x]
    means, stddevs = _per_sample("mean", mean, samples, batch), _per_sample("stddev", stddev, samples, batch)
    if batch:
        results = pooled(samples, means[0], stddevs[0])
    else:
        results = [
            pooled([sample], *given)[0] for sample, *given in zip(samples, means, stddevs, strict=True)
        ]
    return results if isinstance(x, list) else results[0]


def _per_sample(name: str, given: Statistic, samples: list[Ball], batch: bool) -> list[Operand | None]:
    if not isinstance(given, Sequence):
        return [given] * len(samples)
    if batch or len(given) != len(samples):
        raise ValueError(
            f"A list for {name} needs batch=False and one array for each of the {len(samples)} samples."
        )
    return list(given)


def _reduced_axes(samples: list[Ball], axis: Axes, statistics: list[Ball]) -> tuple[int, ...]:
    first = samples[0]
    tensors = [each for each in statistics if each.ndim]
    for tensor in tensors:
        for sample in samples:
            if tensor.ndim != sample.ndim or np.broadcast_shapes(tensor.shape, sample.shape) != sample.shape:
                raise ValueError(f"Statistics of shape {tensor.shape} do not fit x, {sample.shape}.")
    if axis is None and tensors:
        axis = tuple(each for each, extent in enumerate(tensors[0].shape) if extent == 1)
    axes = first.axes(axis)
    kept = {
        (sample.ndim, *(n for each, n in enumerate(sample.shape) if each not in axes)) for sample in samples
    }
    if len(kept) > 1:
        raise ValueError(
            f"Samples of shapes {[each.shape for each in samples]} differ outside the axes {axes}."
        )
    return axes
