"""Resizing and pooling. Which elements meet, and with what weights, is worked out in integers."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from functools import reduce
from operator import add
from typing import NamedTuple

import numpy as np

from conformance.references.ball import (
    Ball,
    Refused,
    along_axis,
    constant,
    doubt,
    loosen,
    settled,
    where,
    with_gradient,
)
from conformance.references.formats import FLOAT32, Array
from conformance.references.operators.specials import NAN, is_finite, unbounded

Pair = int | tuple[int, ...]
Pick = Callable[[Ball, int, int], Ball]  # resizes one axis to a length

_UNROLLED = 3  # taps
_LARGEST_MULTIPLE = 2**26  # so that the product of two is exact

# A position is a rounded scale, times an index, less a half: three roundings.
_POSITION_ROUNDINGS = 3
_POSITION_ERROR = 2 * _POSITION_ROUNDINGS * FLOAT32.unit  # relative, and doubled as every budget is


class _Taps(NamedTuple):
    """What each output along one axis reads. Every field has the shape (taps, outputs)."""

    source: Array
    weight: Array  # zero for a tap that only fills the table, or that only rounding could reach
    slack: Array  # how many unit roundoffs an honest weight may be off by

    def transposed(self, sources: int) -> _Taps:
        """The outputs that read each source."""
        tap, output = np.nonzero((self.weight > 0) | (self.slack > 0))
        source = self.source[tap, output]
        order, counts = np.argsort(source, kind="stable"), np.bincount(source, minlength=sources)
        turn = np.arange(counts.max())[:, None]
        used = turn < counts
        places = order[np.where(used, counts.cumsum() - counts + turn, 0)]
        tap, output = tap[places], output[places]
        return _Taps(output, self.weight[tap, output] * used, self.slack[tap, output] * used)


Tables = Mapping[int, _Taps]  # by axis


def _laid(table: Array, axis: int, rank: int, place: int = 0, leading: int = 1) -> Ball:
    """A table with its taps along one of some new leading axes, and its outputs along `axis` of the rest."""
    return constant(table).view([{place: 0, leading + axis: 1}.get(each) for each in range(leading + rank)])


def _read(x: Ball, axis: int, taps: _Taps) -> Ball:
    return x.unsqueeze([0]).take({1 + axis: _laid(taps.source, axis, x.ndim)})


def _masked(values: Ball, kept: Array, axis: int) -> Ball:
    return values if kept.all() else where(_laid(kept.view(np.uint8), axis, values.ndim - 1), values, 0)


def _divided_last(cotangent: Ball, divisors: Mapping[int, Array], spread: Callable[[Ball], Ball]) -> Ball:
    """spread(cotangent / divisors), by a common denominator where there is a small one.

    Sums of ninths often land exactly on a tie, which no precision can tell from ninths that were rounded.
    """
    factor = last = constant(1.0)
    for axis, each in divisors.items():
        tops = (value.as_integer_ratio()[0] for value in np.unique(each).tolist())
        if (multiple := math.lcm(*tops)) > _LARGEST_MULTIPLE:
            cotangent = cotangent / along_axis(each, axis, cotangent.ndim)
            continue
        common = multiple / 2 ** (multiple - 1).bit_length()  # at most 1, so that no term grows
        factor = settled(factor * along_axis(common / each, axis, cotangent.ndim))
        last = settled(last * constant(common))
    return spread(cotangent * factor) / last


def _sizes(x: Ball, size: tuple[int, ...]) -> dict[int, int]:
    size = size if isinstance(size, tuple) else (size,)
    if not 0 < len(size) <= x.ndim:
        raise ValueError(f"size={size} needs from 1 to {x.ndim} entries, one for each of the last axes.")
    if min(*size, *x.shape[-len(size) :]) < 1:
        raise Refused("An empty axis can be neither the source nor the result of a resize.")
    return dict(enumerate(size, x.ndim - len(size)))


def from_centres(n: int, m: int) -> Array:
    return (2 * np.arange(m) + 1) * n // (2 * m)


def from_corners(n: int, m: int) -> Array:
    return np.arange(m) * n // m


def picked(sources: Callable[[int, int], Array]) -> Pick:
    return lambda x, axis, m: x.take({axis: along_axis(sources(x.shape[axis], m), axis, x.ndim)})


def either_side(x: Ball, axis: int, m: int) -> Ball:
    """Where float32 can move a position across a boundary, the pixel on the other side passes too."""
    n = x.shape[axis]
    positions, own = (np.arange(m) + 0.5) * n / m, from_centres(n, m)
    low, high = (np.floor(positions * (1 + side * _POSITION_ERROR)).astype(int) for side in (-1, 1))
    other = np.where(low < own, low, high).clip(0, n - 1)
    crosses = loosen(constant(0.0), along_axis(np.where(other != own, np.inf, 0), axis, x.ndim))
    return where(crosses, *(x.take({axis: along_axis(each, axis, x.ndim)}) for each in (other, own)))


_NEAREST = picked(from_centres)


def resize_nearest(x: Ball, *, size: tuple[int, ...], _pick: Pick = _NEAREST) -> Ball:
    for axis, length in _sizes(x, size).items():
        x = _pick(x, axis, length)
    return x


def _triangles(n: int, m: int, align_corners: bool, antialias: bool) -> _Taps:
    """Weights that are whole numbers times one power of two, and sum to at most 1 for each output."""
    # Lengths are in units of 1 / pixel, so that all are whole.
    over, under = ((n - 1, m - 1) if m > 1 else (0, 1)) if align_corners else (n, m)
    pixel, outputs = 2 * under, np.arange(m)
    centre = 2 * over * outputs + (0 if align_corners and not antialias else over - under)
    reach = max(2 * over, pixel) if antialias else pixel
    slack = _POSITION_ROUNDINGS * (abs(centre) + reach)
    spill = reach + (2 * FLOAT32.unit * slack).astype(int)
    first, last = np.maximum(-((spill - centre) // pixel), 0), np.minimum((centre + spill) // pixel, n - 1)
    source = first + np.arange((last - first).max() + 1)[:, None]
    used = source <= last
    weight = np.maximum(reach - abs(source * pixel - centre), 0) * used
    if not antialias:  # beyond the outer centres a lone tap has the whole weight
        weight = np.where((weight > 0).sum(0) == 1, (weight > 0) * pixel, weight)
    # Antialiasing divides by the sum of the weights, which passes on their errors twice over at most.
    slack = slack * used * (3 if antialias else 1)
    scale = 2.0 ** -int(weight.sum(0).max() - 1).bit_length()
    return _Taps(np.minimum(source, last), weight * scale, slack * scale)


def _mixed(x: Ball, axis: int, taps: _Taps, *, is_normalised: bool, complements: bool) -> Ball:
    """Weighted sums. Where the weights' errors sum to zero, only distances from one of the values count."""
    # A few taps are written out one by one, so that they all go into one pass.
    rows = [_Taps(*(each[[tap]] for each in taps)) for tap in range(min(len(taps.source), _UNROLLED + 1))]
    groups = rows if len(rows) <= _UNROLLED else [taps]
    read = [_read(x, axis, group) for group in groups]
    middle = len(taps.source) // 2
    level = read[middle] if groups is rows else _read(x, axis, taps._replace(source=taps.source[[middle]]))
    terms, slack = [], constant(0.0)
    for group, values in zip(groups, read, strict=True):
        terms.append((_masked(values, group.weight > 0, axis) * _laid(group.weight, axis, x.ndim)).sum(0))
        if is_normalised and values is level:
            continue
        distance = abs(values - level if is_normalised else values)
        distance = settled(where(is_finite(distance), distance, 0))
        slack += (distance * _laid(group.slack, axis, x.ndim)).sum(0)
        if complements:  # a weight taken as 1 - w has the rounding error of the whole
            terms.append(doubt(distance * _laid(taps.weight.max() * (group.slack > 0), axis, x.ndim)).sum(0))
    return loosen(reduce(add, terms), settled(slack))


