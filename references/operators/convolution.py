"""Two-dimensional convolution, as neural networks have it: the kernel is not flipped."""

from __future__ import annotations

from typing import NamedTuple, TypeAlias

import numpy as np

from conformance.references.ball import Ball, Operand, Shape, constant, settled, where, with_gradient
from conformance.references.formats import Array
from conformance.references.gradients import backward
from conformance.references.operators.products import started_from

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

    def forward(self, results: int) -> _Taps:
        places = np.arange(results)[:, None] * self.stride + self._offsets
        return _Taps(places.clip(0, self.extent - 1), (places >= 0) & (places < self.extent))

    def backward(self, results: int) -> _Taps:
        places, rest = np.divmod(np.arange(self.extent)[:, None] - self._offsets, self.stride)
        return _Taps(places.clip(0, results - 1), (rest == 0) & (places >= 0) & (places < results))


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


def _filled_outside(terms: Ball, rows: _Taps, columns: _Taps, fill: Operand = 0) -> Ball:
    exists = rows.exists[:, None, :, None] & columns.exists[None, :, None, :]
    if exists.all():
        return terms
    inside = _laid(constant(exists.astype(np.uint8)), _ROW, _COLUMN, _KERNEL_ROW, _KERNEL_COLUMN)
    return where(inside, terms, fill)


def _input_gradient(g: Ball, weight: Ball, groups: int, rows: _Taps, columns: _Taps) -> Ball:
    outputs, per_group = weight.shape[:2]
    members = _members(per_group * groups, outputs // groups, groups)
    own = _laid(constant(np.tile(np.arange(per_group), groups)), _CHANNEL)
    kernels = _laid(weight, _TERM, _CHANNEL, _KERNEL_ROW, _KERNEL_COLUMN).take(
        {_CHANNEL: own, _TERM: members}
    )
    return _filled_outside(_gathered(g, members, rows, columns) * kernels, rows, columns).sum(_SUMMED)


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
    down, across = _geometries(x.shape[2:], weight.shape[2:], stride, padding, dilation)
    if min(down.results, across.results) < 1:
        raise ValueError(
            f"A kernel of shape {weight.shape[2:]} does not fit the padded input, {x.shape[2:]}."
        )

    taps = down.forward(down.results), across.forward(across.results)
    patches = _gathered(x, _members(outputs, per_group, groups), *taps)

    def times_patches(other: Ball) -> Ball:
        if _pads_with_zeros:
            return _filled_outside(patches, *taps) * other
        return _filled_outside(patches * other, *taps)

    def rule(g: Ball) -> list[Ball]:
        terms = times_patches(_laid(g, _BATCH, _CHANNEL, _ROW, _COLUMN))
        return [
            _input_gradient(g, weight, groups, down.backward(down.results), across.backward(across.results)),
            terms.sum((_BATCH, _ROW, _COLUMN)),
        ]

    y = with_gradient(times_patches(_laid(weight, _CHANNEL, *_SUMMED)).sum(_SUMMED), [x, weight], rule)
    return _biased(y, bias, weight.size // outputs)


def _biased(y: Ball, bias: Ball | None, terms: int) -> Ball:
    return y if bias is None else started_from(y, bias.unsqueeze([1, 2]), terms)


def _geometries(extents: Shape, kernel: Shape, *steps: PerAxis) -> list[_Geometry]:
    pairs = map(_pair, ("stride", "padding", "dilation"), steps, (1, 0, 1))
    return list(map(_Geometry, extents, kernel, *pairs))


# The catalogue does not list the rest. An audit meets them, and tells them the size of the result.


def conv_transpose2d(
    x: Ball,
    weight: Ball,
    *,
    size: tuple[int, ...],
    bias: Ball | None = None,
    stride: PerAxis = 1,
    padding: PerAxis = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
) -> Ball:
    down, across = _geometries(size, weight.shape[2:], stride, padding, dilation)
    y = _input_gradient(x, weight, groups, down.backward(x.shape[2]), across.backward(x.shape[3]))
    return _biased(y, bias, weight.size // y.shape[1])


def conv_transpose2d_backward(
    g: Ball,
    x: Ball,
    weight: Ball,
    *,
    stride: PerAxis = 1,
    padding: PerAxis = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
) -> tuple[Ball, Ball, Ball]:
    """The gradients of x, the weight and the bias."""
    of_x = conv2d(g, weight, stride=stride, padding=padding, dilation=dilation, groups=groups)
    if of_x.shape != x.shape:
        raise ValueError("Its output_padding is as large as its stride.")
    return of_x, backward([of_x], [x], [weight])[0], g.sum((0, 2, 3))


def _each_channel(x: Ball, rows: _Taps, columns: _Taps) -> Ball:
    return _gathered(x, _index(np.arange(x.shape[1]), _CHANNEL), rows, columns)


def max_pool2d(
    x: Ball, *, size: tuple[int, ...], kernel: PerAxis, stride: PerAxis, padding: PerAxis, dilation: PerAxis
) -> Ball:
    down, across = _geometries(x.shape[2:], _pair("kernel", kernel, 1), stride, padding, dilation)
    taps = down.forward(size[0]), across.forward(size[1])
    return _filled_outside(_each_channel(x, *taps), *taps, constant(-np.inf)).max(_SUMMED)


def max_pool2d_backward(
    g: Ball,
    indices: Ball,
    *,
    size: tuple[int, ...],
    kernel: PerAxis,
    stride: PerAxis,
    padding: PerAxis,
    dilation: PerAxis,
) -> Ball:
    """`indices` holds the flat position of each window's largest element."""
    down, across = _geometries(size, _pair("kernel", kernel, 1), stride, padding, dilation)
    taps = down.backward(g.shape[2]), across.backward(g.shape[3])
    own = _index(np.arange(size[0] * size[1]).reshape(size), _ROW, _COLUMN)
    shares = where(settled(_each_channel(indices, *taps)).equals(own), _each_channel(g, *taps), 0)
    return _filled_outside(shares, *taps).sum(_SUMMED)
