"""Two-dimensional convolution, as neural networks have it: the kernel is not flipped."""

from __future__ import annotations

from typing import NamedTuple, TypeAlias

import numpy as np

from conformance.references.ball import Ball, constant, doubt, where, with_gradient
from conformance.references.formats import Array

PerAxis: TypeAlias = int | tuple[int, ...]

# Every pass has these axes. Channels are those of the result, and terms those that are summed over.
_BATCH, _CHANNEL, _ROW, _COLUMN, _TERM, _KERNEL_ROW, _KERNEL_COLUMN = _AXES = range(7)
_SUMMED = (_TERM, _KERNEL_ROW, _KERNEL_COLUMN)


class _Taps(NamedTuple):
    """Along one spatial axis: for each position and kernel element, the place that it reads, if any."""

    places: Array
    exists: Array


class _Geometry(NamedTuple):
    extent: int
    kernel: int
    stride: int
    padding: int
    dilation: int

    @property
    def results(self) -> int:
        return (self.extent + 2 * self.padding - self.dilation * (self.kernel - 1) - 1) // self.stride + 1

    @property
    def _offsets(self) -> Array:
        return np.arange(self.kernel) * self.dilation - self.padding

    def forward(self) -> _Taps:
        places = np.arange(self.results)[:, None] * self.stride + self._offsets
        return _Taps(places.clip(0, self.extent - 1), (places >= 0) & (places < self.extent))

    def backward(self) -> _Taps:
        places, rest = np.divmod(np.arange(self.extent)[:, None] - self._offsets, self.stride)
        return _Taps(places.clip(0, self.results - 1), (rest == 0) & (places >= 0) & (places < self.results))


def _pair(name: str, given: PerAxis, least: int) -> tuple[int, ...]:
    pair = given if isinstance(given, tuple) else (given, given)
    if len(pair) != 2 or not all(isinstance(each, int) and each >= least for each in pair):
        raise ValueError(f"{name} must be an integer of at least {least}, or a pair of them, not {given}.")
    return pair


def _laid(x: Ball, *axes: int) -> Ball:
    """The array's axes as these axes of a pass."""
    return x.view([axes.index(each) if each in axes else None for each in _AXES])


def _index(table: Array, *axes: int) -> Ball:
    """In float64, which a pass reads without converting it."""
    return _laid(constant(table.astype(np.float64)), *axes)


def _members(channels: int, terms: int, groups: int) -> Ball:
    """For each channel, those of the other side that are in its group. One row serves a single group."""
    first = np.arange(groups).repeat(channels // groups if groups > 1 else 1) * terms
    return _index(first[:, None] + np.arange(terms), _CHANNEL, _TERM)


def _gathered(images: Ball, members: Ball, rows: _Taps, columns: _Taps) -> Ball:
    return _laid(images, _BATCH, _CHANNEL, _ROW, _COLUMN).take(
        {
            _CHANNEL: members,
            _ROW: _index(rows.places, _ROW, _KERNEL_ROW),
            _COLUMN: _index(columns.places, _COLUMN, _KERNEL_COLUMN),
        }
    )


def _zero_outside(terms: Ball, rows: _Taps, columns: _Taps) -> Ball:
    exists = rows.exists[:, None, :, None] & columns.exists[None, :, None, :]
    if exists.all():
        return terms
    inside = _laid(constant(exists.astype(np.uint8)), _ROW, _COLUMN, _KERNEL_ROW, _KERNEL_COLUMN)
    return where(inside, terms, 0)


def _input_gradient(g: Ball, weight: Ball, groups: int, rows: _Taps, columns: _Taps) -> Ball:
    outputs, per_group = weight.shape[:2]
    members = _members(per_group * groups, outputs // groups, groups)
    own = _laid(constant(np.tile(np.arange(per_group), groups)), _CHANNEL)
    kernels = _laid(weight, _TERM, _CHANNEL, _KERNEL_ROW, _KERNEL_COLUMN).take(
        {_CHANNEL: own, _TERM: members}
    )
    return _zero_outside(_gathered(g, members, rows, columns) * kernels, rows, columns).sum(_SUMMED)


def conv2d(
    x: Ball,
    weight: Ball,
    *,
    bias: Ball | None = None,
    stride: PerAxis = 1,
    padding: PerAxis = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    _pads_with_zeros: bool = True,
) -> Ball:
    if x.ndim != 4 or weight.ndim != 4 or 0 in (*x.shape[1:], *weight.shape):
        raise ValueError(f"x and weight must be NCHW and OIHW, but have shapes {x.shape}, {weight.shape}.")
    outputs, per_group = weight.shape[:2]
    if groups < 1 or outputs % groups or x.shape[1] != per_group * groups:
        raise ValueError(f"Shapes {x.shape} and {weight.shape} do not make {groups} groups of channels.")
    if bias is not None and bias.shape != (outputs,):
        raise ValueError(f"bias must have shape {(outputs,)}, but it has {bias.shape}.")
    steps = _pair("stride", stride, 1), _pair("padding", padding, 0), _pair("dilation", dilation, 1)
    down, across = map(_Geometry, x.shape[2:], weight.shape[2:], *steps)
    if min(down.results, across.results) < 1:
        raise ValueError(
            f"A kernel of shape {weight.shape[2:]} does not fit the padded input, {x.shape[2:]}."
        )

    taps = down.forward(), across.forward()
    patches = _gathered(x, _members(outputs, per_group, groups), *taps)

    def times_patches(other: Ball) -> Ball:
        if _pads_with_zeros:
            return _zero_outside(patches, *taps) * other
        return _zero_outside(patches * other, *taps)

    def rule(g: Ball) -> list[Ball]:
        terms = times_patches(_laid(g, _BATCH, _CHANNEL, _ROW, _COLUMN))
        return [
            _input_gradient(g, weight, groups, down.backward(), across.backward()),
            terms.sum((_BATCH, _ROW, _COLUMN)),
        ]

    y = with_gradient(times_patches(_laid(weight, _CHANNEL, *_SUMMED)).sum(_SUMMED), [x, weight], rule)
    if bias is None:
        return y
    # A kernel may start its sum from the bias, which each addition then rounds again.
    start = bias.unsqueeze([1, 2])
    share = doubt(constant(1.0).broadcast_to((weight.size // outputs,)).sum()) / (weight.size // outputs)
    return y + (start + doubt(start * share))
