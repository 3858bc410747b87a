"""Resizing, pooling, grids and look-ups."""

import math
from bisect import bisect_left, bisect_right
from fractions import Fraction

import numpy as np

from oracle.exact import is_integer
from oracle.formulas import INT64, each_of, formula, inexact, objects, of, promoted
from oracle.layers import pair
from oracle.real import Real, above, real, same, total, undefined
from oracle.rows import reduced, weighted

HALF = Fraction(1, 2)


def resampled(x, size, taps):
    """taps(i, n, m) gives the weights, by index, of output i when an axis goes from n to m."""
    for axis, length in enumerate(size, x.ndim - len(size)):
        if length < 1 or not x.shape[axis]:
            raise ValueError("An empty axis cannot be resized, or result.")
        lines = [
            reduced(
                lambda row, own=own: weighted((w, row[j]) for j, w in own.items()), x, axis, keepdims=True
            )
            for own in (taps(i, x.shape[axis], length) for i in range(length))
        ]
        x = np.concatenate(lines, axis)
    return x


@formula(dtype=of(promoted, "x"))
def resize_nearest(x, size):
    return resampled(x, size, lambda i, n, m: {math.floor((i + HALF) * n / m): 1})


@formula()
def resize_linear(x, size, align_corners=False, antialias=False):
    def taps(i, n, m):
        scale = Fraction(n - 1, m - 1) if align_corners and m > 1 else 0 if align_corners else Fraction(n, m)
        centre = i * scale if align_corners and not antialias else (i + HALF) * scale - HALF
        reach = max(scale, 1) if antialias else 1
        near = range(max(math.floor(centre - reach) + 1, 0), min(math.ceil(centre + reach), n))
        heights = {j: reach - abs(j - centre) for j in near}
        whole = sum(heights.values())
        return {j: Fraction(height, whole) for j, height in heights.items()}

    return resampled(x, size, taps)


def pool_windows(length, kernel, stride, padding, ceil_mode):
    """Each window's part inside the axis, and its length with the padding."""
    count = (math.ceil if ceil_mode else math.floor)(Fraction(length + 2 * padding - kernel, stride)) + 1
    count -= (count - 1) * stride >= length + padding
    if 2 * padding > kernel or count < 1:
        raise ValueError(f"A window of {kernel} does not fit {length} with a padding of {padding}.")
    starts = [i * stride - padding for i in range(count)]
    return [(slice(max(s, 0), s + kernel), min(s + kernel, length + padding) - s) for s in starts]


@formula()
def avg_pool2d(x, kernel_size, stride=None, padding=0, ceil_mode=False, count_include_pad=True):
    settings = zip(x.shape[-2:], pair(kernel_size), pair(stride or kernel_size), pair(padding), strict=True)
    down, across = (pool_windows(*each, ceil_mode) for each in settings)
    out = np.empty((*x.shape[:-2], len(down), len(across)), object)
    for *outer, i, j in np.ndindex(out.shape):
        window = x[*outer, down[i][0], across[j][0]]
        out[*outer, i, j] = total(window.flat) / (
            down[i][1] * across[j][1] if count_include_pad else window.size
        )
    return out


def given_or(rule, *names):
    return lambda arguments: np.dtype(arguments.get("dtype") or of(rule, *names)(arguments))


@formula(gradients=("start", "stop"), dtype=given_or(inexact, "start", "stop"))
def linspace(start, stop, num=50, endpoint=True, dtype=None):
    if num < 0:
        raise ValueError("The number of points is negative.")
    start, stop = (real(objects(each).item()) for each in (start, stop))
    shares = (Fraction(i, max(num - endpoint, 1)) for i in range(num))
    points = [weighted([(1 - share, start), (share, stop)]) for share in shares]
    return objects([math.floor(p.fraction) for p in points] if dtype and is_integer(dtype) else points)


@formula(gradients=(), dtype=given_or(promoted, "start", "stop", "step"))
def arange(start, stop, step, dtype=None):
    if step == 0:
        raise ValueError("The step is zero.")
    return objects([start + i * real(step) for i in range(math.ceil((stop - start) / step))])


@formula(gradients=("x", "fp"), dtype=of(inexact, "x", "xp", "fp"))
def interp(x, xp, fp):
    if not len(xp) or xp.shape != fp.shape:
        raise ValueError("xp and fp must be as long as each other, and not empty.")

    def at(point):
        if point.is_nan:
            return undefined(point)
        right = bisect_left(xp, True, key=lambda knot: not above(point, knot))
        if right in (0, len(xp)):
            return fp[max(right - 1, 0)]
        left, width = right - 1, xp[right] - xp[right - 1]
        shares = (xp[right] - point.fixed) / width, (point.fixed - xp[left]) / width
        value = weighted(zip(shares, fp[left : right + 1], strict=True))
        return Real(value.value, (value, same), (point, lambda g: g * ((fp[right] - fp[left]) / width)))

    return each_of(at, x)


@formula(gradients=(), dtype=lambda _: INT64)
def searchsorted(x, y, side="left"):
    def rank(value):
        return (1, 0) if value.is_nan else (0, value)

    search = {"left": bisect_left, "right": bisect_right}[side]
    return each_of(lambda value: search(x, rank(real(value)), key=rank), y)
