"""Steps that leave a result open, where no answer can be demanded."""

import math

from conformance.references.ball import Ball, constant, loosen, settled, where


def is_special(x: Ball) -> Ball:
    """1 for NaN and infinities."""
    return settled(where(abs(x) < constant(math.inf), 0, 1))


def unbounded_where(condition: Ball, x: Ball) -> Ball:
    """x, with no bound where the condition holds. Unlike `loosen`, this opens NaN and infinities too."""
    holds = settled(condition)
    open_zero = loosen(constant(-0.0), where(holds, constant(math.inf), 0))
    return where(holds, x + open_zero, x)