def ignored(y: Ball, x: Ball, tables: Tables) -> Ball:
    """A value without weight has no say, even if it is not finite."""
    return y


def neighbours_count(y: Ball, x: Ball, tables: Tables) -> Ball:
    count = where(is_finite(x), 0, 1)
    for axis, taps in tables.items():
        near = np.concatenate([taps.source, taps.source[-1:] + 1]).clip(0, x.shape[axis] - 1)
        count = _read(count, axis, taps._replace(source=near)).sum(0)
    return unbounded(y, count)


def whole_line_counts(y: Ball, x: Ball, tables: Tables) -> Ball:
    """As in a product with dense matrices, where zero times NaN or infinity is NaN."""
    resized = tuple(axis for axis in tables if y.shape[axis] != x.shape[axis])
    weighed = specials = where(is_finite(x), 0, 1)
    for axis in resized:
        weighed = _masked(_read(weighed, axis, tables[axis]), tables[axis].weight > 0, axis).sum(0)
    is_spoilt = settled(weighed) < settled(specials.sum(resized, keepdims=True))
    return where(is_spoilt, NAN, y)


def resize_linear(
    x: Ball,
    *,
    size: tuple[int, ...],
    align_corners: bool = False,
    antialias: bool = False,
    _weightless: Callable[[Ball, Ball, Tables], Ball] = ignored,
    _complements: bool = False,
) -> Ball:
    tables = {
        axis: _triangles(x.shape[axis], m, align_corners, antialias) for axis, m in _sizes(x, size).items()
    }
    # One division at the end keeps an exact tie or zero exact.
    y, divisor = x, constant(1.0)
    for axis, taps in tables.items():
        y = _mixed(y, axis, taps, is_normalised=True, complements=_complements)
        divisor = settled(divisor * along_axis(taps.weight.sum(0), axis, x.ndim))

    def spread(share: Ball) -> Ball:
        for axis, taps in tables.items():
            share = _mixed(
                share, axis, taps.transposed(x.shape[axis]), is_normalised=False, complements=_complements
            )
        return share

    def back(cotangent: Ball) -> list[Ball]:
        return [_divided_last(cotangent, {axis: taps.weight.sum(0) for axis, taps in tables.items()}, spread)]

    return with_gradient(_weightless(y / divisor, x, tables), [x], back)


