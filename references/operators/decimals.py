"""Rounding to a number of decimals."""

from __future__ import annotations

from collections.abc import Callable
from operator import truediv

import numpy as np

from conformance.references.ball import Ball, as_ball, loosen, maximum, to_integer, where
from conformance.references.regions import exact_dtype

_EXACT_POWER = 22  # 10**22 is the last power of ten that float64 holds
_MOST_DECIMALS = 1100  # float64 has at most 1,074 digits on either side of the point


def _power_of_ten(exponent: int) -> Ball:
    rest = as_ball(float(10 ** (exponent % _EXACT_POWER)))
    for _ in range(exponent // _EXACT_POWER):
        rest = rest * float(10**_EXACT_POWER)
    return rest


def times_reciprocal(a: Ball, b: Ball) -> Ball:
    return a * (1 / b)


def round(
    x: Ball, *, decimals: int = 0, _ties: str = "even", _divide: Callable[[Ball, Ball], Ball] = truediv
) -> Ball:
    if decimals == 0:
        return to_integer(x, _ties)
    power = _power_of_ten(min(abs(decimals), _MOST_DECIMALS))
    if decimals > 0:
        return _divide(to_integer(x * power, _ties), power)
    result = to_integer(_divide(x, power), _ties) * power
    if (dtype := exact_dtype(x)) is None or dtype.kind not in "iu":
        return result
    limits = np.iinfo(dtype)  # no answer is right for a result that the dtype cannot hold
    return loosen(result, where(maximum(result < limits.min, result > limits.max), np.inf, 0))
