"""Rough upper bounds for spreads, from scalar operations alone, so that they run on `arf` too."""

from __future__ import annotations

import math

from conformance.references.primitives import MARGIN
from conformance.references.scalar import (
    INF,
    Scalar,
    binade,
    exponent,
    floor,
    larger,
    powtwo,
    smaller,
    where,
)
from conformance.references.tiers import Tier

# exp(x) counts as 0 below -SATURATION and as inf above it, in every tier. That is past 2**±4000, from
# where no product with two float64s comes back into range, and it keeps exponents from growing without end.
SATURATION = 2800.0
LN2 = math.log(2)


def exp_above(tier: Tier, x: Scalar) -> Scalar:
    """Within 1% of exp(x), as far as the tier's range goes."""
    lowest, highest = (math.log2(tier.tiny), 1023.0) if tier.tiny else (-SATURATION / LN2, SATURATION / LN2)
    power = smaller(larger(lowest, x * (1 / LN2)), highest)  # NaN ends up at the top
    whole = floor(power)
    fraction = power - whole
    # 2**fraction, with all the higher terms of its series raised to the second.
    bound = (1 + fraction * (LN2 + fraction * (1 - LN2))) * powtwo(whole)
    return where(x < -SATURATION, 0.0, where(power < highest, bound, INF))


def log_above(x: Scalar) -> Scalar:
    """Within 0.06 of log(x), for a normal x > 0."""
    finite = where(x < INF, x, 1.0)
    return where(x < INF, (exponent(finite) + finite / binade(finite) - 0.9139) * LN2, INF)


def exp_spread(tier: Tier, x: Scalar, size: Scalar, width: Scalar) -> Scalar:
    """How far exp(x), which is at most `size`, moves. The step at saturation is left out."""
    near = tier.times(size, width * (1 + 0.72 * width))  # expm1(width), up to a width of 1
    return where(width < 1, near, exp_above(tier, x + width * (1 + 2.0**-40)))


def pole_spread(tier: Tier, room: Scalar, width: Scalar) -> Scalar:
    """For a slope of 1 / room, where `room` is the distance to the pole."""
    left = room - width * MARGIN
    return where(left > 0, tier.over(width, left), INF)


def nearest_zero(size: Scalar, width: Scalar) -> Scalar:
    """The least magnitude within `width` of `size`."""
    return larger(size - width * (1 + 2.0**-40), 0.0)
