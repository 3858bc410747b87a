"""Windows, after NVIDIA DALI's `slice` and `crop`, and ordering."""

from __future__ import annotations

import math
from collections.abc import Callable
from fractions import Fraction

import numpy as np

from conformance.references.ball import Axes, Ball, Refused, along_axis, as_ball, ordered, where
from conformance.references.formats import Array

PerAxis = float | tuple[float, ...] | None
Snap = Callable[[Fraction], int]
Window = tuple[int, int]


def _mirrored(positions: Array, period: int, turn: int) -> Array:
    folded = positions % max(period, 1)
    return np.asarray(np.minimum(folded, turn - folded))


# Where a position outside an axis of length n reads from.
_EXTENSIONS: dict[str, Callable[[Array, int], Array]] = {
    "edge": lambda positions, n: np.clip(positions, 0, n - 1),
    "reflect": lambda positions, n: _mirrored(positions, 2 * n, 2 * n - 1),
    "reflect_101": lambda positions, n: _mirrored(positions, 2 * n - 2, 2 * n - 2),
    "wrap": lambda positions, n: positions % n,
}
_MOST_OUTSIDE = 2**26
_ALIASES = {"constant": "pad", "clamp": "edge", "reflect_1001": "reflect"}
POLICIES = ("error", "pad", "trim_to_shape", *_EXTENSIONS, *_ALIASES)


def ties_away(position: Fraction) -> int:
    return int(math.copysign(1, position)) * math.floor(abs(position) + Fraction(1, 2))


def ties_up(position: Fraction) -> int:
    return math.floor(position + Fraction(1, 2))


def exact_edges(start: Fraction, size: Fraction | None, end: Fraction, snap: Snap) -> Window:
    return snap(start), snap(end)


def size_kept(start: Fraction, size: Fraction | None, end: Fraction, snap: Snap) -> Window:
    return snap(start), snap(end) if size is None else snap(start) + snap(size)


def anchor_truncated(start: Fraction, size: Fraction | None, end: Fraction, snap: Snap) -> Window:
    return math.trunc(start), snap(end)


def float32_edges(start: Fraction, size: Fraction | None, end: Fraction, snap: Snap) -> Window:
    return snap(_float32(start)), snap(_float32(end))


def float32_anchor(start: Fraction, size: Fraction | None, end: Fraction, snap: Snap) -> Window:
    return snap(_float32(start)), snap(end)


def from_float32_anchor(start: Fraction, size: Fraction | None, end: Fraction, snap: Snap) -> Window:
    return snap(_float32(start)), snap(_float32(start) + end - start)


def _float32(value: float | Fraction) -> Fraction:
    with np.errstate(over="ignore"):
        return Fraction(float(np.float32(float(value))))


def _per_axis(x: Ball, axis: Axes, **given: PerAxis) -> dict[int, dict[str, float]]:
    """Each windowed axis with its own arguments. Without `axis`, they are the leading ones."""
    present = {name: value for name, value in given.items() if value is not None}
    lengths = {len(value) for value in present.values() if isinstance(value, tuple)}
    axes = x.axes(tuple(range(max(lengths, default=1))) if axis is None else axis)
    if lengths - {len(axes)}:
        raise ValueError(f"The window {present} needs one entry for each of the axes {axes}.")
    return {
        each: {name: value[turn] if isinstance(value, tuple) else value for name, value in present.items()}
        for turn, each in enumerate(axes)
    }


def slice(
    x: Ball,
    *,
    start: PerAxis = None,
    rel_start: PerAxis = None,
    end: PerAxis = None,
    rel_end: PerAxis = None,
    shape: PerAxis = None,
    rel_shape: PerAxis = None,
    axis: Axes = None,
    out_of_bounds: str = "error",
    fill: float = 0,
    _snap: Snap = ties_away,
    _edges: Callable[[Fraction, Fraction | None, Fraction, Snap], Window] = exact_edges,
) -> Ball:
    if None not in (start, rel_start) or [end, rel_end, shape, rel_shape].count(None) < 3:
        raise ValueError(
            "Give at most one of start and rel_start, and one of end, rel_end, shape and rel_shape."
        )
    windows = {}
    given = _per_axis(
        x, axis, start=start, rel_start=rel_start, end=end, rel_end=rel_end, shape=shape, rel_shape=rel_shape
    )
    for each, values in given.items():
        length = x.shape[each]
        exact = {
            name.removeprefix("rel_"): _float32(value) * length
            if name.startswith("rel_")
            else Fraction(value)
            for name, value in values.items()
        }
        first, size = exact.get("start", Fraction(0)), exact.get("shape")
        last = exact.get("end", Fraction(length)) if size is None else first + size
        windows[each] = _edges(first, size, last, _snap)
    return _windowed(x, windows, out_of_bounds, fill)


def crop(
    x: Ball,
    *,
    shape: PerAxis,
    position: PerAxis = 0.5,
    axis: Axes = None,
    rounding: str = "round",
    out_of_bounds: str = "error",
    fill: float = 0,
    _snap: Snap | None = None,
) -> Ball:
    snap: Snap = _snap or (ties_away if rounding == "round" else math.trunc)
    windows = {}
    for each, values in _per_axis(x, axis, shape=shape, position=position).items():
        if not 0 <= values.get("position", math.nan) <= 1 or values["shape"] < 0:
            raise ValueError(f"A crop needs a position from 0 to 1 and a size of at least 0, not {values}.")
        size = int(values["shape"]) or x.shape[each]
        begin = snap(_float32(values["position"]) * (x.shape[each] - size))
        windows[each] = begin, begin + size
    return _windowed(x, windows, out_of_bounds, fill)


def _windowed(x: Ball, windows: dict[int, Window], policy: str, fill: float) -> Ball:
    policy = _ALIASES.get(policy, policy)
    indices, inside = {}, []
    for axis, (begin, end) in windows.items():
        length = x.shape[axis]
        if end < begin:
            raise Refused(f"The window on axis {axis} ends at {end}, before its start at {begin}.")
        if policy == "trim_to_shape":
            begin, end = (min(max(edge, 0), length) for edge in (begin, end))
        leaves = begin < 0 or end > length
        if leaves and (policy == "error" or (not length and policy != "pad" and end > begin)):
            raise Refused(f"The window [{begin}, {end}) leaves axis {axis}, of length {length}.")
        if leaves and max(-begin, end - length) > _MOST_OUTSIDE:
            raise ValueError(
                f"The window [{begin}, {end}) lies more than {_MOST_OUTSIDE:,} outside axis {axis}."
            )
        positions = np.arange(begin, end)
        if leaves:
            if policy == "pad":
                inside.append(
                    along_axis(((positions >= 0) & (positions < length)).view(np.uint8), axis, x.ndim)
                )
            positions = _EXTENSIONS.get(policy, _EXTENSIONS["wrap"])(positions, max(length, 1))
        indices[axis] = along_axis(positions, axis, x.ndim)
    window = x.take(indices)
    if not x.size:
        return as_ball(fill).broadcast_to(window.shape)
    for mask in inside:
        window = where(mask, window, fill)
    return window


def sort(x: Ball, *, axis: int | None = -1) -> Ball:
    return ordered(x.reshape((x.size,)), 0) if axis is None else ordered(x, axis)
