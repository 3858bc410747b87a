"""What is assumed of the arithmetic of the implementation under test."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Literal, NamedTuple

import numpy as np

from conformance.references.formats import FORMATS, DType, Format
from conformance.references.scalar import Scalar

# Pairwise summation rounds a term ceil(log2 n) times; unrolled or vectorised leaves add a few.
TIGHT_EXTRA_ROUNDINGS = 8


class Settings(NamedTuple):
    """An `Arithmetic` and a result dtype, as the numbers that formulas read."""

    unit: Scalar
    sum_unit: Scalar
    extra_roundings: Scalar  # a term of a sum rounds at most this + ceil(log2 n) times
    largest: Scalar
    smallest_normal: Scalar
    underflow: Scalar  # the absolute error of a step whose result is subnormal
    final_underflow: Scalar
    truncates: Scalar
    derivative: Scalar
    unsigned_zero: Scalar
    result_epsilon: Scalar
    result_smallest: Scalar
    result_largest: Scalar
    result_lowest: Scalar


@dataclass(frozen=True)
class Arithmetic:
    steps: Format | None  # None for integer arithmetic, which may make no error
    sums: Format | None
    any_order: bool = False
    # "none": an unbounded exponent. "inputs": the same, but inputs are rounded to `steps` first.
    # Then, each adding to the last: steps "overflow"; they underflow ("range"); subnormals "flush" to zero.
    limits: Literal["none", "inputs", "overflow", "range", "flush"] = "none"
    truncates: bool = False  # the final store rounds toward zero
    derivative: bool = False  # so a pole has no bound, and any NaN or infinity is as good as another
    unsigned_zero: bool = False  # every zero result is +0.0
    # Of an input with less range than `steps`. Widening it may flush what is subnormal there.
    widened: Format | None = None

    @property
    def limited(self) -> bool:
        return self.limits != "none"

    @cached_property
    def _settings(self) -> dict[DType, Settings]:
        return {}

    def settings(self, result: DType) -> Settings:
        if result not in self._settings:
            self._settings[result] = Settings(
                self.steps.unit if self.steps else 0.0,
                self.sums.unit if self.sums else 0.0,
                math.inf if self.any_order else TIGHT_EXTRA_ROUNDINGS,
                *self._range(),
                float(self.truncates),
                float(self.derivative),
                float(self.unsigned_zero),
                *_grid(result),
            )
        return self._settings[result]

    def _range(self) -> tuple[float, float, float, float]:
        if self.steps is None or self.sums is None or self.limits == "none":
            return math.inf, 0.0, 0.0, 0.0
        narrowest = min(self.steps, self.sums, key=lambda each: (each.max_exponent, each.precision))
        largest, normal, smallest = narrowest.largest, narrowest.smallest_normal, narrowest.smallest
        flushed = max(normal, (self.widened or narrowest).smallest_normal)
        return {
            "inputs": (math.inf, 0.0, 0.0, smallest),  # a subnormal result may round before its store too
            "overflow": (largest, 0.0, 0.0, 0.0),
            "range": (largest, normal, smallest, 0.0),
            "flush": (largest, flushed, flushed, flushed),
        }[self.limits]


@cache
def loosest(tight: Arithmetic, any_order: bool = True) -> Arithmetic:
    """All that ordinary arithmetic can excuse in the same formats."""
    return replace(tight, any_order=any_order, limits="flush")


def _grid(dtype: DType) -> tuple[float, float, float, float]:
    if stored := FORMATS.get(dtype):
        return 2 * stored.unit, stored.smallest, stored.largest, -stored.largest
    return 0.0, 1.0, float(np.iinfo(dtype).max + 1), float(np.iinfo(dtype).min)