def _pair(name: str, value: Pair, least: int) -> tuple[int, ...]:
    pair = value if isinstance(value, tuple) else (value, value)
    if len(pair) != 2 or min(pair) < least:
        raise ValueError(f"{name} must be an integer of at least {least}, or two of them, not {value}.")
    return pair


def _window_sums(x: Ball, tables: Tables) -> Ball:
    """One sum over a whole window, since an implementation may add it in any order."""
    leading = len(tables)
    laid = [
        (axis, [_laid(table, axis, x.ndim, place, leading) for table in (taps.source, taps.weight)], taps)
        for place, (axis, taps) in enumerate(tables.items())
    ]
    values = x.unsqueeze(range(leading)).take({leading + axis: source for axis, (source, _), _ in laid})
    for _, (_, is_inside), taps in laid:
        values = values if taps.weight.all() else where(is_inside, values, 0)
    return values.sum(tuple(range(leading)))


def avg_pool2d(
    x: Ball,
    *,
    kernel_size: Pair,
    stride: Pair | None = None,
    padding: Pair = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    _counts_overhang: bool = False,
) -> Ball:
    if x.ndim < 2:
        raise ValueError(f"x needs at least 2 dimensions, not {x.ndim}.")
    kernels, pads = _pair("kernel_size", kernel_size, 1), _pair("padding", padding, 0)
    strides = kernels if stride is None else _pair("stride", stride, 1)
    tables, counts, divisor = {}, {}, constant(1.0)
    for axis, kernel, step, pad in zip(x.axes((-2, -1)), kernels, strides, pads, strict=True):
        length = x.shape[axis]
        count = (length + 2 * pad - kernel + (step - 1) * ceil_mode) // step + 1
        count -= (count - 1) * step >= length + pad  # no window starts in the padding at the end
        if 2 * pad > kernel or count < 1 or not length:
            raise Refused(f"A window of {kernel} does not fit a length of {length} with a padding of {pad}.")
        source = np.arange(kernel)[:, None] + np.arange(count) * step - pad
        is_inside = (source >= 0) & (source < length)
        tables[axis] = _Taps(source.clip(0, length - 1), is_inside * 1.0, np.zeros(source.shape))
        counted = (source < length + pad) | _counts_overhang if count_include_pad else is_inside
        counts[axis] = counted.sum(0, np.float64)
        divisor = settled(divisor * along_axis(counts[axis], axis, x.ndim))

    def back(cotangent: Ball) -> list[Ball]:
        readers = {axis: taps.transposed(x.shape[axis]) for axis, taps in tables.items()}
        return [_divided_last(cotangent, counts, lambda share: _window_sums(share, readers))]

    return with_gradient(_window_sums(x, tables) / divisor, [x], back)
