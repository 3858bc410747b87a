"""Honest implementations. The suite must pass every one."""

import numba
import numpy as np
from implementation import Implementation
from summations import BLOCKED, PAIRWISE, SEQUENTIAL


@numba.njit(cache=True)
def welford(rows, lanes):
    """Welford's update within each lane, then Chan's formula across the lanes."""
    real = rows.dtype.type  # an integer count would promote float32 to float64
    means, squares = np.zeros((2, len(rows), 1), rows.dtype)
    for r, row in enumerate(rows):
        seen = 0
        for lane in range(min(lanes, len(row))):
            count, mean, square = 0, real(0), real(0)
            for value in row[lane::lanes]:
                count += 1
                delta = value - mean
                mean += delta / real(count)
                square += delta * (value - mean)
            if seen:
                delta, share = mean - means[r, 0], real(count) / real(seen + count)
                mean = means[r, 0] + delta * share
                square += squares[r, 0] + delta * delta * (real(seen) * share)
            means[r, 0], squares[r, 0], seen = mean, square, seen + count
    return means, squares


class Welford(Implementation):
    operators = ("var", "std", "normalize")

    def __init__(self, summation, lanes):
        super().__init__(summation)
        self.lanes = lanes

    def moments(self, rows):
        return welford(np.array(rows, order="C"), self.lanes)


class NewtonRsqrt(Implementation):
    operators = ("normalize",)

    def load(self, x, *dtypes):
        x = super().load(x, *dtypes)
        if x.dtype != np.float32:
            raise NotImplementedError("The estimate is a float32 instruction.")
        return x

    def inverse_stddev(self, variance, eps):
        value = variance + eps
        mantissa, exponent = np.frexp(1 / np.sqrt(value))
        estimate = np.ldexp(np.rint(mantissa * 2**12), exponent - 12)
        return np.where((value == 0) | np.isinf(value), estimate, self.refine(estimate, value))

    def refine(self, estimate, value):
        return estimate * (3 - value * estimate * estimate) / 2


SOUND = {
    "sequential": Implementation(SEQUENTIAL),
    "pairwise": Implementation(PAIRWISE),
    "blocked": Implementation(BLOCKED),
    "welford": Welford(SEQUENTIAL, lanes=1),
    "welford-lanes": Welford(BLOCKED, lanes=8),
    "float64-inside": Implementation(PAIRWISE, narrowest=np.float64),
    "newton-rsqrt": NewtonRsqrt(PAIRWISE),
}
