"""Say in words where an array's bad elements lie. Whatever is said holds for every one of them."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from conformance.references.formats import Array
from conformance.reports.dumps import Mark, axis_noun, worst_along

_LISTED = 4
_BY_CHANCE = 0.01  # scattered errors would be this rarely so confined
_TILES = tuple(2**power for power in range(2, 11))


class Pattern(NamedTuple):
    text: str
    axes: tuple[int, ...] = ()  # those along which the errors are confined


class _Part(NamedTuple):
    """Some positions of one axis."""

    text: str
    positions: int
    choices: int  # numbers that were chosen to fit


def pattern_of(marks: Array, bad: int) -> Pattern:
    """`bad` is the number of marks from `Mark.BEYOND` up, and at least one."""
    if bad == marks.size:
        return Pattern("every element" if bad > 1 else "the only element")
    count = f"{bad:,} of {marks.size:,} elements"
    hits = [worst_along(marks, (axis,)) >= Mark.BEYOND for axis in range(marks.ndim)]
    parts = {
        axis: part
        for axis, hit in enumerate(hits)
        if not hit.all() and (part := _part(hit, axis_noun(axis, marks.ndim)))
    }
    if bad == 1:
        return Pattern(f"{count}: only {[int(hit.argmax()) for hit in hits]}", tuple(parts))
    if _room(marks, parts) > bad:
        parts = {
            axis: part
            for axis, part in parts.items()
            if (part.positions / marks.shape[axis]) ** max(bad - part.choices, 0) < _BY_CHANCE
        }
    room = _room(marks, parts)
    if 2 * room > marks.size and (side := _side_of_diagonal(marks, bad)):
        return Pattern(f"{count}: only {side} the diagonal", (marks.ndim - 2, marks.ndim - 1))
    if not parts:
        return Pattern(f"{count}, in no plain pattern")
    share = " (all of those)" * (marks.ndim > 1) if room == bad else f" ({bad:,} of those {room:,})"
    place = ", ".join(part.text for part in parts.values())
    return Pattern(f"{count}: only {place}{share}", tuple(parts))


def _room(marks: Array, parts: dict[int, _Part]) -> int:
    return math.prod(parts[axis].positions if axis in parts else n for axis, n in enumerate(marks.shape))


def _part(hit: Array, noun: str) -> _Part | None:
    """The simplest description that covers the positions that are hit."""
    one, many, suffix = ("index", "indices", f" of {noun}") if " " in noun else (noun, f"{noun}s", "")
    found = _positions(hit, one, many)
    return found and found._replace(text=found.text + suffix)


def _positions(hit: Array, one: str, many: str) -> _Part | None:
    length, count = len(hit), int(np.count_nonzero(hit))
    first, last = int(hit.argmax()), length - 1 - int(hit[::-1].argmax())
    span, is_at_an_end = last - first + 1, first == 0 or last == length - 1
    if count == 1:
        return _Part(f"the last {one}" if last == length - 1 else f"{one} {first}", 1, int(not is_at_an_end))
    if count < span:
        if count <= _LISTED:
            *others, final = map(str, np.flatnonzero(hit))
            return _Part(f"{many} {', '.join(others)} and {final}", count, count)
        step, rest = divmod(span - 1, count - 1)
        if not rest and hit[first : last + 1 : step].all():
            return _Part(f"{many} {first}, {first + step}, …, {last}", count, 3)
        if tiled := _in_tiles(hit, many):
            return tiled
        if 2 * span > length:
            return None
    if is_at_an_end:
        return _Part(f"the {'last' if first else 'first'} {span:,} {many}", span, 1)
    return _Part(f"{many} {first} to {last}", span, 2)


def _folded(hit: Array, tile: int) -> Array:
    whole = len(hit) // tile * tile
    lanes: Array = np.logical_or.reduce(hit[:whole].reshape(-1, tile))
    lanes[: len(hit) - whole] |= hit[whole:]
    return lanes


def _in_tiles(hit: Array, many: str) -> _Part | None:
    """The same stretch of each tile, as from a vector's lanes or a kernel's blocks."""
    largest, count = _folded(hit, _TILES[-1]), np.count_nonzero(hit)
    for tile in (tile for tile in _TILES if 3 * tile <= len(hit)):
        first, last = map(int, np.flatnonzero(_folded(largest, tile))[[0, -1]])
        covered = sum(len(range(lane, len(hit), tile)) for lane in range(first, last + 1))
        if 2 * (last - first + 1) <= tile and 2 * count > covered:
            stretch = f"{first} to {last}" if last > first else str(first)
            return _Part(f"{many} {stretch} of every {tile}", covered, 3)
    return None


def _side_of_diagonal(marks: Array, bad: int) -> str | None:
    """Of the last two axes, where a causal mask or a symmetric product goes wrong."""
    if marks.ndim < 2 or marks.shape[-1] != marks.shape[-2] or 0.5**bad >= _BY_CHANCE:
        return None
    hit = worst_along(marks, (marks.ndim - 2, marks.ndim - 1)) >= Mark.BEYOND
    above = any(row[n + 1 :].any() for n, row in enumerate(hit))
    below = any(row[:n].any() for n, row in enumerate(hit))
    sides = ["on"] * bool(hit.diagonal().any()) + ["above"] * above + ["below"] * below
    return None if above and below else " and ".join(sides)
