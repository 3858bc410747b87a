"""The ways in which a port may lay out a tensor's elements: channels last, heads split out, batch first."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from itertools import permutations
from typing import NamedTuple

import numpy as np

from conformance.pairing.distances import distance, residual
from conformance.references.ball import Shape
from conformance.references.formats import Array

_MOST_AXES, _SAMPLE = 6, 256
CLEARLY_NEARER = 0.75  # unrelated orders of the same values are all about equally far
_FAR_NEARER = 0.25  # among the many ways to regroup axes, one is somewhat nearer by chance


class Layout(NamedTuple):
    """The port's array is read with this shape, and its axes are put in this order."""

    shape: Shape
    axes: tuple[int, ...]

    def turned(self, array: Array) -> Array:
        return array.reshape(self.shape).transpose(self.axes)

    def arranged(self, array: Array, shape: Shape) -> Array:
        return self.turned(array).reshape(shape)


def squeezed(shape: Shape) -> Shape:
    return tuple(extent for extent in shape if extent != 1) or (1,)


@cache
def layouts(given: Shape, wanted: Shape) -> tuple[list[Layout], list[Layout]]:
    """Those that only reorder axes, and those that also split or merge them. The plainest come first."""
    given, wanted = squeezed(given), squeezed(wanted)

    def orders(shape: Shape) -> list[tuple[int, ...]]:
        return (
            list(permutations(range(len(shape)))) if len(shape) <= _MOST_AXES else [tuple(range(len(shape)))]
        )

    exact = [Layout(given, axes) for axes in orders(given) if tuple(given[a] for a in axes) == wanted]
    others = [Layout(given, axes) for axes in orders(given)]
    others += [Layout(tuple(wanted[a] for a in np.argsort(axes)), axes) for axes in orders(wanted)]
    return exact, [each for each in dict.fromkeys(others) if each not in exact]


def nearest_layout(
    array: Array, wanted: Array, history: Sequence[Layout], *, keeps_axes: bool = False
) -> tuple[Layout, float]:
    """And the distance under it. Where the values do not tell, it is the one that the port used last."""
    exact, others = layouts(array.shape, wanted.shape)
    plausible = exact or others[:1]
    habits = [each.axes for each in history]
    usual = max(
        plausible, key=lambda each: max((n for n, x in enumerate(habits) if x == each.axes), default=-1)
    )
    sample = np.random.default_rng(0).integers(array.size, size=_SAMPLE)
    true = wanted.flat[sample]

    def roughly(layout: Layout) -> float:
        return float(np.nan_to_num(abs(residual(layout.turned(array).flat[sample], true)), nan=np.inf).mean())

    with np.errstate(over="ignore"):
        best = min(plausible if keeps_axes else [*exact, *others], key=roughly)
        if exact and best not in exact and roughly(best) >= _FAR_NEARER * roughly(usual):
            best = min(exact, key=roughly)
        best = best if roughly(best) < CLEARLY_NEARER * roughly(usual) else usual
    return best, distance(best.turned(array), wanted)
