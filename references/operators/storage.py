"""Roundings that a customary formula has and the definition does not."""

from __future__ import annotations

from collections.abc import Callable

from conformance.references.ball import Ball, doubt, held, maximum, minimum, settled
from conformance.references.formats import Format
from conformance.references.operators.specials import either

Store = Callable[[Ball], Ball]  # what happens to an intermediate that a kernel writes down


def one_rounding_of(x: Ball) -> Ball:
    """Zero, with the budget of a step that gives x. Unlike `loosen`, it grows when steps are narrow."""
    return doubt(settled(x) * -1)


def kept_wide(x: Ball) -> Ball:
    return x


def stored_in(narrow: Format, x: Ball) -> Ball:
    """x, with the error of one rounding to a narrow format in its budget."""
    size = abs(settled(held(x)))
    error = settled(maximum(size * narrow.unit, minimum(size, narrow.smallest / 2)))
    return x + either(0, error)
