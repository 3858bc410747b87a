"""Rounding to a number of decimals."""

from __future__ import annotations

from collections.abc import Callable
from operator import mul, truediv

import numpy as np

from conformance.references.ball import (
    Ball,
    as_ball,
    budget,
    maximum,
    minimum,
    settled,
    to_integer,
)
from conformance.references.operators.specials import any_number_if
from conformance.references.regions import exact_dtype

_EXACT_POWER = 22  # 10**22 is the last power of ten that float64 holds
_MOST_DECIMALS = 1100  # float64 has at most 1,074 digits on either side of the point


def _power_of_ten(exponent: int) -> Ball:
    rest = as_ball(float(10 ** (exponent % _EXACT_POWER)))
    for _ in range(exponent // _EXACT_POWER):
        rest = rest * float(10**_EXACT_POWER)
    return rest


def _side_taken(scaled: Ball, scaled_answer: Ball, ties: str) -> Ball:
    """Of the integers that the rounding of `scaled` can reach, the one that is nearest the answer."""
    low, high = (
        settled(to_integer(settled(settled(scaled) + side * budget(scaled)), ties)) for side in (-1, 1)
    )
    return minimum(maximum(settled(to_integer(scaled_answer, "even")), low), high)


def round(
    x: Ball,
    *,
    decimals: int = 0,
    _ties: str = "even",
    _divide: Callable[[Ball, Ball], Ball] = truediv,
    _answer: Ball | None = None,
) -> Ball:
    if decimals == 0:
        return to_integer(x, _ties)
    power = _power_of_ten(min(abs(decimals), _MOST_DECIMALS))
    scale, unscale = (mul, _divide) if decimals > 0 else (_divide, mul)
    scaled = scale(x, power)
    whole = (
        to_integer(scaled, _ties) if _answer is None else _side_taken(scaled, scale(_answer, power), _ties)
    )
    result = unscale(whole, power)
    if (dtype := exact_dtype(x)) is None or dtype.kind not in "iu":
        return result
    limits = np.iinfo(dtype)  # no answer is right for a result that the dtype cannot hold
    return any_number_if(maximum(result < limits.min, result > limits.max), result)
