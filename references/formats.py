"""Number formats as data."""

import math
from dataclasses import dataclass
from functools import cache
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
DType = np.dtype[Any]


@dataclass(frozen=True)
class Format:
    """A binary floating-point format with subnormals."""

    precision: int
    max_exponent: int
    has_infinity: bool = True  # without it the top exponent holds numbers too, and one NaN

    @property
    def unit(self) -> float:
        """The largest relative error of one rounding to nearest."""
        return 2.0**-self.precision

    @property
    def largest(self) -> float:
        if self.has_infinity:
            return (2 - 2 * self.unit) * 2.0**self.max_exponent
        return (2 - 4 * self.unit) * 2.0 ** (self.max_exponent + 1)

    @property
    def smallest_normal(self) -> float:
        return 2.0 ** (1 - self.max_exponent)

    @property
    def smallest(self) -> float:
        return self.smallest_normal * 2 * self.unit

    def gap(self, value: float) -> float:
        """From a finite value to the next one that is farther from zero."""
        return max(math.ldexp(self.unit, math.frexp(value)[1]), self.smallest) if value else self.smallest


FLOAT64 = Format(precision=53, max_exponent=1023)
FLOAT32 = Format(precision=24, max_exponent=127)
FLOAT16 = Format(precision=11, max_exponent=15)
BFLOAT16 = Format(precision=8, max_exponent=127)
TF32 = Format(precision=11, max_exponent=127)  # what tensor cores round float32 to

# Those that libraries compute in. The 8-bit formats only hold values.
WORKING_FORMATS: dict[DType, Format] = {
    np.dtype(np.float64): FLOAT64,
    np.dtype(np.float32): FLOAT32,
    np.dtype(np.float16): FLOAT16,
    np.dtype(ml_dtypes.bfloat16): BFLOAT16,
}
FORMATS = WORKING_FORMATS | {
    np.dtype(ml_dtypes.float8_e5m2): Format(precision=3, max_exponent=15),
    np.dtype(ml_dtypes.float8_e4m3fn): Format(precision=4, max_exponent=7, has_infinity=False),
}
INTEGERS = tuple(np.dtype(f"{kind}{size}") for size in (1, 2, 4, 8) for kind in "iu")
DTYPES = {dtype.name: dtype for dtype in (*FORMATS, *INTEGERS, np.dtype(bool))}


@cache
def promote(*dtypes: DType) -> DType:
    """NumPy's promotion, which has no rule of its own for bfloat16 beside another type."""
    try:
        return np.result_type(*dtypes)
    except TypeError:
        return np.result_type(*(np.float32 if FORMATS.get(d) == BFLOAT16 else d for d in dtypes))
