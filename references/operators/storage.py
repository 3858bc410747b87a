"""Intermediates that a fused kernel writes down in the 16-bit format of its arrays."""

from __future__ import annotations

from collections.abc import Callable

from conformance.references.ball import Ball, held, maximum, minimum, settled
from conformance.references.formats import Format
from conformance.references.operators.lines import either

Store = Callable[[Ball], Ball]  # what happens to an intermediate that a kernel writes down


def kept_wide(x: Ball) -> Ball:
    return x


def stored_in(narrow: Format, x: Ball) -> Ball:
    """x, with the error of one rounding to a narrow format in its budget."""
    size = abs(settled(held(x)))
    error = settled(maximum(size * narrow.unit, minimum(size, narrow.smallest / 2)))
    return x + either(0, error)
