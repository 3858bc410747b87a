"""`slice` and `crop`. The window is resolved here, exactly; the library only moves the elements."""

import math
from collections.abc import Mapping
from fractions import Fraction
from typing import Any

import numpy as np

from .binding import Binding, Call, Unsupported, resolve_axes
from .dialect import Dialect, Formula, working_dtype
from .wire import dtype_named

Windows = dict[int, tuple[int, int]]  # axis: (begin, end)

SLICE_ARGUMENTS = ("start", "rel_start", "end", "rel_end", "shape", "rel_shape")
_ALIASES = {"constant": "pad", "clamp": "edge", "reflect_1001": "reflect"}

# Source for the index of each output element, from the window's positions and the axis's length.
_INDICES = {
    "edge": lambda positions, n: f"{positions}.clip(0, {n - 1})",
    "wrap": lambda positions, n: f"{positions} % {n}",
    "reflect": lambda positions, n: f"np.r_[0:{n}, {n - 1}:-1:-1][{positions} % {2 * n}]",
    "reflect_101": lambda positions, n: f"abs(({positions} + {n - 1}) % {max(2 * n - 2, 1)} - {n - 1})",
}


def _exact(value: float) -> Fraction:
    """Integers as they are, and fractions as float32 holds them."""
    return (
        Fraction(int(value)) if isinstance(value, (int, np.integer)) else Fraction(float(np.float32(value)))
    )


def _round_away(position: Fraction) -> int:
    return math.trunc(position + Fraction(1 if position >= 0 else -1, 2))


def per_axis(call: Call, names: tuple[str, ...]) -> tuple[tuple[int, ...], dict[str, tuple[Any, ...]]]:
    """The windowed axes, and each window argument with one entry for each. A scalar serves every axis."""
    given = {name: call.params[name] for name in names if call.params.get(name) is not None}
    lengths = {len(value) for value in given.values() if isinstance(value, tuple)}
    axis = call.params.get("axis")
    if axis is None:
        axis = tuple(range(max(lengths, default=1 if given else 0)))
    axes = resolve_axes(axis, len(call.array().shape))
    if lengths - {len(axes)}:
        raise Unsupported("the window needs one entry for each axis")
    return axes, {
        name: each if isinstance(each, tuple) else (each,) * len(axes) for name, each in given.items()
    }


def _by_axis(call: Call, names: tuple[str, ...]) -> dict[int, dict[str, Fraction]]:
    axes, given = per_axis(call, names)
    return {axis: {name: _exact(each[i]) for name, each in given.items()} for i, axis in enumerate(axes)}


def _slice_window(given: Mapping[str, Fraction], length: int) -> tuple[int, int]:
    places = {
        name.removeprefix("rel_"): value * length if name.startswith("rel_") else value
        for name, value in given.items()
    }
    if len(places) < len(given) or {"end", "shape"} <= set(places):
        raise Unsupported("the window's start or end is given twice")
    begin = places.get("start", Fraction(0))
    end = begin + places["shape"] if "shape" in places else places.get("end", Fraction(length))
    return _round_away(begin), _round_away(end)


def slice_(dialect: Dialect, call: Call) -> Binding:
    shape = call.array().shape
    given = _by_axis(call, SLICE_ARGUMENTS)
    return _cut(dialect, call, {axis: _slice_window(given[axis], shape[axis]) for axis in given})


def crop(dialect: Dialect, call: Call) -> Binding:
    windows = {}
    for axis, given in _by_axis(call, ("shape", "position")).items():
        if size := math.trunc(given["shape"]):
            anchor = given.get("position", Fraction(1, 2)) * (call.array().shape[axis] - size)
            begin = math.trunc(anchor) if call.params.get("rounding") == "truncate" else _round_away(anchor)
            windows[axis] = begin, begin + size
    return _cut(dialect, call, windows)


def _cut(dialect: Dialect, call: Call, windows: Windows) -> Binding:
    x = call.array()
    policy = call.params.get("out_of_bounds", "error")
    policy = _ALIASES.get(policy, policy)
    slices = [":"] * (max(windows, default=-1) + 1)
    widths = [(0, 0)] * len(x.shape)
    gathers = {}
    for axis, (begin, end) in windows.items():
        length = x.shape[axis]
        if end < begin:
            raise Unsupported(f"the window [{begin}, {end}) ends before it starts")
        low, high = (min(max(edge, 0), length) for edge in (begin, end))
        if (low, high) == (begin, end) or policy == "trim_to_shape":
            slices[axis] = f"{low}:{high}"
        elif policy == "pad" or (policy in _INDICES and begin == end):
            slices[axis] = f"{low}:{high}"
            widths[axis] = min(end, 0) - min(begin, 0), max(end, length) - max(begin, length)
        elif policy in _INDICES and length:
            gathers[axis] = _INDICES[policy](f"np.arange({begin}, {end})", length)
        else:
            raise Unsupported(f"policy {policy!r} refuses the window [{begin}, {end}) on length {length}")

    # The gradient of a gather is a sum, which must not be taken in 16 bits.
    formula = Formula(dialect, working_dtype([x.dtype]) if gathers and call.wrt else x.dtype)
    value = formula.widen("x", x)
    if set(slices) - {":"}:
        value += f"[{', '.join(slices)}]"
    for axis, indices in gathers.items():
        value = dialect.take(value, indices, axis)
    if any(map(any, widths)):
        value = dialect.pad(value, widths, _fill(call.params.get("fill", 0), x.dtype))
    return formula.binding(value if formula.work == x.dtype else dialect.cast(value, x.dtype))


def _fill(value: Any, dtype: str) -> float:
    """The fill as the dtype holds it, so that no library has to round it."""
    if "float" in dtype:
        with np.errstate(over="ignore"):
            return float(dtype_named(dtype).type(value))
    limits = np.iinfo(dtype)
    if not limits.min <= value <= limits.max or value != int(value):
        raise Unsupported(f"{dtype} cannot hold the fill {value}")
    return int(value)
