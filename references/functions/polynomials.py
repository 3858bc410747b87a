"""Polynomials that are fitted with Arb when a kernel is first traced, as long as its tier needs."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from operator import mul
from typing import NamedTuple

from flint import arb, arb_poly

from conformance.references.functions.real import Constant, Real, ample_precision, constant
from conformance.references.scalar import fma

_UNIT = 2.0**-53
_FIT_SHARE = 2.0**-5  # of the tolerance, for the terms left out
_ROUNDING_SHARE = 2.0**-2  # at most, for Horner's rule in float64


class _Fit(NamedTuple):
    coefficients: list[Constant]
    leading: int  # so many terms are too large to be left to float64


@dataclass(frozen=True, eq=False)
class Polynomial:
    """Stands for an analytic function that has no zero on [low, high], in powers of x - centre.

    Its relative error is below 1/16 of the tolerance, plus in float64 the roundings of Horner's rule.
    """

    function: Callable[[arb], arb]
    low: float
    high: float
    centre: float = 0.0

    def __call__(self, x: Real) -> Real:
        coefficients, leading = _fitted(self, x.tolerance, x.is_double)
        x = x - self.centre if self.centre else x
        rest = coefficients[-1].head
        for coefficient in reversed(coefficients[leading:-1]):
            rest = fma(rest, x.head, coefficient.head)
        total = x.like(rest)
        for coefficient in reversed(coefficients[:leading]):
            total = total.times_plus(x, coefficient)
        return total


def _chebyshev_series(polynomial: Polynomial, share: float) -> tuple[list[arb], float]:
    """The terms that count, and the function's least size.

    The coefficients of an analytic function fall geometrically (Trefethen, Approximation Theory and
    Approximation Practice, chapter 8), so once the last four are negligible, so are those beyond.
    """
    low, high = arb(polynomial.low), arb(polynomial.high)
    for count in (24, 48, 96):
        cosines = [(arb(step) / (2 * count)).cos_pi() for step in range(4 * count)]
        odd = range(1, 2 * count, 2)
        values = [polynomial.function(((low + high + (high - low) * cosines[j]) / 2).mid()) for j in odd]
        series: list[arb] = [
            sum(map(mul, values, (cosines[j * k % (4 * count)] for j in odd))) * (2 if k else 1) / count
            for k in range(count)
        ]
        least = min(float(value.abs_lower()) for value in values)
        sizes = [float(term.abs_upper()) / least for term in series]
        if sum(sizes[-4:]) < share / 64:
            return series[: next(k for k in range(count) if sum(sizes[k:]) < share * 0.9)], least
    raise ArithmeticError(f"No polynomial of 96 terms fits {polynomial}. Narrow its interval.")


@cache
def _fitted(polynomial: Polynomial, tolerance: float, is_double: bool) -> _Fit:
    low, high, centre = polynomial.low, polynomial.high, polynomial.centre
    with ample_precision():
        series, least = _chebyshev_series(polynomial, tolerance * _FIT_SHARE)
        position = arb_poly([2 * arb(centre) - low - high, 2]) * (1 / (arb(high) - low))
        total, previous, current = arb_poly([0]), position, arb_poly([1])
        for term in series:
            total += current * term
            previous, current = current, 2 * position * current - previous
        coefficients = [constant(partial(arb, each)) for each in total.coeffs()]
    reach = max(centre - low, high - centre)
    sizes = [abs(each.head) * reach**k / least for k, each in enumerate(coefficients)]

    def rounding(start: int) -> float:
        """Each step rounds once and reads x rounded once, and each coefficient is rounded."""
        return sum((2 * steps + 2) * size for steps, size in enumerate(sizes[start:])) * _UNIT

    allowed = tolerance * (_FIT_SHARE if is_double else _ROUNDING_SHARE)
    leading = next(k for k in range(len(sizes) + 1) if rounding(k) < allowed)
    if leading == len(sizes) or (leading and not is_double):
        raise ArithmeticError(f"The terms of {polynomial} cancel. Move its centre.")
    return _Fit(coefficients, leading)
