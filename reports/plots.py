"""Small plots for the pages: this file works out the geometry, and templates/plots.html draws it as SVG.

    {% import "plots.html" as plots %}
    {{ plots.style() }}                 once on a page
    {{ plots.chart(chart(...)) }}  {{ plots.bars(bars(...)) }}  {{ plots.heat_map(heat_map(...)) }}

Positions are percentages, so a plot takes the width that it is given while its text keeps its size.
A value beyond its axis, infinity included, is drawn on the edge. NaN is left out, and breaks a line.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]
Tick = tuple[float, str]  # position, text
STYLES = 6  # of colour, dash and marker together
_MOST_TICKS = 6
_LEAST = 1e-300  # span of an axis
_SUPERSCRIPT = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


@dataclass(frozen=True)
class Axis:
    """`symlog` is linear up to `linear_below` and logarithmic beyond, on both sides of zero."""

    label: str = ""
    scale: Literal["linear", "log", "symlog"] = "linear"
    low: float | None = None  # None: as the data need
    high: float | None = None
    linear_below: float = 1.0

    def spanning(self, *data: ArrayLike) -> "Axis":
        """With both ends set. Plots that stand side by side can share the result."""
        values = np.concatenate([np.empty(0), *(_floats(part).ravel() for part in data)])
        values = values[np.isfinite(values) & ((values > 0) | (self.scale != "log"))]
        least, most = (float(values.min()), float(values.max())) if values.size else (1.0, 1.0)
        low = least if self.low is None else self.low
        high = most if self.high is None else self.high
        if high <= low + _LEAST:
            low = min(max(low, _LEAST) if self.scale == "log" else low, 1 / _LEAST)
            high = 10 * low if self.scale == "log" else low + max(abs(low), 1.0)
        return replace(self, low=low, high=high)

    def place(self, values: ArrayLike) -> Floats:
        """From 0 at the low end to 100 at the high end."""
        low, high = self._straighten([self.low, self.high])
        with np.errstate(over="ignore"):
            return np.clip((self._straighten(values) - low) / (high - low) * 100, 0, 100).round(2)

    def ticks(self) -> list[Tick]:
        assert self.low is not None and self.high is not None
        values = [] if self.scale == "linear" else self._decades(self.low, self.high)
        if len(values) < 2:
            values = _round_steps(self.low, self.high)
        return [(float(self.place(value)), tick_text(value)) for value in values]

    def _straighten(self, values: ArrayLike | Sequence[float | None]) -> Floats:
        values = np.asarray(values, np.float64)
        if self.scale == "linear":
            return values / 2  # so that the distance between two floats is a float
        with np.errstate(divide="ignore"):
            if self.scale == "log":
                return np.log10(np.maximum(values, 0))
            size = np.abs(values)
            beyond = 1 + np.log10(size) - math.log10(self.linear_below)
        inside = np.minimum(size, self.linear_below) / self.linear_below
        return np.copysign(np.where(size > self.linear_below, beyond, inside), values)

    def _decades(self, low: float, high: float) -> list[float]:
        """Powers of ten at a round stride, and zero; those that would crowd zero are left out."""
        span = float(np.diff(self._straighten([low, high]))[0])
        stride = next(
            step for step in (1, 2, 3, 4, 5, 10, 20, 30, 50, 100, 300) if span / step <= _MOST_TICKS
        )
        powers = [float(f"1e{power}") for power in range(-323, 309) if power % stride == 0]
        if self.scale == "symlog":
            far = self._straighten(powers) >= max(1.0, 0.6 * stride)
            powers = [power for power, kept in zip(powers, far, strict=True) if kept]
            powers = [*(-power for power in reversed(powers)), 0.0, *powers]
        return [power for power in powers if low <= power <= high]


def _floats(values: ArrayLike) -> Floats:
    return np.asarray(values, np.float64)


def _round_steps(low: float, high: float) -> list[float]:
    rough = high / _MOST_TICKS - low / _MOST_TICKS
    unit = 10.0 ** math.floor(math.log10(rough))
    step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= rough)
    return [count * step for count in range(math.ceil(low / step), math.floor(high / step + 1e-9) + 1)]


def tick_text(value: float) -> str:
    if value == 0 or not math.isfinite(value) or 1e-3 <= abs(value) < 1e4:
        return f"{value:.4g}".replace("-", "\N{MINUS SIGN}").replace("inf", "∞").replace("nan", "NaN")
    digits, power = f"{abs(value):.2e}".split("e")
    factor = "" if float(digits) == 1 else f"{float(digits):g}·"
    return "\N{MINUS SIGN}" * (value < 0) + factor + "10" + str(int(power)).translate(_SUPERSCRIPT)


@dataclass(frozen=True)
class Series:
    """A `limit` is a thin line in ink, such as a budget. A `band` is shaded up to y."""

    name: str
    x: ArrayLike
    y: ArrayLike
    kind: Literal["line", "dots", "line and dots", "band", "limit"] = "line"
    style: int | None = None  # None: the next one. Set it to keep a target's look from plot to plot.
    notes: Sequence[str] = ()  # shown on pointing at each dot


@dataclass(frozen=True)
class Drawn:
    name: str
    kind: str
    style: int | None  # None: in ink
    path: str = ""
    dots: list[tuple[float, float, str]] = field(default_factory=list)


@dataclass(frozen=True)
class Chart:
    title: str
    x: Axis
    y: Axis
    series: list[Drawn]


def chart(title: str, x: Axis, y: Axis, series: Sequence[Series]) -> Chart:
    """Lines, dots and bands on one pair of axes. Later series lie on top."""
    x = x.spanning(*(one.x for one in series))
    y = y.spanning(*(one.y for one in series))
    drawn, coloured = [], 0
    for one in series:
        style = one.style
        if style is None and one.kind not in ("band", "limit"):
            style, coloured = coloured, coloured + 1
        drawn.append(_draw(one, x, y, None if style is None else style % STYLES))
    return Chart(title, x, y, drawn)


def _draw(series: Series, x: Axis, y: Axis, style: int | None) -> Drawn:
    across, down = np.atleast_1d(x.place(series.x), 100 - y.place(series.y))
    known = np.flatnonzero(~np.isnan(across + down))
    runs = [run for run in np.split(known, np.flatnonzero(np.diff(known) > 1) + 1) if run.size]
    path = ""
    for run in runs if series.kind != "dots" else []:
        path += "M" + _points(across[run], down[run])
        # "h0" makes a lone point visible.
        path += f"V100H{across[run[0]]:.4g}z" if series.kind == "band" else "h0"
    dots = [
        (float(across[at]), round(float(down[at]), 2), series.notes[at] if series.notes else "")
        for at in (known.tolist() if series.kind.endswith("dots") else ())
    ]
    return Drawn(series.name, series.kind, style, path, dots)


def _points(across: Floats, down: Floats) -> str:
    return " ".join(f"{a:.4g},{b:.3g}" for a, b in zip(across, down, strict=True))


@dataclass(frozen=True)
class Bars:
    title: str
    axis: Axis
    names: list[str]
    rows: list[tuple[str, list[tuple[float, str]]]]  # a label, and each series' length and value
    limit: float | None


def bars(
    title: str, axis: Axis, labels: Sequence[str], series: dict[str, ArrayLike], limit: float | None = None
) -> Bars:
    """A row for each label, with a horizontal bar for each series. `limit` draws a line across them."""
    columns = [_floats(values) for values in series.values()]
    # The thirds leave the shortest bar some length on a log axis.
    axis = axis.spanning(*columns, *(values / 3 for values in columns), [0.0, limit or 0.0])
    rows = [
        (label, [(float(np.nan_to_num(axis.place(values[at]))), _rounded(values[at])) for values in columns])
        for at, label in enumerate(labels)
    ]
    return Bars(title, axis, list(series), rows, None if limit is None else float(axis.place(limit)))


def _rounded(value: float) -> str:
    return tick_text(float(f"{value:.3g}"))


@dataclass(frozen=True)
class HeatMap:
    title: str
    x: Axis
    y: Axis
    cells: tuple[int, int]  # rows, columns
    shades: list[tuple[str, str, str]]  # CSS class, what it stands for, path


def heat_map(title: str, shades: NDArray[np.integer], names: Sequence[str], x: Axis, y: Axis) -> HeatMap:
    """Row 0 is on top. Shades 0 to 3 are pale blues and 4 to 6 strong reds; `names` says what each means."""
    matrix = np.atleast_2d(shades)
    paths = [(f"shade{at}", name, _cells(matrix == at)) for at, name in enumerate(names)]
    return HeatMap(title, x, y, (matrix.shape[0], matrix.shape[1]), [each for each in paths if each[2]])


def _cells(chosen: NDArray[np.bool_]) -> str:
    """One rectangle for each run of chosen cells in a row."""
    rows, edges = np.nonzero(np.diff(np.pad(chosen, ((0, 0), (1, 1)))))
    return "".join(
        f"M{start} {row}H{stop}v1H{start}z"
        for row, start, stop in zip(rows[::2], edges[::2], edges[1::2], strict=True)
    )
