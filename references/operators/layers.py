"""The normalisation layers of neural networks."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from conformance.references.ball import (
    Axes,
    Ball,
    Operand,
    Refused,
    along_axis,
    as_ball,
    held,
    loosen,
    square,
)
from conformance.references.operators.lines import laid_along
from conformance.references.operators.normalization import (
    Gain,
    checked_eps,
    eps_floors_stddev,
    eps_inside_root,
    folded,
)
from conformance.references.operators.statistics import Moments, per_degree, pooled_count, two_pass

Affine = Callable[[Ball, Operand, Ball, Operand, Operand], Ball]
Update = Callable[[Ball, Ball, float], Ball]


def _along(name: str, tensor: Ball | None, x: Ball, axis: Axes, absent: float) -> Operand:
    """A parameter array, laid along some axes of x."""
    if tensor is None:
        return absent
    axes = sorted(x.axes(axis))
    if tensor.shape != (extents := tuple(x.shape[each] for each in axes)):
        raise ValueError(f"{name} must have shape {extents} to fit x, {x.shape}, but it has {tensor.shape}.")
    return laid_along(tensor, axes, x.ndim)


def step_by_step(x: Ball, centre: Operand, gain: Ball, weight: Operand, bias: Operand) -> Ball:
    return (x - centre) * gain * weight + bias


def all_folded(x: Ball, centre: Operand, gain: Ball, weight: Operand, bias: Operand) -> Ball:
    return folded(x, centre, gain * weight, bias)


def _scaled(
    x: Ball, centre: Operand, gain: Ball, weight: Ball | None, bias: Ball | None, axis: Axes, affine: Affine
) -> Ball:
    return affine(x, centre, gain, _along("weight", weight, x, axis, 1), _along("bias", bias, x, axis, 0))


def _statistics(x: Ball, axis: Axes, eps: float, moments: Moments, gain: Gain) -> tuple[Ball, Ball]:
    centre, squares = moments([x], axis)
    return centre, gain(squares / x.count(axis), checked_eps(eps))


def _channels(x: Ball) -> int:
    if x.ndim < 2:
        raise ValueError(f"x must have shape (N, C, ...), but it has {x.shape}.")
    return x.shape[1]


def unbiased(samples: Sequence[Ball], axis: Axes) -> tuple[Ball, Ball]:
    centre, squares = two_pass(samples, axis)
    count = pooled_count(samples, axis)
    return centre, per_degree(squares, count, 1) * count


def detached(samples: Sequence[Ball], axis: Axes) -> tuple[Ball, Ball]:
    centre, squares = two_pass(samples, axis)
    return held(centre), held(squares)


def l2_normalize(x: Ball, *, axis: Axes = -1, eps: float = 1e-12, _gain: Gain = eps_floors_stddev) -> Ball:
    return x * _gain(square(x).sum(axis, keepdims=True), checked_eps(eps))


def rms_norm(
    x: Ball,
    *,
    weight: Ball | None = None,
    axis: Axes = -1,
    eps: float = 1e-6,
    _gain: Gain = eps_inside_root,
) -> Ball:
    gain = _gain(square(x).mean(axis, keepdims=True), checked_eps(eps))
    return x * gain * _along("weight", weight, x, axis, 1)


def layer_norm(
    x: Ball,
    *,
    weight: Ball | None = None,
    bias: Ball | None = None,
    axis: Axes = -1,
    eps: float = 1e-5,
    _moments: Moments = two_pass,
    _gain: Gain = eps_inside_root,
    _affine: Affine = step_by_step,
) -> Ball:
    return _scaled(x, *_statistics(x, axis, eps, _moments, _gain), weight, bias, axis, _affine)


def group_norm(
    x: Ball,
    *,
    groups: int,
    weight: Ball | None = None,
    bias: Ball | None = None,
    eps: float = 1e-5,
    _moments: Moments = two_pass,
    _gain: Gain = eps_inside_root,
    _affine: Affine = step_by_step,
) -> Ball:
    channels = _channels(x)
    if groups < 1 or channels % groups:
        raise ValueError(f"groups must divide the {channels} channels, but it is {groups}.")
    grouped = x.reshape((x.shape[0], groups, channels // groups, *x.shape[2:]))
    owners = along_axis(np.arange(groups).repeat(channels // groups), 1, x.ndim)
    centre, gain = (
        each.squeeze([2]).take({1: owners})
        for each in _statistics(grouped, tuple(range(2, grouped.ndim)), eps, _moments, _gain)
    )
    return _scaled(x, centre, gain, weight, bias, 1, _affine)


def instance_norm(
    x: Ball,
    *,
    weight: Ball | None = None,
    bias: Ball | None = None,
    eps: float = 1e-5,
    _moments: Moments = two_pass,
    _gain: Gain = eps_inside_root,
    _affine: Affine = step_by_step,
    _refuses_lone: bool = True,
) -> Ball:
    _channels(x)
    axes = tuple(range(2, x.ndim))
    if _refuses_lone and x.count(axes) == 1:
        raise Refused("Each instance has only one spatial element.")
    return _scaled(x, *_statistics(x, axes, eps, _moments, _gain), weight, bias, 1, _affine)


def blended(old: Ball, new: Ball, momentum: float) -> Ball:
    """The allowance is for old + momentum (new - old), which rounds at the size of the old value."""
    return loosen(old * (1 - as_ball(momentum)) + new * momentum, old * momentum)


def momentum_keeps_old(old: Ball, new: Ball, momentum: float) -> Ball:
    return blended(new, old, momentum)


def batch_norm(
    x: Ball,
    *,
    weight: Ball | None = None,
    bias: Ball | None = None,
    running_mean: Ball | None = None,
    running_var: Ball | None = None,
    training: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
    _moments: Moments = two_pass,
    _gain: Gain = eps_inside_root,
    _affine: Affine = step_by_step,
    _update: Update = blended,
    _running_ddof: int = 1,
    _refuses_lone: bool = True,
) -> Ball | tuple[Ball, Ball, Ball]:
    _channels(x)
    if (running_mean is None) != (running_var is None) or (running_mean is None and not training):
        raise ValueError("Pass both running_mean and running_var. Only training=True can do without them.")
    old_mean = as_ball(_along("running_mean", running_mean, x, 1, 0))
    old_var = as_ball(_along("running_var", running_var, x, 1, 1))
    if not training:
        return _scaled(x, old_mean, _gain(old_var, checked_eps(eps)), weight, bias, 1, _affine)
    axes = (0, *range(2, x.ndim))
    count = x.count(axes)
    if _refuses_lone and count == 1:
        raise Refused("Training needs more than one value per channel.")
    centre, squares = _moments([x], axes)
    y = _scaled(x, centre, _gain(squares / count, checked_eps(eps)), weight, bias, 1, _affine)
    if running_mean is None or running_var is None:
        return y
    if not count:  # as in PyTorch, an empty batch leaves them as they are
        return y, running_mean, running_var
    new_mean = _update(old_mean, centre, momentum)
    new_var = _update(old_var, per_degree(squares, count, _running_ddof), momentum)
    return y, held(new_mean).squeeze(axes), held(new_var).squeeze(axes)
