"""What elementwise definitions need far out.

An exponential leaves float64's range long before its argument does, and only Arb could follow it. So an
argument counts as infinite from where that no longer changes the rounded result.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

from conformance.references import scalar
from conformance.references.ball import Ball, Operand, View, apply, constant
from conformance.references.formats import FLOAT32, FLOAT64, FORMATS, DType, Format, promote
from conformance.references.primitives import Local, Primitive
from conformance.references.regions import exact_dtype
from conformance.references.tiers import Number, Tier

# From an exponent to the |x| at which a function's tail is e to the minus that.
Decay = Callable[[float], float]

_FACTORS = 8  # a tail may be an exponential times up to e**8, as x e**x is


@dataclass(eq=False, repr=False)
class Intermediate(View):
    """Its operand, as the argument of one step of a longer definition on arrays of this dtype."""

    dtype: DType


def _dtype_of(x: Ball) -> DType | None:
    return x.dtype if isinstance(x, Intermediate) else exact_dtype(x)


def stored_format(*operands: Operand) -> Format:
    """The float format that the plain arrays among them promote to. Integers give float64."""
    dtypes = [dtype for x in operands if isinstance(x, Ball) and (dtype := _dtype_of(x)) is not None]
    return FORMATS.get(promote(*dtypes), FLOAT64) if dtypes else FLOAT64


def working_format(x: Ball) -> Format:
    return FLOAT64 if stored_format(x) == FLOAT64 else FLOAT32


def exponential(exponent: float) -> float:
    return exponent


def gaussian(exponent: float) -> float:
    return math.sqrt(2 * exponent)


def horizon(x: Ball, decay: Decay = exponential, *, for_slope: bool = False) -> float:
    """Beyond it a tail rounds to zero and its reciprocal overflows; a slope does so for any cotangent."""
    factors = for_slope + isinstance(x, Intermediate)  # a later step may multiply it by any number too
    return decay((_FACTORS - math.log(working_format(x).smallest)) * (1 + factors))


def _saturate(tier: Tier, x: Number, limit: Number) -> Local:
    """Both sides of the limit give the same rounded result, so crossing it is no jump."""
    head = tier.head(x)
    is_beyond = abs(head) > tier.head(limit)
    value = tier.select(is_beyond, tier.number(scalar.where(head < 0, -math.inf, math.inf)), x)
    return Local(value, lambda dx, _: scalar.where(is_beyond & (dx < math.inf), 0.0, dx))


_SATURATE = Primitive("saturate", _saturate, 2)


def saturated(x: Ball, decay: Decay = exponential, *, for_slope: bool = False) -> Ball:
    """An input, or an infinity of its sign. It has no derivative."""
    return apply(_SATURATE, x, constant(horizon(x, decay, for_slope=for_slope)))
