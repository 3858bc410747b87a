"""Where in an array the errors lie, as characters and as a page. A cell shows the worst element in it."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import NDArray

from conformance.reports import plots
from conformance.reports.html import render_page

Array = NDArray[Any]
_TERMINAL_CELLS = (8, 64)
_PAGE_CELLS = (64, 128)
_PROFILE_CELLS = 256
_SHORTEST_PROFILE = 8
_MOST_MAPS = 3


class Mark(IntEnum):
    """How an element stands, from best to worst. Each has the shade of its number."""

    EXACT = 0
    WITHIN = 1
    UNKNOWN = 2
    ORDER = 3
    BEYOND = 4
    FAR = 5
    NOT_FINITE = 6


_CHARACTERS = "..?~x#N"


@dataclass(frozen=True)
class Picture:
    name: str
    ulps: Array
    marks: Array | None  # None if every element is within its budget
    far: int  # the ulps from which an error has `Mark.FAR`
    bad: int
    where: str
    axes: tuple[int, ...]  # those along which the errors are confined

    def meaning(self, mark: int) -> str:
        return (
            "correctly rounded",
            "within budget",
            "no bound, or undecided",
            "summation order",
            "beyond budget",
            f"beyond budget, over {self.far:,} ulp",
            "wrongly NaN or infinite",
        )[mark]

    @property
    def long_axes(self) -> list[int]:
        return [axis for axis, length in enumerate(self.ulps.shape) if length > 1]

    @property
    def views(self) -> list[tuple[int, ...]]:
        """Pairs of axes, the most telling first: those that confine the errors, and then the last."""
        ranked = sorted(self.long_axes, key=lambda axis: (axis not in self.axes, -axis))
        if len(ranked) < 2:
            return [tuple(ranked)] if ranked and self.ulps.size else []
        return [tuple(sorted(pair)) for pair in combinations(ranked, 2)][: _MOST_MAPS * bool(self.ulps.size)]


def axis_noun(axis: int, ndim: int) -> str:
    if ndim == 1:
        return "element"
    return {1: "column", 2: "row"}.get(ndim - axis, f"axis {axis}")


def worst_along(array: Array, axes: Sequence[int]) -> Array:
    """The largest value at each position of these axes."""
    others = tuple(axis for axis in range(array.ndim) if axis not in axes and array.shape[axis] > 1)
    return (array.max(others) if others else array).reshape([array.shape[axis] for axis in axes])


def _pooled(array: Array, axes: Sequence[int], most: Sequence[int]) -> tuple[Array, list[int]]:
    """At most so many cells along the axes, and how many positions a cell covers along each."""
    cells = worst_along(array, axes)
    sizes = [-(-length // count) for length, count in zip(cells.shape, most[-len(axes) :], strict=True)]
    for axis in sorted(range(len(axes)), key=lambda axis: -sizes[axis]):
        pieces = np.split(cells, range(sizes[axis], cells.shape[axis], sizes[axis]), axis)
        cells = np.stack([piece.max(axis) for piece in pieces], axis)
    return cells, sizes


def _over_the_rest(picture: Picture, axes: Sequence[int]) -> str:
    ndim = picture.ulps.ndim
    names = [_plural(axis, ndim) for axis in picture.long_axes if axis not in axes]
    return f", worst over {' and '.join(names)}" if names else ""


def _plural(axis: int, ndim: int) -> str:
    noun = axis_noun(axis, ndim)
    return noun if " " in noun else f"{noun}s"


def character_map(picture: Picture) -> list[str]:
    if picture.marks is None or not picture.views:
        return []
    axes, ndim = picture.views[0], picture.ulps.ndim
    cells, sizes = _pooled(picture.marks, axes, _TERMINAL_CELLS)
    shown = np.unique(np.maximum(cells, Mark.WITHIN))
    if len(shown) == 1:  # all cells are alike
        return []
    lines = ["".join(_CHARACTERS[mark] for mark in row) for row in np.atleast_2d(cells)]
    if len(axes) == 2:
        lines = [f"{line}  {n * sizes[0]}" for n, line in enumerate(lines)]
    sides = " by ".join(_plural(axis, ndim) for axis in axes)
    cell = f", {'×'.join(map(str, sizes))} to a cell" if max(sizes) > 1 else ""
    legend = "   ".join(f"{_CHARACTERS[mark]} {picture.meaning(mark)}" for mark in shown)
    name = "" if picture.name == "output" else f"{picture.name}: "
    return [f"{name}{sides}{cell}{_over_the_rest(picture, axes)}", *lines, legend]


class _Positions(plots.Axis):
    def ticks(self) -> list[plots.Tick]:
        """Only whole numbers."""
        return [(at, text) for at, text in super().ticks() if "." not in text or "·" in text]


def _heat_map(picture: Picture, axes: tuple[int, ...]) -> plots.HeatMap:
    ndim = picture.ulps.ndim
    cells, sizes = _pooled(picture.ulps if picture.marks is None else picture.marks, axes, _PAGE_CELLS)
    *down, across = (
        _Positions(axis_noun(axis, ndim), low=-0.5, high=count * size - 0.5)
        for axis, count, size in zip(axes, cells.shape, sizes, strict=True)
    )
    y, rest = down[0] if down else _Positions(low=0.25, high=0.75), _over_the_rest(picture, axes)
    if picture.marks is not None:
        names = list(map(picture.meaning, Mark))
        return plots.heat_map(f"Elements against their budgets{rest}", cells, names, across, y)
    # Only the blues, since every element is within its budget.
    tops = 2.0 ** np.ceil(np.log2(cells.max(where=np.isfinite(cells), initial=0.5))) * np.array(
        [0, 0.25, 0.5, 1]
    )
    names = ["0", *(f"≤ {plots.tick_text(top)}" for top in tops[1:])]
    return plots.heat_map(f"Error in ulps{rest}", np.searchsorted(tops[:-1], cells), names, across, y)


def _profiles(picture: Picture) -> list[plots.Chart]:
    """The largest error along each axis that is long enough for a curve."""
    axes = [axis for axis in picture.long_axes if picture.ulps.shape[axis] >= _SHORTEST_PROFILE]
    pooled = [_pooled(picture.ulps, [axis], [_PROFILE_CELLS]) for axis in axes]
    finite = max((float(ulps.max(where=np.isfinite(ulps), initial=1)) for ulps, _ in pooled), default=1)
    y = plots.Axis("ulps", "symlog", low=0, high=4 * finite)  # which leaves the top edge to NaN and infinity
    charts = []
    for axis, (ulps, (size,)) in zip(axes, pooled, strict=True):
        starts, noun = np.arange(len(ulps)) * size, axis_noun(axis, picture.ulps.ndim)
        series = [plots.Series("largest error", starts, ulps)]
        if picture.marks is not None and picture.bad:
            is_bad = _pooled(picture.marks, [axis], [_PROFILE_CELLS])[0] >= Mark.BEYOND
            series.append(plots.Series("beyond budget", starts[is_bad], ulps[is_bad], "dots", style=4))
        x = _Positions(noun, low=0, high=picture.ulps.shape[axis] - 1)
        charts.append(plots.chart(f"Largest error by {noun}", x, y, series))
    return charts


def render_judgement(
    call: str, grade: str, outcome: str, rows: dict[str, str], pictures: Sequence[Picture]
) -> str:
    sections = [
        (
            picture,
            [_heat_map(picture, axes) for axes in picture.views],
            _profiles(picture),
        )
        for picture in pictures
        if picture.views
    ]
    return render_page(
        "dumps.html", command="judge", call=call, grade=grade, outcome=outcome, rows=rows, sections=sections
    )
