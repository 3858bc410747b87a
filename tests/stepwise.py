"""An honest implementation of the whole catalogue: the oracle's formulas, with every step rounded.

It works in float32, or in float64 where an input or a result is that wide, and its elementary functions
are correctly rounded. The suite must pass it.
"""

import numpy as np
import oracle
from oracle.formulas import is_float_array

# These round once, so there are no steps to get wrong.
SINGLE_STEP = ("cast", "frexp", "ldexp", "nextafter")


def _working(formula, arguments):
    """None for work on integers, which is exact."""
    results = formula.dtypes(arguments)
    floats = [dtype for dtype in results if dtype.kind not in "iu"]
    floats += [each.dtype for each in arguments.values() if is_float_array(each)]
    if not floats:
        return None
    has_arrays = any(isinstance(each, np.ndarray) for each in arguments.values())
    return np.float32 if has_arrays and np.float64 not in floats else np.float64


@np.errstate(all="ignore")
def backward(operator, arguments, cotangent, lean=1):
    if not oracle.is_formula(operator, arguments):
        raise NotImplementedError(operator)
    formula = oracle.FORMULAS[operator]
    if operator in SINGLE_STEP or not (working := _working(formula, arguments)):
        return formula.exactly(arguments, cotangent, lean)
    return formula.rounding(working, arguments, cotangent, lean)


def forward(operator, arguments):
    return backward(operator, arguments, None)
